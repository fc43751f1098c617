//! One of a request's replies, while it is computed. A hang-up drops it, which cancels the work.

use futures_util::stream::{self, Stream, StreamExt};
use skipfill_engine::{CacheUse, Error, Generation, Logprobs, Piece, Reply};
use skipfill_tasks::Completion;
use tokio::runtime::Handle;

use crate::monitor::Recorder;
use crate::warm_ups::NextTurn;

/// OpenAI's choice: one of the `n` replies to a prompt.
///
/// Metrics count it even if it is dropped. Editors hang up on most of their requests, the slow ones first, and leaving
/// those out would make the cache look better than it is.
pub(crate) struct Choice {
    /// `None` once it has finished.
    work: Option<Running>,
    recorder: Recorder,
    next_turn: Option<NextTurn>,
}

pub(crate) enum Running {
    Generation(Box<Generation>),
    Completion(Box<Completion>),
}

/// One step of a streamed choice.
pub(crate) enum Update {
    /// The prompt is computed.
    Start {
        cache: Option<CacheUse>,
        prompt_logprobs: Vec<Logprobs>,
    },
    Piece(Piece),
    End(Box<Reply>),
}

impl Choice {
    pub fn new(work: Running, recorder: Recorder, next_turn: Option<NextTurn>) -> Self {
        Self { work: Some(work), recorder, next_turn }
    }

    pub async fn finish(mut self) -> Result<Reply, Error> {
        // The work stays here while it is waited for, so that `drop` finds it.
        while self.work().next().await?.is_some() {}
        let reply = self.work.take().expect("it was just used").finish(&self.recorder).await?;
        if let Some(next_turn) = self.next_turn.take() {
            next_turn.warm(reply.clone());
        }
        Ok(reply)
    }

    /// A start, the pieces and an end, unless an error cuts them short.
    pub fn updates(self) -> impl Stream<Item = Result<Update, Error>> + Send {
        let steps = stream::unfold(Some((self, true)), |state| async {
            let (mut choice, is_first) = state?;
            let next = match choice.work().next().await {
                Ok(next) => next,
                Err(error) => return Some(([None, Some(Err(error))], None)),
            };
            let start = is_first.then(|| Ok(choice.work().start()));
            Some(match next {
                Some(piece) => ([start, Some(Ok(Update::Piece(piece)))], Some((choice, false))),
                None => ([start, Some(choice.finish().await.map(|reply| Update::End(reply.into())))], None),
            })
        });
        steps.flat_map(|updates| stream::iter(updates.into_iter().flatten()))
    }

    fn work(&mut self) -> &mut Running {
        self.work.as_mut().expect("only `finish` and `drop` take it")
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        if let (Some(mut work), Ok(runtime)) = (self.work.take(), Handle::try_current()) {
            let recorder = self.recorder.clone();
            work.stop();
            runtime.spawn(async move { work.finish(&recorder).await.ok() });
        }
    }
}

impl Running {
    async fn next(&mut self) -> Result<Option<Piece>, Error> {
        match self {
            Self::Generation(generation) => generation.next_async().await.transpose(),
            Self::Completion(completion) => completion.next_async().await.transpose(),
        }
    }

    /// The first update, which is known once `next` has returned.
    fn start(&self) -> Update {
        match self {
            Self::Generation(generation) => {
                Update::Start { cache: generation.cache_use(), prompt_logprobs: generation.prompt_logprobs().to_vec() }
            }
            Self::Completion(completion) => {
                Update::Start { cache: completion.cache_use(), prompt_logprobs: Vec::new() }
            }
        }
    }

    fn stop(&mut self) {
        match self {
            Self::Generation(generation) => generation.stop(),
            Self::Completion(completion) => completion.stop(),
        }
    }

    async fn finish(self, recorder: &Recorder) -> Result<Reply, Error> {
        let reply = match self {
            Self::Generation(generation) => generation.finish_async().await?,
            Self::Completion(completion) => completion.finish_async().await?,
        };
        recorder.record(&reply);
        Ok(reply)
    }
}
