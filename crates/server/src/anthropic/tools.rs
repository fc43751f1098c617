//! `tools` and `tool_choice`.

use serde::Deserialize;
use serde_json::Value;
use skipfill_tasks::ToolChoice;

use crate::conversation::{MAX_TOOLS, Toolbox, parse};
use crate::failure::Failure;
use crate::fields::Fields;

#[derive(Deserialize)]
struct SentChoice {
    #[serde(flatten)]
    mode: Mode,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Mode {
    Auto,
    Any,
    None,
    Tool { name: String },
}

pub(super) fn read(fields: &Fields) -> Result<Toolbox, Failure> {
    let mut toolbox = Toolbox::default();
    for (index, tool) in fields.list::<Value>("tools", MAX_TOOLS)?.into_iter().flatten().enumerate() {
        match tool["type"].as_str() {
            None | Some("custom") => toolbox.add(parse(tool).map_err(Failure::entry("tools", index))?),
            Some(hosted) => toolbox.leave_out(hosted),
        }
    }
    Ok(toolbox)
}

pub(super) fn choice(fields: &Fields) -> Result<ToolChoice, Failure> {
    let Some(SentChoice { mode, disable_parallel_tool_use }) = fields.structure("tool_choice")? else {
        return Ok(ToolChoice::default());
    };
    let auto = ToolChoice { is_single: disable_parallel_tool_use == Some(true), ..ToolChoice::default() };
    Ok(match mode {
        Mode::Auto => auto,
        Mode::Any => ToolChoice { is_required: true, ..auto },
        Mode::None => ToolChoice { only: Some(Vec::new()), ..auto },
        Mode::Tool { name } => ToolChoice { only: Some(vec![name]), is_required: true, is_single: true },
    })
}
