//! The real scheduler on a tiny model, stepped by hand so that every test is repeatable.

#[cfg(target_os = "linux")]
mod card;
mod durability;
mod exactness;
mod failures;
mod giving_way;
mod probe;
mod scheduling;
mod speculation;

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use skipfill_backend::Capacity;
use skipfill_cpu::CpuOptions;
use skipfill_models::{Checkpoint, Model, synthetic::Spec};
use tempfile::TempDir;

use crate::prompts::Prompts;
use crate::queue::Queue;
use crate::scheduler::{
    Event, Inbox, MAX_RUNNING, MAX_STEP_ROWS, MAX_WANTED_ROWS, Message, Pace, Scheduler, Sequence, Summary,
};
use crate::tiers::{Settings, Ticket, Tiers};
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

fn blocks_only() -> Settings {
    Settings { answers: false, ..Settings::default() }
}

pub(crate) fn capacity(blocks: usize, block_size: usize) -> Capacity {
    Capacity { blocks, block_size, states: 0, rows: MAX_STEP_ROWS, wanted_rows: MAX_WANTED_ROWS }
}

/// Tokens below 250 that start differently for each `kind` under 250.
fn prompt(kind: u32, length: u32) -> Vec<u32> {
    (0..length).map(|position| (kind + position * (position / 7 + kind + 1)) % 250).collect()
}

fn request(prompt: &[u32], max_tokens: usize) -> Request {
    let sampling = Sampling { seed: Some(1), ..Sampling::default() };
    Request::tokens(prompt).max_tokens(max_tokens).sampling(sampling).ignore_end(true)
}

/// Steps of `rows` rows, at a pace that no clock has touched.
fn fixed(rows: usize) -> Pace {
    Pace::fixed(rows, 1)
}

/// A scheduler, which does not speculate until a test says so, and the callers of its requests.
struct Rig {
    scheduler: Scheduler,
    prompts: Arc<Prompts>,
    tiers: Arc<Tiers>,
    record: Arc<Mutex<Record>>,
    stats: Arc<Mutex<Stats>>,
    callers: Vec<Caller>,
    sender: mpsc::Sender<Message>,
    inbox: Inbox,
    /// From the threads of grammars.
    wakes: (mpsc::Sender<Message>, mpsc::Receiver<Message>),
}

struct Caller {
    /// The prompt, then what was generated.
    tokens: Vec<u32>,
    scores: Vec<Logprobs>,
    pieces: Vec<Piece>,
    events: Option<flume::Receiver<Event>>,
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

    /// `places` are those of a card's RAM.
    fn over(tiny: &Tiny, model: Box<dyn Model>, capacity: Capacity, places: Option<usize>) -> Self {
        let (mut probe, record) = Probe::new(model, capacity);
        probe.device().reserve(Probe::with_spare_block(capacity)).unwrap();
        let stats = Arc::<Mutex<Stats>>::default();
        let host = probe.device().host_blocks(places.unwrap_or(0)).unwrap();
        let settings = Settings { places, ..blocks_only() };
        let tiers = Arc::new(Tiers::start(settings, &mut probe, capacity.block_size, &mpsc::channel().0).unwrap());
        let scheduler = Scheduler::new(Box::new(probe), host, capacity, false, stats.clone(), tiers.clone());
        let prompts = Arc::new(tiny.prompts(capacity));
        let (sender, receiver) = mpsc::channel();
        let (inbox, wakes) = (Inbox::new(receiver), mpsc::channel());
        Self { scheduler, prompts, tiers, record, stats, callers: Vec::new(), sender, inbox, wakes }
    }

    /// Returns the caller's index.
    fn submit(&mut self, request: Request) -> usize {
        let sequence = self.prepare(request);
        self.scheduler.batch.add(sequence);
        self.callers.len() - 1
    }

    /// Adds a caller whose request is still to be sent.
    fn prepare(&mut self, request: Request) -> Sequence {
        let ticket = Ticket::new(request, self.prompts.clone(), self.tiers.clone()).unwrap();
        let (sequence, events) = Sequence::new(ticket, &Queue::new(1), &self.wakes.0).unwrap();
        let (scores, pieces, end) = Default::default();
        self.callers.push(Caller { tokens: sequence.tokens.clone(), scores, pieces, events: Some(events), end });
        sequence
    }

    /// Does `action` once, as another thread would, when a step has done `layer` layers.
    fn after_layer(&mut self, layer: usize, action: impl FnOnce() + Send + 'static) {
        let mut action = Some(action);
        let play = move |_, done| action.take_if(|_| done == layer).into_iter().for_each(|action| action());
        self.record.lock().unwrap().between_layers = Some(Box::new(play));
    }

    fn send_after_layer(&mut self, layer: usize, message: Message) {
        let sender = self.sender.clone();
        self.after_layer(layer, move || sender.send(message).unwrap());
    }

    fn cancel(&mut self, caller: usize) {
        self.callers[caller].events = None;
    }

    fn step(&mut self) {
        self.step_at(fixed(48));
    }

    /// Returns the caller and the position of each token generated.
    fn step_at(&mut self, pace: Pace) -> Vec<(usize, usize)> {
        self.scheduler.pace = pace;
        if !self.scheduler.step(&mut self.inbox) && !self.scheduler.batch.is_idle() {
            self.wakes.1.recv_timeout(Duration::from_secs(60)).expect("a grammar's thread delivers");
        }
        _ = self.scheduler.receive(&mut self.inbox, Duration::ZERO);
        self.scheduler.batch.cache.assert_intact();
        let mut generated = Vec::new();
        for (index, caller) in self.callers.iter_mut().enumerate() {
            for event in caller.events.iter().flat_map(flume::Receiver::try_iter) {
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

    fn drain_at(&mut self, pace: fn() -> Pace) -> Vec<Vec<usize>> {
        for _ in 0..5000 {
            if self.scheduler.batch.is_idle() {
                assert_eq!(self.stats().blocks_in_use, 0);
                return std::mem::take(&mut self.record.lock().unwrap().rows);
            }
            self.step_at(pace());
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
        *self.stats.lock().unwrap()
    }
}
