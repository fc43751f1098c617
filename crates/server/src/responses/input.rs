//! `instructions` and `input`.

use serde::Deserialize;
use serde_json::{Value, json};
use skipfill_tasks::ToolCall;
use skipfill_text::{Message, Role};

use super::tools::{CUSTOM_INPUT, Name, SEARCH, Tools};
use crate::conversation::{History, Part, parse};
use crate::failure::Failure;
use crate::fields::{Fields, limit_values};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message {
        role: SentRole,
        content: Value,
    },
    Reasoning {
        content: Option<Value>,
        summary: Option<Value>,
    },
    FunctionCall {
        call_id: String,
        #[serde(flatten)]
        name: Name,
        arguments: String,
    },
    CustomToolCall {
        call_id: String,
        #[serde(flatten)]
        name: Name,
        input: String,
    },
    ToolSearchCall {
        call_id: Option<String>,
        arguments: Value,
    },
    #[serde(alias = "custom_tool_call_output")]
    FunctionCallOutput {
        call_id: Option<String>,
        output: Value,
    },
    ToolSearchOutput {
        call_id: Option<String>,
        tools: Vec<Value>,
    },
    AdditionalTools {
        tools: Vec<Value>,
    },
    /// A call of a hosted tool, in a conversation that began on OpenAI's servers. The answer after it has what it found.
    #[serde(alias = "file_search_call", alias = "code_interpreter_call", alias = "image_generation_call")]
    WebSearchCall,
    #[serde(rename = "item_reference")]
    Reference,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SentRole {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
}

/// Tools that the conversation loads are added to `tools`.
pub(super) fn read(fields: &Fields, tools: &mut Tools) -> Result<Vec<Message>, Failure> {
    let mut history = History::default();
    if let Some(instructions) = fields.get::<String>("instructions")?.filter(|text| !text.is_empty()) {
        history.push(Role::System, vec![Part::Text(instructions)]);
    }
    let items = match fields.structure("input")? {
        None => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(Value::String(text)) => vec![json!({ "role": "user", "content": text })],
        Some(_) => return Err(Failure::field("input", "must be a string or a list of items")),
    };
    limit_values("input", items.iter().filter_map(|item| item["arguments"].as_str()))?;
    for (index, mut item) in items.into_iter().enumerate() {
        if let Some(item) = item.as_object_mut() {
            item.entry("type").or_insert("message".into());
        }
        parse(item).and_then(|item| add(&mut history, tools, item)).map_err(Failure::entry("input", index))?;
    }
    history.finish("input")
}

/// The reasoning, the text and the calls of one turn come as separate items, and are put together again.
fn add(history: &mut History, tools: &mut Tools, item: Item) -> Result<(), String> {
    let mut call = |id, name, arguments| history.turn().calls.push(ToolCall { id, name, arguments });
    match item {
        Item::FunctionCall { call_id, name, arguments } => call(call_id, name.flat(), arguments),
        Item::CustomToolCall { call_id, name, input } => {
            call(call_id, name.flat(), json!({ CUSTOM_INPUT: input }).to_string());
        }
        Item::ToolSearchCall { call_id, arguments } => {
            call(call_id.unwrap_or_default(), SEARCH.to_owned(), arguments.to_string());
        }
        Item::Message { role: SentRole::System, content } => _ = history.push(Role::System, Part::read_all(content)?),
        Item::Message { role: SentRole::User, content } => _ = history.push(Role::User, Part::read_all(content)?),
        Item::Message { role: SentRole::Assistant, content } => {
            history.turn().content += &Part::join(Part::read_all(content)?);
        }
        Item::Reasoning { content, summary } => {
            let text = content.filter(|content| *content != json!([])).or(summary);
            history.turn().reasoning += &Part::join(text.map(Part::read_all).transpose()?.unwrap_or_default());
        }
        Item::FunctionCallOutput { call_id, output } => history.push_result(call_id, Part::read_all(output)?),
        Item::ToolSearchOutput { call_id, tools: found } => history.push_result(call_id, load(tools, found)?),
        Item::AdditionalTools { tools: added } if history.has_begun() => {
            history.push(Role::System, load(tools, added)?);
        }
        // At the top, the template also tells the model how to write a call.
        Item::AdditionalTools { tools: added } => {
            added.into_iter().try_for_each(|tool| tools.add(tool, false).map(drop))?;
        }
        Item::WebSearchCall => {}
        Item::Reference => return Err("this server stores no items: send the item itself".to_owned()),
    }
    Ok(())
}

/// Makes tools callable, and gives their descriptions.
fn load(tools: &mut Tools, loaded: Vec<Value>) -> Result<Vec<Part>, String> {
    let mut descriptions = Vec::new();
    for tool in loaded {
        let names = tools.add(tool, true)?;
        descriptions.extend(names.iter().filter_map(|name| tools.toolbox.describe(name)).map(Part::Text));
    }
    Ok(descriptions)
}
