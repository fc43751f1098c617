//! The team's store, below the disk: what a request reads from it, and what it offers the [`uploader`].
//!
//! It holds the whole blocks of prompts, and answers. Nothing from a secret or from volatile text on is uploaded or
//! even asked for.

mod uploader;

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use skipfill_cache::Key;
use skipfill_cache::disk::MAX_ANSWER_BYTES;
use skipfill_cache::shared::Stop;
pub(crate) use skipfill_cache::shared::Store;

use super::fetch::Gone;
use super::payload::Trailer;
use super::writer::Blocks;
use super::{Answer, Ticket, jobs};
use crate::scheduler::Message;
use uploader::Job;

/// One in this many parts of the longest wait is kept for what follows giving up: waking threads that have gone cold.
const RESUMING_PARTS: u32 = 20;

pub(super) struct Shared {
    store: Arc<Store>,
    jobs: jobs::Sender<Job>,
}

impl Shared {
    pub fn start(store: Store, scheduler: &mpsc::Sender<Message>) -> io::Result<Self> {
        let (store, (jobs, queue)) = (Arc::new(store), jobs::queue());
        uploader::start(store.clone(), queue, scheduler.clone())?;
        Ok(Self { store, jobs })
    }

    pub fn read_answer(&self, ticket: &Ticket, key: Key) -> Option<Answer> {
        let patience = patience(ticket).min(ticket.tiers.settings.timeout.unwrap_or(Duration::MAX));
        let key = ticket.prompt_secret().is_none().then_some(key)?;
        serde_json::from_slice(&self.store.read(vec![key], MAX_ANSWER_BYTES, patience).receive().ok()?).ok()
    }

    /// Hands `deliver` the prompt's blocks from `position` on, each with its end, for as long as they come sooner than
    /// computing would bring them. True if they end at a damaged one.
    pub fn read_blocks(
        &self,
        ticket: &Ticket,
        position: usize,
        mut deliver: impl FnMut(usize, Vec<u8>, Trailer) -> Result<(), Gone>,
    ) -> Result<bool, Gone> {
        let (tiers, tokens) = (&ticket.tiers, &ticket.prompt.tokens);
        let (block_size, first_block) = (tiers.block_size, position / tiers.block_size);
        let gain = (ticket.before_volatile(tokens.len()) / block_size * block_size).saturating_sub(position);
        let computing = |tokens, seconds: f32| Duration::try_from_secs_f32(tokens as f32 * seconds).unwrap_or_default();
        let costs = tiers.token_seconds().zip(self.store.round_trip());
        if gain == 0 || costs.is_some_and(|(seconds, round_trip)| computing(gain, seconds) < round_trip) {
            return Ok(false);
        }

        let keys = block_keys(ticket, ticket.durable(tokens, true)).skip(first_block).collect();
        let mut download = self.store.read(keys, tiers.block_bytes + Trailer::BYTES, patience(ticket));
        let mut end = first_block * block_size;
        loop {
            let mut bytes = match download.receive() {
                Ok(bytes) => bytes,
                Err(stop) => return Ok(stop == Stop::Damaged),
            };
            let Some(trailer) = Trailer::take(&mut bytes, tiers.block_bytes) else { return Ok(true) };
            download.credit(computing(block_size, tiers.token_seconds().unwrap_or(trailer.token_seconds)));
            end += block_size;
            deliver(end, bytes, trailer)?;
        }
    }

    pub fn offer_blocks(&self, ticket: &Arc<Ticket>, blocks: &Blocks) {
        if self.store.is_writable() {
            let Blocks { computed, has_ended, trailer, .. } = *blocks;
            let (ticket, tokens) = (ticket.clone(), blocks.tokens.clone());
            self.jobs.slow(Job::Blocks { ticket, tokens, computed, has_ended, trailer });
        }
    }

    /// Only one that `is_new` replaces what the store has.
    pub fn offer_answer(&self, ticket: &Arc<Ticket>, key: Key, answer: &Arc<Answer>, is_new: bool) {
        if self.store.is_writable() && (is_new || !self.store.is_known_to_hold(&[key])) {
            self.jobs.quick(Job::Answer { ticket: ticket.clone(), key, answer: answer.clone(), is_new });
        }
    }

    /// Whether the uploader will answer with [`Message::Written`].
    pub fn close(&self) -> bool {
        self.store.start_closing();
        self.jobs.close()
    }
}

/// How long the store may still keep this request waiting.
fn patience(ticket: &Ticket) -> Duration {
    let max_wait = ticket.tiers.settings.max_wait;
    (max_wait - max_wait / RESUMING_PARTS).saturating_sub(ticket.answer_lookup())
}

/// Those of the whole blocks among the prompt's first `length` tokens.
fn block_keys(ticket: &Ticket, length: usize) -> impl Iterator<Item = Key> {
    let tokens = &ticket.prompt.tokens;
    tokens[..length.min(tokens.len())].chunks_exact(ticket.root.block_size).scan(ticket.root.key, |key, tokens| {
        *key = key.child(tokens);
        Some(*key)
    })
}
