//! Computes a conversation's next turn as far as it is known, before the client sends it.
//!
//! A template shows a finished turn in other tokens than the model wrote: it may drop the reasoning, and it writes the
//! calls anew. Without a warm-up, the next request would compute everything from there again.

use std::sync::Arc;

use skipfill_engine::{Finish, Generation, Reply, Request};
use skipfill_text::{Message, Role};

use super::event::AssistantTurn;
use super::request::PreparedChat;
use crate::Error;

/// Stands for the message that the client will send next. None of it is computed.
const NEXT_MESSAGE: &str = "Go on.";

impl PreparedChat {
    /// Renders the conversation as it will come back after `reply`, and starts to cache it in the background.
    /// `request` is the one that got the reply. Dropping the result cancels the work.
    ///
    /// It is `None` where there is nothing to gain, as when the template shows the reply just as it was written.
    pub fn warm_next_turn(&self, request: &Request, reply: &Reply) -> Result<Option<Generation>, Error> {
        // A stored answer has spared its prompt, which a warm-up would compute after all.
        if matches!(reply.finish, Finish::Interrupted | Finish::TimedOut) || reply.cache.answer > 0 {
            return Ok(None);
        }
        let mut parser = self.parser();
        let turn: AssistantTurn = parser.push(&reply.text).into_iter().chain(parser.finish(&reply.finish).0).collect();
        // Qwen3's template keeps the reasoning before a tool's result, and drops it before a user's message.
        let next = Message::new(if turn.calls.is_empty() { Role::User } else { Role::Tool }, NEXT_MESSAGE);
        let mut chat = Arc::unwrap_or_clone(self.chat.clone());
        chat.messages.extend([turn.into(), next]);
        let prompt = chat.render(&self.engine)?.before_message(chat.messages.len() - 1);
        let warm_up = prompt.and_then(|prompt| request.warm_up(reply, prompt));
        Ok(warm_up.map(|request| self.engine.generate(request)).transpose()?)
    }

    /// Whether this is a later turn of the conversation that `earlier` belongs to.
    pub fn continues(&self, earlier: &Self) -> bool {
        let (ours, theirs) = (&self.chat, &earlier.chat);
        ours.messages.len() > theirs.messages.len()
            && ours.messages.starts_with(&theirs.messages)
            && ours.tools == theirs.tools
    }
}
