//! The read path: brings one request's blocks from the lower tiers, on a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use super::tier::{Block, Cancelled, Reach, Read, Tier, TierRequest};
use crate::Lease;
use crate::disk::Claim;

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
    Block { block: Block, is_local: bool, _permit: Permit },
    Reach { reach: Reach, is_local: bool },
    Done(Duration),
}

impl Fetch {
    /// Puts the blocks that have come into `lease`, each through `import`. Once no more will come, it returns
    /// how long they took.
    pub fn receive<E>(
        &self,
        tokens: &[u32],
        lease: &mut Lease,
        mut import: impl FnMut(u32, &[u8]) -> Result<(), E>,
        fetched: &mut Fetched,
    ) -> Result<Option<Duration>, E> {
        loop {
            match self.deliveries.try_recv() {
                Ok(Delivery::Block { block, is_local, .. }) => {
                    let before = lease.position();
                    lease.fill(&tokens[..block.end], |own| import(own, &block.bytes))?;
                    fetched.hit(is_local).tokens += lease.position() - before;
                    fetched.token_seconds = block.trailer.token_seconds;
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
    pub tiers: Vec<Arc<dyn Tier>>,
    pub permits: Permits,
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
        let read = move || {
            let tokens = &request.prompt()[..wanted];
            let read = Read { request: &*request, tokens, position, waited, token_seconds };
            _ = Reader { readers: &self, read, sender, claim_ended }.run();
        };
        thread::Builder::new().name("skipfill-reader".to_owned()).spawn(read).ok()?;
        Some(Fetch { deliveries, claim: ClaimGuard(claim) })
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
            let reach = self.read_blocks(&**tier)?;
            self.report(&**tier, reach)?;
        }
        let claimed = tiers.iter().find_map(|tier| Some((tier, tier.claim(&self.read)?)));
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

    /// Sends the blocks that `tier` has now.
    fn read_blocks(&mut self, tier: &dyn Tier) -> Result<Option<Reach>, Cancelled> {
        let mut position = self.read.position;
        let reach = tier.read_blocks(&self.read, &mut |block| {
            position = block.end;
            self.send(Delivery::Block { block, is_local: tier.is_local(), _permit: self.readers.permits.take() })
        });
        self.read.position = position;
        reach
    }

    /// Sends the blocks that others are computing, as they reach `tier`.
    fn follow_other_processes(&mut self, tier: &dyn Tier, claim: &Claim) -> Result<(), Cancelled> {
        let block_size = self.read.request.root().block_size;
        loop {
            // Asked before looking, or blocks written just before their claim ended would be missed.
            let before = self.read.position;
            let should_wait = claim.should_wait(before / block_size, self.readers.max_wait);
            let reach = self.read_blocks(tier)?;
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

    fn report(&self, tier: &dyn Tier, reach: Option<Reach>) -> Result<(), Cancelled> {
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
pub(super) struct Permits(flume::Sender<()>, flume::Receiver<()>);

struct Permit(flume::Receiver<()>);

impl Permits {
    pub fn new(count: usize) -> Self {
        let (take, give_back) = flume::bounded(count);
        Self(take, give_back)
    }

    fn take(&self) -> Permit {
        self.0.send(()).expect("the receiver is held here too");
        Permit(self.1.clone())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        _ = self.0.try_recv();
    }
}
