//! The tiers below RAM, the disk and the shared store, with the threads that read and write them.
//!
//! The owner of the blocks never waits for a tier. A [`Fetch`] reads for one request. Writing happens behind the
//! requests (write-back): a tier's thread finds out which blocks it lacks, and sends the owner an [`Export`] for each.
//! Both wake the owner through a [`Waker`], and know nothing else of it.

mod conversations;
mod disk_tier;
mod fetch;
mod jobs;
mod payload;
#[cfg(feature = "shared")]
mod shared_tier;
mod tier;
mod write_back;

use std::convert::Infallible;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use flume::RecvTimeoutError;
use serde::de::DeserializeOwned;

use crate::Key;
use crate::disk::{self, Metric, Root};
pub use conversations::{Conversations, LastTurn};
use fetch::{ClaimGuard, ReadPermits, Readers};
pub use fetch::{Fetch, Fetched, TierHit};
pub use payload::Sizes;
use payload::Trailer;
use tier::{LowerTier, Offer};
pub use tier::{Reach, SnapshotOffer, TierRequest};
pub use write_back::{AnswerJson, Export};
use write_back::{Job, Progress, Writer};

/// The most bytes that have been read and that no request has taken yet.
const BYTES_IN_FLIGHT: usize = 32 << 20;
/// The same for a hybrid's snapshots, as a count.
const SNAPSHOTS_IN_FLIGHT: usize = 2;
/// The least time between two flushes of a running request's blocks.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// How long closing waits for writes that show no progress.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The stores below RAM, and how long they may take.
pub struct Stores {
    /// The cache folder.
    pub disk: Option<Arc<disk::Store>>,
    /// The team's store.
    #[cfg(feature = "shared")]
    pub shared: Option<Arc<crate::shared::Store>>,
    /// How long a request waits for another process's heartbeat, or for the shared store.
    pub max_wait: Duration,
    /// The most that a whole request may take.
    pub timeout: Option<Duration>,
}

impl Default for Stores {
    fn default() -> Self {
        Self {
            disk: None,
            #[cfg(feature = "shared")]
            shared: None,
            max_wait: Duration::from_millis(500),
            timeout: None,
        }
    }
}

impl Stores {
    /// Whether there is no store at all.
    pub fn is_empty(&self) -> bool {
        #[cfg(feature = "shared")]
        if self.shared.is_some() {
            return false;
        }
        self.disk.is_none()
    }
}

/// One model's way to the lower tiers. Without any store, all its calls do nothing.
pub struct LowerTiers {
    readers: Arc<Readers>,
    /// The queue of each of `readers.tiers`.
    writers: Vec<jobs::Sender<Job>>,
    heartbeats: flume::Receiver<()>,
}

/// How far a running request's blocks have been handed to write-back.
pub struct FlushCursor {
    position: usize,
    time: Instant,
    last: PendingWrite,
    claim: Option<ClaimGuard>,
    is_refused: Arc<AtomicBool>,
    /// Stored with the blocks until this machine has measured its own.
    token_seconds: f32,
}

/// Blocks that the disk's thread has been offered.
#[derive(Clone)]
pub struct PendingWrite(flume::Receiver<Infallible>);

impl PendingWrite {
    /// Whether it has dealt with them.
    pub fn is_done(&self) -> bool {
        self.0.is_disconnected()
    }
}

impl FlushCursor {
    /// For a request that starts at `now`.
    pub fn new(now: Instant) -> Self {
        let last = PendingWrite(flume::bounded(0).1);
        Self { position: 0, time: now, last, claim: None, is_refused: Arc::default(), token_seconds: 0.0 }
    }

    /// Takes over a finished fetch's claim on the blocks that the request will compute.
    pub fn follow(&mut self, fetch: &Fetch, fetched: &Fetched) {
        (self.claim, self.token_seconds) = (Some(fetch.claim.clone()), fetched.token_seconds);
    }

    /// Gives up that claim, so that nobody waits for a request that has stopped computing.
    pub fn drop_claim(&mut self) {
        self.claim = None;
    }

    /// Whether a request that has `computed` tokens should flush: steadily, and at once when its claim is fulfilled.
    pub fn is_due(&self, request: &dyn TierRequest, computed: usize, now: Instant) -> bool {
        let block_size = request.root().block_size;
        let has_new_blocks = request.before_volatile(computed) / block_size > self.position / block_size;
        let is_fulfilled = self.claim.is_some() && computed >= request.prompt().len();
        is_fulfilled || has_new_blocks && self.last.is_done() && now - self.time >= FLUSH_INTERVAL
    }
}

/// What a request has computed.
pub struct Computed<'a> {
    /// The prompt and the reply so far.
    pub tokens: &'a [u32],
    /// How many of them have their KV cache in memory.
    pub length: usize,
    /// Whether no more will come.
    pub has_ended: bool,
    /// A hybrid's states among them.
    pub snapshots: SnapshotOffer,
    /// What a token of prefill costs here, once that is measured.
    pub token_seconds: Option<f32>,
}

impl LowerTiers {
    /// Starts the write-back threads. Serve what they send to the receiver each time that `waker` is woken.
    pub fn start(stores: Stores, sizes: Sizes, waker: &Waker) -> io::Result<(Self, mpsc::Receiver<Export>)> {
        let (mut tiers, block_bytes) = (Vec::<Arc<dyn LowerTier>>::new(), sizes.block_bytes);
        if let Some(store) = stores.disk {
            tiers.push(Arc::new(disk_tier::DiskTier::new(store, block_bytes)));
        }
        #[cfg(feature = "shared")]
        if let Some(store) = stores.shared {
            let Stores { max_wait, timeout, .. } = stores;
            tiers.push(Arc::new(shared_tier::SharedTier { store, block_bytes, max_wait, timeout }));
        }
        let ((exports, receiver), (beat, heartbeats)) = (mpsc::channel(), flume::bounded(1));
        let start = |tier: &Arc<dyn LowerTier>| {
            let (tier, exports, waker, heartbeats) = (tier.clone(), exports.clone(), waker.clone(), beat.clone());
            Writer { tier, sizes, exports, waker, heartbeats }.start()
        };
        let writers = tiers.iter().map(start).collect::<io::Result<_>>()?;
        let permits = ReadPermits::new(BYTES_IN_FLIGHT.div_ceil(block_bytes));
        let readers = Arc::new(Readers {
            tiers,
            sizes,
            permits,
            snapshot_permits: ReadPermits::new(SNAPSHOTS_IN_FLIGHT),
            max_wait: stores.max_wait,
            waker: waker.clone(),
        });
        Ok((Self { readers, writers, heartbeats }, receiver))
    }

    /// Whether there is no tier at all.
    pub fn is_empty(&self) -> bool {
        self.writers.is_empty()
    }

    /// The sizes of what it stores.
    pub fn sizes(&self) -> Sizes {
        self.readers.sizes
    }

    /// Whether one of them is across a network.
    pub fn has_remote(&self) -> bool {
        self.readers.tiers.iter().any(|tier| !tier.is_local())
    }

    /// How long a request may be kept waiting by another process or a tier.
    pub fn max_wait(&self) -> Duration {
        self.readers.max_wait
    }

    /// Looks for the prompt's tokens from `position` up to `wanted`, unless no tier can have any of them.
    pub fn fetch(
        &self,
        request: Arc<dyn TierRequest>,
        (position, wanted): (usize, usize),
        waited: Duration,
        token_seconds: Option<f32>,
    ) -> Option<Fetch> {
        // RAM goes further than this request's text could ever have been written, as it does on every keystroke.
        let is_past_volatile_start = request.before_volatile(position) < position;
        if self.is_empty() || position >= wanted || is_past_volatile_start {
            return None;
        }
        self.readers.clone().start(request, (position, wanted), waited, token_seconds)
    }

    /// Offers every tier what a request has computed.
    pub fn flush(
        &self,
        request: Arc<dyn TierRequest>,
        computed: Computed,
        cursor: &mut FlushCursor,
        now: Instant,
    ) -> PendingWrite {
        let Computed { tokens, length, has_ended, snapshots, token_seconds } = computed;
        let prompt_length = request.prompt().len();
        let claim = if has_ended || length >= prompt_length { cursor.claim.take() } else { cursor.claim.clone() };
        let (running, pending) = flume::bounded(0);
        let mut progress = Some(Progress { claim, is_refused: cursor.is_refused.clone(), _running: running });
        let token_seconds = token_seconds.unwrap_or(cursor.token_seconds);
        let trailer = Trailer { prompt_length: prompt_length as u32, token_seconds };
        if !self.is_empty() {
            let offer =
                Arc::new(Offer { request, tokens: tokens.to_vec(), computed: length, has_ended, snapshots, trailer });
            for (tier, writer) in self.tiers() {
                writer.slow(Job::Blocks(offer.clone(), progress.take_if(|_| tier.is_local())));
            }
        }
        (cursor.position, cursor.time, cursor.last) = (length, now, PendingWrite(pending));
        cursor.last.clone()
    }

    /// Offers every tier a conversation's last turn, with its snapshots.
    pub fn store_turn(&self, turn: LastTurn, token_seconds: Option<f32>, now: Instant) {
        let LastTurn { request, tokens, length, snapshots } = turn;
        let computed = Computed { tokens: &tokens, length, has_ended: true, snapshots, token_seconds };
        self.flush(request, computed, &mut FlushCursor::new(now), now);
    }

    /// The first answer under `key` that `is_usable`, and whether a local tier had it. It blocks.
    pub fn read_answer<T: DeserializeOwned>(
        &self,
        request: &dyn TierRequest,
        key: Key,
        is_usable: impl Fn(&T) -> bool,
    ) -> Option<(T, bool)> {
        self.readers.tiers.iter().find_map(|tier| {
            let answer = serde_json::from_str(tier.read_answer(request, key)?.get()).ok();
            Some((answer.filter(&is_usable)?, tier.is_local()))
        })
    }

    /// Offers every tier an answer. `replaces` says, from whether a tier is local, if the answer is new to it.
    pub fn write_answer(&self, root: &Root, key: Key, json: AnswerJson, replaces: impl Fn(bool) -> bool) {
        for (tier, writer) in self.tiers() {
            writer.quick(Job::Answer {
                root: root.clone(),
                key,
                json: json.clone(),
                is_new: replaces(tier.is_local()),
            });
        }
    }

    /// Has a request's metrics worked out and stored, if there is a local tier.
    pub fn record(&self, namespace: String, metric: impl FnOnce() -> Metric + Send + 'static) {
        if let Some((_, writer)) = self.tiers().find(|(tier, _)| tier.is_local()) {
            writer.quick(Job::Metric { namespace, metric: Box::new(metric) });
        }
    }

    /// Waits until all that was offered is written. Exports must be served meanwhile.
    pub fn close(&self) {
        for (tier, writer) in self.tiers() {
            tier.start_closing();
            writer.close();
        }
        loop {
            match self.heartbeats.recv_timeout(CLOSE_TIMEOUT) {
                Ok(()) => {}
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    return tracing::warn!("the disk or the shared cache stalls, and lacks the latest blocks");
                }
            }
        }
    }

    fn tiers(&self) -> impl Iterator<Item = (&Arc<dyn LowerTier>, &jobs::Sender<Job>)> {
        self.readers.tiers.iter().zip(&self.writers)
    }
}
