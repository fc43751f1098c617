//! The scheduler's part in writing: it tells the writer what has been computed, and copies out what is asked for.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use skipfill_backend::Device;

use super::fetch::Hold;
use super::payload::Trailer;
use super::writer::{Blocks, Job, Record};
use super::{Export, Lookup, Memory, Shared, Ticket, Tiers};
use crate::CacheUse;
use crate::scheduler::Message;

/// The least time between two offers of a running request's blocks.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long a closing engine waits for a writer that shows no progress.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Behind {
    tiers: Arc<Tiers>,
    /// For each ended request that the writer has yet to finish: its job, its new blocks and when it ended.
    unwritten: Vec<(Weak<()>, usize, Instant)>,
}

/// How far a running request's blocks have been offered to the writer.
pub(crate) struct Trail {
    pub hold: Option<Hold>,
    position: usize,
    time: Instant,
    job: Weak<()>,
}

impl Default for Trail {
    fn default() -> Self {
        Self { hold: None, position: 0, time: Instant::now(), job: Weak::new() }
    }
}

impl Behind {
    pub fn new(tiers: Arc<Tiers>) -> Self {
        Self { tiers, unwritten: Vec::new() }
    }

    /// Tells the readers what a token of prefill costs, which is what the shared store has to beat.
    pub fn note_pace(&self, token_seconds: Option<f32>) {
        self.tiers.token_seconds.store(token_seconds.unwrap_or(0.0).to_bits(), Ordering::Relaxed);
    }

    /// Offers the first `computed` of a running request's tokens: steadily, and at once when a claim is fulfilled.
    pub fn follow(&self, ticket: &Arc<Ticket>, tokens: &[u32], computed: usize, trail: &mut Trail, token_seconds: f32) {
        let block_size = self.tiers.block_size;
        let has_news = ticket.before_volatile(computed) / block_size > trail.position / block_size;
        let is_fulfilled = trail.hold.is_some() && computed >= ticket.prompt.tokens.len();
        if is_fulfilled || has_news && trail.job.strong_count() == 0 && trail.time.elapsed() >= INTERVAL {
            let hold = if is_fulfilled { trail.hold.take() } else { trail.hold.clone() };
            let job = self.offer(ticket, tokens, (computed, false), hold, token_seconds);
            (trail.position, trail.time, trail.job) = (computed, Instant::now(), job);
        }
    }

    /// Offers all that an ended request has computed, and has its metrics recorded.
    pub fn finish(
        &mut self,
        ticket: &Arc<Ticket>,
        tokens: &[u32],
        computed: usize,
        trail: Trail,
        cache: &CacheUse,
        lookup: &Lookup,
    ) {
        let token_seconds = lookup.token_seconds.or(self.tiers.token_seconds()).unwrap_or(0.0);
        let job = self.offer(ticket, tokens, (computed, true), trail.hold, token_seconds);
        let new_tokens = ticket.before_volatile(computed).saturating_sub(cache.reused);
        self.unwritten.retain(|(job, ..)| job.strong_count() > 0);
        self.unwritten.push((job, new_tokens.div_ceil(self.tiers.block_size), Instant::now()));
        let record = Record { cache: cache.clone(), lookup: lookup.clone() };
        self.tiers.hand_over(Job::Record(ticket.clone(), record));
    }

    /// Blocks that a new request should leave in RAM for now, as they are about to be written. A slow disk keeps
    /// nobody waiting for longer than another process may.
    pub fn unwritten_blocks(&self) -> usize {
        let is_due =
            |job: &Weak<()>, ended: &Instant| job.strong_count() > 0 && ended.elapsed() < self.tiers.settings.max_wait;
        self.unwritten.iter().filter(|(job, _, ended)| is_due(job, ended)).map(|(_, blocks, _)| blocks).sum()
    }

    /// Sends the writer the blocks that it asks for, as far as they are still in RAM.
    pub fn export(&self, export: Export, memory: &Memory, device: &mut dyn Device) {
        let Export { root, tokens, first_block, trailer, reply } = export;
        let blocks = memory.locate(root, &tokens).into_iter().zip(tokens.chunks(self.tiers.block_size));
        let payloads = blocks.skip(first_block).map_while(|(location, held)| {
            let mut payload = vec![0; self.tiers.block_bytes + Trailer::BYTES];
            let (bytes, end) = payload.split_at_mut(self.tiers.block_bytes);
            memory.export(device, location, held.len(), bytes).ok()?;
            end.copy_from_slice(&trailer.to_bytes());
            Some(payload)
        });
        _ = reply.send(payloads.collect());
    }

    /// Serves the writer and the uploader until they have done all their jobs.
    pub fn close(&self, inbox: &mpsc::Receiver<Message>, memory: &Memory, device: &mut dyn Device) {
        let has_writer = self.tiers.disk.as_ref().is_some_and(|disk| disk.jobs.close());
        let has_uploader = self.tiers.shared.as_ref().is_some_and(Shared::close);
        let mut working = usize::from(has_writer) + usize::from(has_uploader);
        while working > 0 {
            match inbox.recv_timeout(PATIENCE) {
                Ok(Message::Export(export)) => self.export(export, memory, device),
                Ok(Message::Written) => working -= 1,
                Ok(_) => {}
                Err(_) => return tracing::warn!("the disk or the shared cache stalls, and lacks the latest blocks"),
            }
        }
    }

    fn offer(
        &self,
        ticket: &Arc<Ticket>,
        tokens: &[u32],
        (computed, has_ended): (usize, bool),
        hold: Option<Hold>,
        token_seconds: f32,
    ) -> Weak<()> {
        if !self.tiers.has_lower_tier() || !ticket.use_cache {
            return Weak::new();
        }
        let pending = Arc::new(());
        let job = Arc::downgrade(&pending);
        let trailer = Trailer { prompt_length: ticket.prompt.tokens.len() as u32, token_seconds };
        let blocks = Blocks { tokens: tokens.to_vec(), computed, has_ended, trailer, hold, _pending: pending };
        self.tiers.shared.as_ref().inspect(|shared| shared.offer_blocks(ticket, &blocks));
        self.tiers.hand_over(Job::Blocks(ticket.clone(), blocks));
        job
    }
}
