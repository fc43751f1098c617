//! The read path: brings one request's blocks from the lower tiers, on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use super::payload::Sizes;
use super::tier::{Cancelled, DeliveredBlock, LowerTier, Reach, Read, TierRequest};
use crate::disk::{Claim, End};
use crate::{Lease, Snapshot, SnapshotPart};

/// How often a claim gets a heartbeat, and a waiting request looks again.
const TICK: Duration = Duration::from_millis(50);

/// What the lower tiers gave a request.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// The disk's part.
    pub disk: TierHit,
    /// The shared store's part.
    pub shared: TierHit,
    /// What a token of prefill cost whoever wrote the blocks, or 0.
    pub(super) token_seconds: f32,
}

/// What one tier gave a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct TierHit {
    /// The tokens that came from it.
    pub tokens: usize,
    /// How far it matched, if it was asked.
    pub reach: Option<Reach>,
}

impl Fetched {
    fn hit(&mut self, is_local: bool) -> &mut TierHit {
        if is_local { &mut self.disk } else { &mut self.shared }
    }
}

/// Blocks on their way to a request. Dropping it stops the reading.
pub struct Fetch {
    deliveries: mpsc::Receiver<Delivery>,
    sizes: Sizes,
    pub(super) claim: ClaimGuard,
}

/// Keeps up the claim on what a request computes, until the last clone is dropped or one of them ends it.
#[derive(Clone)]
pub(super) struct ClaimGuard(mpsc::Sender<()>);

impl ClaimGuard {
    pub fn end(&self) {
        _ = self.0.send(());
    }
}

enum Delivery {
    Block { block: DeliveredBlock, is_local: bool, _permit: ReadPermit },
    Snapshot { snapshot: Snapshot, is_local: bool, _permit: Option<ReadPermit> },
    Reach { reach: Reach, is_local: bool },
    Done(Duration),
}

impl Fetch {
    /// Puts the blocks and any snapshot that have come into `lease`, each through `import`. Once no more will come, it returns
    /// how long they took.
    pub fn receive<E>(
        &self,
        tokens: &[u32],
        lease: &mut Lease,
        mut import: impl FnMut(SnapshotPart, &[u8]) -> Result<(), E>,
        fetched: &mut Fetched,
    ) -> Result<Option<Duration>, E> {
        loop {
            match self.deliveries.try_recv() {
                Ok(Delivery::Block { block, is_local, .. }) => {
                    let before = lease.position();
                    lease.fill(&tokens[..block.end], |own| import(SnapshotPart::Block(own), &block.bytes))?;
                    fetched.hit(is_local).tokens += lease.position() - before;
                    fetched.token_seconds = block.trailer.token_seconds;
                }
                Ok(Delivery::Snapshot { snapshot: Snapshot { position, payload }, is_local, .. }) => {
                    let (before, (state, block)) = (lease.position(), payload.split_at(self.sizes.state_bytes));
                    lease.fill_snapshot(&tokens[..position], |part| match part {
                        SnapshotPart::Block(_) => import(part, &block[..self.sizes.block_bytes]),
                        SnapshotPart::State(_) => import(part, state),
                    })?;
                    fetched.hit(is_local).tokens += lease.position().saturating_sub(before);
                }
                Ok(Delivery::Reach { reach, is_local }) => fetched.hit(is_local).reach = Some(reach),
                Ok(Delivery::Done(time)) => return Ok(Some(time)),
                Err(error) => return Ok((error == TryRecvError::Disconnected).then_some(Duration::ZERO)),
            }
        }
    }
}

/// What all of a model's fetches share.
pub(super) struct Readers {
    /// Nearest first.
    pub tiers: Vec<Arc<dyn LowerTier>>,
    pub sizes: Sizes,
    pub permits: ReadPermits,
    pub snapshot_permits: ReadPermits,
    pub max_wait: Duration,
    pub waker: Waker,
}

impl Readers {
    /// Reads the prompt's tokens from `position` up to `wanted`.
    pub fn start(
        self: Arc<Self>,
        request: Arc<dyn TierRequest>,
        (position, wanted): (usize, usize),
        waited: Duration,
        token_seconds: Option<f32>,
    ) -> Option<Fetch> {
        let ((sender, deliveries), (claim, claim_ended)) = (mpsc::channel(), mpsc::channel());
        let sizes = self.sizes;
        let read = move || {
            let tokens = &request.prompt()[..wanted];
            let read = Read { request: &*request, tokens, position, limit: usize::MAX, waited, token_seconds };
            _ = Reader { readers: &self, read, sender, claim_ended }.run();
        };
        thread::Builder::new().name("skipfill-reader".to_owned()).spawn(read).ok()?;
        Some(Fetch { deliveries, sizes, claim: ClaimGuard(claim) })
    }
}

struct Reader<'a> {
    readers: &'a Readers,
    read: Read<'a>,
    sender: mpsc::Sender<Delivery>,
    claim_ended: mpsc::Receiver<()>,
}

impl Reader<'_> {
    fn run(mut self) -> Result<(), Cancelled> {
        let (started, tiers) = (Instant::now(), &self.readers.tiers);
        for tier in tiers {
            let reach = self.read_tier(&**tier)?;
            self.report(&**tier, reach)?;
        }
        let claimed =
            self.awaited_block().and_then(|_| tiers.iter().find_map(|tier| Some((tier, tier.claim(&self.read)?))));
        if let Some((tier, claim)) = &claimed {
            self.follow_other_processes(&***tier, claim)?;
        }
        self.send(Delivery::Done(self.read.waited + started.elapsed()))?;
        // One step may take longer than others will wait, so the heartbeats come from here.
        while let Some((_, claim)) = &claimed {
            self.tick(claim)?;
        }
        Ok(())
    }

    /// Sends what `tier` has now. For a hybrid that is its deepest snapshot, after the blocks before it.
    fn read_tier(&mut self, tier: &dyn LowerTier) -> Result<Option<Reach>, Cancelled> {
        let (sizes, start) = (self.readers.sizes, self.read.position);
        if sizes.state_bytes == 0 {
            return self.read_blocks(tier);
        }
        let whole_blocks = |position: usize| position - position % sizes.block_size;
        let mut positions = tier.find_snapshots(&self.read);
        self.read.limit = positions.first().map_or(0, |&deepest| whole_blocks(deepest));
        let reach = self.read_blocks(tier)?;
        let blocks_end = std::mem::replace(&mut self.read.position, start);
        positions.retain(|&position| whole_blocks(position) <= blocks_end);
        let _permit = positions.first().map(|_| self.readers.snapshot_permits.take());
        let snapshot = tier.read_snapshot(&self.read, &positions, sizes.snapshot_bytes());
        let is_damaged =
            tier.is_local() && snapshot.as_ref().map(|snapshot| snapshot.position) != positions.first().copied();
        if let Some(snapshot) = snapshot {
            self.read.position = snapshot.position;
            self.send(Delivery::Snapshot { snapshot, is_local: tier.is_local(), _permit })?;
        }
        Ok(reach.map(|reach| if is_damaged { Reach { end: End::Damaged, ..reach } } else { reach }))
    }

    /// Sends the blocks that `tier` has now.
    fn read_blocks(&mut self, tier: &dyn LowerTier) -> Result<Option<Reach>, Cancelled> {
        let (mut position, mut writers_token_seconds) = (self.read.position, None);
        let reach = tier.read_blocks(&self.read, &mut |block| {
            position = block.end;
            writers_token_seconds = Some(block.trailer.token_seconds);
            self.send(Delivery::Block { block, is_local: tier.is_local(), _permit: self.readers.permits.take() })
        });
        self.read.position = position;
        self.read.token_seconds = self.read.token_seconds.or(writers_token_seconds.filter(|&seconds| seconds > 0.0));
        reach
    }

    /// The block for which it is worth waiting, if another process is computing it. For a hybrid that is the last one
    /// before a snapshot that is stored at once: a shared one, or that of a long prompt.
    fn awaited_block(&self) -> Option<usize> {
        let (sizes, Read { request, tokens, position, .. }) = (self.readers.sizes, &self.read);
        if sizes.state_bytes == 0 {
            return Some(position / sizes.block_size);
        }
        let shared = request.shared_ends().into_iter().filter(|&end| end > position + sizes.block_size).min();
        let end = shared.or(sizes.is_long_prefill(tokens.len().saturating_sub(*position)).then_some(tokens.len()))?;
        // A claim leaves out an unfinished last line.
        Some((end / sizes.block_size).saturating_sub(2).max(position / sizes.block_size))
    }

    /// Sends the blocks that others are computing, as they reach `tier`.
    fn follow_other_processes(&mut self, tier: &dyn LowerTier, claim: &Claim) -> Result<(), Cancelled> {
        loop {
            // Asked before looking, or blocks written just before their claim ended would be missed.
            let before = self.read.position;
            let should_wait = self.awaited_block().is_some_and(|block| claim.should_wait(block, self.readers.max_wait));
            let reach = self.read_tier(tier)?;
            if self.read.position > before {
                self.report(tier, reach)?;
                claim.progress();
            } else if should_wait && before < self.read.tokens.len() {
                self.tick(claim)?;
            } else {
                return Ok(());
            }
        }
    }

    /// Gives a heartbeat, and sleeps until the next is due.
    fn tick(&self, claim: &Claim) -> Result<(), Cancelled> {
        claim.progress();
        if self.claim_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) { Ok(()) } else { Err(Cancelled) }
    }

    fn report(&self, tier: &dyn LowerTier, reach: Option<Reach>) -> Result<(), Cancelled> {
        let Some(reach) = reach else { return Ok(()) };
        self.sender.send(Delivery::Reach { reach, is_local: tier.is_local() }).map_err(|_| Cancelled)
    }

    fn send(&self, delivery: Delivery) -> Result<(), Cancelled> {
        self.sender.send(delivery).map_err(|_| Cancelled)?;
        self.readers.waker.wake_by_ref();
        Ok(())
    }
}

/// Bounds the blocks that all readers together have read and no request has taken yet.
pub(super) struct ReadPermits(flume::Sender<()>, flume::Receiver<()>);

struct ReadPermit(flume::Receiver<()>);

impl ReadPermits {
    pub fn new(count: usize) -> Self {
        let (take, give_back) = flume::bounded(count);
        Self(take, give_back)
    }

    fn take(&self) -> ReadPermit {
        self.0.send(()).expect("the receiver is held here too");
        ReadPermit(self.1.clone())
    }
}

impl Drop for ReadPermit {
    fn drop(&mut self) {
        _ = self.0.try_recv();
    }
}
