//! Admission and preemption: which requests run and which wait, for all models together.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Each running sequence may need a row of logits, which is 600 kB for Qwen.
pub(crate) const MAX_RUNNING: usize = 64;

/// A sequence, as far as the queues know it.
pub(crate) trait Schedulable {
    /// Tells its model apart from the others.
    fn model(&self) -> u64;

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
    /// What its model gets free of charge, once for all its sequences.
    pub uncharged_bytes: usize,
}

pub(crate) struct Queues<S> {
    /// Oldest first. A warm-up runs only while its model has no other request.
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
        let is_wanted = |model| self.waiting.iter().any(|other| !other.is_background() && other.model() == model);
        if let Some(warm_up) = self.warm_up().filter(|&index| is_wanted(self.running[index].model())) {
            self.suspend(warm_up);
        }
        while self.running.len() < MAX_RUNNING
            && let Some(mut sequence) = self.next_in_line()
        {
            sequence.resume();
            self.running.push(sequence);
            let youngest = self.running.len() - 1;
            if self.spare_bytes(youngest).is_none_or(|spare| spare[0] < spare_bytes) {
                // Another model's warm-up gives up its memory first.
                let warm_up = self.warm_up().filter(|&index| index != youngest);
                self.suspend(youngest);
                let Some(warm_up) = warm_up else { return };
                self.suspend(warm_up);
            }
        }
    }

    /// Suspends a sequence whose budget is short, and returns it: a warm-up, or else the youngest. The oldest request
    /// thus runs to its end.
    pub fn preempt(&mut self) -> Option<&S> {
        let spare = self.spare_by_budget();
        let is_short = |sequence: &S| sequence.demands().any(|demand| spare[&demand.budget] < 0);
        let short = (0..self.running.len()).filter(|&index| is_short(&self.running[index]));
        self.suspend(short.max_by_key(|&index| self.running[index].is_background())?);
        self.waiting.front()
    }

    /// What each of a running sequence's budgets has beyond all demands on it, or `None` if one is short.
    pub fn spare_bytes(&self, index: usize) -> Option<Vec<usize>> {
        let spare = self.spare_by_budget();
        self.running[index].demands().map(|demand| spare[&demand.budget].try_into().ok()).collect()
    }

    fn spare_by_budget(&self) -> BTreeMap<usize, i128> {
        let (mut spare, mut credited) = (BTreeMap::new(), BTreeSet::new());
        for sequence in &self.running {
            for Demand { budget, missing_bytes, available_bytes, uncharged_bytes } in sequence.demands() {
                let credit = if uncharged_bytes > 0 && credited.insert(sequence.model()) { uncharged_bytes } else { 0 };
                *spare.entry(budget).or_insert(available_bytes as i128) += credit as i128 - missing_bytes as i128;
            }
        }
        spare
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
        let is_idle = |warm_up: &S| self.running.iter().all(|other| other.model() != warm_up.model());
        let warm_up = || self.waiting.iter().position(is_idle).filter(|_| self.warm_up().is_none());
        self.waiting.remove(foreground.or_else(warm_up)?)
    }

    /// The one warm-up that may be running.
    fn warm_up(&self) -> Option<usize> {
        self.running.iter().position(S::is_background)
    }

    fn suspend(&mut self, index: usize) {
        let mut sequence = self.running.remove(index);
        sequence.suspend();
        self.waiting.push_front(sequence);
    }
}
