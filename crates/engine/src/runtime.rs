//! What several models share: one runner thread, one pool of threads that compute, and one RAM budget.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use skipfill_cache::lower::LowerTiers;
use skipfill_cpu::ThreadPool;

use crate::answers::RecentAnswers;
use crate::error::Error;
use crate::runner::{Inbox, InboxSender, LoadedModel, Message, ModelId, Runner, Status, Submission};
use crate::stats::{Stats, Tier};

const MAX_THREADS: usize = 512;

/// The threads and the RAM budget that several [`Engine`](crate::Engine)s share. Clones are the same runtime, which
/// lives for as long as any of them or of its engines does.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    pool: ThreadPool,
    answers: Arc<RecentAnswers>,
    inbox: Arc<InboxSender>,
    runner: Option<JoinHandle<()>>,
    cache_ram: OnceLock<u64>,
    ram_used: Arc<AtomicU64>,
    models_loaded: AtomicU64,
}

/// The settings of a [`Runtime`].
#[derive(Clone, Copy, Default, PartialEq)]
#[must_use]
pub struct RuntimeBuilder {
    threads: Option<usize>,
    cache_ram: Option<u64>,
}

impl RuntimeBuilder {
    /// Threads that compute, from 1 to 512. The default is one for each physical core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Bytes of RAM for the caches of all its models, committed as they are used. When they are spent, the least
    /// recently used block of any model makes room. The default is a quarter of the memory that the first model's
    /// weights leave available, or up to half if a context of 32,768 tokens needs it, and 4 GB at most.
    pub fn cache_ram(self, bytes: u64) -> Self {
        Self { cache_ram: Some(bytes), ..self }
    }

    /// Starts the threads.
    pub fn build(self) -> Result<Runtime, Error> {
        if let Some(threads) = self.threads.filter(|threads| !(1..=MAX_THREADS).contains(threads)) {
            let problem = format!("the number of threads must be from 1 to {MAX_THREADS}, not {threads}");
            return Err(Error::InvalidSetting(problem));
        }
        let pool = ThreadPool::new(self.threads.and_then(NonZeroUsize::new))?;
        let ((inbox, messages), ram_used) = (Inbox::new(), Arc::<AtomicU64>::default());
        let used = ram_used.clone();
        let thread = thread::Builder::new().name("skipfill-runner".to_owned());
        let runner =
            Some(thread.spawn(move || Runner::new(messages, used, Instant::now).run()).map_err(Error::Thread)?);
        let cache_ram = self.cache_ram.map_or_else(OnceLock::new, OnceLock::from);
        Ok(Runtime(Arc::new(Shared {
            pool,
            answers: Arc::default(),
            inbox,
            runner,
            cache_ram,
            ram_used,
            models_loaded: AtomicU64::new(0),
        })))
    }
}

impl Runtime {
    /// Starts from the default settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// How full the RAM budget is, for all models together. A default budget is 0 until the first model loads.
    pub fn ram(&self) -> Tier {
        let capacity_bytes = self.0.cache_ram.get().copied().unwrap_or(0);
        Tier { name: "ram", used_bytes: self.0.ram_used.load(SeqCst), capacity_bytes }
    }

    /// The RAM budget, unless it is the default and no model has set that yet.
    pub(crate) fn cache_ram(&self) -> Option<u64> {
        self.0.cache_ram.get().copied()
    }

    pub(crate) fn pool(&self) -> &ThreadPool {
        &self.0.pool
    }

    pub(crate) fn answers(&self) -> Arc<RecentAnswers> {
        self.0.answers.clone()
    }

    pub(crate) fn waker(&self) -> Waker {
        self.0.inbox.clone().into()
    }

    /// Hands a model to the runner. `ram_bytes` becomes the budget, unless there is one.
    pub(crate) fn add(&self, model: LoadedModel, ram_bytes: u64) -> ModelHandle {
        let id = ModelId(self.0.models_loaded.fetch_add(1, SeqCst));
        let (lower, status) = (model.lower.clone(), model.status.clone());
        let ram_bytes = *self.0.cache_ram.get_or_init(|| ram_bytes) as usize;
        let (done, loaded) = mpsc::channel();
        self.0.inbox.send(Message::Load { id, model: Box::new(model), ram_bytes, done });
        _ = loaded.recv();
        ModelHandle {
            runtime: self.clone(),
            id,
            lower,
            status,
            closing: Mutex::new(()),
            is_closed: AtomicBool::new(false),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.inbox.send(Message::Exit);
        // A panic has already reached every request as `Error::Stopped`.
        _ = self.runner.take().map(JoinHandle::join);
    }
}

/// A model that the runner holds. Dropping it closes and unloads the model.
pub(crate) struct ModelHandle {
    pub runtime: Runtime,
    id: ModelId,
    lower: Arc<LowerTiers>,
    status: Arc<Status>,
    closing: Mutex<()>,
    is_closed: AtomicBool,
}

impl ModelHandle {
    pub fn submit(&self, submission: Submission) -> Result<(), Error> {
        let is_sent =
            !self.status.has_stopped.load(SeqCst) && self.send(Message::Request(self.id, Box::new(submission)));
        if is_sent { Ok(()) } else { Err(self.why_gone()) }
    }

    pub fn stats(&self) -> Stats {
        *self.status.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_stopped(&self) -> bool {
        let has_runner = self.runtime.0.runner.as_ref().is_some_and(|runner| !runner.is_finished());
        !has_runner || self.status.has_stopped.load(SeqCst) || self.stats().device_failed
    }

    /// Why the runner no longer answers for this model.
    pub fn why_gone(&self) -> Error {
        if self.is_closed.load(SeqCst) { Error::Closed } else { Error::Stopped }
    }

    pub fn close(&self) {
        // Held throughout, so that a second caller waits too.
        let _closing = self.closing.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_closed.swap(true, SeqCst) {
            return;
        }
        let ((done, requests_ended), (sender, unloaded)) = (mpsc::channel(), mpsc::channel());
        self.send(Message::Close(self.id, done));
        _ = requests_ended.recv();
        self.lower.close();
        self.send(Message::Unload(self.id, sender));
        drop(unloaded.recv());
    }

    fn send(&self, message: Message) -> bool {
        self.runtime.0.inbox.send(message)
    }
}

impl Drop for ModelHandle {
    fn drop(&mut self) {
        self.close();
    }
}
