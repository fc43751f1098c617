//! A suggestion while it is generated.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use skipfill_context::Suggestion;
use skipfill_engine::{CacheUse, Error, Finish, Generation, Miss, Piece, Reply};

use super::drafts::SuggestionLog;
use super::guess::Keystroke;
use crate::Ending;

/// A running suggestion, used like a [`Generation`]: it has one piece for each token, and dropping it cancels it.
///
/// The pieces' texts add up to what belongs at the cursor. Token healing makes the first tokens repeat text that is
/// already there, and the last may run past the suggestion's end. Those pieces have less text than their tokens.
#[must_use = "dropping a completion cancels it"]
pub struct Completion {
    generation: Generation,
    suggestion: Suggestion,
    time_limit: Option<Duration>,
    first_token: Option<Instant>,
    log: SuggestionLog,
    keystroke: Option<Keystroke>,
    text: String,
    ready: VecDeque<Result<Piece, Error>>,
    /// A piece that is not passed on yet, since the suggestion holds text back. If no other follows, it gets that text.
    waiting: Option<Piece>,
    has_ended: bool,
}

impl Completion {
    pub(super) fn new(
        generation: Generation,
        suggestion: Suggestion,
        limit: Option<Duration>,
        log: SuggestionLog,
        keystroke: Option<Keystroke>,
    ) -> Self {
        let (first_token, text, ready, waiting, has_ended) = Default::default();
        Self { generation, suggestion, time_limit: limit, first_token, log, keystroke, text, ready, waiting, has_ended }
    }

    /// Waits for the whole suggestion. One that ends at a line or an indentation has [`Finish::Interrupted`].
    pub fn finish(mut self) -> Result<Reply, Error> {
        while self.next().transpose()?.is_some() {}
        let reply = self.generation.finish()?;
        Ok(fitted(reply, self.text, self.suggestion.ending()))
    }

    /// [`next`](Self::next) for any async runtime. No piece is lost if the future is dropped.
    pub async fn next_async(&mut self) -> Option<Result<Piece, Error>> {
        while self.ready.is_empty() && !self.has_ended {
            let next = self.generation.next_async().await;
            self.take(next);
        }
        self.ready.pop_front()
    }

    /// [`finish`](Self::finish) for any async runtime.
    pub async fn finish_async(mut self) -> Result<Reply, Error> {
        while self.next_async().await.transpose()?.is_some() {}
        let reply = self.generation.finish_async().await?;
        Ok(fitted(reply, self.text, self.suggestion.ending()))
    }

    /// As [`Generation::stop`].
    pub fn stop(&mut self) {
        self.generation.stop();
    }

    /// Why the suggestion is complete, unless it is still running or its reply ended first.
    pub fn ending(&self) -> Option<&Ending> {
        self.suggestion.ending()
    }

    /// As [`Generation::cache_use`].
    pub fn cache_use(&self) -> Option<CacheUse> {
        self.generation.cache_use()
    }

    fn take(&mut self, next: Option<Result<Piece, Error>>) {
        if let Some(mut piece) = self.waiting.take() {
            if next.is_none() {
                piece.text += &self.suggestion.clone().finish();
            }
            self.release(piece);
        }
        match next {
            Some(Ok(piece)) => self.fit(piece),
            Some(Err(error)) => self.ready.push_back(Err(error)),
            None => self.has_ended = true,
        }
        // A request that bypasses the cache must not fill it through guesses.
        if let Some(keystroke) = self.keystroke.take_if(|_| self.has_ended)
            && self.cache_use().is_some_and(|cache| !matches!(cache.miss, Some(Miss::Bypassed)))
        {
            keystroke.answered();
        }
    }

    fn fit(&mut self, piece: Piece) {
        let first_token = *self.first_token.get_or_insert_with(Instant::now);
        if self.time_limit.is_some_and(|limit| first_token.elapsed() >= limit) {
            self.suggestion.end_with_line();
        }
        self.log.tokens.push(piece.token);
        let piece = Piece { text: self.suggestion.push(&piece.text), ..piece };
        if self.ending().is_some() {
            self.generation.stop();
            self.has_ended = true;
        }
        if self.suggestion.clone().finish().is_empty() { self.release(piece) } else { self.waiting = Some(piece) }
    }

    fn release(&mut self, piece: Piece) {
        self.text += &piece.text;
        self.ready.push_back(Ok(piece));
    }
}

impl Iterator for Completion {
    type Item = Result<Piece, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.has_ended {
            let next = self.generation.next();
            self.take(next);
        }
        self.ready.pop_front()
    }
}

fn fitted(mut reply: Reply, text: String, ending: Option<&Ending>) -> Reply {
    reply.text = text;
    // The engine's own reason would depend on how far ahead it had run.
    match ending {
        Some(Ending::Indent | Ending::Line) => reply.finish = Finish::Interrupted,
        Some(Ending::Closer | Ending::Overlap) => reply.finish = Finish::End,
        None => {}
    }
    reply
}
