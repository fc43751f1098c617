//! The caller's end of a running request.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::engine::Shared;
use crate::scheduler::{Event, Summary};
use crate::tiers::{Answer, Lookup, Ticket};
use crate::{CacheUse, Drafts, Error, Finish, Logprobs, Piece, Reply, Timings};

/// A running request: an iterator over its pieces, which ends after an error. Dropping it cancels the request, and
/// what was computed so far stays cached.
#[must_use = "dropping a generation cancels it"]
pub struct Generation {
    events: flume::Receiver<Event>,
    ticket: Arc<Ticket>,
    engine: Arc<Shared>,
    pieces: Vec<Piece>,
    prompt_logprobs: Vec<Logprobs>,
    start: Option<Box<(CacheUse, Lookup)>>,
    /// Whether pieces came after [`stop`](Self::stop), and were left out.
    is_cut: bool,
    /// The stored answer that this replays, or a new one that waits for its check.
    answer: Option<Arc<Answer>>,
    awaits_check: bool,
    state: State,
}

enum State {
    Running,
    Finished(Box<Summary>),
    Failed,
}

impl Generation {
    pub(crate) fn new(events: flume::Receiver<Event>, ticket: Arc<Ticket>, engine: Arc<Shared>) -> Self {
        let (pieces, prompt_logprobs, start, is_cut, answer, awaits_check) = Default::default();
        Self {
            events,
            ticket,
            engine,
            pieces,
            prompt_logprobs,
            start,
            is_cut,
            answer,
            awaits_check,
            state: State::Running,
        }
    }

    /// Yields a stored answer's pieces as they were first generated.
    pub(crate) fn replay(answer: Arc<Answer>, cache: CacheUse, ticket: Arc<Ticket>, engine: Arc<Shared>) -> Self {
        let elapsed = ticket.arrived.elapsed();
        let timings = Timings { lookup: elapsed, first_token: elapsed, generation: Duration::ZERO };
        let seed = ticket.options.sampling.seed_or_random();
        let start = Event::Start(Box::new((cache.clone(), Lookup::default())));
        let (finish, drafts) = (answer.finish.clone(), Drafts::default());
        let end = Event::End(Ok(Box::new(Summary { finish, seed, cache, drafts, timings, lookup: Lookup::default() })));
        let (sender, events) = flume::unbounded();
        let pieces = answer.pieces.iter().cloned().map(Event::Piece);
        [start].into_iter().chain(pieces).chain([end]).for_each(|event| _ = sender.send(event));
        Self { answer: Some(answer), ..Self::new(events, ticket, engine) }
    }

    /// Says that the pieces taken so far are enough. No more come, and [`finish`](Self::finish) gives them as the
    /// reply within a short step, with [`Finish::Interrupted`] unless they were all that there was.
    pub fn stop(&mut self) {
        self.stopper()();
    }

    /// [`stop`](Self::stop) for another thread, as behind a button or a signal. A wait for the next piece then ends.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let ticket = self.ticket.clone();
        move || ticket.is_stopped.store(true, Ordering::SeqCst)
    }

    /// What the cache saved, as the reply will give it. It is known once the first piece or the end has been taken.
    pub fn cache_use(&self) -> Option<CacheUse> {
        let (cache, lookup) = match &self.state {
            State::Finished(summary) => (&summary.cache, &summary.lookup),
            _ => self.start.as_deref().map(|(cache, lookup)| (cache, lookup))?,
        };
        Some(CacheUse {
            miss: self.ticket.explain(cache, lookup),
            secret: self.ticket.secret(&[]).map(Box::new),
            ..cache.clone()
        })
    }

    /// The prompt that it continues.
    pub fn prompt(&self) -> &skipfill_text::Prompt {
        &self.ticket.prompt
    }

    /// [`Reply::prompt_logprobs`], which are complete once the first piece or the end has been taken.
    pub fn prompt_logprobs(&self) -> &[Logprobs] {
        &self.prompt_logprobs
    }

    /// Waits for the whole reply, which includes the pieces already taken.
    pub fn finish(mut self) -> Result<Reply, Error> {
        while self.next().transpose()?.is_some() {}
        self.into_reply()
    }

    /// As [`finish`](Self::finish), but a new answer is stored only if it passes `check`, and is then marked verified.
    /// A stored one gains or loses that mark.
    pub fn finish_verified<E: From<Error>>(mut self, check: impl FnOnce(&Reply) -> Result<(), E>) -> Result<Reply, E> {
        self.awaits_check = true;
        while self.next().transpose()?.is_some() {}
        // The engine must outlive the check, or its disk would be closed.
        let (_engine, ticket, answer) = (self.engine.clone(), self.ticket.clone(), self.answer.take());
        let reply = self.into_reply()?;
        let verdict = check(&reply);
        if let Some(answer) = answer.filter(|answer| answer.verified != verdict.is_ok()) {
            ticket.keep_answer(Answer { verified: verdict.is_ok(), ..Arc::unwrap_or_clone(answer) });
        }
        verdict.map(|()| reply)
    }

    /// [`next`](Self::next) for any async runtime. No piece is lost if the future is dropped.
    pub async fn next_async(&mut self) -> Option<Result<Piece, Error>> {
        while let State::Running = self.state {
            let event = self.events.recv_async().await;
            if let Some(item) = self.take(event.ok()) {
                return Some(item);
            }
        }
        None
    }

    /// [`finish`](Self::finish) for any async runtime.
    pub async fn finish_async(mut self) -> Result<Reply, Error> {
        while self.next_async().await.transpose()?.is_some() {}
        self.into_reply()
    }

    fn take(&mut self, event: Option<Event>) -> Option<Result<Piece, Error>> {
        match event.unwrap_or_else(|| Event::End(Err(self.engine.why_gone()))) {
            Event::Scored(logprobs) => {
                self.prompt_logprobs.push(logprobs);
                None
            }
            Event::Start(start) => {
                self.start = Some(start);
                None
            }
            Event::Piece(_) if self.ticket.is_stopped.load(Ordering::SeqCst) => {
                self.is_cut = true;
                None
            }
            Event::Piece(piece) => {
                self.pieces.push(piece.clone());
                Some(Ok(piece))
            }
            Event::End(Ok(mut summary)) => {
                if self.is_cut {
                    summary.finish = Finish::Interrupted;
                }
                let Summary { finish, cache, timings, lookup, .. } = &*summary;
                if cache.answer == 0 {
                    let cost = lookup.cost_of(cache.reused) + timings.first_token + timings.generation;
                    match self.ticket.answer(&self.pieces, finish, cost) {
                        Some(answer) if !self.awaits_check => self.ticket.keep_answer(answer),
                        answer => self.answer = answer.map(Arc::new),
                    }
                }
                self.state = State::Finished(summary);
                None
            }
            Event::End(Err(error)) => {
                self.state = State::Failed;
                Some(Err(error))
            }
        }
    }

    fn into_reply(self) -> Result<Reply, Error> {
        let State::Finished(summary) = self.state else { return Err(Error::AlreadyFailed) };
        let Summary { finish, seed, mut cache, drafts, timings, lookup } = *summary;
        cache.miss = self.ticket.explain(&cache, &lookup);
        let text = self.pieces.iter().map(|piece| piece.text.as_str()).collect();
        let tokens: Vec<u32> = self.pieces.iter().map(|piece| piece.token).collect();
        cache.secret = self.ticket.secret(&tokens).map(Box::new);
        let logprobs = self.pieces.into_iter().filter_map(|piece| piece.logprobs).collect();
        Ok(Reply {
            text,
            tokens,
            logprobs,
            prompt_logprobs: self.prompt_logprobs,
            finish,
            seed,
            spans: self.ticket.prompt.spans.clone(),
            cache,
            drafts,
            timings,
        })
    }
}

impl Iterator for Generation {
    type Item = Result<Piece, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while let State::Running = self.state {
            if let Some(item) = self.take(self.events.recv().ok()) {
                return Some(item);
            }
        }
        None
    }
}
