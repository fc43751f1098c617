//! The write path: a thread for each tier, so that a slow link never holds up the disk. It scans, hashes and
//! allocates, and leaves the blocks' owner nothing but a copy.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use flume::RecvTimeoutError;
use serde_json::value::RawValue;

use super::fetch::ClaimGuard;
use super::jobs;
use super::payload::{Sizes, Trailer};
use super::tier::{LowerTier, Missing, Offer};
use crate::disk::{Metric, Root};
use crate::{Key, SnapshotKind};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(3600);
/// Metrics gather for this long, so that a burst of keystrokes is one write.
const METRICS_DELAY: Duration = Duration::from_secs(1);

/// A state is copied in pieces of this size, so that no copy holds up a step.
const STATE_PIECE_BYTES: usize = 2 << 20;

/// Asks the owner of the blocks for a copy of one, or of a piece of the snapshot after its tokens. Dropping it says
/// that this has left memory.
pub struct Export {
    /// The key of the block before it.
    pub parent: Key,
    /// Its tokens. Any that it holds after these must be zeroed.
    pub tokens: Vec<u32>,
    /// Where in the state the piece starts, if it is one.
    pub state_offset: Option<usize>,
    /// Room for the block or the piece.
    pub bytes: Vec<u8>,
    reply: mpsc::SyncSender<Vec<u8>>,
}

impl Export {
    /// Also returns where the filled `bytes` will arrive.
    pub fn new(
        parent: Key,
        tokens: &[u32],
        state_offset: Option<usize>,
        length: usize,
    ) -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (reply, replies) = mpsc::sync_channel(1);
        // Filled here, so that the page faults are the asking thread's.
        let mut bytes = Vec::with_capacity(length + Trailer::BYTES);
        bytes.resize(length, 0xFF);
        (Self { parent, tokens: tokens.to_vec(), state_offset, bytes, reply }, replies)
    }

    /// Says that `bytes` are filled.
    pub fn finish(self) {
        _ = self.reply.send(self.bytes);
    }
}

/// An answer's JSON, unless it holds a secret. It runs on a write-back thread.
pub type AnswerJson = Arc<dyn Fn() -> Option<Box<RawValue>> + Send + Sync>;

pub(super) enum Job {
    Blocks(Arc<Offer>, Option<Progress>),
    /// One that is not new is written only where it is missing.
    Answer {
        root: Root,
        key: Key,
        json: AnswerJson,
        is_new: bool,
    },
    Metric {
        namespace: String,
        metric: Box<dyn FnOnce() -> Metric + Send>,
    },
}

/// How a request follows the writing of its blocks.
pub(super) struct Progress {
    pub claim: Option<ClaimGuard>,
    /// Set once the tier has refused one of the request's blocks, since all later ones hang from that.
    pub is_refused: Arc<AtomicBool>,
    /// Disconnects when the job is over.
    pub _running: flume::Sender<Infallible>,
}

pub(super) struct Writer {
    pub tier: Arc<dyn LowerTier>,
    pub sizes: Sizes,
    pub exports: mpsc::Sender<Export>,
    pub waker: Waker,
    /// Gets a message for each job and each batch, and disconnects when the thread ends.
    pub heartbeats: flume::Sender<()>,
}

impl Writer {
    pub fn start(self) -> io::Result<jobs::Sender<Job>> {
        let (sender, jobs) = jobs::queue();
        thread::Builder::new().name("skipfill-writer".to_owned()).spawn(move || self.run(jobs))?;
        Ok(sender)
    }

    fn run(self, mut jobs: jobs::Receiver<Job>) {
        let mut metrics = HashMap::<String, Vec<Metric>>::new();
        let (mut maintenance_due, mut metrics_due) = (Instant::now(), None);
        loop {
            if Instant::now() >= maintenance_due {
                self.tier.maintain();
                maintenance_due = Instant::now() + MAINTENANCE_INTERVAL;
            }
            if metrics_due.take_if(|due| Instant::now() >= *due).is_some() {
                metrics.drain().for_each(|(namespace, metrics)| self.tier.write_metrics(&namespace, &metrics));
            }
            match jobs.next(metrics_due.or(Some(maintenance_due))) {
                Ok(Job::Blocks(offer, None)) => _ = self.write_blocks(&offer),
                Ok(Job::Blocks(offer, Some(progress))) => self.write_followed_blocks(&offer, progress),
                Ok(Job::Answer { root, key, json, is_new }) => self.write_answer(&root, key, &json, is_new),
                Ok(Job::Metric { namespace, metric }) => {
                    metrics.entry(namespace).or_default().push(metric());
                    metrics_due.get_or_insert_with(|| Instant::now() + METRICS_DELAY);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            _ = self.heartbeats.try_send(());
        }
        metrics.drain().for_each(|(namespace, metrics)| self.tier.write_metrics(&namespace, &metrics));
    }

    fn write_answer(&self, root: &Root, key: Key, json: &AnswerJson, is_new: bool) {
        // The scan comes first, since not even the key of an answer with a secret may be asked for.
        if let Some(json) = json()
            && (is_new || self.tier.lacks_used_answer(root, key))
        {
            self.tier.write_answer(root, key, &json);
        }
    }

    fn write_followed_blocks(&self, offer: &Offer, Progress { claim, is_refused, _running }: Progress) {
        if !is_refused.load(Relaxed) && !self.write_blocks(offer) {
            is_refused.store(true, Relaxed);
            // Nobody should wait for blocks that will not come.
            claim.inspect(ClaimGuard::end);
        }
    }

    /// False if the tier refuses a block.
    fn write_blocks(&self, offer: &Offer) -> bool {
        let Missing { length, blocks } = self.tier.missing_blocks(offer);
        let (root, tokens) = (offer.request.root(), &offer.tokens[..length]);
        let keys: Vec<Key> = iter::once(root.key).chain(root.key.chain(tokens, root.block_size)).collect();
        let runs = blocks.chunk_by(|block, next| block + 1 == *next);
        for batch in runs.flat_map(|run| run.chunks(self.tier.batch_blocks())) {
            let first = batch[0];
            let wanted = keys[first..].iter().zip(tokens[first * root.block_size..].chunks(root.block_size));
            let payloads = self.export(wanted.take(batch.len()), offer.trailer);
            let count = payloads.len();
            let exported = &tokens[..length.min((first + count) * root.block_size)];
            if count > 0 && !self.tier.write_blocks(root, exported, first, &keys[first + 1..], payloads) {
                return false;
            }
            _ = self.heartbeats.try_send(());
            // The rest have left memory. The next request that computes them offers them again.
            if count < batch.len() {
                break;
            }
        }
        self.write_snapshots(offer);
        true
    }

    /// A state holds all the text before it and cannot be masked, so none past a secret or a volatile token is written.
    fn write_snapshots(&self, Offer { request, tokens, has_ended, snapshots, trailer, .. }: &Offer) {
        let durable = LazyCell::new(|| request.persistable_length(tokens, *has_ended));
        let mut first_in_conversation = None;
        for &(wanted, kind) in &snapshots.wanted {
            let (position, kind) = match kind {
                SnapshotKind::Shared => (wanted, kind),
                SnapshotKind::Conversation { turn } => {
                    let Some(&position) = snapshots.held.iter().rfind(|&&held| held <= wanted.min(*durable)) else {
                        continue;
                    };
                    // All get the same turn, or a later one would replace the first.
                    (
                        position,
                        SnapshotKind::Conversation { turn: turn.min(*first_in_conversation.get_or_insert(position)) },
                    )
                }
            };
            // The scan comes first, since not even the key of a snapshot with a secret may be asked for.
            let tokens = &tokens[..position];
            if position <= *durable
                && self.tier.lacks_snapshot(&**request, tokens, kind, self.sizes.snapshot_bytes())
                && let Some(payload) = self.export_snapshot(request.root(), tokens, *trailer)
            {
                self.tier.write_snapshot(request.root(), tokens, kind, &payload);
                _ = self.heartbeats.try_send(());
            }
        }
    }

    /// The payload of the snapshot at the end of `tokens`, unless some of it has left memory.
    fn export_snapshot(&self, root: &Root, tokens: &[u32], trailer: Trailer) -> Option<Vec<u8>> {
        let Sizes { block_size, block_bytes, state_bytes } = self.sizes;
        let parent = root.key.chain(tokens, block_size).last().unwrap_or(root.key);
        let tail = &tokens[tokens.len() - tokens.len() % block_size..];
        let piece = |offset| Export::new(parent, tail, Some(offset), STATE_PIECE_BYTES.min(state_bytes - offset));
        let block = (!tail.is_empty()).then(|| Export::new(parent, tail, None, block_bytes));
        let mut payload = Vec::with_capacity(self.sizes.snapshot_bytes());
        for reply in self.ask((0..state_bytes).step_by(STATE_PIECE_BYTES).map(piece).chain(block)) {
            payload.extend(reply.recv().ok()?);
        }
        payload.resize(state_bytes + block_bytes, 0);
        payload.extend(trailer.to_bytes());
        Some(payload)
    }

    fn ask<Reply>(&self, exports: impl Iterator<Item = (Export, Reply)>) -> Vec<Reply> {
        let send = |(export, reply)| {
            _ = self.exports.send(export);
            reply
        };
        let replies = exports.map(send).collect();
        self.waker.wake_by_ref();
        replies
    }

    /// The payloads of blocks, each given by its parent and its tokens, up to the first that has left memory.
    fn export<'a>(&self, blocks: impl Iterator<Item = (&'a Key, &'a [u32])>, trailer: Trailer) -> Vec<Vec<u8>> {
        let replies =
            self.ask(blocks.map(|(&parent, tokens)| Export::new(parent, tokens, None, self.sizes.block_bytes)));
        let mut payloads: Vec<_> = replies.iter().map_while(|reply| reply.recv().ok()).collect();
        payloads.iter_mut().for_each(|payload| payload.extend(trailer.to_bytes()));
        payloads
    }
}
