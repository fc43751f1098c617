//! Collects a request's messages.

use serde_json::Value;
use skipfill_tasks::AssistantTurn;
use skipfill_text::{Message, Role};

use super::{Part, unreadable};
use crate::failure::Failure;

#[derive(Default)]
pub(crate) struct History {
    messages: Vec<Message>,
    /// The assistant's turn, while further blocks or items may still belong to it.
    open_turn: Option<AssistantTurn>,
    /// The type of what the user has attached to the newest message.
    pub new_attachment: Option<String>,
}

impl History {
    /// Adds a message, whose attachments become notes.
    pub fn push(&mut self, role: Role, parts: Vec<Part>) -> &mut Message {
        self.end_turn();
        if role != Role::System {
            // Where a tool's result cannot hold an image, agents send it as a user's message right after the result.
            let is_from_user = role == Role::User && self.last_role() != Some(Role::Tool);
            self.new_attachment = Part::first_attachment(&parts).filter(|_| is_from_user);
        }
        self.messages.push_mut(Message::new(role, Part::join(parts)))
    }

    pub fn push_result(&mut self, call_id: Option<String>, parts: Vec<Part>) {
        let id = call_id.map(|id| ("tool_call_id".to_owned(), Value::from(id)));
        self.push(Role::Tool, parts).details.extend(id);
    }

    /// The newest message, if it is a tool's result.
    pub fn last_result(&mut self) -> Option<&mut Message> {
        self.messages.last_mut().filter(|last| last.role == Role::Tool && self.open_turn.is_none())
    }

    /// The assistant's turn, which goes on until it is [ended](Self::end_turn) or another message comes.
    pub fn turn(&mut self) -> &mut AssistantTurn {
        self.new_attachment = None;
        self.open_turn.get_or_insert_default()
    }

    pub fn end_turn(&mut self) -> Option<&mut Message> {
        self.open_turn.take().map(|turn| self.messages.push_mut(turn.into()))
    }

    /// Whether anyone but the system has spoken.
    pub fn has_begun(&self) -> bool {
        self.open_turn.is_some() || self.messages.iter().any(|message| message.role != Role::System)
    }

    /// Refuses an attachment in the user's newest message, since the answer would ignore it unnoticed. An older one is
    /// let through: the client sends it with every request, and the conversation could never go on.
    pub fn finish(mut self, field: &'static str) -> Result<Vec<Message>, Failure> {
        self.end_turn();
        match self.new_attachment {
            Some(kind) => Err(Failure::field(field, format!("is invalid: {}", unreadable(&kind)))),
            None if self.messages.is_empty() => Err(Failure::field(field, "must hold at least one message")),
            None => Ok(self.messages),
        }
    }

    fn last_role(&self) -> Option<Role> {
        self.messages.last().map(|message| message.role)
    }
}
