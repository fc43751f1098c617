//! What the disk and the shared store have in common.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use super::payload::Trailer;
use crate::disk::{Claim, End, Metric, Root};
use crate::{Key, Snapshot, SnapshotKind};

/// What the lower tiers need to know of a request.
pub trait TierRequest: Send + Sync {
    /// Whose blocks it reads and writes.
    fn root(&self) -> &Root;

    /// Its prompt.
    fn prompt(&self) -> &[u32];

    /// Where the text begins that changes with every request, such as that around a cursor. It stays in RAM.
    fn volatile_start(&self) -> Option<usize>;

    /// How many of `tokens`, the prompt and any reply so far, may leave RAM. It may take milliseconds.
    fn persistable_length(&self, tokens: &[u32], has_ended: bool) -> usize;

    /// The most tokens in its reply.
    fn max_tokens(&self) -> usize;

    /// Where the parts end that other prompts have too, such as a chat's tools and its system text.
    fn shared_ends(&self) -> Vec<usize>;

    /// Whether it is a chat's first turn, whose start the next conversation is likely to share.
    fn opens_conversation(&self) -> bool;

    /// Where a chat's messages end, ascending.
    fn message_ends(&self) -> Vec<usize>;

    /// Where its conversation's next prompt may part from this one, ascending. That prompt is sure to repeat the tokens
    /// before the first. It is empty if there will be no next prompt.
    fn turn_ends(&self) -> &[usize];

    /// How many of the first `length` tokens come before any volatile one.
    fn before_volatile(&self, length: usize) -> usize {
        length.min(self.volatile_start().unwrap_or(length))
    }
}

/// How far one tier's blocks matched a prompt.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// Where the match ended.
    pub position: usize,
    /// Why it ended there.
    pub end: End,
    /// Whether any stored tokens that follow were generated.
    pub is_in_reply: bool,
}

/// What a tier is asked to read.
pub(super) struct Read<'a> {
    pub request: &'a dyn TierRequest,
    /// The prompt, as far as its KV cache is wanted.
    pub tokens: &'a [u32],
    /// How many of them the request has already.
    pub position: usize,
    /// No block that ends past this is delivered. A hybrid has no use for those past its snapshot.
    pub limit: usize,
    /// How long lower tiers have already kept the request waiting.
    pub waited: Duration,
    /// What computing a token takes here, once that is measured.
    pub token_seconds: Option<f32>,
}

/// A block that a tier has read.
pub(super) struct DeliveredBlock {
    /// It holds the prompt's tokens up to here.
    pub end: usize,
    pub bytes: Vec<u8>,
    pub trailer: Trailer,
}

/// The request has gone, so there is nobody left to read for.
pub(super) struct Cancelled;

/// A hybrid's snapshots that are worth storing.
#[derive(Clone, Default)]
pub struct SnapshotOffer {
    /// Their positions and kinds, shallowest first within a kind.
    pub(crate) wanted: Vec<(usize, SnapshotKind)>,
    /// The positions of all the sequence's snapshots in memory, ascending. Where a conversation's may not be stored, as
    /// past a secret, the deepest of these that may is stored in its place.
    pub(crate) held: Vec<usize>,
}

impl SnapshotOffer {
    /// Whether a conversation goes on from any of them.
    pub fn has_conversation(&self) -> bool {
        self.wanted.iter().any(|(_, kind)| *kind != SnapshotKind::Shared)
    }

    /// Those that prompts share, and a conversation's that lie before `length`.
    #[must_use]
    pub fn with_conversation_before(mut self, length: usize) -> Self {
        self.wanted.retain(|&(position, kind)| kind == SnapshotKind::Shared || position < length);
        self
    }
}

/// What a request has computed so far.
pub(super) struct Offer {
    pub request: Arc<dyn TierRequest>,
    /// The whole prompt and any reply so far, since what follows a token can make a secret of it.
    pub tokens: Vec<u32>,
    pub computed: usize,
    pub has_ended: bool,
    pub snapshots: SnapshotOffer,
    pub trailer: Trailer,
}

/// The part of an offer that a tier wants.
#[derive(Default)]
pub(super) struct Missing {
    /// No token from here on may be written.
    pub length: usize,
    /// The numbers of the blocks, ascending.
    pub blocks: Vec<usize>,
}

/// A store below RAM. Its calls block, and trouble is a miss or a skipped write.
pub(super) trait LowerTier: Send + Sync {
    /// Whether it is on this machine. Requests wait a moment for a local tier to be written, and never for another.
    fn is_local(&self) -> bool;

    /// Hands `deliver` the blocks from `read.position` on, in order. `None` if the tier was not asked.
    fn read_blocks(
        &self,
        read: &Read,
        deliver: &mut dyn FnMut(DeliveredBlock) -> Result<(), Cancelled>,
    ) -> Result<Option<Reach>, Cancelled>;

    /// The blocks of `offer` that it lacks and may hold.
    fn missing_blocks(&self, offer: &Offer) -> Missing;

    /// The most blocks for one call of [`write_blocks`](Self::write_blocks).
    fn batch_blocks(&self) -> usize;

    /// Stores `payloads` under `keys`, as the blocks of `tokens` from `first_block` on. False if it refuses them.
    fn write_blocks(
        &self,
        root: &Root,
        tokens: &[u32],
        first_block: usize,
        keys: &[Key],
        payloads: Vec<Vec<u8>>,
    ) -> bool;

    /// The positions past `read.position` at which it lists a snapshot, deepest first.
    fn find_snapshots(&self, read: &Read) -> Vec<usize>;

    /// The first intact one of those at `positions`, whose payload has `length` bytes.
    fn read_snapshot(&self, read: &Read, positions: &[usize], length: usize) -> Option<Snapshot>;

    /// Whether it lacks the snapshot at the end of `tokens`, and would hold it.
    fn lacks_snapshot(&self, request: &dyn TierRequest, tokens: &[u32], kind: SnapshotKind, length: usize) -> bool;

    fn write_snapshot(&self, root: &Root, tokens: &[u32], kind: SnapshotKind, payload: &[u8]);

    fn read_answer(&self, request: &dyn TierRequest, key: Key) -> Option<Box<RawValue>>;

    /// Counts a use of an answer. True if the tier should be given a copy.
    fn lacks_used_answer(&self, root: &Root, key: Key) -> bool;

    fn write_answer(&self, root: &Root, key: Key, answer: &RawValue);

    /// Tells other processes which blocks the request is about to compute, so that they wait for them.
    fn claim(&self, _read: &Read) -> Option<Claim> {
        None
    }

    fn write_metrics(&self, _namespace: &str, _metrics: &[Metric]) {}

    /// Called at the start and about hourly.
    fn maintain(&self) {}

    /// Says that somebody now waits for the writes to end.
    fn start_closing(&self) {}
}
