//! What other threads send the runner.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::Wake;
use std::time::Duration;

use skipfill_models::Model;

use super::events::Submission;
use super::model::LoadedModel;
use super::sequence::ModelId;

pub(crate) enum Message {
    Request(ModelId, Box<Submission>),
    /// A caller has hung up, or a tier's or a grammar's thread has something to deliver or to ask.
    Wake,
    /// `done` is dropped once the model has its stats.
    Load {
        id: ModelId,
        model: Box<LoadedModel>,
        ram_bytes: usize,
        done: mpsc::Sender<()>,
    },
    /// Ends a model's requests, and then drops the sender. Its blocks can still be exported.
    Close(ModelId, mpsc::Sender<()>),
    /// Sends the model back, so that freeing its memory holds up no other model.
    Unload(ModelId, mpsc::Sender<Box<dyn Model>>),
    Exit,
}

pub(crate) struct Inbox {
    // The standard channel drops what is queued when its receiver goes, so a panic leaves no request hanging.
    receiver: mpsc::Receiver<Message>,
    /// The flag that a forward pass checks between layers.
    pub(super) should_pause: Arc<AtomicBool>,
}

pub(crate) struct InboxSender {
    sender: mpsc::Sender<Message>,
    should_pause: Arc<AtomicBool>,
}

impl Inbox {
    pub fn new() -> (Arc<InboxSender>, Self) {
        let ((sender, receiver), should_pause) = (mpsc::channel(), Arc::<AtomicBool>::default());
        (Arc::new(InboxSender { sender, should_pause: should_pause.clone() }), Self { receiver, should_pause })
    }

    /// All that has come, or else the first that comes within `timeout`.
    pub(super) fn take(&self, timeout: Duration) -> Vec<Message> {
        let first = self.receiver.recv_timeout(timeout);
        self.should_pause.store(false, SeqCst);
        first.into_iter().chain(self.receiver.try_iter()).collect()
    }
}

impl InboxSender {
    /// False if the runner has gone.
    pub fn send(&self, message: Message) -> bool {
        let is_sent = self.sender.send(message).is_ok();
        self.should_pause.store(true, SeqCst);
        is_sent
    }
}

impl Wake for InboxSender {
    fn wake(self: Arc<Self>) {
        self.send(Message::Wake);
    }
}
