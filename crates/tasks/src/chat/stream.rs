//! A chat's reply while it is generated.

use std::collections::VecDeque;

use skipfill_engine::{Error, Generation, Piece, Reply};

use super::event::{AssistantTurn, ChatEvent, FinishReason};
use super::parser::ReplyParser;

/// A running reply: an iterator over its events, which ends after an error. Dropping it cancels the request.
#[must_use = "dropping a chat stream cancels it"]
pub struct ChatStream {
    /// `None` once it has ended or failed.
    generation: Option<Generation>,
    parser: ReplyParser,
    ready: VecDeque<ChatEvent>,
    turn: AssistantTurn,
    end: Option<(FinishReason, Reply)>,
}

/// A whole reply to a chat.
#[derive(Clone, Debug)]
pub struct ChatReply {
    /// Its reasoning, content and calls.
    pub turn: AssistantTurn,
    /// Why it ended.
    pub finish_reason: FinishReason,
    /// The text as the model wrote it, its tokens, and what it cost.
    pub reply: Reply,
}

impl ChatStream {
    /// The events of a request that has no tools. All the text after a prompt that is no chat is content.
    pub fn new(generation: Generation) -> Self {
        let parser = ReplyParser::new(generation.prompt().kind.reasoning(), []);
        Self::with_parser(generation, parser)
    }

    pub(super) fn with_parser(generation: Generation, parser: ReplyParser) -> Self {
        Self { generation: Some(generation), parser, ready: VecDeque::new(), turn: AssistantTurn::default(), end: None }
    }

    /// Waits for the whole reply, which includes the events already taken.
    pub fn finish(mut self) -> Result<ChatReply, Error> {
        while self.next().transpose()?.is_some() {}
        let (finish_reason, reply) = self.end.ok_or(Error::AlreadyFailed)?;
        Ok(ChatReply { turn: self.turn, finish_reason, reply })
    }

    /// [`next`](Self::next) for any async runtime. Once it has returned `None`, [`finish`](Self::finish) does not wait.
    pub async fn next_async(&mut self) -> Option<Result<ChatEvent, Error>> {
        while self.ready.is_empty() {
            let piece = self.generation.as_mut()?.next_async().await;
            if let Err(error) = self.parse(piece) {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }

    fn parse(&mut self, piece: Option<Result<Piece, Error>>) -> Result<(), Error> {
        let events = match piece.transpose().inspect_err(|_| self.generation = None)? {
            Some(piece) => self.parser.push(&piece.text),
            None => {
                let reply = self.generation.take().ok_or(Error::AlreadyFailed)?.finish()?;
                let (events, finish_reason) = self.parser.finish(&reply.finish);
                self.end = Some((finish_reason, reply));
                events
            }
        };
        events.iter().for_each(|event| self.turn.add(event));
        self.ready.extend(events);
        Ok(())
    }
}

impl Iterator for ChatStream {
    type Item = Result<ChatEvent, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let piece = self.generation.as_mut()?.next();
            if let Err(error) = self.parse(piece) {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
