//! One model's steps: builds them, runs them, and commits their results.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use skipfill_backend::{Capacity, HostBlocks, Step};
use skipfill_cache::lower::{Export, LowerTiers, PendingWrite};
use skipfill_cache::{Budget, Cache};
use skipfill_models::Model;

use super::memory::Memory;
use super::sequence::{Sequence, StepRole};
use crate::error::Error;
use crate::scheduler::{CostModel, DraftBudget, StepPlan, StepPlanner};
use crate::stats::Stats;

/// A model on its way to the runner. It has already reserved `capacity`.
pub(crate) struct LoadedModel {
    pub model: Box<dyn Model>,
    /// RAM for the blocks that a GPU evicts.
    pub host: Option<Box<dyn HostBlocks>>,
    pub capacity: Capacity,
    pub weight_bytes: u64,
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
    lower: Arc<LowerTiers>,
    pub exports: mpsc::Receiver<Export>,
    /// For each ended request whose blocks the disk has yet to get: its write, their bytes and when it ended.
    unwritten: Vec<(PendingWrite, usize, Instant)>,
}

struct StepProgress {
    plan: StepPlan,
    layers_done: usize,
    time: Duration,
}

impl ModelRunner {
    /// A model on the CPU takes its blocks from `ram`. One on a GPU has a budget of its own.
    pub fn new(loaded: LoadedModel, ram: &Budget) -> Self {
        let LoadedModel { mut model, host, capacity, weight_bytes, speculation, lower, exports, status } = loaded;
        let block_bytes = model.device().block_bytes(capacity.block_size);
        let (budget, cost_model) = match host {
            Some(_) => (&Budget::new(capacity.blocks * block_bytes), CostModel::for_gpu(capacity.rows)),
            None => (ram, CostModel::for_cpu(capacity.rows, model.layers())),
        };
        Self {
            model,
            memory: Memory::new(Cache::within(budget, capacity.blocks, capacity.block_size, block_bytes), host),
            planner: StepPlanner::new(cost_model, capacity.rows),
            weight_bytes,
            speculation,
            stats: Stats { block_size: capacity.block_size, block_bytes, ..Stats::default() },
            status,
            step: Step::default(),
            progress: None,
            lower,
            exports,
            unwritten: Vec::new(),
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
            // A start that several requests have in common crosses the network once.
            let may_follow = self.lower.has_remote() && !sequence.reuse.has_asked_lower_tiers();
            let may_fetch = !(may_follow && older.iter().any(|leader| sequence.can_follow(leader)));
            let (tiers, token_seconds) = ((&self.memory, &*self.lower), self.planner.cost_model.token_seconds());
            sequence.outcome = sequence.reuse(self.model.device(), tiers, may_fetch, token_seconds).transpose();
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

    /// Plans and builds a step, unless one is paused. `spare_bytes` is the memory that no sequence needs.
    pub fn start_step(&mut self, running: &mut [&mut Sequence], spare_bytes: usize) {
        if self.progress.is_some() {
            return;
        }
        let counts: Vec<_> = running.iter().map(|sequence| sequence.counts()).collect();
        let plan = self.planner.plan(&counts, |leader, follower| running[follower].can_follow(running[leader]));
        // A draft reaches into two more blocks at most, and is never worth a preemption.
        if self.speculation && !plan.has_prefill && spare_bytes >= 2 * running.len() * self.stats.block_bytes {
            let mut budget = DraftBudget::new(plan.rows.iter().sum());
            running.iter_mut().for_each(|sequence| sequence.draft(&mut budget, &self.planner.cost_model));
        }
        self.step.clear();
        for (sequence, &rows) in running.iter_mut().zip(&plan.rows) {
            if rows > 0 { sequence.join(&mut self.step, rows) } else { sequence.leave_step() }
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
        for sequence in running.iter_mut().filter(|sequence| matches!(sequence.role, StepRole::Member { .. })) {
            sequence.outcome = match &result {
                Ok(_) => sequence.advance(self.model.device(), &self.step, now).transpose(),
                Err(error) => Some(Err(error.clone().into())),
            };
            sequence.leave_step();
            if sequence.outcome.is_none() {
                sequence.flush(&self.lower, self.planner.cost_model.token_seconds(), now);
            }
        }
        self.step.tokens().len()
    }

    /// Hands an ended sequence's blocks to write-back.
    pub fn write_back(&mut self, sequence: &mut Sequence, now: Instant) {
        // A failed GPU may show first in a copy of a block, and the request then never gets as far as a step.
        self.stats.device_failed |= matches!(sequence.outcome, Some(Err(Error::Backend(_))));
        self.unwritten.retain(|(write, ..)| !write.is_done());
        if let Some((write, tokens)) = sequence.write_back(&self.lower, self.planner.cost_model.token_seconds(), now) {
            self.unwritten.push((write, self.bytes_of(tokens), now));
        }
    }

    /// The memory that a new request should leave alone for now, as it is about to be written to disk. A slow disk
    /// keeps nobody waiting for longer than another process may.
    pub fn unwritten_bytes(&self, now: Instant) -> usize {
        let is_due = |write: &PendingWrite, ended: Instant| !write.is_done() && now - ended < self.lower.max_wait();
        self.unwritten.iter().filter(|(write, _, ended)| is_due(write, *ended)).map(|(_, bytes, _)| bytes).sum()
    }

    /// Copies one block out for a write-back thread, and returns its bytes. `None` if none is asked for.
    pub fn serve_export(&mut self) -> Option<usize> {
        let export = self.exports.try_recv().ok()?;
        let bytes = export.bytes.len();
        self.memory.export(self.model.device(), export);
        Some(bytes)
    }

    /// Frees the memory that has gone to other models. Once the budget `is_nearly_spent`, that includes what the device
    /// has committed ahead of its use.
    pub fn release_memory(&mut self, is_nearly_spent: bool) {
        let (cache, device) = (&self.memory.cache, self.model.device());
        cache.take_releases().into_iter().for_each(|block| device.release_block(block));
        if is_nearly_spent {
            device.stop_committing_ahead();
        }
    }

    pub fn publish_stats(&mut self, running: usize, waiting: usize) {
        let (usage, spilled_blocks) = (self.memory.cache.usage(), self.memory.cache.host_slots_used());
        let (free_blocks, cached_blocks, blocks_in_use) = (usage.free, usage.cached, usage.in_use);
        self.stats =
            Stats { free_blocks, cached_blocks, blocks_in_use, spilled_blocks, running, waiting, ..self.stats };
        *self.status.stats.lock().unwrap_or_else(PoisonError::into_inner) = self.stats;
    }

    pub fn bytes_of(&self, tokens: usize) -> usize {
        tokens.div_ceil(self.stats.block_size) * self.stats.block_bytes
    }
}
