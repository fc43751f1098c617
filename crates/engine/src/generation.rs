//! The caller's end of a running request.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use crate::answers::{Answer, AnswerCache};
use crate::error::Error;
use crate::miss::Lookup;
use crate::reply::{CacheUse, Drafts, Finish, Logprobs, Piece, Reply, Timings};
use crate::request_state::RequestState;
use crate::runner::{Event, Subscription, Summary};
use crate::runtime::ModelHandle;

/// A running request: an iterator over its pieces, which ends after an error. Dropping it cancels the request, and
/// what was computed so far stays cached.
#[must_use = "dropping a generation cancels it"]
pub struct Generation {
    subscription: Subscription,
    model: Arc<ModelHandle>,
    answers: Option<Arc<AnswerCache>>,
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
    pub(crate) fn new(subscription: Subscription, model: Arc<ModelHandle>, answers: Option<Arc<AnswerCache>>) -> Self {
        let (pieces, prompt_logprobs, start, is_cut, answer, awaits_check) = Default::default();
        let state = State::Running;
        Self { subscription, model, answers, pieces, prompt_logprobs, start, is_cut, answer, awaits_check, state }
    }

    /// Yields a stored answer's pieces as they were first generated.
    pub(crate) fn replay(
        answer: Arc<Answer>,
        cache: CacheUse,
        request: Arc<RequestState>,
        model: Arc<ModelHandle>,
        answers: Option<Arc<AnswerCache>>,
    ) -> Self {
        let (elapsed, seed) = (request.arrived.elapsed(), request.options.sampling.seed_or_random());
        let timings = Timings { lookup: elapsed, first_token: elapsed, generation: Duration::ZERO };
        let start = Event::Start(Box::new((cache.clone(), Lookup::default())));
        let (finish, drafts) = (answer.finish.clone(), Drafts::default());
        let end = Event::End(Ok(Box::new(Summary { finish, seed, cache, drafts, timings, lookup: Lookup::default() })));
        let (sender, events) = flume::unbounded();
        let pieces = answer.pieces.iter().cloned().map(Event::Piece);
        [start].into_iter().chain(pieces).chain([end]).for_each(|event| _ = sender.send(event));
        let subscription = Subscription { request, events, runner: Waker::noop().clone() };
        Self { answer: Some(answer), ..Self::new(subscription, model, answers) }
    }

    /// Says that the pieces taken so far are enough. No more come, and [`finish`](Self::finish) gives them as the
    /// reply within a few decode steps' time, with [`Finish::Interrupted`] unless they were all that there was.
    pub fn stop(&mut self) {
        self.stopper()();
    }

    /// [`stop`](Self::stop) for another thread, as behind a button or a signal. A wait for the next piece then ends.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        self.subscription.stopper()
    }

    /// What the cache saved, as the reply will give it. It is known once the first piece or the end has been taken.
    pub fn cache_use(&self) -> Option<CacheUse> {
        let (cache, lookup) = match &self.state {
            State::Finished(summary) => (&summary.cache, &summary.lookup),
            _ => self.start.as_deref().map(|(cache, lookup)| (cache, lookup))?,
        };
        Some(self.explained(cache, lookup, &[]))
    }

    /// The prompt that it continues.
    pub fn prompt(&self) -> &skipfill_text::Prompt {
        &self.subscription.request.prompt
    }

    /// [`Reply::prompt_logprobs`], which are complete once the first piece or the end has been taken.
    pub fn prompt_logprobs(&self) -> &[Logprobs] {
        &self.prompt_logprobs
    }

    /// Waits for the whole reply, which includes the pieces already taken.
    pub fn finish(mut self) -> Result<Reply, Error> {
        while self.next().transpose()?.is_some() {}
        self.reply()
    }

    /// As [`finish`](Self::finish), but a new answer is stored only if it passes `check`, and is then marked verified.
    /// A stored one gains or loses that mark.
    pub fn finish_verified<E: From<Error>>(mut self, check: impl FnOnce(&Reply) -> Result<(), E>) -> Result<Reply, E> {
        self.awaits_check = true;
        while self.next().transpose()?.is_some() {}
        let reply = self.reply()?;
        let verdict = check(&reply);
        if let Some(answer) = self.answer.take().filter(|answer| answer.verified != verdict.is_ok()) {
            self.keep(Answer { verified: verdict.is_ok(), ..Arc::unwrap_or_clone(answer) });
        }
        verdict.map(|()| reply)
    }

    /// [`next`](Self::next) for any async runtime. No piece is lost if the future is dropped.
    pub async fn next_async(&mut self) -> Option<Result<Piece, Error>> {
        while let State::Running = self.state {
            let event = self.subscription.events.recv_async().await;
            if let Some(item) = self.take(event.ok()) {
                return Some(item);
            }
        }
        None
    }

    /// [`finish`](Self::finish) for any async runtime.
    pub async fn finish_async(mut self) -> Result<Reply, Error> {
        while self.next_async().await.transpose()?.is_some() {}
        self.reply()
    }

    fn take(&mut self, event: Option<Event>) -> Option<Result<Piece, Error>> {
        match event.unwrap_or_else(|| Event::End(Err(self.model.why_gone()))) {
            Event::Scored(logprobs) => {
                self.prompt_logprobs.push(logprobs);
                None
            }
            Event::Start(start) => {
                self.start = Some(start);
                None
            }
            Event::Piece(_) if self.subscription.request.is_stopped.load(Ordering::SeqCst) => {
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
                if summary.cache.answer == 0 && self.answers.is_some() {
                    match Answer::new(&self.subscription.request, &self.pieces, &summary.finish) {
                        Some(answer) if !self.awaits_check => self.keep(answer),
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

    fn keep(&self, answer: Answer) {
        if let Some(answers) = &self.answers {
            answers.keep(&self.subscription.request, answer);
        }
    }

    /// Works out why reuse ended, and what stayed off the disk.
    fn explained(&self, cache: &CacheUse, lookup: &Lookup, reply: &[u32]) -> CacheUse {
        let request = &self.subscription.request;
        CacheUse { miss: lookup.explain(request, cache), secret: request.secret(cache.reused, reply), ..cache.clone() }
    }

    fn reply(&mut self) -> Result<Reply, Error> {
        let State::Finished(summary) = &self.state else { return Err(Error::AlreadyFailed) };
        let tokens: Vec<u32> = self.pieces.iter().map(|piece| piece.token).collect();
        Ok(Reply {
            text: self.pieces.iter().map(|piece| piece.text.as_str()).collect(),
            cache: self.explained(&summary.cache, &summary.lookup, &tokens),
            tokens,
            logprobs: self.pieces.drain(..).filter_map(|piece| piece.logprobs).collect(),
            prompt_logprobs: std::mem::take(&mut self.prompt_logprobs),
            finish: summary.finish.clone(),
            seed: summary.seed,
            spans: self.prompt().spans.clone(),
            drafts: summary.drafts,
            timings: summary.timings,
        })
    }
}

impl Iterator for Generation {
    type Item = Result<Piece, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while let State::Running = self.state {
            if let Some(item) = self.take(self.subscription.events.recv().ok()) {
                return Some(item);
            }
        }
        None
    }
}
