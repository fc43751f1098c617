//! The thread that writes behind the requests: blocks, answers and metrics.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use flume::RecvTimeoutError;
use skipfill_cache::Key;
use skipfill_cache::disk::{Metric, Store};

use super::fetch::Hold;
use super::payload::Trailer;
use super::{Answer, Export, Lookup, Miss, Ticket, jobs};
use crate::CacheUse;
use crate::scheduler::Message;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(3600);
/// Metrics gather for this long, so that a burst of keystrokes is one write.
const METRICS_DELAY: Duration = Duration::from_secs(1);
/// Keystrokes after the same durable text count as one use of it in this time.
const TYPING_INTERVAL: Duration = Duration::from_secs(60);

pub(super) enum Job {
    Blocks(Arc<Ticket>, Blocks),
    /// An answer that was just computed.
    Answer(Arc<Ticket>, Key, Arc<Answer>),
    AnswerUsed(Arc<Ticket>, Key),
    Record(Arc<Ticket>, Record),
}

pub(super) struct Blocks {
    /// The whole prompt and any reply so far, since what follows a token can make a secret of it.
    pub tokens: Vec<u32>,
    pub computed: usize,
    pub has_ended: bool,
    pub trailer: Trailer,
    pub hold: Option<Hold>,
    /// The scheduler sees from this whether the job is done.
    pub _pending: Arc<()>,
}

pub(super) struct Record {
    pub cache: CacheUse,
    pub lookup: Lookup,
}

struct Writer {
    store: Arc<Store>,
    scheduler: mpsc::Sender<Message>,
    /// Blocks in one export.
    batch: usize,
    /// By namespace.
    metrics: HashMap<String, Vec<Metric>>,
    metrics_due: Option<Instant>,
    /// When each durable text before a cursor was last written.
    typed_after: HashMap<Key, Instant>,
}

pub(super) fn start(
    store: Arc<Store>,
    jobs: jobs::Receiver<Job>,
    scheduler: mpsc::Sender<Message>,
    batch: usize,
) -> io::Result<()> {
    let (metrics, metrics_due, typed_after) = Default::default();
    let writer = Writer { store, scheduler, batch, metrics, metrics_due, typed_after };
    thread::Builder::new().name("skipfill-writer".to_owned()).spawn(move || writer.run(jobs)).map(drop)
}

impl Writer {
    fn run(mut self, mut jobs: jobs::Receiver<Job>) {
        let mut maintenance_due = Instant::now();
        loop {
            if Instant::now() >= maintenance_due {
                self.store.maintain();
                maintenance_due = Instant::now() + MAINTENANCE_INTERVAL;
            }
            if self.metrics_due.is_some_and(|due| Instant::now() >= due) {
                self.write_metrics();
            }
            match jobs.next(self.metrics_due.or(Some(maintenance_due))) {
                Ok(Job::Blocks(ticket, blocks)) => self.keep_blocks(&ticket, &blocks),
                Ok(Job::Answer(ticket, key, answer)) => self.keep_answer(&ticket, key, &answer),
                Ok(Job::AnswerUsed(ticket, key)) => self.store.touch_answer(&ticket.root, key),
                Ok(Job::Record(ticket, record)) => self.record(&ticket, &record),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        self.write_metrics();
        _ = self.scheduler.send(Message::Written);
    }

    fn keep_blocks(&mut self, ticket: &Ticket, blocks: &Blocks) {
        if ticket.is_refused.load(Ordering::Relaxed) || self.is_typing_on(ticket, blocks) {
            return;
        }
        let durable = ticket.durable(&blocks.tokens, blocks.has_ended).min(blocks.computed);
        let unfinished = if blocks.has_ended { 0 } else { durable % ticket.root.block_size };
        let tokens = &blocks.tokens[..durable - unfinished];
        if blocks.has_ended {
            self.store.touch(&ticket.root, tokens);
        }
        if self.write_missing(ticket, tokens, blocks.trailer).is_none() {
            ticket.is_refused.store(true, Ordering::Relaxed);
            // Nobody should wait for blocks that will not come.
            blocks.hold.iter().for_each(|hold| _ = hold.send(()));
        }
    }

    /// Whether a recent request has already dealt with all that comes before this one's volatile text.
    fn is_typing_on(&mut self, ticket: &Ticket, blocks: &Blocks) -> bool {
        let Some(volatile) = ticket.volatile.filter(|&start| blocks.has_ended && start <= blocks.computed) else {
            return false;
        };
        self.typed_after.retain(|_, written| written.elapsed() < TYPING_INTERVAL);
        let now = Instant::now();
        *self.typed_after.entry(ticket.root.key.child(&blocks.tokens[..volatile])).or_insert(now) != now
    }

    fn write_missing(&self, ticket: &Ticket, tokens: &[u32], trailer: Trailer) -> Option<()> {
        let (root, block_size) = (&ticket.root, ticket.root.block_size);
        let mut stored = self.store.find(root, tokens).tokens;
        while stored < tokens.len() {
            let first_block = stored / block_size;
            let up_to = |blocks: usize| &tokens[..tokens.len().min((first_block + blocks) * block_size)];
            let payloads =
                Export::ask(&self.scheduler, root.key, up_to(self.batch), first_block, trailer).recv().ok()?;
            // They have left RAM. Should the request run on, it will compute and offer them again.
            if payloads.is_empty() {
                break;
            }
            let exported = up_to(payloads.len());
            stored = self.store.write(root, exported, first_block, &payloads).then_some(exported.len())?;
        }
        Some(())
    }

    fn keep_answer(&self, ticket: &Ticket, key: Key, answer: &Answer) {
        if ticket.is_durable(answer) {
            self.store.write_answer(&ticket.root, key, answer);
        }
    }

    fn record(&mut self, ticket: &Ticket, Record { cache, lookup }: &Record) {
        let (answer, shared) = cache.local_answer_and_shared();
        let metric = Metric {
            time: SystemTime::now(),
            model: ticket.root.model.clone(),
            template: ticket.provenance.as_ref().map(|provenance| provenance.template.clone()),
            reason: ticket.explain(cache, lookup).as_ref().map_or("hit", Miss::name).to_owned(),
            prompt: cache.prompt as u64,
            gpu: cache.gpu as u64,
            ram: cache.ram as u64,
            disk: cache.disk as u64,
            shared: shared as u64,
            answer: answer as u64,
            lookup: lookup.time,
        };
        self.metrics.entry(ticket.root.namespace.clone()).or_default().push(metric);
        self.metrics_due.get_or_insert_with(|| Instant::now() + METRICS_DELAY);
    }

    fn write_metrics(&mut self) {
        self.metrics_due = None;
        for (namespace, metrics) in self.metrics.drain() {
            self.store.record(&namespace, &metrics);
        }
    }
}
