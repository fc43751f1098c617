//! The handle that callers share.

use std::ffi::OsStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use skipfill_backend::Capacity;
use skipfill_backend::{GpuInfo, Unavailable};
use skipfill_models::Model;
use skipfill_text::{ChatTemplate, Tokenizer};

use crate::device::Hardware;
use crate::prompts::Prompts;
use crate::queue::Queue;
use crate::scheduler::{self, Inbox, Message, Scheduler, Sequence};
use crate::tiers::{self, Ticket, Tier, Tiers};
use crate::{EngineBuilder, Error, Generation, Request};

/// A loaded model with its cache. Clones share them, and requests from all clones are batched together.
///
/// Dropping the last `Engine` and [`Generation`] [closes](Self::close) it.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

pub(crate) struct Shared {
    prompts: Arc<Prompts>,
    tiers: Arc<Tiers>,
    queue: Queue,
    description: String,
    hardware: Hardware,
    stats: Arc<Mutex<Stats>>,
    // The standard channel drops what is queued when its receiver goes, so a panic leaves no request hanging.
    inbox: mpsc::Sender<Message>,
    scheduler: Mutex<Option<JoinHandle<()>>>,
    is_closed: AtomicBool,
}

/// The state of the cache and the scheduler after the latest step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Blocks that hold nothing.
    pub free_blocks: usize,
    /// Blocks kept for reuse.
    pub cached_blocks: usize,
    /// Blocks held by running requests.
    pub blocks_in_use: usize,
    /// Blocks that a GPU has evicted to RAM. They are not among the others.
    pub spilled_blocks: usize,
    /// Tokens in a block.
    pub block_size: usize,
    /// Bytes in a block.
    pub block_bytes: usize,
    /// Requests in the batch.
    pub running: usize,
    /// Requests that wait for blocks or for a place in the batch.
    pub waiting: usize,
    /// How often a running request has had to give up its blocks and wait.
    pub preemptions: u64,
    /// Whether the device failed. A GPU that has stays so until the process ends.
    pub device_failed: bool,
}

impl Engine {
    /// Starts from a GGUF file, a checkpoint folder, or a catalog name or hub id that is already on disk.
    pub fn builder(model: impl AsRef<OsStr>) -> EngineBuilder {
        EngineBuilder::new(model.as_ref())
    }

    /// `model` has already reserved `capacity`.
    pub(crate) fn start(
        mut model: Box<dyn Model>,
        hardware: Hardware,
        prompts: Prompts,
        capacity: Capacity,
        scheduling: scheduler::Settings,
        settings: tiers::Settings,
    ) -> Result<Self, Error> {
        let host = model.device().host_blocks(settings.places.unwrap_or(0))?;
        let description = model.device().description();
        let (block_size, block_bytes) = (capacity.block_size, model.device().block_bytes(capacity.block_size));
        let stats = Stats { free_blocks: capacity.blocks, block_size, block_bytes, ..Stats::default() };
        let stats = Arc::new(Mutex::new(stats));
        let (inbox, messages) = mpsc::channel();
        let tiers = Arc::new(Tiers::start(settings, model.as_mut(), block_size, &inbox)?);
        let run = {
            let (stats, tiers) = (stats.clone(), tiers.clone());
            move || {
                Scheduler::new(model, host, capacity, scheduling.speculation, stats, tiers).run(Inbox::new(messages))
            }
        };
        let thread = thread::Builder::new().name("skipfill-scheduler".to_owned()).spawn(run).map_err(Error::Thread)?;
        let (prompts, scheduler, is_closed) = (Arc::new(prompts), Mutex::new(Some(thread)), AtomicBool::new(false));
        let queue = Queue::new(scheduling.queue_limit);
        Ok(Self(Arc::new(Shared { prompts, tiers, queue, description, hardware, stats, inbox, scheduler, is_closed })))
    }

    /// Checks and tokenizes a request on this thread, waits for its grammar to compile, and starts it, unless it
    /// finds a stored answer.
    pub fn generate(&self, request: Request) -> Result<Generation, Error> {
        let ticket = Ticket::new(request, self.0.prompts.clone(), self.0.tiers.clone())?;
        if let Some((answer, cache)) = ticket.find_answer() {
            return Ok(Generation::replay(answer, cache, ticket, self.0.clone()));
        }
        let (sequence, events) = Sequence::new(ticket.clone(), &self.0.queue, &self.0.inbox)?;
        self.0.inbox.send(Message::Request(Box::new(sequence))).map_err(|_| self.0.why_gone())?;
        Ok(Generation::new(events, ticket, self.0.clone()))
    }

    /// The prompt that [`generate`](Self::generate) would compute for a request.
    pub fn prompt_of(&self, request: Request) -> Result<skipfill_text::Prompt, Error> {
        self.0.prompts.prepare(request.input)
    }

    /// Ends all requests within a short step, waits until the disk has what they computed, and frees the
    /// model. It is for a program that exits without dropping its engine, as on a signal.
    pub fn close(&self) {
        self.0.close();
    }

    /// The name that the model was asked for by, or the last part of its path.
    pub fn model_name(&self) -> &str {
        &self.0.tiers.settings.model
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.prompts.text.tokenizer
    }

    /// The same, for an owner that outlives the borrow.
    pub fn shared_tokenizer(&self) -> Arc<Tokenizer> {
        self.0.prompts.text.tokenizer.clone()
    }

    /// The model's chat template, if it has one.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.0.prompts.text.chat_template.as_ref()
    }

    /// The most tokens in a prompt and its reply together.
    pub fn context_length(&self) -> usize {
        self.0.prompts.context
    }

    /// Refuses a text of so many bytes that it cannot fit the context. [`generate`](Self::generate) checks its own
    /// texts; this is for a caller that tokenizes, which takes time and many times the text's size in memory.
    pub fn check_text_length(&self, bytes: usize) -> Result<(), Error> {
        self.0.prompts.check_text_length(bytes)
    }

    /// The most requests that may be running or waiting, as [set](EngineBuilder::queue_limit).
    pub fn queue_limit(&self) -> usize {
        self.0.queue.limit
    }

    /// Sorts the vocabulary now, which the first request that heals a token would otherwise wait for.
    pub fn prepare_spelling(&self) {
        self.0.prompts.sorted_tokens();
    }

    /// Whether the model takes [`Request::chat`].
    pub fn has_chat_template(&self) -> bool {
        self.0.prompts.text.chat_template.is_some()
    }

    /// Names the device for people, such as `CPU, 8 threads, AVX-512 VNNI`.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The GPU that it runs on, unless it runs on the CPU.
    pub fn gpu(&self) -> Option<&GpuInfo> {
        self.0.hardware.gpu.as_ref()
    }

    /// Why [`Device::Auto`](crate::Device::Auto) fell back to the CPU, if it did.
    pub fn why_no_gpu(&self) -> Option<&Unavailable> {
        self.0.hardware.why_no_gpu.as_ref()
    }

    /// The state of the cache and the scheduler. It never waits for a step.
    pub fn stats(&self) -> Stats {
        *self.0.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How full each tier of the cache is. It reads the disk's index, and leaves out a disk that has none.
    pub fn tiers(&self) -> Vec<Tier> {
        self.0.tiers.fill(&self.stats())
    }

    /// Whether the engine is closed, its scheduler has panicked or its device has failed, so that it computes no more.
    pub fn has_stopped(&self) -> bool {
        self.0.inbox.send(Message::Wake).is_err() || self.stats().device_failed
    }
}

impl Shared {
    /// Why the scheduler no longer answers.
    pub fn why_gone(&self) -> Error {
        if self.is_closed.load(Ordering::SeqCst) { Error::Closed } else { Error::Stopped }
    }

    fn close(&self) {
        // Held throughout, so that a second caller waits too.
        let mut scheduler = self.scheduler.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_closed.store(true, Ordering::SeqCst);
        _ = self.inbox.send(Message::Close);
        // A panic has already reached every request as `Error::Stopped`.
        _ = scheduler.take().map(JoinHandle::join);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}
