//! The turns of a conversation.

use serde_json::{Map, Value};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Who wrote it.
    pub role: Role,
    /// What it says. Marker text in it stays text.
    pub content: String,
    /// Further keys that the template sees, as transformers has them: `tool_calls`, `tool_call_id`,
    /// `reasoning_content`, `name`. Marker text in them stays text too.
    pub details: Map<String, Value>,
}

/// The author of a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Instructions to the model.
    System,
    /// The person or program asking.
    User,
    /// The model.
    Assistant,
    /// The result of a call that the model made.
    Tool,
}

impl Message {
    /// A turn with no details.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), details: Map::new() }
    }

    /// Instructions to the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content)
    }

    /// The user's turn.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    /// An earlier reply of the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content)
    }
}

impl Role {
    /// The name that templates know the role by.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}
