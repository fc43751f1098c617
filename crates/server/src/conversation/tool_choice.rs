//! `tool_choice` and `parallel_tool_calls`, as both of OpenAI's protocols have them.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use skipfill_tasks::ToolChoice;

use super::MAX_TOOLS;
use crate::failure::Failure;
use crate::fields::Fields;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Mode {
    None,
    Auto,
    Required,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be \"none\", \"auto\", \"required\", a function or a set of allowed tools")]
enum SentChoice<Named> {
    Mode(Mode),
    Named(Named),
    /// Responses' form.
    Allowed(Allowed<Named>),
    /// The form of a chat.
    Nested {
        allowed_tools: Allowed<Named>,
    },
}

#[derive(Deserialize)]
struct Allowed<Named> {
    mode: Mode,
    tools: Vec<Named>,
}

/// `Named` is how the protocol refers to a tool, and `name` gives the name that the model knows it by.
pub(crate) fn tool_choice<Named: DeserializeOwned>(
    fields: &Fields,
    name: impl Fn(&Named) -> String,
) -> Result<ToolChoice, Failure> {
    let sent = fields.structure("tool_choice")?.unwrap_or(SentChoice::Mode(Mode::Auto));
    let is_single = fields.get("parallel_tool_calls")? == Some(false) || matches!(sent, SentChoice::Named(_));
    let (mode, only) = match sent {
        SentChoice::Mode(mode) => (mode, (mode == Mode::None).then(Vec::new)),
        SentChoice::Allowed(allowed) | SentChoice::Nested { allowed_tools: allowed } => {
            (allowed.mode, Some(allowed.tools))
        }
        SentChoice::Named(tool) => (Mode::Required, Some(vec![tool])),
    };
    if only.as_ref().is_some_and(|tools| tools.len() > MAX_TOOLS) {
        return Err(Failure::field("tool_choice", format!("may name {MAX_TOOLS} tools at most")));
    }
    let only = only.map(|tools| tools.iter().map(name).collect());
    Ok(ToolChoice { only, is_required: mode == Mode::Required, is_single })
}
