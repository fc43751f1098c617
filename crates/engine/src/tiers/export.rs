//! How the writer and the uploader get blocks, which only the scheduler may read.

use std::sync::mpsc;

use skipfill_cache::Key;

use super::payload::Trailer;
use crate::scheduler::Message;

type Payloads = Vec<Vec<u8>>;

/// Asks for the payloads of the blocks of `tokens`, from `first_block` on.
pub(crate) struct Export {
    pub(super) root: Key,
    pub(super) tokens: Vec<u32>,
    pub(super) first_block: usize,
    pub(super) trailer: Trailer,
    pub(super) reply: mpsc::Sender<Payloads>,
}

impl Export {
    /// Sends the request. Its reply ends before the first block that has left RAM.
    pub fn ask(
        scheduler: &mpsc::Sender<Message>,
        root: Key,
        tokens: &[u32],
        first_block: usize,
        trailer: Trailer,
    ) -> mpsc::Receiver<Payloads> {
        let (reply, replies) = mpsc::channel();
        // If the scheduler has gone, the receiver says so.
        _ = scheduler.send(Message::Export(Self { root, tokens: tokens.to_vec(), first_block, trailer, reply }));
        replies
    }
}
