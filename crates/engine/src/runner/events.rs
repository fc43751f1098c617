//! The two ends of a request: the runner's, and its caller's.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::time::Duration;

use crate::error::Error;
use crate::miss::Lookup;
use crate::output::{Constraints, Output};
use crate::queue_limit::Permit;
use crate::reply::{CacheUse, Drafts, Finish, Logprobs, Piece, Timings};
use crate::request_state::RequestState;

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

/// A request on its way to the runner.
pub(crate) struct Submission {
    pub request: Arc<RequestState>,
    pub output: Output,
    pub events: flume::Sender<Event>,
    pub permit: Permit,
    /// How long it took to learn that no answer is stored.
    pub answer_lookup: Duration,
}

/// The caller's end. Dropping it cancels the request.
pub(crate) struct Subscription {
    pub request: Arc<RequestState>,
    pub events: flume::Receiver<Event>,
    pub runner: Waker,
}

impl Submission {
    /// It waits for the request's grammar to compile, and so runs on the caller's thread.
    pub fn new(
        request: Arc<RequestState>,
        permit: Permit,
        constraints: &Constraints,
        runner: &Waker,
    ) -> Result<(Self, Subscription), Error> {
        let RequestState { prompt, options, lazy_grammar, config, root, .. } = &*request;
        let constraint = constraints.start(
            options.grammar.as_ref(),
            lazy_grammar.as_deref(),
            &options.spell_first,
            root.audience,
            runner,
        )?;
        let output = Output::new(prompt, options, constraint, config.prompts.clone());
        // Unbounded, so that a slow reader never holds up a step. The reply's own length is the bound.
        let (sender, events) = flume::unbounded();
        let subscription = Subscription { request: request.clone(), events, runner: runner.clone() };
        Ok((Self { request, output, events: sender, permit, answer_lookup: Duration::ZERO }, subscription))
    }
}

impl Subscription {
    /// What ends the request, from any thread.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let (request, runner) = (self.request.clone(), self.runner.clone());
        move || {
            request.is_stopped.store(true, SeqCst);
            runner.wake_by_ref();
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.stopper()();
    }
}
