//! A chat's `messages`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use skipfill_tasks::{AssistantTurn, ToolCall};
use skipfill_text::{Message, Role};

use crate::conversation::{History, Part, unreadable};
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
    let calls = sent.iter().flat_map(|sent| sent.tool_calls.iter().flatten());
    limit_values("messages", calls.filter_map(|call| call.function.arguments.as_str()))?;
    let mut history = History::default();
    for (index, sent) in sent.into_iter().enumerate() {
        sent.add_to(&mut history).map_err(Failure::entry("messages", index))?;
    }
    history.finish("messages")
}

/// The text of a string, or of a list of parts that are all text.
pub(super) fn text(content: Value) -> Result<String, String> {
    let parts = Part::read_all(content)?;
    Part::first_attachment(&parts).map_or_else(|| Ok(Part::join(parts)), |kind| Err(unreadable(&kind)))
}

impl SentMessage {
    fn add_to(self, history: &mut History) -> Result<(), String> {
        if self.function_call.is_some() || self.audio.is_some() {
            return Err("\"function_call\" and \"audio\" are not supported".to_owned());
        }
        let parts = match (self.content, &self.role) {
            (None, SentRole::Assistant | SentRole::Tool) => vec![Part::Text(self.refusal.unwrap_or_default())],
            (content, _) => Part::read_all(content.unwrap_or_default())?,
        };
        let message = match self.role {
            SentRole::System => history.push(Role::System, parts),
            SentRole::User => history.push(Role::User, parts),
            SentRole::Tool => history.push(Role::Tool, parts),
            SentRole::Assistant => {
                let reasoning = self.reasoning_content.filter(|text| !text.is_empty()).or(self.reasoning);
                let calls = self.tool_calls.into_iter().flatten().map(SentCall::into_call).collect();
                let content = Part::join(parts);
                *history.turn() = AssistantTurn { reasoning: reasoning.unwrap_or_default(), content, calls };
                history.end_turn().expect("it was just begun")
            }
        };
        let details = [("name", self.name), ("tool_call_id", self.tool_call_id)];
        message.details.extend(details.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?.into()))));
        Ok(())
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
