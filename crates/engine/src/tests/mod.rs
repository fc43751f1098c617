//! The real runner on a tiny model, stepped by hand so that every test is repeatable.

mod aborts;
mod durability;
mod exactness;
mod failures;
#[cfg(target_os = "linux")]
mod gpu;
mod hybrids;
mod probe;
mod scheduling;
mod several_models;
mod speculation;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use skipfill_backend::Capacity;
use skipfill_cache::disk::{DEFAULT_CAP, Store};
use skipfill_cache::lower::{Computed, FlushCursor, LowerTiers, Sizes, Stores};
use skipfill_cache::{Key, WORKING_STATES};
use skipfill_cpu::{CpuOptions, KernelSet};
use skipfill_models::{Checkpoint, Model, synthetic::Spec};
use skipfill_text::SecretRules;
use tempfile::TempDir;

use crate::output::Constraints;
use crate::prompts::Prompts;
use crate::queue_limit::QueueLimit;
use crate::request_state::{RequestConfig, RequestState};
use crate::runner::*;
use crate::scheduler::{CostModel, ExpertCosts, MAX_CPU_STEP_ROWS, MAX_RUNNING, MAX_WANTED_ROWS};
use crate::secret_scan::SecretScan;
use crate::{Error, Logprobs, Piece, Request, Sampling, Stats};
use probe::{Probe, Record};

/// A generated checkpoint.
pub(crate) struct Tiny {
    checkpoint: Checkpoint,
    folder: TempDir,
}

impl Tiny {
    pub fn new(spec: &Spec) -> Self {
        let folder = tempfile::tempdir().unwrap();
        spec.write(folder.path()).unwrap();
        Self { checkpoint: Checkpoint::open(folder.path(), None).unwrap(), folder }
    }

    fn load(&self, options: CpuOptions) -> Box<dyn Model> {
        let backend = options.build(self.checkpoint.shape().clone()).unwrap();
        Box::new(self.checkpoint.load(backend, &|_, _| {}).unwrap())
    }

    pub fn prompts(&self, capacity: Capacity) -> Prompts {
        let context = self.checkpoint.context_length().min(capacity.blocks * capacity.block_size);
        Prompts::new(self.checkpoint.load_text().unwrap(), context, self.checkpoint.shape().vocabulary)
    }
}

fn one_thread() -> CpuOptions {
    CpuOptions { threads: 1.try_into().ok(), kernels: None }
}

fn with_kernels(kernels: KernelSet) -> CpuOptions {
    CpuOptions { kernels: Some(kernels), ..one_thread() }
}

pub(crate) fn capacity(blocks: usize, block_size: usize) -> Capacity {
    Capacity { blocks, block_size, states: 0, rows: MAX_CPU_STEP_ROWS, wanted_rows: MAX_WANTED_ROWS }
}

/// Tokens below 250 that start differently for each `kind` under 250.
fn prompt(kind: u32, length: u32) -> Vec<u32> {
    (0..length).map(|position| (kind + position * (position / 7 + kind + 1)) % 250).collect()
}

fn request(prompt: &[u32], max_tokens: usize) -> Request {
    let sampling = Sampling { seed: Some(1), ..Sampling::default() };
    Request::tokens(prompt).max_tokens(max_tokens).sampling(sampling).ignore_end(true)
}

/// Steps of `rows` rows, whatever their measured cost.
fn fixed(rows: usize) -> CostModel {
    CostModel::fixed(rows, 1)
}

/// Sends the runner a model under a probe.
fn load(
    inbox: &Arc<InboxSender>,
    id: ModelId,
    (tiny, mut model): (&Tiny, Box<dyn Model>),
    capacity: Capacity,
    ram_bytes: usize,
) -> (Arc<RequestConfig>, Arc<Mutex<Record>>) {
    // A GPU's state slots are given, and the CPU's are as many as RAM holds.
    let state_bytes = model.device().state_bytes();
    let in_ram = ram_bytes.checked_div(state_bytes).map_or(0, |states| states.min(1024) + WORKING_STATES);
    let capacity = Capacity { states: if capacity.states > 0 { capacity.states } else { in_ram }, ..capacity };
    let (mut probe, record) = Probe::new(model, capacity);
    probe.device().reserve(Probe::with_spare_block(capacity)).unwrap();
    let (block_size, block_bytes) = (capacity.block_size, probe.device().block_bytes(capacity.block_size));
    let (lower, exports) =
        LowerTiers::start(Stores::default(), Sizes { block_size, block_bytes, state_bytes }, Waker::noop()).unwrap();
    let model_root = Key::root(&probe.fingerprint(), "", block_size);
    let model = Box::new(LoadedModel {
        host: probe.device().host_blocks(ram_bytes / block_bytes).unwrap(),
        model: Box::new(probe),
        capacity,
        weight_bytes: tiny.checkpoint.weight_bytes(),
        experts: ExpertCosts::of(&tiny.checkpoint),
        speculation: false,
        lower: Arc::new(lower),
        exports,
        status: Arc::default(),
    });
    inbox.send(Message::Load { id, model, ram_bytes, done: mpsc::channel().0 });
    let (prompts, secrets) = (Arc::new(tiny.prompts(capacity)), Some(SecretScan::new(SecretRules::default())));
    let (model_name, namespace, timeout) = Default::default();
    (Arc::new(RequestConfig { prompts, model_name, model_root, block_size, namespace, timeout, secrets }), record)
}

/// A runner, which does not speculate until a test says so, and the callers of its requests.
struct Rig {
    runner: Runner,
    inbox: Arc<InboxSender>,
    /// The model that requests go to, with its config, its constraints and its probe's record.
    id: ModelId,
    config: Arc<RequestConfig>,
    constraints: Constraints,
    record: Arc<Mutex<Record>>,
    callers: Vec<Caller>,
    /// The runner's time, which only a test moves.
    now: Arc<Mutex<Instant>>,
    ram_used: Arc<AtomicU64>,
    /// Whether the next step is aborted if it pauses.
    aborts_next_step: bool,
}

struct Caller {
    /// The prompt, then what was generated.
    tokens: Vec<u32>,
    scores: Vec<Logprobs>,
    pieces: Vec<Piece>,
    events: Option<Subscription>,
    end: Option<Result<Box<Summary>, Error>>,
}

impl Rig {
    /// With blocks of 16 tokens.
    fn with_blocks(blocks: usize) -> Self {
        Self::new(&Tiny::new(&Spec::tiny()), one_thread(), capacity(blocks, 16))
    }

    fn new(tiny: &Tiny, options: CpuOptions, capacity: Capacity) -> Self {
        Self::over(tiny, tiny.load(options), capacity, None)
    }

    /// `host_slots` are those of a GPU's RAM.
    fn over(tiny: &Tiny, mut model: Box<dyn Model>, capacity: Capacity, host_slots: Option<usize>) -> Self {
        let ((inbox, messages), now, ram_used) =
            (Inbox::new(), Arc::new(Mutex::new(Instant::now())), Arc::<AtomicU64>::default());
        let clock = now.clone();
        let mut runner = Runner::new(messages, ram_used.clone(), move || *clock.lock().unwrap());
        let ram_bytes = host_slots.unwrap_or(capacity.blocks) * model.device().block_bytes(capacity.block_size);
        let (id, (config, record)) = (ModelId(0), load(&inbox, ModelId(0), (tiny, model), capacity, ram_bytes));
        _ = runner.receive(Duration::ZERO);
        let constraints = Constraints::new(&config.prompts);
        Self {
            runner,
            inbox,
            id,
            config,
            constraints,
            record,
            callers: Vec::new(),
            now,
            ram_used,
            aborts_next_step: false,
        }
    }

    fn add_disk(&mut self, folder: &std::path::Path) -> Arc<Store> {
        let store = Arc::new(Store::open(folder, DEFAULT_CAP).unwrap());
        let (stores, sizes) =
            (Stores { disk: Some(store.clone()), ..Stores::default() }, self.model().write_back.lower.sizes());
        let (lower, exports) = LowerTiers::start(stores, sizes, &self.inbox.clone().into()).unwrap();
        (self.model().write_back.lower, self.model().exports) = (Arc::new(lower), exports);
        store
    }

    /// Serves the disk's thread until it has done all that it was given.
    fn wait_for_writes(&mut self) {
        let (request, now) =
            (RequestState::new(request(&[0], 0), self.config.clone(), Instant::now()).unwrap(), Instant::now());
        let nothing =
            Computed { tokens: &[0], length: 0, has_ended: true, snapshots: Default::default(), token_seconds: None };
        let last = self.model().write_back.lower.flush(request, nothing, &mut FlushCursor::new(now), now);
        while !last.is_done() {
            self.step();
        }
    }

    fn model(&mut self) -> &mut ModelRunner {
        self.runner.models.get_mut(&self.id).unwrap()
    }

    /// Returns the caller's index.
    fn submit(&mut self, request: Request) -> usize {
        let message = self.prepare(request);
        self.inbox.send(message);
        _ = self.runner.receive(Duration::ZERO);
        self.callers.len() - 1
    }

    /// Adds a caller whose request is still to be sent.
    fn prepare(&mut self, request: Request) -> Message {
        let request = RequestState::new(request, self.config.clone(), *self.now.lock().unwrap()).unwrap();
        let (permit, waker) = (QueueLimit::new(1).acquire(false).unwrap(), Waker::from(self.inbox.clone()));
        let (submission, events) = Submission::new(request, permit, &self.constraints, &waker).unwrap();
        let (scores, pieces, end) = Default::default();
        self.callers.push(Caller {
            tokens: submission.output.tokens.clone(),
            scores,
            pieces,
            events: Some(events),
            end,
        });
        Message::Request(self.id, Box::new(submission))
    }

    /// Does `action` once, as another thread would, when a step has done `layer` layers.
    fn after_layer(&mut self, layer: usize, action: impl FnOnce() + Send + 'static) {
        let mut action = Some(action);
        let play = move |_, done| action.take_if(|_| done == layer).into_iter().for_each(|action| action());
        self.record.lock().unwrap().between_layers = Some(Box::new(play));
    }

    fn send_after_layer(&mut self, layer: usize, message: Message) {
        let inbox = self.inbox.clone();
        self.after_layer(layer, move || assert!(inbox.send(message)));
    }

    /// Has the next step aborted after `layer` layers, if it is long enough to pause there.
    fn abort_after_layer(&mut self, layer: usize) {
        self.send_after_layer(layer, Message::Wake);
        self.aborts_next_step = true;
    }

    fn cancel(&mut self, caller: usize) {
        self.callers[caller].events = None;
    }

    fn step(&mut self) {
        self.step_at(fixed(48));
    }

    /// Returns the caller and the position of each token generated.
    fn step_at(&mut self, cost_model: CostModel) -> Vec<(usize, usize)> {
        self.model().planner.cost_model = cost_model;
        _ = self.runner.receive(Duration::ZERO);
        let may_sleep = self.runner.tick();
        if std::mem::take(&mut self.aborts_next_step) {
            self.runner.queues.running.iter_mut().for_each(|sequence| sequence.leave_step());
        }
        // A grammar's thread may have yet to deliver.
        _ = self.runner.receive(if self.runner.queues.is_empty() { Duration::ZERO } else { may_sleep });
        self.runner.models.values().for_each(|model| model.memory.cache.assert_intact());
        let mut generated = Vec::new();
        for (index, caller) in self.callers.iter_mut().enumerate() {
            for event in caller.events.iter().flat_map(|subscription| subscription.events.try_iter()) {
                match event {
                    Event::Scored(logprobs) => caller.scores.push(logprobs),
                    Event::Start(_) => {}
                    Event::Piece(piece) => {
                        generated.push((index, caller.tokens.len()));
                        caller.tokens.push(piece.token);
                        caller.pieces.push(piece);
                    }
                    Event::End(end) => caller.end = Some(end),
                }
            }
        }
        generated
    }

    /// Steps until idle, and returns the rows of each step's runs since the last call.
    fn drain(&mut self) -> Vec<Vec<usize>> {
        self.drain_at(|| fixed(48))
    }

    fn drain_at(&mut self, cost_model: fn() -> CostModel) -> Vec<Vec<usize>> {
        for _ in 0..5000 {
            if self.runner.queues.is_empty() {
                assert_eq!(self.stats().blocks_in_use, 0);
                return std::mem::take(&mut self.record.lock().unwrap().rows);
            }
            self.step_at(cost_model());
        }
        panic!("the scheduler makes no progress");
    }

    /// Runs a request to its end, and returns how much of its prompt was reused.
    fn run(&mut self, request: Request) -> usize {
        let caller = self.submit(request);
        self.drain();
        self.reused(caller)
    }

    fn reused(&self, caller: usize) -> usize {
        self.summary(caller).cache.reused
    }

    fn summary(&self, caller: usize) -> &Summary {
        self.callers[caller].end.as_ref().expect("it has ended").as_ref().unwrap()
    }

    fn stats(&self) -> Stats {
        self.runner.models[&self.id].stats
    }
}
