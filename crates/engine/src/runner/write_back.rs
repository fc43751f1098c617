//! The runner's part in write-back. A sequence *offers* the lower tiers the tokens that it has computed: about once a
//! second, as its flush cursor says, and when it ends. Each tier's thread works out which blocks it lacks, and asks the
//! runner to *export* them, which is one copy each. That thread then writes them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skipfill_cache::lower::{Computed, Conversations, LastTurn, LowerTiers, PendingWrite, TierRequest};

use super::sequence::Sequence;
use crate::output::Output;

pub(crate) struct WriteBack {
    pub lower: Arc<LowerTiers>,
    /// What a token of prefill costs, once that is measured.
    pub token_seconds: Option<f32>,
    /// For each ended request whose blocks the disk has yet to get: its write, their bytes and when it ended.
    unwritten: Vec<(PendingWrite, usize, Instant)>,
    conversations: Conversations,
}

impl WriteBack {
    pub fn new(lower: Arc<LowerTiers>) -> Self {
        Self { lower, token_seconds: None, unwritten: Vec::new(), conversations: Conversations::default() }
    }

    /// Offers what a running sequence has computed so far, if that is due.
    pub fn flush(&self, sequence: &mut Sequence, now: Instant) {
        let length = sequence.lease.position();
        if sequence.flush_cursor.is_due(&*sequence.request, length, now) {
            self.offer(sequence, length, false, now);
        }
    }

    /// Offers all that an ended sequence has computed, and has its metrics stored.
    pub fn finish(&mut self, sequence: &mut Sequence, now: Instant) {
        let (request, length, cache) = (sequence.request.clone(), sequence.reuse.reached, sequence.cache_use());
        // One that never started has nothing to keep, and is no miss.
        if length == 0 || self.lower.is_empty() {
            return;
        }
        self.unwritten.retain(|(write, ..)| !write.is_done());
        let (sizes, new_tokens) = (self.lower.sizes(), request.before_volatile(length).saturating_sub(cache.reused));
        if let Some(write) = self.offer(sequence, length, true, now) {
            self.unwritten.push((write, new_tokens.div_ceil(sizes.block_size) * sizes.block_bytes, now));
        }
        let snapshots = sequence.snapshots.offer(&*request, &sequence.lease, &sequence.output.tokens);
        if snapshots.has_conversation() {
            let (request, tokens) = (request.clone(), sequence.output.tokens.clone());
            self.conversations.push(LastTurn { request, tokens, length, snapshots }, now);
        }
        // Nobody waits for a warm-up, so it is neither a hit nor a miss.
        if !request.hints.is_background {
            sequence.reuse.lookup.clone().record(request, cache, &self.lower);
        }
    }

    fn offer(&self, sequence: &mut Sequence, length: usize, has_ended: bool, now: Instant) -> Option<PendingWrite> {
        sequence.request.root_key().filter(|_| !self.lower.is_empty())?;
        let (cache, Sequence { request, output: Output { tokens, .. }, lease, snapshots, flush_cursor, .. }) =
            (sequence.cache_use(), sequence);
        // A long prompt's snapshot goes at once: other processes may be waiting for it, and a kill should not lose it.
        let is_long = length >= cache.prompt && self.lower.sizes().is_long_prefill(cache.computed);
        let snapshots =
            snapshots.offer(&**request, lease, tokens).with_conversation_before(if is_long { cache.prompt } else { 0 });
        let computed = Computed { tokens, length, has_ended, snapshots, token_seconds: self.token_seconds };
        Some(self.lower.flush(request.clone(), computed, flush_cursor, now))
    }

    /// Stores the conversations that have paused, and returns how long the next has left.
    pub fn store_idle_conversations(&mut self, is_idle: bool, now: Instant) -> Duration {
        while self.conversations.time_left(is_idle, now).is_zero() && self.store_oldest(now) {}
        self.conversations.time_left(is_idle, now)
    }

    /// False if no conversation is left.
    pub fn store_oldest(&mut self, now: Instant) -> bool {
        self.conversations.pop().map(|turn| self.lower.store_turn(turn, self.token_seconds, now)).is_some()
    }

    /// The memory that a new request should leave alone for now, as it is about to be written to disk. A slow disk
    /// keeps nobody waiting for longer than another process may.
    pub fn unwritten_bytes(&self, now: Instant) -> usize {
        let is_due = |write: &PendingWrite, ended: Instant| !write.is_done() && now - ended < self.lower.max_wait();
        self.unwritten.iter().filter(|(write, _, ended)| is_due(write, *ended)).map(|(_, bytes, _)| bytes).sum()
    }
}
