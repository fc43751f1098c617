//! One request as the scheduler sees it: its tokens so far, and the way back to its caller.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use skipfill_backend::Device;
use skipfill_text::Detokenizer;

use super::Message;
use super::cost::PrefillCost;
use super::draft::Drafter;
use crate::constraint::Constraint;
use crate::queue::{Queue, Seat};
use crate::sampling::{self, Choice, Sampler};
use crate::tiers::{Behind, Lookup, Ticket, Trail};
use crate::{CacheUse, Drafts, Error, Finish, Logprobs, Piece, Timings};

pub(crate) enum Event {
    /// For the next token of the prompt.
    Scored(Logprobs),
    /// Comes before the first piece.
    Start(Box<(CacheUse, Lookup)>),
    Piece(Piece),
    End(Result<Box<Summary>, Error>),
}

/// What a reply has beside its pieces.
pub(crate) struct Summary {
    pub finish: Finish,
    pub seed: u64,
    /// Its miss is still to be worked out, from `lookup`.
    pub cache: CacheUse,
    pub drafts: Drafts,
    pub timings: Timings,
    pub lookup: Lookup,
}

/// It outlives its blocks, so that a preempted request resumes where it was.
pub(crate) struct Sequence {
    /// The prompt, then what was generated.
    pub tokens: Vec<u32>,
    pub ticket: Arc<Ticket>,
    pub lookup: Lookup,
    /// The furthest that its blocks have reached.
    pub reached: usize,
    pub constraint: Constraint,
    pub drafts: Drafts,
    pub(super) drafter: Drafter,
    /// The positions whose logits are still wanted for the prompt's log probabilities.
    unscored: Range<usize>,
    /// The length at which `max_tokens` is reached.
    max_length: usize,
    /// Prompt tokens that this request computed itself. What it computes again after a preemption counts once.
    computed: usize,
    furthest_computed: usize,
    sampler: Sampler,
    detokenizer: Detokenizer,
    events: flume::Sender<Event>,
    first_token: Option<Instant>,
    seat: Seat,
}

impl Sequence {
    /// It runs on the caller's thread.
    pub fn new(
        ticket: Arc<Ticket>,
        queue: &Queue,
        scheduler: &mpsc::Sender<Message>,
    ) -> Result<(Self, flume::Receiver<Event>), Error> {
        let Ticket { prompt, options, prompts, hints, .. } = &*ticket;
        let seat = queue.join(hints.is_background)?;
        // Unbounded, so that a slow reader never holds up a step. The reply's own length is the bound.
        let (events, receiver) = flume::unbounded();
        let sequence = Self {
            tokens: prompt.tokens.clone(),
            lookup: Lookup::default(),
            reached: 0,
            constraint: Constraint::new(options, ticket.audience(), prompts, scheduler)?,
            drafts: Drafts::default(),
            drafter: Drafter::new(),
            unscored: 0..options.prompt_logprobs.map_or(0, |_| prompt.tokens.len() - 1),
            max_length: prompt.tokens.len().saturating_add(options.max_tokens),
            computed: 0,
            furthest_computed: 0,
            sampler: Sampler::new(options, prompts.clone()),
            detokenizer: ticket.detokenizer(),
            events,
            first_token: None,
            seat,
            ticket,
        };
        Ok((sequence, receiver))
    }

    pub fn is_background(&self) -> bool {
        self.ticket.hints.is_background
    }

    pub fn has_generated(&self) -> bool {
        self.first_token.is_some()
    }

    /// How it ends if its caller has gone or seen enough, its time is up, or its grammar is stuck.
    pub fn interruption(&self) -> Option<Result<Finish, Error>> {
        if self.events.is_disconnected() || self.ticket.is_stopped.load(Ordering::SeqCst) {
            return Some(Ok(Finish::Interrupted));
        }
        if let Err(error) = self.constraint.check_progress() {
            return Some(Err(error));
        }
        self.ticket.deadline.filter(|&deadline| Instant::now() >= deadline).map(|_| Ok(Finish::TimedOut))
    }

    /// The limit that allows no further token, if one is reached.
    pub fn limit(&self) -> Option<Finish> {
        if self.tokens.len() >= self.max_length {
            Some(Finish::Length)
        } else {
            (self.tokens.len() >= self.ticket.prompts.context).then_some(Finish::ContextFull)
        }
    }

    /// How many more tokens it is sure to have room for.
    pub fn room(&self) -> usize {
        self.max_length.min(self.ticket.prompts.context) - self.tokens.len()
    }

    /// Whether rows before its last want logits.
    pub fn is_scoring(&self) -> bool {
        !self.unscored.is_empty()
    }

    /// The tokens that may come from the cache, which stores no logits.
    pub fn reusable(&self) -> &[u32] {
        let end =
            if self.is_scoring() { self.unscored.start } else { self.tokens.len() - usize::from(self.room() > 0) };
        &self.tokens[..end]
    }

    pub fn count_computed(&mut self, start: usize, end: usize) {
        self.computed += end.min(self.ticket.prompt.tokens.len()).saturating_sub(start.max(self.furthest_computed));
        self.furthest_computed = self.furthest_computed.max(end);
        self.reached = self.reached.max(end);
    }

    /// Sends the log probabilities of the prompt's next tokens, from these entries of the device's logits.
    pub fn score(&mut self, device: &mut dyn Device, entries: Range<usize>) -> Result<(), Error> {
        let top = self.ticket.options.prompt_logprobs.unwrap_or(0);
        for (index, position) in entries.zip(self.unscored.clone()) {
            self.send(Event::Scored(sampling::score(device, index, self.tokens[position + 1], top)?));
            self.unscored.start += 1;
        }
        Ok(())
    }

    /// Appends the token chosen from entry `index` of the device's logits, and sends its piece.
    pub fn generate(&mut self, device: &mut dyn Device, index: usize) -> Result<Option<Finish>, Error> {
        let Choice { token, logprobs } = self.sampler.sample(device, index, &self.tokens, self.constraint.mask())?;
        self.tokens.push(token);
        self.drafter.observe(token);
        if self.first_token.is_none() {
            self.first_token = Some(Instant::now());
            self.send(Event::Start(Box::new((self.cache_use(), self.lookup.clone()))));
        }

        let length = self.ticket.prompts.text.tokenizer.token_bytes(token).len();
        let is_all_healed = (1..=self.constraint.unspelled()).contains(&length);
        self.max_length = self.max_length.saturating_add(usize::from(is_all_healed));
        let text = self.detokenizer.push(token, self.limit().is_some());
        self.send(Event::Piece(Piece { token, text, logprobs }));
        let finish = self.detokenizer.stop().map(Finish::from).or(self.limit());
        if finish.is_none() {
            self.constraint.accept(token, &self.ticket.prompts)?;
        }
        Ok(finish)
    }

    /// What is measured here takes the place of what came with stored blocks.
    pub(super) fn note_cost(&mut self, cost: &PrefillCost) {
        self.lookup.token_seconds = cost.token_seconds(self.ticket.prompt.tokens.len()).or(self.lookup.token_seconds);
        self.lookup.reused_token_seconds = cost.token_seconds(self.reused());
    }

    pub fn reused(&self) -> usize {
        self.reached.min(self.ticket.prompt.tokens.len()) - self.computed
    }

    fn cache_use(&self) -> CacheUse {
        let (prompt, reused) = (self.ticket.prompt.tokens.len(), self.reused());
        let disk = self.lookup.disk_tokens.min(reused);
        let shared = self.lookup.shared_tokens.min(reused - disk);
        let in_memory = reused - disk - shared;
        let ram = if self.ticket.is_on_card() { self.lookup.restored_tokens.min(in_memory) } else { in_memory };
        CacheUse {
            prompt,
            reused,
            computed: self.computed,
            gpu: in_memory - ram,
            ram,
            disk,
            shared,
            ..CacheUse::default()
        }
    }

    /// Hands its blocks to the writer, and tells its caller.
    pub fn end(self, outcome: Result<Finish, Error>, trail: Trail, behind: &mut Behind) {
        let (now, lookup) = (Instant::now(), self.lookup.clone());
        let first_token = self.first_token.unwrap_or(now);
        let cache = self.cache_use();
        let timings = Timings {
            lookup: lookup.time,
            first_token: first_token - self.ticket.arrived,
            generation: now - first_token,
        };
        // One that never started has nothing to keep, and is no miss.
        if self.reached > 0 {
            behind.finish(&self.ticket, &self.tokens, self.reached, trail, &cache, &lookup);
        }
        let (seed, drafts) = (self.sampler.seed, self.drafts);
        let summary = outcome.map(|finish| Box::new(Summary { finish, seed, cache, drafts, timings, lookup }));
        // A caller that hears of the end finds the seat free.
        drop(self.seat);
        _ = self.events.send(Event::End(summary));
    }

    fn send(&self, event: Event) {
        // If the caller has gone, the next step drops the sequence.
        _ = self.events.send(event);
    }
}
