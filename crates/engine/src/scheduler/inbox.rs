//! What other threads send the scheduler.

use std::sync::mpsc;
use std::time::Duration;

use super::Sequence;
use crate::tiers::Export;

pub(crate) enum Message {
    Request(Box<Sequence>),
    /// A reader or a grammar's thread has delivered something.
    Wake,
    Export(Export),
    Close,
    /// The answer of the writer, and of the uploader, to closing.
    Written,
}

pub(crate) struct Inbox {
    pub receiver: mpsc::Receiver<Message>,
    /// What came during a long step.
    held: Vec<Message>,
}

impl Inbox {
    pub fn new(receiver: mpsc::Receiver<Message>) -> Self {
        Self { receiver, held: Vec::new() }
    }

    /// Whether something has come that may not wait for the end of a long step.
    pub fn has_urgent(&mut self) -> bool {
        self.held.extend(self.receiver.try_iter());
        self.held.iter().any(|message| match message {
            Message::Request(sequence) => !sequence.is_background(),
            Message::Close => true,
            Message::Wake | Message::Export(_) | Message::Written => false,
        })
    }

    /// Takes the exports out of what [`has_urgent`](Self::has_urgent) has seen.
    pub fn take_exports(&mut self) -> impl Iterator<Item = Export> {
        let exports = self.held.extract_if(.., |message| matches!(message, Message::Export(_)));
        exports.filter_map(|message| if let Message::Export(export) = message { Some(export) } else { None })
    }

    /// All that has come, or comes within `patience`. It takes no more than that, since exports keep coming while the
    /// disk is fast, and must not hold up the next step.
    pub fn take(&mut self, patience: Duration) -> Vec<Message> {
        if self.held.is_empty() {
            self.held.extend(self.receiver.recv_timeout(patience));
        }
        self.held.drain(..).chain(self.receiver.try_iter()).collect()
    }
}
