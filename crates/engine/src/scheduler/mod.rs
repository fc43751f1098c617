//! The one thread that owns the model and the cache, and batches all requests into steps.

mod batch;
mod cost;
mod draft;
mod inbox;
mod pace;
mod plan;
mod running;
mod sequence;
mod stake;

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use skipfill_backend::{Capacity, HostBlocks, Step};
use skipfill_cache::Cache;
use skipfill_models::Model;

use crate::tiers::{Behind, Memory, Tiers};
use crate::{Error, Stats};
use batch::{Batch, Verdict};
use cost::PrefillCost;
pub(crate) use inbox::{Inbox, Message};
pub(crate) use pace::Pace;
use plan::Shares;
use running::Running;
pub(crate) use sequence::{Event, Sequence, Summary};
use stake::Stake;

/// Larger steps are no faster for each row.
pub(crate) const MAX_STEP_ROWS: usize = 512_usize.next_multiple_of(pace::TILE_ROWS);
/// The same on a card, where it takes this many to keep all multiprocessors busy.
pub(crate) const MAX_CARD_STEP_ROWS: usize = 2048;
/// Each running sequence may need a row of logits, which is 600 kB for Qwen.
pub(crate) const MAX_RUNNING: usize = 64;
/// Rows of logits in a step. One with drafts has fewer rows than this altogether.
pub(crate) const MAX_WANTED_ROWS: usize = MAX_RUNNING + plan::MAX_SCORED_ROWS;
/// How often requests that all wait for other threads are checked for cancellation and deadlines.
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub speculation: bool,
    pub queue_limit: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { speculation: true, queue_limit: usize::MAX }
    }
}

pub(crate) struct Scheduler {
    model: Box<dyn Model>,
    pub batch: Batch,
    memory: Memory,
    behind: Behind,
    pub pace: Pace,
    cost: PrefillCost,
    stake: Stake,
    pub speculation: bool,
    /// Whether the last step left prefill out for the sake of a first token. Two in a row never do.
    has_hurried: bool,
    step: Step,
    stats: Arc<Mutex<Stats>>,
}

impl Scheduler {
    /// `model` has already reserved `capacity`, and `host` is the RAM of its card.
    pub fn new(
        mut model: Box<dyn Model>,
        host: Option<Box<dyn HostBlocks>>,
        capacity: Capacity,
        speculation: bool,
        stats: Arc<Mutex<Stats>>,
        tiers: Arc<Tiers>,
    ) -> Self {
        let cache = Cache::new(capacity.blocks, capacity.block_size).with_places(tiers.settings.places.unwrap_or(0));
        let pace =
            if host.is_some() { Pace::for_card(capacity.rows) } else { Pace::for_cpu(capacity.rows, model.layers()) };
        let memory = Memory::new(cache.clone(), host, model.device().block_bytes(capacity.block_size));
        Self {
            model,
            batch: Batch::new(cache),
            memory,
            behind: Behind::new(tiers),
            pace,
            cost: PrefillCost::default(),
            stake: Stake::new(capacity.rows),
            speculation,
            has_hurried: false,
            step: Step::default(),
            stats,
        }
    }

    /// Steps while there is work and sleeps while there is none, until it is closed.
    pub fn run(mut self, mut inbox: Inbox) {
        loop {
            let patience = match self.step(&mut inbox) {
                _ if self.batch.is_idle() => Duration::MAX,
                true => Duration::ZERO,
                false => POLL,
            };
            if self.receive(&mut inbox, patience).is_break() {
                self.interrupt(|_| Some(Err(Error::Closed)));
                return self.behind.close(&inbox.receiver, &self.memory, self.model.device());
            }
        }
    }

    /// Deals with the messages that come within `patience`, and breaks if one says to close.
    pub fn receive(&mut self, inbox: &mut Inbox, patience: Duration) -> ControlFlow<()> {
        let (started, mut flow) = (Instant::now(), ControlFlow::Continue(()));
        let messages = inbox.take(patience);
        if let Some(seconds) = self.cost.usual_token_seconds().filter(|_| !patience.is_zero()) {
            self.stake.earn(started.elapsed().as_secs_f64() / f64::from(seconds));
        }
        for message in messages {
            match message {
                Message::Request(sequence) => self.batch.add(*sequence),
                Message::Export(export) => self.behind.export(export, &self.memory, self.model.device()),
                Message::Close => flow = ControlFlow::Break(()),
                Message::Wake | Message::Written => {}
            }
        }
        flow
    }

    /// False if it could only wait for other threads.
    pub fn step(&mut self, inbox: &mut Inbox) -> bool {
        self.interrupt(Sequence::interruption);
        self.batch.preempt();
        self.batch.admit(self.behind.unwritten_blocks());
        // Before every step, since another sequence may have just computed what this one needs.
        for index in 0..self.batch.running.len() {
            let (older, rest) = self.batch.running.split_at_mut(index);
            rest[0].outcome = rest[0].reuse(self.model.device(), &self.memory, older).transpose();
        }
        let has_retired = self.retire();
        if self.batch.running.iter().all(Running::is_stalled) {
            // A copy ends within milliseconds and wakes nobody.
            return has_retired || self.batch.running.iter().any(Running::is_restoring);
        }
        self.compute(inbox);
        self.retire();
        self.batch.running.iter_mut().for_each(|running| running.report(&self.behind));
        true
    }

    /// Ends each sequence that has a verdict.
    fn interrupt(&mut self, verdict: Verdict) {
        self.batch.dismiss_waiting(verdict, &mut self.behind);
        self.batch.running.iter_mut().for_each(|running| running.outcome = verdict(&running.sequence));
        self.retire();
    }

    fn compute(&mut self, inbox: &mut Inbox) {
        let Shares { mut rows, short } = plan::share_rows(&self.batch.running, &self.pace, self.stake.rows());
        self.has_hurried = !self.has_hurried && plan::hurry(&self.batch.running, &mut rows);
        // A draft reaches into two more blocks at most, and is never worth a preemption.
        if self.speculation && short.is_none() && self.batch.all_fit(2 * self.batch.running.len()) {
            plan::add_drafts(&mut self.batch.running, &self.pace);
        }
        self.step.clear();
        let members = rows.into_iter().enumerate().filter(|&(_, rows)| rows > 0);
        let members: Vec<_> =
            members.map(|(index, rows)| (index, self.batch.running[index].add_rows(&mut self.step, rows))).collect();

        self.memory.finish_spills();
        let started = Instant::now();
        let result = self.forward(short, inbox).map_err(Arc::new);
        self.stats.lock().unwrap_or_else(PoisonError::into_inner).device_failed = result.is_err();
        // Nothing of an abandoned step is committed, so the cache knows nothing of it and a later one overwrites it.
        if matches!(result, Ok(false)) {
            return;
        }
        for ((index, logits), run) in members.into_iter().zip(self.step.runs()) {
            let running = &mut self.batch.running[index];
            running.outcome = match &result {
                Ok(_) => running.advance(self.model.device(), run, logits).transpose(),
                Err(error) => Some(Err(error.clone().into())),
            };
        }
        self.note_step(short.is_some(), started.elapsed());
    }

    /// Runs the step, and says whether it was finished. A long one gives way to a request that arrives or is
    /// interrupted, unless finishing keeps that request waiting for no more than `short` rows.
    fn forward(&mut self, short: Option<usize>, inbox: &mut Inbox) -> skipfill_backend::Result<bool> {
        let (rows, layers) = (self.step.tokens().len(), self.model.layers());
        self.model.forward_while(&self.step, &mut |layers_done, device| {
            // The request may have been waiting since the start of the layer just done.
            if short.is_none_or(|short| rows * (layers - layers_done + 1) <= short * layers) {
                return true;
            }
            self.batch.dismiss_waiting(Sequence::interruption, &mut self.behind);
            if inbox.has_urgent() || self.batch.running.iter().any(|running| running.sequence.interruption().is_some())
            {
                self.stake.lose((rows * layers_done) as f64 / layers as f64);
                return false;
            }
            // With one export a step, the lower tiers would fall ever further behind a long prefill.
            inbox.take_exports().for_each(|export| self.behind.export(export, &self.memory, device));
            true
        })
    }

    fn note_step(&mut self, has_prefill: bool, time: Duration) {
        let rows = self.step.tokens().len();
        let depth = self.step.runs().iter().filter(|run| run.rows.len() > 1).map(|run| run.position).max().unwrap_or(0);
        // No step takes less time than a decode step.
        self.stake.earn((rows as f64).max(self.pace.row_cost(depth).recip()));
        self.pace.record(rows, depth, has_prefill, time);
        if has_prefill {
            self.cost.record(&self.step, time);
            self.behind.note_pace(self.cost.usual_token_seconds());
        }
        self.batch.running.iter_mut().for_each(|running| running.sequence.note_cost(&self.cost));
    }

    /// Ends the sequences that have an outcome, and says whether any did. Their blocks are released and counted before
    /// their callers hear.
    fn retire(&mut self) -> bool {
        let ended = self.batch.take_ended();
        let mut stats = self.stats.lock().unwrap_or_else(PoisonError::into_inner);
        self.batch.count(&mut stats);
        // A failed card may show first in a copy of a block, and the request then never gets as far as a step.
        stats.device_failed |= ended.iter().any(|(_, outcome, _)| matches!(outcome, Err(Error::Backend(_))));
        drop(stats);
        let has_any = !ended.is_empty();
        ended.into_iter().for_each(|(sequence, outcome, trail)| sequence.end(outcome, trail, &mut self.behind));
        has_any
    }
}
