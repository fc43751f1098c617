//! The thread that uploads behind the requests. It is not the disk's writer, which a slow link must not hold up.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use skipfill_cache::Key;
use skipfill_cache::disk::MAX_ANSWER_BYTES;

use super::{Store, block_keys};
use crate::scheduler::Message;
use crate::tiers::payload::Trailer;
use crate::tiers::{Answer, Export, Ticket, jobs};

/// What is uploaded side by side. Each such batch is a sign of progress to an engine that is closing.
const BATCH_BYTES: usize = 8 << 20;
const MAX_BATCH_BLOCKS: usize = 32;

pub(super) enum Job {
    Blocks { ticket: Arc<Ticket>, tokens: Vec<u32>, computed: usize, has_ended: bool, trailer: Trailer },
    Answer { ticket: Arc<Ticket>, key: Key, answer: Arc<Answer>, is_new: bool },
}

struct Uploader {
    store: Arc<Store>,
    scheduler: mpsc::Sender<Message>,
}

pub(super) fn start(store: Arc<Store>, jobs: jobs::Receiver<Job>, scheduler: mpsc::Sender<Message>) -> io::Result<()> {
    let uploader = Uploader { store, scheduler };
    thread::Builder::new().name("skipfill-uploader".to_owned()).spawn(move || uploader.run(jobs)).map(drop)
}

impl Uploader {
    fn run(&self, mut jobs: jobs::Receiver<Job>) {
        while let Ok(job) = jobs.next(None) {
            match job {
                Job::Blocks { ticket, tokens, computed, has_ended, trailer } => {
                    let mut keys: Vec<Key> = block_keys(&ticket, ticket.before_volatile(computed)).collect();
                    // It spares each keystroke the scan.
                    if !self.store.is_known_to_hold(&keys) {
                        keys.truncate(ticket.durable(&tokens, has_ended) / ticket.root.block_size);
                        self.upload_blocks(&ticket, &keys, trailer);
                    }
                }
                Job::Answer { ticket, key, answer, is_new } => _ = self.upload_answer(&ticket, key, &answer, is_new),
            }
            _ = self.scheduler.send(Message::Wake);
        }
        _ = self.scheduler.send(Message::Written);
    }

    /// It asks about every block, not only those just computed, since one that is missing hides all that follow it.
    fn upload_blocks(&self, ticket: &Ticket, keys: &[Key], trailer: Trailer) -> Option<()> {
        let (tiers, root) = (&ticket.tiers, ticket.root.key);
        let lacks = self.store.lacks(keys, tiers.settings.max_wait)?;
        let missing: Vec<usize> = (0..keys.len()).filter(|&block| lacks[block]).collect();
        let batch_blocks = BATCH_BYTES.div_ceil(tiers.block_bytes).min(MAX_BATCH_BLOCKS);
        for batch in missing.chunk_by(|block, next| block + 1 == *next).flat_map(|run| run.chunks(batch_blocks)) {
            let first_block = batch[0];
            let tokens = &ticket.prompt.tokens[..(first_block + batch.len()) * tiers.block_size];
            let replies = Export::ask(&self.scheduler, root, tokens, first_block, trailer);
            // If they have left RAM, the next request that uses them offers them again.
            let payloads = replies.recv().ok().filter(|payloads| !payloads.is_empty())?;
            self.store.write(keys[first_block..].iter().copied().zip(payloads), tiers.settings.max_wait)?;
        }
        Some(())
    }

    fn upload_answer(&self, ticket: &Ticket, key: Key, answer: &Answer, is_new: bool) -> Option<()> {
        let key = ticket.is_durable(answer).then_some(key)?;
        let max_wait = ticket.tiers.settings.max_wait;
        if is_new || self.store.lacks(&[key], max_wait)? == [true] {
            let json = serde_json::to_vec(answer).ok().filter(|json| json.len() <= MAX_ANSWER_BYTES)?;
            self.store.write([(key, json)], max_wait)?;
        }
        Some(())
    }
}
