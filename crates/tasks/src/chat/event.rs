//! What a chat's reply consists of, in no protocol's words.

use serde_json::{Value, json};
use skipfill_engine::Finish;
use skipfill_text::{JsonNesting, Message, replace_lone_surrogates};

/// The next stretch of an assistant's turn. None has empty text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChatEvent {
    /// What the model thinks before it answers.
    Reasoning(String),
    /// What it says.
    Content(String),
    /// The start of a tool call.
    Call {
        /// Counts the turn's calls, from 0.
        index: usize,
        /// The tool.
        name: String,
    },
    /// More of the latest call's arguments.
    Arguments {
        /// That call's index.
        index: usize,
        /// JSON text, which continues the call's earlier events.
        json: String,
    },
}

/// Why a reply ended, as the protocols tell it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FinishReason {
    /// The model or the caller ended it.
    End,
    /// It reached this stop string.
    StopString(String),
    /// The model ended it, and waits for the results of its calls.
    ToolCalls,
    /// A limit on its tokens or its time cut it short.
    Length,
}

/// An assistant's turn: the sum of its events, or one that a client sends back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AssistantTurn {
    /// What the model thought.
    pub reasoning: String,
    /// What it said.
    pub content: String,
    /// What it called.
    pub calls: Vec<ToolCall>,
}

/// One call of a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    /// The `tool_call_id` of its result. The model writes none, so each protocol makes its own.
    pub id: String,
    /// The tool.
    pub name: String,
    /// JSON text. It may be invalid, unless a grammar held the call to its schema and the turn was not cut short.
    pub arguments: String,
}

impl From<&Finish> for FinishReason {
    fn from(finish: &Finish) -> Self {
        match finish {
            Finish::End | Finish::Interrupted => Self::End,
            Finish::Stop(text) => Self::StopString(text.clone()),
            Finish::Length | Finish::ContextFull | Finish::TimedOut => Self::Length,
        }
    }
}

impl AssistantTurn {
    /// Appends the turn's next event.
    pub fn add(&mut self, event: &ChatEvent) {
        match event {
            ChatEvent::Reasoning(text) => self.reasoning += text,
            ChatEvent::Content(text) => self.content += text,
            ChatEvent::Call { name, .. } => self.calls.push(ToolCall { name: name.clone(), ..ToolCall::default() }),
            ChatEvent::Arguments { index, json } => {
                if let Some(call) = self.calls.get_mut(*index) {
                    call.arguments += json;
                }
            }
        }
    }
}

impl FromIterator<ChatEvent> for AssistantTurn {
    fn from_iter<Events: IntoIterator<Item = ChatEvent>>(events: Events) -> Self {
        let mut turn = Self::default();
        events.into_iter().for_each(|event| turn.add(&event));
        turn
    }
}

impl From<AssistantTurn> for Message {
    fn from(AssistantTurn { reasoning, content, calls }: AssistantTurn) -> Self {
        let mut message = Self::assistant(content);
        // It is trimmed as the parser trims it, so that it renders alike whatever a client did to its ends.
        if !reasoning.trim().is_empty() {
            message.details.insert("reasoning_content".to_owned(), reasoning.trim().into());
        }
        if !calls.is_empty() {
            message.details.insert("tool_calls".to_owned(), calls.into_iter().map(ToolCall::for_template).collect());
        }
        message
    }
}

impl ToolCall {
    /// Templates expect the arguments as an object. What the model wrote may be no JSON, and is then shown as it is.
    fn for_template(self) -> Value {
        let arguments = match self.arguments {
            text if text.trim().is_empty() => json!({}),
            text if JsonNesting::is_too_deep(&text) => text.into(),
            text => serde_json::from_slice(&replace_lone_surrogates(text.as_bytes())).unwrap_or(text.into()),
        };
        json!({ "id": self.id, "type": "function", "function": { "name": self.name, "arguments": arguments } })
    }
}
