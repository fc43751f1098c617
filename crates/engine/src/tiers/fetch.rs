//! Brings one request's blocks from the disk and the shared store, waiting for those that another process is computing.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use skipfill_cache::Lease;
use skipfill_cache::disk::{Claim, End};

use super::miss::{DiskEnd, SharedEnd};
use super::payload::Trailer;
use super::{Lookup, Ticket};
use crate::Error;
use crate::scheduler::Message;

/// How often a claim gets a sign of life, and a waiting request looks again.
const TICK: Duration = Duration::from_millis(50);
/// After a reply this short, a prompt's unfinished last line is written soon enough to wait for.
const BRIEF_REPLY: usize = 16;

/// The scheduler's end. Dropping it stops the reading.
pub(crate) struct Fetch {
    deliveries: mpsc::Receiver<Delivery>,
    hold: Hold,
}

/// Keeps up the claim on what a request computes, until the last clone is dropped or one of them sends.
pub(crate) type Hold = mpsc::Sender<()>;

enum Delivery {
    /// The block that holds the prompt's tokens up to `end`.
    Block {
        end: usize,
        bytes: Vec<u8>,
        token_seconds: f32,
        is_shared: bool,
        _permit: Permit,
    },
    Done(Option<DiskEnd>, Option<SharedEnd>, Duration),
}

impl Fetch {
    /// Looks for the prompt's tokens from `position` up to `wanted`, unless no lower tier can have any of them.
    pub fn start(ticket: &Arc<Ticket>, position: usize, wanted: usize) -> Option<Self> {
        // RAM goes further than this request's text could ever have been written, as it does on every keystroke.
        let is_past_disk = ticket.before_volatile(position) < position;
        if !ticket.tiers.has_lower_tier() || !ticket.use_cache || position >= wanted || is_past_disk {
            return None;
        }
        let ((sender, deliveries), (hold, released), ticket) = (mpsc::channel(), mpsc::channel(), ticket.clone());
        let read = move || {
            let tokens = &ticket.prompt.tokens[..wanted];
            _ = Reader { ticket: &ticket, tokens, position, earlier_prompt: None, sender, released }.run();
        };
        thread::Builder::new().name("skipfill-reader".to_owned()).spawn(read).ok()?;
        Some(Self { deliveries, hold })
    }

    /// Puts the blocks that have come into `lease`. True once no more will come.
    pub fn receive(
        &self,
        tokens: &[u32],
        lease: &mut Lease,
        mut import: impl FnMut(u32, &[u8]) -> skipfill_backend::Result<()>,
        lookup: &mut Lookup,
    ) -> Result<bool, Error> {
        loop {
            match self.deliveries.try_recv() {
                Ok(Delivery::Block { end, bytes, token_seconds, is_shared, .. }) => {
                    let before = lease.position();
                    lease.fill(&tokens[..end], |block| import(block, &bytes))?;
                    let tier = if is_shared { &mut lookup.shared_tokens } else { &mut lookup.disk_tokens };
                    *tier += lease.position() - before;
                    lookup.token_seconds = Some(token_seconds);
                }
                Ok(Delivery::Done(disk, shared, time)) => {
                    (lookup.disk, lookup.shared) = (disk, shared);
                    lookup.time += time;
                    return Ok(true);
                }
                Err(error) => return Ok(error == TryRecvError::Disconnected),
            }
        }
    }

    pub fn into_hold(self) -> Hold {
        self.hold
    }
}

/// The request has gone, so there is nobody left to read for.
pub(super) struct Gone;

struct Reader<'a> {
    ticket: &'a Ticket,
    tokens: &'a [u32],
    position: usize,
    /// The length of the prompt with which the last block read was written.
    earlier_prompt: Option<usize>,
    sender: mpsc::Sender<Delivery>,
    released: mpsc::Receiver<()>,
}

impl Reader<'_> {
    fn run(mut self) -> Result<(), Gone> {
        let started = Instant::now();
        let mut disk_end = self.read_disk()?;
        let shared_end = self.read_shared()?;
        let claim = self.claim();
        if let Some(claim) = &claim {
            disk_end = self.follow_other_processes(claim)?.or(disk_end);
        }
        self.send(Delivery::Done(disk_end, shared_end, self.ticket.answer_lookup() + started.elapsed()))?;
        // One step may take longer than others will wait, so the signs come from here.
        while let Some(claim) = &claim {
            self.tick(claim)?;
        }
        Ok(())
    }

    /// Sends the blocks that others are computing, as they reach the disk. `None` if none came.
    fn follow_other_processes(&mut self, claim: &Claim) -> Result<Option<DiskEnd>, Gone> {
        let (block_size, max_wait) = (self.ticket.root.block_size, self.ticket.tiers.settings.max_wait);
        let mut end = None;
        loop {
            // Asked before looking, or blocks written just before their claim ended would be missed.
            let (should_wait, before) = (claim.should_wait(self.position / block_size, max_wait), self.position);
            let again = self.read_disk()?;
            if self.position > before {
                end = again;
                claim.progress();
            } else if should_wait && self.position < self.tokens.len() {
                self.tick(claim)?;
            } else {
                return Ok(end);
            }
        }
    }

    /// Gives a sign of life, and sleeps until the next is due.
    fn tick(&self, claim: &Claim) -> Result<(), Gone> {
        claim.progress();
        if self.released.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) { Ok(()) } else { Err(Gone) }
    }

    /// Sends the blocks that are on disk now. `None` if there is no disk.
    fn read_disk(&mut self) -> Result<Option<DiskEnd>, Gone> {
        let Some(disk) = &self.ticket.tiers.disk else { return Ok(None) };
        let (root, block_bytes) = (&self.ticket.root, self.ticket.tiers.block_bytes);
        let read = |stored| {
            let mut bytes = disk.store.read(root, stored, block_bytes + Trailer::BYTES)?;
            Ok((Trailer::take(&mut bytes, block_bytes).ok_or(End::Damaged)?, bytes))
        };
        let found = disk.store.find(root, self.tokens);
        for (index, stored) in found.blocks.iter().enumerate() {
            let end = index * root.block_size + stored.tokens;
            if end <= self.position {
                continue;
            }
            let permit = self.ticket.tiers.reads.take();
            match read(stored) {
                Ok((Trailer { prompt_length, token_seconds }, bytes)) => {
                    self.send(Delivery::Block { end, bytes, token_seconds, is_shared: false, _permit: permit })?;
                    (self.position, self.earlier_prompt) = (end, Some(prompt_length as usize));
                }
                Err(end) => {
                    // Damage seldom hits one file alone. Reading removes what is damaged, so that it is written again.
                    if end == End::Damaged {
                        found.blocks[index + 1..].iter().for_each(|later| _ = read(later));
                    }
                    return Ok(Some(DiskEnd { position: self.position, end, is_in_reply: false }));
                }
            }
        }
        let is_in_reply = self.earlier_prompt.is_some_and(|length| length <= found.tokens);
        Ok(Some(DiskEnd { position: found.tokens, end: found.end, is_in_reply }))
    }

    /// Sends the blocks that the shared store has after those. `None` if it is not asked.
    fn read_shared(&mut self) -> Result<Option<SharedEnd>, Gone> {
        let (ticket, wanted) = (self.ticket, self.tokens.len());
        let Some(shared) = ticket.tiers.shared.as_ref().filter(|_| self.position < wanted) else { return Ok(None) };
        let is_damaged = shared.read_blocks(ticket, self.position, |end, bytes, Trailer { token_seconds, .. }| {
            self.position = end.min(wanted);
            let (end, permit) = (self.position, ticket.tiers.reads.take());
            self.send(Delivery::Block { end, bytes, token_seconds, is_shared: true, _permit: permit })
        })?;
        Ok(Some(SharedEnd { position: self.position, is_damaged }))
    }

    /// Announces the whole blocks that this request will compute and write, if there are any.
    fn claim(&self) -> Option<Claim> {
        let Ticket { prompt, options, root, tiers, .. } = self.ticket;
        let disk = tiers.disk.as_ref()?;
        let next_block_end = (self.position / root.block_size + 1) * root.block_size;
        // The first test spares a prompt that is nearly all cached the scan.
        let could_fill_a_block = self.ticket.before_volatile(self.tokens.len()) >= next_block_end;
        let durable =
            could_fill_a_block.then(|| self.ticket.durable(&prompt.tokens, options.max_tokens <= BRIEF_REPLY))?;
        (durable >= next_block_end).then(|| disk.store.claim(root, &prompt.tokens[..durable]))
    }

    fn send(&self, delivery: Delivery) -> Result<(), Gone> {
        self.sender.send(delivery).map_err(|_| Gone)?;
        self.ticket.tiers.scheduler.send(Message::Wake).map_err(|_| Gone)
    }
}

/// Bounds the blocks that all readers together have read and the scheduler has not taken yet.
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
