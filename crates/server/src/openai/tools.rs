//! A chat's `tools`, `tool_choice` and `parallel_tool_calls`.

use serde::Deserialize;
use serde_json::{Map, Value};
use skipfill_tasks::{Tool, ToolChoice};

use crate::failure::Failure;
use crate::fields::Fields;

/// A choice of tools is matched name against name.
const MAX_TOOLS: usize = 2048;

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

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Mode {
    None,
    Auto,
    Required,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be \"none\", \"auto\", \"required\", a function or a set of allowed tools")]
enum SentChoice {
    Mode(Mode),
    Named(SentTool),
    Allowed { allowed_tools: Allowed },
}

#[derive(Deserialize)]
struct Allowed {
    mode: Mode,
    tools: Vec<SentTool>,
}

/// The template gets each tool as it was sent, with its keys in their order.
pub(super) fn read(fields: &Fields) -> Result<Vec<Tool>, Failure> {
    fields.list::<SentTool>("tools", MAX_TOOLS)?;
    Ok(fields.list("tools", MAX_TOOLS)?.into_iter().flatten().map(Tool::declared).collect())
}

pub(super) fn choice(fields: &Fields) -> Result<ToolChoice, Failure> {
    let sent = fields.structure("tool_choice")?.unwrap_or(SentChoice::Mode(Mode::Auto));
    let is_single = fields.get("parallel_tool_calls")? == Some(false) || matches!(sent, SentChoice::Named(_));
    let (mode, only) = match sent {
        SentChoice::Mode(mode) => (mode, (mode == Mode::None).then(Vec::new)),
        SentChoice::Allowed { allowed_tools } => (allowed_tools.mode, Some(allowed_tools.tools)),
        SentChoice::Named(tool) => (Mode::Required, Some(vec![tool])),
    };
    if only.as_ref().is_some_and(|tools| tools.len() > MAX_TOOLS) {
        return Err(Failure::field("tool_choice", format!("may name {MAX_TOOLS} tools at most")));
    }
    let only = only.map(|tools| tools.into_iter().map(|SentTool::Function { function }| function.name).collect());
    Ok(ToolChoice { only, is_required: mode == Mode::Required, is_single })
}
