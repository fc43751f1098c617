//! One request on the runner's thread: its memory, its rows in a step, and the way back to its caller.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use skipfill_backend::{Device, StateWrite, Step};
use skipfill_cache::lower::{FlushCursor, LowerTiers, TierRequest};
use skipfill_cache::{Budget, Cache, Lease, SnapshotPlan, shared_start};

use super::events::{Event, Submission, Summary};
use super::memory::Memory;
use super::reuse::Reuse;
use crate::error::Error;
use crate::output::Output;
use crate::queue_limit::Permit;
use crate::reply::{CacheUse, Drafts, Finish, Timings};
use crate::request_state::RequestState;
use crate::scheduler::{CostModel, Demand, DraftBudget, MAX_DRAFT_ROWS, Schedulable, SequenceCounts};
use crate::speculate::{Guess, PromptLookup, Proposer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ModelId(pub u64);

pub(crate) struct Sequence {
    pub model: ModelId,
    pub request: Arc<RequestState>,
    pub output: Output,
    /// Empty while it waits.
    pub lease: Lease,
    pub(super) reuse: Reuse,
    pub role: StepRole,
    /// Set when it has ended, until the runner retires it.
    pub outcome: Option<Result<Finish, Error>>,
    /// The tokens that the current step tries after the sequence's last.
    draft: Vec<u32>,
    drafts: Drafts,
    proposer: Box<dyn Proposer>,
    pub(super) snapshots: SnapshotPlan,
    pub(super) flush_cursor: FlushCursor,
    /// Prompt tokens that this request computed itself. What it computes again after a preemption counts once.
    computed: usize,
    furthest_computed: usize,
    first_token: Option<Instant>,
    events: flume::Sender<Event>,
    permit: Permit,
}

/// A sequence's part in its model's current step.
#[derive(Clone, PartialEq)]
pub(crate) enum StepRole {
    /// It was admitted after the step began.
    Newcomer,
    /// It has no rows in the step.
    Absent,
    /// The index of its run, and the entries of its logits.
    Member { run: usize, logits: Range<usize> },
}

impl Schedulable for Sequence {
    fn model(&self) -> u64 {
        self.model.0
    }

    fn is_background(&self) -> bool {
        self.request.hints.is_background
    }

    fn resume(&mut self) {
        let (started, tokens) = (Instant::now(), self.output.reusable());
        self.lease.find_snapshot(tokens);
        self.lease.reuse_blocks(&tokens[..self.lease.usable(tokens.len())]);
        // After a preemption it finds its own work again, which is no lookup.
        if self.reuse.lookup.memory.is_none() {
            self.reuse.lookup.time += started.elapsed();
        }
    }

    fn suspend(&mut self) {
        self.reuse.suspend();
        self.flush_cursor.drop_claim();
        self.lease.keep_own_state(&self.output.tokens);
        self.lease.release();
        self.draft.clear();
        self.role = StepRole::Newcomer;
    }

    fn demands(&self) -> impl Iterator<Item = Demand> {
        let demand = |budget: &Budget, missing_bytes, uncharged_bytes| Demand {
            budget: budget.id(),
            missing_bytes,
            available_bytes: budget.available(),
            uncharged_bytes,
        };
        let blocks = demand(self.lease.budget(), self.lease.bytes_missing(self.output.tokens.len()), 0);
        let states =
            self.lease.state_demand().map(|states| demand(states.budget, states.missing_bytes, states.uncharged_bytes));
        [blocks].into_iter().chain(states)
    }
}

impl Sequence {
    pub fn new(model: ModelId, submission: Submission, cache: &Cache, now: Instant) -> Self {
        let Submission { request, output, events, permit, answer_lookup } = submission;
        Self {
            model,
            output,
            lease: cache
                .lease(request.root_key())
                .with_prompt(request.prompt.tokens.len())
                .with_volatile_start(request.volatile_start()),
            reuse: Reuse::new(answer_lookup),
            role: StepRole::Newcomer,
            outcome: None,
            draft: Vec::new(),
            drafts: Drafts::default(),
            proposer: Box::new(PromptLookup::new(request.hints.draft_sources.clone())),
            snapshots: SnapshotPlan::default(),
            flush_cursor: FlushCursor::new(now),
            computed: 0,
            furthest_computed: 0,
            first_token: None,
            events,
            permit,
            request,
        }
    }

    /// How it ends if its caller has gone or seen enough, its time is up, or it can make no progress.
    pub fn interruption(&self, now: Instant) -> Option<Result<Finish, Error>> {
        if self.request.is_stopped.load(SeqCst) {
            Some(Ok(Finish::Interrupted))
        } else if let Err(error) = self.output.constraint.check_progress() {
            Some(Err(error))
        } else if !self.lease.could_hold(self.output.tokens.len()) {
            Some(Err(Error::InvalidSetting(
                "models on a GPU leave too little of the RAM cache for this request".into(),
            )))
        } else {
            self.request.deadline.filter(|&deadline| now >= deadline).map(|_| Ok(Finish::TimedOut))
        }
    }

    /// Whether it waits for a lower tier, or for a grammar's mask.
    pub fn is_stalled(&self) -> bool {
        self.reuse.is_waiting() || !self.output.constraint.is_ready()
    }

    /// Tokens that are ready to be computed: 1 while decoding, and 0 while stalled.
    fn remaining(&self) -> usize {
        if self.is_stalled() { 0 } else { self.output.tokens.len() - self.lease.position() }
    }

    pub fn counts(&self) -> SequenceCounts {
        SequenceCounts {
            remaining: self.remaining(),
            position: self.lease.position(),
            reused: self.reused(),
            is_background: self.is_background(),
            is_scoring: self.output.is_scoring(),
            awaits_first_token: self.first_token.is_none() && self.output.room() > 0,
        }
    }

    /// Whether `leader` is about to compute the token that this sequence needs next.
    pub fn can_follow(&self, leader: &Self) -> bool {
        let frontier = self.lease.frontier();
        let Some((start, _)) = frontier.filter(|_| frontier == leader.lease.frontier()) else { return false };
        let needed = self.output.reusable().get(start..=self.lease.position());
        needed.is_some_and(|needed| leader.output.tokens[start..].starts_with(needed))
    }

    /// Skips what the cache's tiers hold, which may be all that a request for no tokens needs. `older` are the running
    /// sequences before it.
    pub fn reuse(
        &mut self,
        device: &mut dyn Device,
        (memory, lower): (&Memory, &LowerTiers),
        older: &[&mut Self],
        token_seconds: Option<f32>,
    ) -> Result<Option<Finish>, Error> {
        self.output.constraint.poll_mask()?;
        self.reuse.take_from_memory(&mut self.lease, self.output.reusable(), device, memory)?;
        // A start that several requests have in common crosses the network once.
        let may_follow = lower.has_remote() && !self.reuse.has_asked_lower_tiers();
        let follows = may_follow && older.iter().any(|leader| self.can_follow(leader));
        let Self { reuse, lease, request, flush_cursor, .. } = self;
        let tokens = self.output.reusable();
        if !follows {
            let fetch = |waited| lower.fetch(request.clone(), (lease.position(), tokens.len()), waited, token_seconds);
            reuse.start_fetch(|waited| request.root_key().and_then(|_| fetch(waited)));
        }
        reuse.take_from_fetch(lease, tokens, device, memory, flush_cursor)?;
        Ok(self.finish_without_token())
    }

    /// Drafts the tokens that a grammar forces, or else the proposer's guesses, while they are worth their rows.
    pub fn draft(&mut self, budget: &mut DraftBudget, cost_model: &CostModel) {
        if self.remaining() != 1 || self.first_token.is_none() {
            return;
        }
        let Output { tokens, constraint, .. } = &self.output;
        let mut guesses = self.proposer.propose(tokens, MAX_DRAFT_ROWS);
        if let forced @ [_, ..] = constraint.forced() {
            guesses = forced.iter().map(|&token| Guess { token, chance: 1.0 }).collect();
        }
        let (row_cost, vocabulary) = (cost_model.row_cost(tokens.len()), self.request.config.prompts.vocabulary);
        let is_worth_it =
            |guess: &Guess| (guess.token as usize) < vocabulary && budget.take_row(guess.chance, row_cost);
        let guesses = guesses.into_iter().take(self.output.room() - 1).take_while(is_worth_it);
        self.draft = guesses.map(|guess| guess.token).collect();
    }

    /// Takes the memory for its next `rows` tokens and its draft.
    pub fn allocate(&mut self, rows: usize) {
        if let Some(matched) = self.reuse.note_start_of_computing(&self.lease, self.output.reusable())
            && self.lease.has_state()
        {
            self.snapshots =
                SnapshotPlan::new(&*self.request, self.lease.position(), matched, &self.reuse.lookup.fetched);
        }
        let fits = self.lease.grow(self.lease.position() + rows + self.draft.len()) && self.lease.reserve_state();
        assert!(fits, "all running sequences fit");
    }

    /// The position at which it parts from `leader`, if it waits for `leader` to compute the tokens before that.
    pub fn branch_point_from(&self, leader: &Self) -> Option<usize> {
        let (start, _) = self.lease.frontier().filter(|_| self.lease.has_state() && self.can_follow(leader))?;
        Some(start + shared_start(&self.output.reusable()[start..], &leader.output.tokens[start..]))
    }

    /// Adds its next `rows` tokens and its draft to `step`. A hybrid takes a snapshot at each of `branch_points`,
    /// out of `spare_bytes`.
    pub fn join(&mut self, step: &mut Step, rows: usize, branch_points: &[usize], spare_bytes: &mut usize) {
        let (start, end) = (self.lease.position(), self.lease.position() + rows);
        let wanted = end.saturating_sub(self.output.reusable().len()) + self.draft.len();
        let logits =
            step.push(&[&self.output.tokens[start..end], &self.draft].concat(), start, self.lease.blocks(), wanted);
        self.role = StepRole::Member { run: step.runs().len() - 1, logits };
        self.snapshots.reserve(&mut self.lease, &self.output.tokens, end, branch_points, spare_bytes);
        if let Some((read, last, snapshots)) = self.lease.state_slots() {
            let writes = snapshots.chain([(end + self.draft.len(), last)]);
            step.set_states(read, &Vec::from_iter(writes.map(|(at, slot)| StateWrite { tokens: at - start, slot })));
        }
    }

    /// Nothing of an aborted step is committed, so the cache knows nothing of it and a later step overwrites it.
    pub fn leave_step(&mut self) {
        self.role = StepRole::Absent;
        self.draft.clear();
        self.lease.abort_states();
    }

    /// Commits its rows of a finished step, and generates from their logits.
    pub fn advance(&mut self, device: &mut dyn Device, step: &Step, now: Instant) -> Result<Option<Finish>, Error> {
        let StepRole::Member { run: index, logits } = self.role.clone() else { return Ok(None) };
        let run = &step.runs()[index];
        let finish = self.accept(device, &run.rows, logits, now)?;
        // The step's last state lies past any draft that was rejected, so the accepted rows are replayed.
        let accepted = self.lease.position() - run.position;
        if let Some((_, last, _)) = self.lease.state_slots().filter(|_| accepted < run.rows.len()) {
            device.replay_state(index, accepted, last)?;
        }
        self.lease.commit_states(&self.output.tokens[..self.lease.position()]);
        Ok(finish)
    }

    fn accept(
        &mut self,
        device: &mut dyn Device,
        rows: &Range<usize>,
        logits: Range<usize>,
        now: Instant,
    ) -> Result<Option<Finish>, Error> {
        let draft = std::mem::take(&mut self.draft);
        let first_drafted = rows.end - draft.len();
        self.commit(device, rows.start..first_drafted)?;
        for index in logits.clone() {
            let Some(logprobs) = self.output.score(device, index) else { break };
            self.send(Event::Scored(logprobs?));
        }
        if self.remaining() > 0 || self.output.room() == 0 {
            return Ok(self.finish_without_token());
        }

        // Each token is chosen as it would be without a draft. If it is the drafted one, its row is already computed.
        self.drafts.proposed += draft.len();
        let first_entry = logits.end - draft.len() - 1;
        for accepted in 0.. {
            let token = self.generate(device, first_entry + accepted, now)?;
            if self.output.finish().is_some() || draft.get(accepted) != Some(&token) {
                break;
            }
            self.output.constraint.poll_mask()?;
            if self.is_stalled() {
                break;
            }
            self.commit(device, first_drafted + accepted..first_drafted + accepted + 1)?;
            self.drafts.accepted += 1;
        }
        Ok(self.output.finish())
    }

    /// Counts `rows` of the last step as the sequence's next.
    fn commit(&mut self, device: &dyn Device, rows: Range<usize>) -> Result<(), Error> {
        let (start, end) = (self.lease.position(), self.lease.position() + rows.len());
        if !device.stored_finite(rows) {
            return Err(Error::NotFinite);
        }
        self.lease.commit(&self.output.tokens[..end]);
        self.computed += end.min(self.request.prompt.tokens.len()).saturating_sub(start.max(self.furthest_computed));
        self.furthest_computed = self.furthest_computed.max(end);
        self.reuse.reached = self.reuse.reached.max(end);
        Ok(())
    }

    fn generate(&mut self, device: &mut dyn Device, index: usize, now: Instant) -> Result<u32, Error> {
        let piece = self.output.generate(device, index)?;
        if self.first_token.is_none() {
            self.first_token = Some(now);
            self.send(Event::Start(Box::new((self.cache_use(), self.reuse.lookup.clone()))));
        }
        let token = piece.token;
        self.proposer.observe(token);
        self.send(Event::Piece(piece));
        Ok(token)
    }

    fn finish_without_token(&self) -> Option<Finish> {
        self.output.finish().filter(|_| !self.is_stalled() && self.remaining() == 0)
    }

    fn reused(&self) -> usize {
        self.reuse.reached.min(self.request.prompt.tokens.len()) - self.computed
    }

    pub(super) fn cache_use(&self) -> CacheUse {
        CacheUse {
            prompt: self.request.prompt.tokens.len(),
            computed: self.computed,
            ..self.reuse.by_tier(self.reused())
        }
    }

    /// Tells its caller how it ended.
    pub fn end(self, now: Instant) {
        let (first_token, cache, lookup) = (self.first_token.unwrap_or(now), self.cache_use(), self.reuse.lookup);
        let timings = Timings {
            lookup: lookup.time,
            first_token: first_token - self.request.arrived,
            generation: now - first_token,
        };
        let (seed, drafts) = (self.output.sampler.seed, self.drafts);
        let outcome = self.outcome.unwrap_or(Err(Error::Stopped));
        // A caller that hears of the end finds the permit free.
        drop(self.permit);
        let summary = outcome.map(|finish| Box::new(Summary { finish, seed, cache, drafts, timings, lookup }));
        _ = self.events.send(Event::End(summary));
    }

    fn send(&self, event: Event) {
        // If the caller has gone, the next tick ends the sequence.
        _ = self.events.send(event);
    }
}
