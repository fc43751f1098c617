//! A chat's `messages`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use skipfill_text::{Message, Role};

use crate::failure::Failure;
use crate::fields::{Fields, limit_values, too_deep};

#[derive(Deserialize)]
struct Sent {
    role: SentRole,
    content: Option<Value>,
    refusal: Option<String>,
    name: Option<String>,
    #[serde(alias = "reasoning")]
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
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
struct ToolCall {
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
    let sent: Vec<Sent> = fields.structure("messages")?.unwrap_or_default();
    if sent.is_empty() {
        return Err(Failure::field("messages", "must hold at least one message"));
    }
    let calls = sent.iter().flat_map(|sent| sent.tool_calls.iter().flatten());
    limit_values("messages", calls.filter_map(|call| call.function.arguments.as_str()))?;
    let read = |(index, sent): (usize, Sent)| {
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

impl Sent {
    fn into_message(self) -> Result<Message, String> {
        if self.function_call.is_some() || self.audio.is_some() {
            return Err("\"function_call\" and \"audio\" are not supported".to_owned());
        }
        let role = match self.role {
            SentRole::System => Role::System,
            SentRole::User => Role::User,
            SentRole::Assistant => Role::Assistant,
            SentRole::Tool => Role::Tool,
        };
        let content = match self.content {
            None if role == Role::Assistant => self.refusal.unwrap_or_default(),
            content => text(content.unwrap_or_default())?,
        };
        let calls = self.tool_calls.filter(|calls| !calls.is_empty());
        let details = [
            ("name", self.name.map(Value::from)),
            ("reasoning_content", self.reasoning_content.map(Value::from)),
            ("tool_calls", calls.map(|calls| calls.into_iter().map(ToolCall::into_json).collect())),
            ("tool_call_id", self.tool_call_id.map(Value::from)),
        ];
        let details = details.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        Ok(Message { role, content, details })
    }
}

impl ToolCall {
    /// Templates expect the arguments as an object. What the model wrote may be no JSON, and is then shown as it is.
    fn into_json(self) -> Value {
        let arguments = match self.function.arguments {
            Value::Null => json!({}),
            Value::String(text) if text.trim().is_empty() => json!({}),
            Value::String(text) if !too_deep(&text) => serde_json::from_str(&text).unwrap_or(Value::String(text)),
            other => other,
        };
        let function = json!({ "name": self.function.name, "arguments": arguments });
        json!({ "id": self.id.unwrap_or_default(), "type": "function", "function": function })
    }
}
