//! Admission and preemption: which requests run and which wait, for all models together.

use std::collections::VecDeque;

/// Each running sequence may need a row of logits, which is 600 kB for Qwen.
pub(crate) const MAX_RUNNING: usize = 64;

/// A sequence, as far as the queues know it.
pub(crate) trait Schedulable {
    /// Whether it is a warm-up, for which nobody waits.
    fn is_background(&self) -> bool;

    /// Takes hold of what the cache has for it.
    fn resume(&mut self);

    /// Gives up its memory. What it has computed stays cached until that memory is needed.
    fn suspend(&mut self);

    /// For blocks, and then for any recurrent states.
    fn demands(&self) -> impl Iterator<Item = Demand>;
}

/// The memory that a running sequence lacks for the tokens that it has. It is only taken when a step needs it, so that
/// nothing is evicted for tokens that end up shared or cancelled.
pub(crate) struct Demand {
    /// Tells apart the budgets that sequences draw on: that of RAM, and those of each model on a GPU.
    pub budget: usize,
    pub missing_bytes: usize,
    /// What no running sequence holds of that budget.
    pub available_bytes: usize,
}

pub(crate) struct Queues<S> {
    /// Oldest first. A warm-up runs alone.
    pub running: Vec<S>,
    /// Oldest first. They hold no memory.
    pub waiting: VecDeque<S>,
}

impl<S: Schedulable> Queues<S> {
    pub fn new() -> Self {
        Self { running: Vec::new(), waiting: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Starts sequences while `spare_bytes` are left over. They start in order of arrival, so that a large request is
    /// not passed for ever.
    pub fn admit(&mut self, spare_bytes: usize) {
        if self.running.first().is_some_and(S::is_background) && !self.waiting.iter().all(S::is_background) {
            self.suspend(0);
        }
        while self.running.len() < MAX_RUNNING
            && let Some(mut sequence) = self.next_in_line()
        {
            sequence.resume();
            self.running.push(sequence);
            let youngest = self.running.len() - 1;
            if self.spare_bytes(youngest).is_none_or(|spare| spare < spare_bytes) {
                return self.suspend(youngest);
            }
        }
    }

    /// Suspends the youngest sequence whose budget is short, and returns it. The oldest thus runs to its end.
    pub fn preempt(&mut self) -> Option<&S> {
        let demands = self.demands();
        self.suspend(self.running.iter().rposition(|sequence| spare_bytes(sequence, &demands).is_none())?);
        self.waiting.front()
    }

    /// What the budget of a running sequence's blocks has beyond all demands on it, or `None` if any of its is short.
    pub fn spare_bytes(&self, index: usize) -> Option<usize> {
        spare_bytes(&self.running[index], &self.demands())
    }

    fn demands(&self) -> Vec<Demand> {
        self.running.iter().flat_map(S::demands).collect()
    }

    /// Takes out the sequences that have ended. The others stay in place, since there may be thousands.
    pub fn take_ended(&mut self, has_ended: impl Fn(&S) -> bool) -> Vec<S> {
        let mut ended: Vec<S> = self.running.extract_if(.., |sequence| has_ended(sequence)).collect();
        for index in (0..self.waiting.len()).rev() {
            if has_ended(&self.waiting[index]) {
                ended.extend(self.waiting.remove(index));
            }
        }
        ended
    }

    fn next_in_line(&mut self) -> Option<S> {
        let foreground = self.waiting.iter().position(|sequence| !sequence.is_background());
        self.waiting.remove(foreground.or(self.running.is_empty().then_some(0))?)
    }

    fn suspend(&mut self, index: usize) {
        let mut sequence = self.running.remove(index);
        sequence.suspend();
        self.waiting.push_front(sequence);
    }
}

fn spare_bytes(sequence: &impl Schedulable, all: &[Demand]) -> Option<usize> {
    let spare = |demand: Demand| {
        let on_same_budget = all.iter().filter(|other| other.budget == demand.budget);
        demand.available_bytes.checked_sub(on_same_budget.map(|other| other.missing_bytes).sum())
    };
    sequence.demands().map(spare).reduce(|blocks, states| states.and(blocks))?
}
