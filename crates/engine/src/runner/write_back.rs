//! The runner's part in writing to the lower tiers. It offers them what sequences have computed, and their threads then
//! ask for the blocks that they lack.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skipfill_cache::lower::{Computed, FlushCursor, LowerTiers, PendingWrite, SnapshotOffer, TierRequest};

use super::sequence::Sequence;
use super::snapshots::turn;
use crate::request_state::RequestState;

/// A hybrid's conversation is stored once it has paused this long, since a state takes as much as thousands of tokens.
const PAUSE: Duration = Duration::from_millis(1500);
/// The same while other requests keep the runner busy.
const PAUSE_WHILE_BUSY: Duration = Duration::from_secs(60);
const MAX_PAUSED_CONVERSATIONS: usize = 16;

pub(crate) struct WriteBack {
    pub lower: Arc<LowerTiers>,
    /// What a token of prefill costs, once that is measured.
    pub token_seconds: Option<f32>,
    /// For each ended request whose blocks the disk has yet to get: its write, their bytes and when it ended.
    unwritten: Vec<(PendingWrite, usize, Instant)>,
    /// Oldest first.
    conversations: VecDeque<Conversation>,
}

/// A hybrid's last request in a conversation, whose snapshots are not stored yet.
struct Conversation {
    request: Arc<RequestState>,
    tokens: Vec<u32>,
    length: usize,
    snapshots: SnapshotOffer,
    ended: Instant,
}

impl WriteBack {
    pub fn new(lower: Arc<LowerTiers>) -> Self {
        Self { lower, token_seconds: None, unwritten: Vec::new(), conversations: VecDeque::new() }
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
        if sequence.lease.has_state() && request.root_key().is_some() && request.volatile_start().is_none() {
            let goes_on = |earlier: &RequestState| {
                earlier.root.key == request.root.key
                    && request.prompt.tokens.starts_with(&earlier.prompt.tokens[..turn(earlier)])
            };
            self.conversations.retain(|earlier| !goes_on(&earlier.request));
            self.conversations.drain(..(self.conversations.len() + 1).saturating_sub(MAX_PAUSED_CONVERSATIONS));
            let (tokens, snapshots) = (sequence.output.tokens.clone(), sequence.snapshot_offer(true));
            self.conversations.push_back(Conversation {
                request: request.clone(),
                tokens,
                length,
                snapshots,
                ended: now,
            });
        }
        sequence.reuse.lookup.clone().record(request, cache, &self.lower);
    }

    fn offer(&self, sequence: &mut Sequence, length: usize, has_ended: bool, now: Instant) -> Option<PendingWrite> {
        sequence.request.root_key().filter(|_| !self.lower.is_empty())?;
        // Other processes may be waiting for a long prompt, and a kill should not lose it.
        let cache = sequence.cache_use();
        let snapshots =
            sequence.snapshot_offer(length >= cache.prompt && self.lower.sizes().is_long_prefill(cache.computed));
        let snapshots = SnapshotOffer {
            wanted: snapshots.wanted.into_iter().filter(|&(at, _)| at < cache.prompt).collect(),
            ..snapshots
        };
        let computed = Computed {
            tokens: &sequence.output.tokens,
            length,
            has_ended,
            snapshots,
            token_seconds: self.token_seconds,
        };
        Some(self.lower.flush(sequence.request.clone(), computed, &mut sequence.flush_cursor, now))
    }

    /// Stores the conversations that have paused, and returns how long the next has left.
    pub fn store_paused(&mut self, is_idle: bool, now: Instant) -> Duration {
        self.store_older_than(if is_idle { PAUSE } else { PAUSE_WHILE_BUSY }, now)
    }

    /// Stores all conversations, before the model is unloaded.
    pub fn store_all(&mut self, now: Instant) {
        self.store_older_than(Duration::ZERO, now);
    }

    fn store_older_than(&mut self, pause: Duration, now: Instant) -> Duration {
        while let Some(Conversation { request, tokens, length, snapshots, .. }) =
            self.conversations.pop_front_if(|oldest| now - oldest.ended >= pause)
        {
            let computed =
                Computed { tokens: &tokens, length, has_ended: true, snapshots, token_seconds: self.token_seconds };
            self.lower.flush(request, computed, &mut FlushCursor::new(now), now);
        }
        self.conversations.front().map_or(Duration::MAX, |oldest| pause - (now - oldest.ended))
    }

    /// The memory that a new request should leave alone for now, as it is about to be written to disk. A slow disk
    /// keeps nobody waiting for longer than another process may.
    pub fn unwritten_bytes(&self, now: Instant) -> usize {
        let is_due = |write: &PendingWrite, ended: Instant| !write.is_done() && now - ended < self.lower.max_wait();
        self.unwritten.iter().filter(|(write, _, ended)| is_due(write, *ended)).map(|(_, bytes, _)| bytes).sum()
    }
}
