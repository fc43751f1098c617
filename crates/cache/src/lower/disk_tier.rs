//! The cache folder as a tier. It holds partial blocks and replies too, and says why a match ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use super::payload::Trailer;
use super::tier::{Cancelled, DeliveredBlock, LowerTier, Missing, Offer, Reach, Read, TierRequest};
use crate::disk::{Claim, End, Metric, Root, Store};
use crate::{Key, Snapshot, SnapshotKind};

const BATCH_BYTES: usize = 32 << 20;
/// After a reply this short, a prompt's unfinished last line is written soon enough to wait for.
const BRIEF_REPLY: usize = 16;
/// Keystrokes after the same durable text count as one use of it in this time.
const TYPING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct DiskTier {
    store: Arc<Store>,
    block_bytes: usize,
    /// When each durable text before a cursor was last written.
    typed_after: Mutex<HashMap<Key, Instant>>,
}

impl DiskTier {
    pub fn new(store: Arc<Store>, block_bytes: usize) -> Self {
        Self { store, block_bytes, typed_after: Mutex::default() }
    }

    /// Whether a recent request has already dealt with all that comes before this one's volatile text.
    fn was_just_written(&self, Offer { request, tokens, computed, has_ended, .. }: &Offer) -> bool {
        let Some(volatile) = request.volatile_start().filter(|start| *has_ended && start <= computed) else {
            return false;
        };
        let mut typed_after = self.typed_after.lock().unwrap_or_else(PoisonError::into_inner);
        typed_after.retain(|_, written| written.elapsed() < TYPING_INTERVAL);
        let now = Instant::now();
        *typed_after.entry(request.root().key.child(&tokens[..volatile])).or_insert(now) != now
    }
}

impl LowerTier for DiskTier {
    fn is_local(&self) -> bool {
        true
    }

    fn read_blocks(
        &self,
        &Read { request, tokens, mut position, limit, .. }: &Read,
        deliver: &mut dyn FnMut(DeliveredBlock) -> Result<(), Cancelled>,
    ) -> Result<Option<Reach>, Cancelled> {
        let root = request.root();
        let load = |stored| {
            let mut bytes = self.store.read(root, stored, self.block_bytes + Trailer::BYTES)?;
            Ok((Trailer::take(&mut bytes, self.block_bytes).ok_or(End::Damaged)?, bytes))
        };
        let (found, mut is_in_reply) = (self.store.find_after(root, tokens, position), false);
        for (index, stored) in found.blocks.iter().enumerate() {
            let end = index * root.block_size + stored.tokens;
            // The last block says whether the match ends in a reply.
            if end <= position || end > limit && end < found.tokens {
                continue;
            }
            match load(stored) {
                Ok((trailer, bytes)) => {
                    is_in_reply = trailer.prompt_length as usize <= found.tokens;
                    if end <= limit {
                        deliver(DeliveredBlock { end, bytes, trailer })?;
                        position = end;
                    }
                }
                Err(end) => {
                    // Damage seldom hits one file alone. Reading removes what is damaged, so that it is written again.
                    if end == End::Damaged {
                        found.blocks[index + 1..].iter().for_each(|later| _ = load(later));
                    }
                    return Ok(Some(Reach { position, end, is_in_reply: false }));
                }
            }
        }
        Ok(Some(Reach { position: found.tokens, end: found.end, is_in_reply }))
    }

    fn missing_blocks(&self, offer: &Offer) -> Missing {
        if self.was_just_written(offer) {
            return Missing::default();
        }
        let root = offer.request.root();
        let durable = offer.request.persistable_length(&offer.tokens, offer.has_ended).min(offer.computed);
        let length = if offer.has_ended { durable } else { durable - durable % root.block_size };
        if offer.has_ended {
            self.store.touch(root, &offer.tokens[..length]);
        }
        let stored = self.store.find(root, &offer.tokens[..length]).tokens;
        let end = if stored < length { length.div_ceil(root.block_size) } else { 0 };
        Missing { length, blocks: (stored / root.block_size..end).collect() }
    }

    fn batch_blocks(&self) -> usize {
        BATCH_BYTES.div_ceil(self.block_bytes)
    }

    fn write_blocks(&self, root: &Root, tokens: &[u32], first_block: usize, _: &[Key], payloads: Vec<Vec<u8>>) -> bool {
        self.store.write(root, tokens, first_block, &payloads)
    }

    fn find_snapshots(&self, read: &Read) -> Vec<usize> {
        self.store.find_snapshots(read.request.root(), read.tokens, read.position + 1..=read.tokens.len())
    }

    fn read_snapshot(&self, read: &Read, positions: &[usize], length: usize) -> Option<Snapshot> {
        self.store.read_snapshot(read.request.root(), read.tokens, positions, length)
    }

    fn lacks_snapshot(&self, request: &dyn TierRequest, tokens: &[u32], kind: SnapshotKind, _: usize) -> bool {
        !self.store.has_snapshot(request.root(), tokens, kind)
    }

    fn write_snapshot(&self, root: &Root, tokens: &[u32], kind: SnapshotKind, payload: &[u8]) {
        self.store.write_snapshot(root, tokens, kind, payload);
    }

    fn read_answer(&self, request: &dyn TierRequest, key: Key) -> Option<Box<RawValue>> {
        self.store.read_answer(request.root(), key)
    }

    /// An answer that was evicted or removed stays away until it is computed again.
    fn lacks_used_answer(&self, root: &Root, key: Key) -> bool {
        self.store.touch_answer(root, key);
        false
    }

    fn write_answer(&self, root: &Root, key: Key, answer: &RawValue) {
        self.store.write_answer(root, key, &answer);
    }

    fn claim(&self, &Read { request, tokens, position, .. }: &Read) -> Option<Claim> {
        let (root, prompt) = (request.root(), request.prompt());
        let next_block_end = (position / root.block_size + 1) * root.block_size;
        // The first test spares a prompt that is nearly all cached the scan for secrets.
        let could_fill_a_block = request.before_volatile(tokens.len()) >= next_block_end;
        let durable =
            could_fill_a_block.then(|| request.persistable_length(prompt, request.max_tokens() <= BRIEF_REPLY))?;
        (durable >= next_block_end).then(|| self.store.claim(root, &prompt[..durable]))
    }

    fn write_metrics(&self, namespace: &str, metrics: &[Metric]) {
        self.store.record(namespace, metrics);
    }

    fn maintain(&self) {
        self.store.maintain();
    }
}
