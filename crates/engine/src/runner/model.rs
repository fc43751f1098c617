//! One model's steps: builds them, runs them, and commits their results.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use skipfill_backend::{Capacity, HostBlocks, Step};
use skipfill_cache::lower::{Export, LowerTiers, Sizes};
use skipfill_cache::{Budget, Cache, WORKING_STATES};
use skipfill_models::Model;

use super::memory::Memory;
use super::sequence::{Sequence, StepRole};
use super::write_back::WriteBack;
use crate::error::Error;
use crate::scheduler::{CostModel, DraftBudget, ExpertCosts, Schedulable, StepPlan, StepPlanner};
use crate::stats::Stats;

/// A model on its way to the runner. It has already reserved `capacity`.
pub(crate) struct LoadedModel {
    pub model: Box<dyn Model>,
    /// RAM for the blocks that a GPU evicts.
    pub host: Option<Box<dyn HostBlocks>>,
    pub capacity: Capacity,
    pub weight_bytes: u64,
    pub experts: ExpertCosts,
    pub speculation: bool,
    pub lower: Arc<LowerTiers>,
    pub exports: mpsc::Receiver<Export>,
    pub status: Arc<Status>,
}

/// What the runner tells a model's engine.
#[derive(Default)]
pub(crate) struct Status {
    pub stats: Mutex<Stats>,
    /// Set once it is closed, or the runner has panicked over it.
    pub has_stopped: AtomicBool,
}

pub(crate) struct ModelRunner {
    pub model: Box<dyn Model>,
    pub memory: Memory,
    pub planner: StepPlanner,
    pub weight_bytes: u64,
    pub speculation: bool,
    pub stats: Stats,
    pub status: Arc<Status>,
    step: Step,
    /// From the start of a step until it is finished or aborted.
    progress: Option<StepProgress>,
    pub write_back: WriteBack,
    pub exports: mpsc::Receiver<Export>,
}

struct StepProgress {
    plan: StepPlan,
    layers_done: usize,
    time: Duration,
}

impl ModelRunner {
    /// A model on the CPU takes its blocks and states from `ram`. One on a GPU has budgets of its own.
    pub fn new(loaded: LoadedModel, ram: &Budget) -> Self {
        let LoadedModel { model, host, capacity, weight_bytes, experts, speculation, lower, exports, status } = loaded;
        let Sizes { block_size, block_bytes, state_bytes } = lower.sizes();
        let budget = |bytes| if host.is_some() { Budget::new(bytes) } else { ram.clone() };
        let mut cache = Cache::within(&budget(capacity.blocks * block_bytes), capacity.blocks, block_size, block_bytes);
        if state_bytes > 0 {
            cache = cache.with_states(
                &budget((capacity.states - WORKING_STATES) * state_bytes),
                capacity.states,
                state_bytes,
            );
        }
        let cost_model = if host.is_some() {
            CostModel::for_gpu(capacity.rows)
        } else {
            CostModel::for_cpu(capacity.rows, model.layers())
        };
        Self {
            model,
            memory: Memory::new(cache, host),
            planner: StepPlanner::new(cost_model.with_experts(experts), capacity.rows),
            weight_bytes,
            speculation,
            stats: Stats { block_size, block_bytes, ..Stats::default() },
            status,
            step: Step::default(),
            progress: None,
            write_back: WriteBack::new(lower),
            exports,
        }
    }

    /// Lets the running sequences skip what is cached. It comes before every step, since one may have just computed
    /// what another needs.
    pub fn reuse(&mut self, running: &mut [&mut Sequence]) {
        for index in 0..running.len() {
            let (older, [sequence, ..]) = running.split_at_mut(index) else { break };
            // A paused step holds its members' block tables.
            if matches!(sequence.role, StepRole::Member { .. }) {
                continue;
            }
            let (tiers, token_seconds) =
                ((&self.memory, &*self.write_back.lower), self.planner.cost_model.token_seconds());
            sequence.outcome = sequence.reuse(self.model.device(), tiers, older, token_seconds).transpose();
        }
    }

    /// Aborts a paused step that has lost a member, or that would keep a new request waiting for too long.
    pub fn review_paused_step(&mut self, running: &mut [&mut Sequence]) {
        let Some(StepProgress { plan, layers_done, .. }) = &self.progress else { return };
        let members = running.iter().filter(|sequence| matches!(sequence.role, StepRole::Member { .. })).count();
        let has_newcomer = running.iter().any(|sequence| sequence.role == StepRole::Newcomer && !sequence.is_stalled());
        let layers = self.model.layers();
        if members < self.step.runs().len() || has_newcomer && plan.should_abort(*layers_done, layers) {
            self.planner.record_aborted(plan, *layers_done, layers);
            self.progress = None;
            running.iter_mut().for_each(|sequence| sequence.leave_step());
        }
    }

    /// Plans and builds a step, unless one is paused. `spare_bytes` is what no sequence needs of the budget for
    /// blocks, and then of that for states.
    pub fn start_step(&mut self, running: &mut [&mut Sequence], spare_bytes: &[usize]) {
        if self.progress.is_some() {
            return;
        }
        let counts: Vec<_> = running.iter().map(|sequence| sequence.counts()).collect();
        let plan = self.planner.plan(&counts, |leader, follower| running[follower].can_follow(running[leader]));
        // A draft reaches into two more blocks at most, and is never worth a preemption.
        if self.speculation && !plan.has_prefill && spare_bytes[0] >= 2 * running.len() * self.stats.block_bytes {
            let mut budget = DraftBudget::new(plan.rows.iter().sum(), self.planner.cost_model.experts());
            running.iter_mut().for_each(|sequence| sequence.draft(&mut budget, &self.planner.cost_model));
        }
        // Snapshots come second, and get only the memory that is left.
        for (sequence, &rows) in running.iter_mut().zip(&plan.rows) {
            if rows > 0 { sequence.allocate(rows) } else { sequence.leave_step() }
        }
        let mut spare_bytes = spare_bytes[spare_bytes.len() - 1];
        self.step.clear();
        for (index, &rows) in plan.rows.iter().enumerate().filter(|&(_, &rows)| rows > 0) {
            let followers = running.iter().zip(&plan.rows).filter(|&(_, &rows)| rows == 0);
            let branch_points: Vec<usize> =
                followers.filter_map(|(follower, _)| follower.branch_point_from(running[index])).collect();
            running[index].join(&mut self.step, rows, &branch_points, &mut spare_bytes);
        }
        self.progress = Some(StepProgress { plan, layers_done: 0, time: Duration::ZERO });
    }

    /// Runs the step until it ends, or until `should_pause` says so after a layer. Returns the rows that it finished.
    pub fn run_step(
        &mut self,
        running: &mut [&mut Sequence],
        should_pause: impl Fn() -> bool,
        clock: &dyn Fn() -> Instant,
    ) -> usize {
        let Some(StepProgress { plan, layers_done, time }) = self.progress.take() else { return 0 };
        self.memory.after_spills(self.model.device());
        let (layers, started) = (self.model.layers(), clock());
        let result =
            self.model.forward_from(&self.step, layers_done, &|done| plan.may_pause(done, layers) && should_pause());
        let (result, now) = (result.map_err(Arc::new), clock());
        let time = time + (now - started);
        self.stats.device_failed = result.is_err();
        if let Ok(layers_done) = result
            && layers_done < layers
        {
            self.progress = Some(StepProgress { plan, layers_done, time });
            return 0;
        }
        self.planner.record_finished(&plan, self.step.tokens().len(), time);
        self.write_back.token_seconds = self.planner.cost_model.token_seconds();
        for sequence in running.iter_mut().filter(|sequence| matches!(sequence.role, StepRole::Member { .. })) {
            sequence.outcome = match &result {
                Ok(_) => sequence.advance(self.model.device(), &self.step, now).transpose(),
                Err(error) => Some(Err(error.clone().into())),
            };
            sequence.leave_step();
            if sequence.outcome.is_none() {
                self.write_back.flush(sequence, now);
            }
        }
        self.step.tokens().len()
    }

    /// Hands what an ended sequence has computed to write-back, and releases its memory.
    pub fn finish(&mut self, sequence: &mut Sequence, now: Instant) {
        // A failed GPU may show first in a copy of a block, and the request then never gets as far as a step.
        self.stats.device_failed |= matches!(sequence.outcome, Some(Err(Error::Backend(_))));
        self.write_back.finish(sequence, now);
        sequence.suspend();
    }

    /// Copies a block or a piece of a snapshot out for a write-back thread, and returns its bytes. `None` if none is asked for.
    pub fn serve_export(&mut self) -> Option<usize> {
        let export = self.exports.try_recv().ok()?;
        let bytes = export.bytes.len();
        self.memory.export(self.model.device(), export);
        Some(bytes)
    }

    /// Frees the memory that has gone back to the budget. Once the budget `is_nearly_spent`, that includes what the device
    /// has committed ahead of its use.
    pub fn release_memory(&mut self, is_nearly_spent: bool) {
        let (cache, device) = (&self.memory.cache, self.model.device());
        let (blocks, states) = cache.take_releases();
        blocks.into_iter().for_each(|block| device.release_block(block));
        states.into_iter().for_each(|slot| device.release_state(slot));
        if is_nearly_spent {
            device.stop_committing_ahead();
        }
    }

    pub fn publish_stats(&mut self, running: usize, waiting: usize) {
        let (usage, spilled_blocks) = (self.memory.cache.usage(), self.memory.cache.host_slots_used());
        let (free_blocks, cached_blocks, blocks_in_use) = (usage.free, usage.cached, usage.in_use);
        self.stats =
            Stats { free_blocks, cached_blocks, blocks_in_use, spilled_blocks, running, waiting, ..self.stats };
        let snapshots = self.memory.cache.snapshot_usage();
        (self.stats.snapshots, self.stats.snapshot_bytes) = (snapshots.cached, snapshots.bytes);
        (self.stats.spilled_snapshots, self.stats.spilled_snapshot_bytes) =
            (snapshots.spilled, snapshots.spilled_bytes);
        *self.status.stats.lock().unwrap_or_else(PoisonError::into_inner) = self.stats;
    }
}
