//! The runner's loop.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use skipfill_backend::COMMIT_AHEAD_BYTES;
use skipfill_cache::Budget;

use super::inbox::{Inbox, Message};
use super::model::ModelRunner;
use super::sequence::{ModelId, Sequence};
use crate::error::Error;
use crate::scheduler::{Queues, TimeSlices};

/// How often requests that all wait for other threads are checked for their deadlines.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Copying this much for write-back takes a fraction of a millisecond, which is all that it delays a running request.
const EXPORT_BYTES_PER_TICK: usize = 2 << 20;

pub(crate) struct Runner {
    pub queues: Queues<Sequence>,
    pub models: BTreeMap<ModelId, ModelRunner>,
    time_slices: TimeSlices<ModelId>,
    /// What models on a GPU leave of `ram_bytes` to those on the CPU.
    ram: Budget,
    ram_bytes: usize,
    ram_used: Arc<AtomicU64>,
    inbox: Inbox,
    clock: Box<dyn Fn() -> Instant>,
}

impl Runner {
    pub fn new(inbox: Inbox, ram_used: Arc<AtomicU64>, clock: impl Fn() -> Instant + 'static) -> Self {
        let (queues, models, time_slices) = (Queues::new(), BTreeMap::new(), TimeSlices::new());
        Self { queues, models, time_slices, ram: Budget::new(0), ram_bytes: 0, ram_used, inbox, clock: Box::new(clock) }
    }

    /// Works while there is work, and sleeps while there is none.
    pub fn run(mut self) {
        let mut timeout = Duration::MAX;
        while self.receive(timeout).is_continue() {
            timeout = self.tick();
        }
    }

    /// Deals with the messages that have come, or else with the first that comes within `timeout`.
    pub fn receive(&mut self, timeout: Duration) -> ControlFlow<()> {
        let (started, messages, now) = ((self.clock)(), self.inbox.take(timeout), (self.clock)());
        if !timeout.is_zero() {
            self.models.values_mut().for_each(|model| model.planner.record_idle(now - started));
        }
        for message in messages {
            match message {
                Message::Request(id, submission) => {
                    // Dropping a submission tells its caller that the model has gone.
                    if let Some(model) = self.models.get(&id).filter(|model| !model.status.has_stopped.load(SeqCst)) {
                        self.queues.waiting.push_back(Sequence::new(id, *submission, &model.memory.cache, now));
                    }
                }
                Message::Wake => {}
                Message::Load { id, model, ram_bytes, done: _done } => {
                    self.models.insert(id, ModelRunner::new(*model, &self.ram));
                    self.ram_bytes = ram_bytes;
                    self.divide_budget();
                }
                Message::Close(id, _done) => {
                    self.close_model(id);
                    self.models.entry(id).and_modify(|model| while model.write_back.store_oldest(now) {});
                }
                Message::Unload(id, sender) => {
                    let unloaded = self.models.remove(&id).map(|runner| runner.model);
                    self.divide_budget();
                    unloaded.into_iter().for_each(|model| _ = sender.send(model));
                }
                Message::Exit => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }

    /// Schedules, and computes one step or a part of it. Returns how long the runner may then sleep.
    pub fn tick(&mut self) -> Duration {
        let now = (self.clock)();
        self.sequences().for_each(|sequence| sequence.outcome = sequence.interruption(now));
        self.retire();
        self.queues.admit(self.models.values().map(|model| model.write_back.unwritten_bytes(now)).sum());
        self.with_each_model(ModelRunner::reuse);
        let has_retired = self.retire();
        while let Some(preempted) = self.queues.preempt() {
            self.models.entry(preempted.model).and_modify(|model| model.stats.preemptions += 1);
        }
        self.with_each_model(ModelRunner::review_paused_step);

        let computed_bytes = self.compute();
        self.retire();
        let (is_idle, now) = (self.queues.is_empty(), (self.clock)());
        let next_pause =
            self.models.values_mut().map(|model| model.write_back.store_idle_conversations(is_idle, now)).min();
        let has_more_exports = self.serve_exports(computed_bytes);
        // A copy to a GPU ends within milliseconds and wakes nobody.
        let is_restoring = self.queues.running.iter().any(|sequence| sequence.reuse.is_restoring());
        if computed_bytes.is_some() || has_retired || has_more_exports || is_restoring {
            Duration::ZERO
        } else if is_idle {
            next_pause.unwrap_or(Duration::MAX)
        } else {
            POLL_INTERVAL
        }
    }

    /// Gives one model a time slice. Returns the bytes of KV cache that it added, if any was ready.
    fn compute(&mut self) -> Option<usize> {
        let ready = self.queues.running.iter().filter(|sequence| !sequence.is_stalled());
        let ready: Vec<ModelId> = ready.map(|sequence| sequence.model).collect();
        let id = self.time_slices.next(&ready)?;
        let spare_bytes =
            self.queues.spare_bytes(self.queues.running.iter().position(|sequence| sequence.model == id)?)?;
        self.with_model(id, |model, running, _| model.start_step(running, &spare_bytes));
        self.release_memory();

        let is_contended = ready.iter().any(|&other| other != id);
        let deadline = self.sequences().filter_map(|sequence| sequence.request.deadline).min();
        let (flag, started) = (self.inbox.should_pause.clone(), (self.clock)());
        let computed_bytes = self.with_model(id, |model, running, clock| {
            let should_pause = || is_contended || flag.load(SeqCst) || deadline.is_some_and(|at| clock() >= at);
            let rows = model.run_step(running, should_pause, clock);
            rows * model.stats.block_bytes / model.stats.block_size
        });
        self.time_slices.charge(id, (self.clock)() - started);
        Some(computed_bytes.unwrap_or(0))
    }

    /// Copies blocks out for write-back: a little, and as much again as the tick has computed, so that the disk keeps
    /// up with a long prefill. Returns whether more may be waiting.
    fn serve_exports(&mut self, computed_bytes: Option<usize>) -> bool {
        let mut allowance = EXPORT_BYTES_PER_TICK + computed_bytes.unwrap_or(0);
        for id in Vec::from_iter(self.models.keys().copied()) {
            while let Some(bytes) = self.with_model(id, |model, _, _| model.serve_export()).flatten() {
                allowance = allowance.saturating_sub(bytes);
                if allowance == 0 {
                    // A large chunk pauses after its next layer, for the rest.
                    self.inbox.should_pause.store(true, SeqCst);
                    return true;
                }
            }
        }
        false
    }

    /// Ends the sequences that have an outcome, and says whether any did. Their memory is released and counted before
    /// their callers hear.
    fn retire(&mut self) -> bool {
        let (mut ended, now) = (self.queues.take_ended(|sequence| sequence.outcome.is_some()), (self.clock)());
        for sequence in &mut ended {
            self.with_model(sequence.model, |model, _, _| model.finish(sequence, now));
        }
        self.release_memory();
        self.publish_stats();
        let has_any = !ended.is_empty();
        ended.into_iter().for_each(|sequence| sequence.end(now));
        has_any
    }

    fn close_model(&mut self, id: ModelId) {
        self.models.get(&id).inspect(|model| model.status.has_stopped.store(true, SeqCst));
        self.sequences()
            .filter(|sequence| sequence.model == id)
            .for_each(|sequence| sequence.outcome = Some(Err(Error::Closed)));
        self.retire();
    }

    /// Divides RAM and waiting time among the models that are now loaded.
    fn divide_budget(&mut self) {
        let (share, mut left) = (self.ram_bytes / self.models.len().max(1), self.ram_bytes);
        let smallest = self.models.values().map(|model| model.weight_bytes).min().unwrap_or(0);
        for model in self.models.values_mut() {
            model.planner.max_wait_ratio = smallest as f64 / model.weight_bytes as f64;
            if model.memory.is_on_gpu() {
                left -= model.memory.cache.limit_host_bytes(share.min(left)).min(left);
            }
        }
        self.ram.resize(left);
        self.release_memory();
        self.publish_stats();
    }

    fn release_memory(&mut self) {
        let count = self.ram.pools();
        let is_nearly_spent = count > 1 && self.ram.uncommitted() < count * COMMIT_AHEAD_BYTES;
        self.models.values_mut().for_each(|model| model.release_memory(is_nearly_spent));
    }

    fn publish_stats(&mut self) {
        let Queues { running, waiting } = &self.queues;
        for (&id, model) in &mut self.models {
            let is_own = |sequence: &&Sequence| sequence.model == id;
            model.publish_stats(running.iter().filter(is_own).count(), waiting.iter().filter(is_own).count());
        }
        let spilled: usize = self.models.values().map(|model| model.memory.cache.host_bytes_used()).sum();
        self.ram_used.store((self.ram.used() + spilled) as u64, SeqCst);
    }

    fn sequences(&mut self) -> impl Iterator<Item = &mut Sequence> {
        self.queues.running.iter_mut().chain(&mut self.queues.waiting)
    }

    fn with_each_model(&mut self, work: fn(&mut ModelRunner, &mut [&mut Sequence])) {
        for id in Vec::from_iter(self.models.keys().copied()) {
            self.with_model(id, |model, running, _| work(model, running));
        }
    }

    /// Calls `work` with a model and its running sequences. A panic stops that model alone.
    fn with_model<T>(
        &mut self,
        id: ModelId,
        work: impl FnOnce(&mut ModelRunner, &mut [&mut Sequence], &dyn Fn() -> Instant) -> T,
    ) -> Option<T> {
        let model = self.models.get_mut(&id)?;
        let mut running: Vec<_> = self.queues.running.iter_mut().filter(|sequence| sequence.model == id).collect();
        let result = catch_unwind(AssertUnwindSafe(|| work(model, &mut running, &self.clock)));
        if result.is_err() {
            self.models.remove(&id).inspect(|model| model.status.has_stopped.store(true, SeqCst));
            // Its index may be broken, so nothing more is written, and releasing a sequence may panic again.
            for mut sequence in self.queues.take_ended(|sequence| sequence.model == id) {
                sequence.outcome = Some(Err(Error::Stopped));
                _ = catch_unwind(AssertUnwindSafe(|| sequence.end((self.clock)())));
            }
            self.divide_budget();
        }
        result.ok()
    }
}
