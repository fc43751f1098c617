//! Who runs and who waits. It counts blocks, and knows no model.

use std::collections::VecDeque;

use skipfill_cache::Cache;

use super::{MAX_RUNNING, Running, Sequence};
use crate::tiers::{Behind, Trail};
use crate::{Error, Finish, Stats};

/// How a sequence ends, or `None` if it goes on.
pub(super) type Verdict = fn(&Sequence) -> Option<Result<Finish, Error>>;

pub(crate) struct Batch {
    pub cache: Cache,
    /// Oldest first, and all older than those that wait. A warm-up runs alone.
    pub(super) running: Vec<Running>,
    /// Oldest first. They hold no blocks.
    waiting: VecDeque<Sequence>,
    preemptions: u64,
}

impl Batch {
    pub(super) fn new(cache: Cache) -> Self {
        Self { cache, running: Vec::new(), waiting: VecDeque::new(), preemptions: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    pub fn add(&mut self, sequence: Sequence) {
        self.waiting.push_back(sequence);
    }

    /// Ends each waiting sequence that has a verdict. The others stay in place, since there may be thousands.
    pub(super) fn dismiss_waiting(&mut self, verdict: Verdict, behind: &mut Behind) {
        for index in (0..self.waiting.len()).rev() {
            if let Some(outcome) = verdict(&self.waiting[index])
                && let Some(sequence) = self.waiting.remove(index)
            {
                sequence.end(outcome, Trail::default(), behind);
            }
        }
    }

    /// Whether every running sequence can get blocks for the tokens that it has, with some to `spare`. Blocks are only
    /// taken when a step needs them, so that nothing is evicted for tokens that end up shared or cancelled.
    pub(super) fn all_fit(&self, spare: usize) -> bool {
        let missing = self.running.iter().map(|running| running.lease.blocks_missing(running.sequence.tokens.len()));
        let usage = self.cache.usage();
        missing.sum::<usize>() + spare <= usage.free + usage.cached
    }

    /// The youngest give way. No sequence is longer than the cache, so the oldest always runs to its end.
    pub(super) fn preempt(&mut self) {
        while !self.all_fit(0) {
            self.suspend_youngest();
            self.preemptions += 1;
        }
    }

    /// In order of arrival, so that a large request is not passed for ever, and while `spare` blocks are left over.
    pub(super) fn admit(&mut self, spare: usize) {
        // A warm-up steps aside. What it has computed stays cached, for itself or for a request that shares it.
        if self.running.iter().any(|running| running.sequence.is_background())
            && !self.waiting.iter().all(Sequence::is_background)
        {
            self.suspend_youngest();
        }
        while self.running.len() < MAX_RUNNING
            && let Some(sequence) = self.next_in_line()
        {
            self.running.push(Running::new(sequence, &self.cache));
            if !self.all_fit(spare) {
                return self.suspend_youngest();
            }
        }
    }

    /// As if the youngest had got past the disk first.
    #[cfg(test)]
    pub fn reverse_running(&mut self) {
        self.running.reverse();
    }

    fn next_in_line(&mut self) -> Option<Sequence> {
        let request = self.waiting.iter().position(|sequence| !sequence.is_background());
        self.waiting.remove(request.or(self.running.is_empty().then_some(0))?)
    }

    fn suspend_youngest(&mut self) {
        if let Some(Running { sequence, .. }) = self.running.pop() {
            self.waiting.push_front(sequence);
        }
    }

    /// Takes out the running sequences that have an outcome, and releases their blocks.
    pub(super) fn take_ended(&mut self) -> Vec<(Sequence, Result<Finish, Error>, Trail)> {
        let ended = self.running.extract_if(.., |running| running.outcome.is_some());
        ended.filter_map(|running| Some((running.sequence, running.outcome?, running.trail))).collect()
    }

    pub(super) fn count(&self, stats: &mut Stats) {
        let usage = self.cache.usage();
        (stats.free_blocks, stats.cached_blocks, stats.blocks_in_use) = (usage.free, usage.cached, usage.in_use);
        stats.spilled_blocks = self.cache.places_used();
        (stats.running, stats.waiting, stats.preemptions) = (self.running.len(), self.waiting.len(), self.preemptions);
    }
}
