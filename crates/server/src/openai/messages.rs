//! A chat's `messages`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use skipfill_tasks::{AssistantTurn, ToolCall};
use skipfill_text::{Message, Role};

use crate::failure::Failure;
use crate::fields::{Fields, limit_values};

#[derive(Deserialize)]
struct SentMessage {
    role: SentRole,
    content: Option<Value>,
    refusal: Option<String>,
    name: Option<String>,
    reasoning_content: Option<String>,
    /// vLLM's and OpenRouter's name for the same. Some clients send both.
    reasoning: Option<String>,
    tool_calls: Option<Vec<SentCall>>,
    tool_call_id: Option<String>,
    function_call: Option<IgnoredAny>,
    audio: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SentRole {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Deserialize)]
struct SentCall {
    id: Option<String>,
    function: FunctionCall,
}

#[derive(Deserialize)]
struct FunctionCall {
    name: String,
    #[serde(default)]
    arguments: Value,
}

pub(super) fn read(fields: &Fields) -> Result<Vec<Message>, Failure> {
    let sent: Vec<SentMessage> = fields.structure("messages")?.unwrap_or_default();
    if sent.is_empty() {
        return Err(Failure::field("messages", "must hold at least one message"));
    }
    let calls = sent.iter().flat_map(|sent| sent.tool_calls.iter().flatten());
    limit_values("messages", calls.filter_map(|call| call.function.arguments.as_str()))?;
    let read = |(index, sent): (usize, SentMessage)| {
        sent.into_message()
            .map_err(|problem| Failure::field("messages", format!("is invalid: [{index}]: {problem:.300}")))
    };
    sent.into_iter().enumerate().map(read).collect()
}

/// The text of a string, or of a list of parts, which are joined as llama.cpp joins them.
pub(super) fn text(content: Value) -> Result<String, String> {
    let part = |mut part: Value| match part["type"].as_str().map(str::to_owned).as_deref() {
        Some(kind @ ("text" | "refusal")) => match part[kind].take() {
            Value::String(text) => Ok(text),
            _ => Err(format!("a part of type {kind} needs a string under \"{kind}\"")),
        },
        _ => Err(format!("a part of type {} is not supported, since the model reads only text", part["type"])),
    };
    match content {
        Value::String(text) => Ok(text),
        Value::Array(parts) => Ok(parts.into_iter().map(part).collect::<Result<Vec<_>, _>>()?.join("\n")),
        _ => Err("the content must be a string or a list of parts".to_owned()),
    }
}

impl SentMessage {
    fn into_message(self) -> Result<Message, String> {
        if self.function_call.is_some() || self.audio.is_some() {
            return Err("\"function_call\" and \"audio\" are not supported".to_owned());
        }
        let content = match (self.content, &self.role) {
            (None, SentRole::Assistant | SentRole::Tool) => self.refusal.unwrap_or_default(),
            (content, _) => text(content.unwrap_or_default())?,
        };
        let mut message = match self.role {
            SentRole::System => Message::system(content),
            SentRole::User => Message::user(content),
            SentRole::Tool => Message::new(Role::Tool, content),
            SentRole::Assistant => {
                let reasoning = self.reasoning_content.filter(|text| !text.is_empty()).or(self.reasoning);
                let calls = self.tool_calls.into_iter().flatten().map(SentCall::into_call).collect();
                AssistantTurn { reasoning: reasoning.unwrap_or_default(), content, calls }.into()
            }
        };
        let details = [("name", self.name), ("tool_call_id", self.tool_call_id)];
        message.details.extend(details.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?.into()))));
        Ok(message)
    }
}

impl SentCall {
    fn into_call(self) -> ToolCall {
        let arguments = match self.function.arguments {
            Value::Null => String::new(),
            Value::String(text) => text,
            object => object.to_string(),
        };
        ToolCall { id: self.id.unwrap_or_default(), name: self.function.name, arguments }
    }
}
