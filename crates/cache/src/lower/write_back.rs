//! The write path: a thread for each tier, so that a slow link never holds up the disk. It scans, hashes and
//! allocates, and leaves the blocks' owner nothing but a copy.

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
use super::payload::Trailer;
use super::tier::{Missing, Offer, Tier};
use crate::Key;
use crate::disk::{Metric, Root};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(3600);
/// Metrics gather for this long, so that a burst of keystrokes is one write.
const METRICS_DELAY: Duration = Duration::from_secs(1);

/// Asks the owner of the blocks for a copy of one. Dropping it says that the block has left memory.
pub struct Export {
    /// The key of the block before it.
    pub parent: Key,
    /// Its tokens. Any that it holds after these must be zeroed.
    pub tokens: Vec<u32>,
    /// Room for a block.
    pub bytes: Vec<u8>,
    reply: mpsc::SyncSender<Vec<u8>>,
}

impl Export {
    /// Also returns where the filled `bytes` will arrive.
    pub fn new(parent: Key, tokens: &[u32], bytes: Vec<u8>) -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (reply, replies) = mpsc::sync_channel(1);
        (Self { parent, tokens: tokens.to_vec(), bytes, reply }, replies)
    }

    /// Says that `bytes` hold the block.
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
    pub tier: Arc<dyn Tier>,
    pub block_bytes: usize,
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
        true
    }

    /// The payloads of blocks, each given by its parent and its tokens, up to the first that has left memory.
    fn export<'a>(&self, blocks: impl Iterator<Item = (&'a Key, &'a [u32])>, trailer: Trailer) -> Vec<Vec<u8>> {
        let ask = |(&parent, tokens): (&Key, &[u32])| {
            // Filled here, so that the page faults are this thread's.
            let mut bytes = Vec::with_capacity(self.block_bytes + Trailer::BYTES);
            bytes.resize(self.block_bytes, 0xFF);
            let (export, reply) = Export::new(parent, tokens, bytes);
            _ = self.exports.send(export);
            reply
        };
        let replies: Vec<_> = blocks.map(ask).collect();
        self.waker.wake_by_ref();
        let mut payloads: Vec<_> = replies.iter().map_while(|reply| reply.recv().ok()).collect();
        payloads.iter_mut().for_each(|payload| payload.extend(trailer.to_bytes()));
        payloads
    }
}
