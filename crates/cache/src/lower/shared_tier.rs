//! The team's store as a tier. It holds the whole blocks of prompts, and answers. Nothing from a secret or from
//! volatile text on is uploaded or even asked for.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use super::payload::Trailer;
use super::tier::{Cancelled, DeliveredBlock, LowerTier, Missing, Offer, Reach, Read, TierRequest};
use crate::disk::{End, MAX_ANSWER_BYTES, Root};
use crate::shared::{Stop, Store};
use crate::{Key, Snapshot, SnapshotKind};

/// What is uploaded side by side. Each such batch is a sign of progress to an engine that is closing.
const BATCH_BYTES: usize = 8 << 20;
const MAX_BATCH_BLOCKS: usize = 32;
/// One in this many parts of the longest wait is kept for what follows giving up: waking threads that have gone cold.
const RESUMING_PARTS: u32 = 20;

pub(super) struct SharedTier {
    pub store: Arc<Store>,
    pub block_bytes: usize,
    pub max_wait: Duration,
    /// The most that a whole request may take.
    pub timeout: Option<Duration>,
}

impl SharedTier {
    /// Whether computing `tokens` would take longer than one question to the store.
    fn is_worth_asking(&self, tokens: usize, token_seconds: Option<f32>) -> bool {
        let costs = token_seconds.zip(self.store.round_trip());
        tokens > 0 && costs.is_none_or(|(seconds, round_trip)| computing(tokens, seconds) >= round_trip)
    }

    /// How long the store may still keep a request waiting.
    fn time_left(&self, waited: Duration) -> Duration {
        (self.max_wait - self.max_wait / RESUMING_PARTS).saturating_sub(waited)
    }
}

fn computing(tokens: usize, token_seconds: f32) -> Duration {
    Duration::try_from_secs_f32(tokens as f32 * token_seconds).unwrap_or_default()
}

impl LowerTier for SharedTier {
    fn is_local(&self) -> bool {
        false
    }

    /// It goes on for as long as blocks come sooner than computing would bring them.
    fn read_blocks(
        &self,
        &Read { request, tokens, mut position, limit, waited, token_seconds }: &Read,
        deliver: &mut dyn FnMut(DeliveredBlock) -> Result<(), Cancelled>,
    ) -> Result<Option<Reach>, Cancelled> {
        if position >= tokens.len().min(limit) {
            return Ok(None);
        }
        let (prompt, Root { key: root, block_size, .. }) = (request.prompt(), request.root());
        let reach = |position, end| Ok(Some(Reach { position, end, is_in_reply: false }));
        let gain = (request.before_volatile(prompt.len()) / block_size * block_size).saturating_sub(position);
        if !self.is_worth_asking(gain, token_seconds) {
            return reach(position, End::Exhausted);
        }

        let keys = root
            .chain(&prompt[..request.persistable_length(prompt, true).min(limit)], *block_size)
            .skip(position / block_size);
        let mut download = self.store.read(keys.collect(), self.block_bytes + Trailer::BYTES, self.time_left(waited));
        loop {
            let mut bytes = match download.receive() {
                Ok(bytes) => bytes,
                Err(Stop::Damaged) => return reach(position, End::Damaged),
                Err(Stop::Missing | Stop::Unavailable) => return reach(position, End::Exhausted),
            };
            let Some(trailer) = Trailer::take(&mut bytes, self.block_bytes) else {
                return reach(position, End::Damaged);
            };
            download.credit(computing(*block_size, token_seconds.unwrap_or(trailer.token_seconds)));
            position = tokens.len().min((position / block_size + 1) * block_size);
            deliver(DeliveredBlock { end: position, bytes, trailer })?;
        }
    }

    /// It asks about every block, not only those just computed, since one that is missing hides all that follow it.
    fn missing_blocks(&self, Offer { request, tokens, computed, has_ended, .. }: &Offer) -> Missing {
        let (prompt, root) = (request.prompt(), request.root());
        let length = request.before_volatile(*computed).min(prompt.len());
        let mut keys: Vec<Key> = root.key.chain(&prompt[..length], root.block_size).collect();
        // It spares each keystroke the scan for secrets.
        if !self.store.is_writable() || self.store.is_known_to_hold(&keys) {
            return Missing::default();
        }
        keys.truncate(request.persistable_length(tokens, *has_ended) / root.block_size);
        let lacks = self.store.lacks(&keys, self.max_wait).unwrap_or_default();
        Missing { length: keys.len() * root.block_size, blocks: (0..lacks.len()).filter(|&at| lacks[at]).collect() }
    }

    fn batch_blocks(&self) -> usize {
        BATCH_BYTES.div_ceil(self.block_bytes).min(MAX_BATCH_BLOCKS)
    }

    fn write_blocks(&self, _: &Root, _: &[u32], _: usize, keys: &[Key], payloads: Vec<Vec<u8>>) -> bool {
        self.store.write(keys.iter().copied().zip(payloads), self.max_wait).is_some()
    }

    fn find_snapshots(&self, &Read { request, tokens, position, waited, token_seconds, .. }: &Read) -> Vec<usize> {
        let gain = request.before_volatile(tokens.len()).saturating_sub(position);
        if !self.is_worth_asking(gain, token_seconds) {
            return Vec::new();
        }
        let tokens = &tokens[..request.persistable_length(request.prompt(), true).min(tokens.len())];
        self.store.find_snapshots(request.root(), tokens, position + 1..=tokens.len(), self.time_left(waited))
    }

    fn read_snapshot(&self, read: &Read, positions: &[usize], length: usize) -> Option<Snapshot> {
        let spared = |position: usize| computing(position - read.position, read.token_seconds.unwrap_or(0.0));
        self.store.read_snapshot(
            read.request.root(),
            read.tokens,
            positions,
            length,
            self.time_left(read.waited),
            spared,
        )
    }

    /// Nothing is ever removed from the store, so a reply's snapshot stays out, as its blocks do.
    fn lacks_snapshot(&self, request: &dyn TierRequest, tokens: &[u32], _: SnapshotKind, length: usize) -> bool {
        tokens.len() <= request.prompt().len()
            && self.store.lacks_snapshot(request.root(), tokens, length, self.max_wait)
    }

    fn write_snapshot(&self, root: &Root, tokens: &[u32], kind: SnapshotKind, payload: &[u8]) {
        self.store.write_snapshot(root, tokens, kind, payload, self.max_wait);
    }

    fn read_answer(&self, request: &dyn TierRequest, key: Key) -> Option<Box<RawValue>> {
        let time = self.time_left(Duration::ZERO).min(self.timeout.unwrap_or(Duration::MAX));
        let key = (request.persistable_length(request.prompt(), true) == request.prompt().len()).then_some(key)?;
        serde_json::from_slice(&self.store.read(vec![key], MAX_ANSWER_BYTES, time).receive().ok()?).ok()
    }

    fn lacks_used_answer(&self, _: &Root, key: Key) -> bool {
        self.store.lacks(&[key], self.max_wait).is_some_and(|lacks| lacks == [true])
    }

    fn write_answer(&self, _: &Root, key: Key, answer: &RawValue) {
        if answer.get().len() <= MAX_ANSWER_BYTES {
            self.store.write([(key, answer.get().into())], self.max_wait);
        }
    }

    fn start_closing(&self) {
        self.store.start_closing();
    }
}
