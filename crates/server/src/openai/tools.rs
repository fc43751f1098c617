//! A chat's `tools`, `tool_choice` and `parallel_tool_calls`.

use serde::Deserialize;
use serde_json::{Map, Value};
use skipfill_tasks::{Tool, ToolChoice};

use crate::conversation::{MAX_TOOLS, tool_choice};
use crate::failure::Failure;
use crate::fields::Fields;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum SentTool {
    Function { function: Function },
}

/// The fields with an underscore are read only to check their types.
#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(rename = "parameters")]
    _parameters: Option<Map<String, Value>>,
    #[serde(rename = "strict")]
    _strict: Option<bool>,
}

/// The template gets each tool as it was sent, with its keys in their order.
pub(super) fn read(fields: &Fields) -> Result<Vec<Tool>, Failure> {
    fields.list::<SentTool>("tools", MAX_TOOLS)?;
    Ok(fields.list("tools", MAX_TOOLS)?.into_iter().flatten().map(Tool::declared).collect())
}

pub(super) fn choice(fields: &Fields) -> Result<ToolChoice, Failure> {
    tool_choice(fields, |SentTool::Function { function }: &SentTool| function.name.clone())
}
