//! What a chat template is given.

use serde_json::{Map, Value};

use crate::Message;

/// All that a template is given. Marker text anywhere in it stays text.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chat<'a> {
    /// The turns so far.
    pub messages: &'a [Message],
    /// What the model may call, each as `{"type": "function", "function": {"name": …, "parameters": …}}`. If the
    /// template takes no tools, the system message describes them.
    pub tools: &'a [Value],
    /// The template's own settings, such as `enable_thinking`. Those in [`RESERVED`](Self::RESERVED) have no effect.
    pub variables: Option<&'a Map<String, Value>>,
}

impl Chat<'_> {
    /// The variables that skipfill sets itself.
    pub const RESERVED: [&'static str; 4] = ["messages", "tools", "documents", "add_generation_prompt"];
}
