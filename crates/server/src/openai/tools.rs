//! A chat's `tools`, and which of them the model may or must call.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::failure::Failure;
use crate::fields::Fields;

/// A choice of tools is matched name against name.
const MAX_TOOLS: usize = 2048;

pub(super) struct Tools {
    /// As they were sent. The prompt shows all of them whatever the choice, so that it stays cached.
    pub declared: Vec<Value>,
    pub callable: Vec<Function>,
    pub is_required: bool,
    pub is_parallel: bool,
}

#[derive(Deserialize)]
pub(super) struct Function {
    pub name: String,
    pub parameters: Option<Map<String, Value>>,
    pub strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool {
    Function { function: Function },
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
enum ToolChoice {
    Mode(Mode),
    Named(Tool),
    Allowed { allowed_tools: Allowed },
}

#[derive(Deserialize)]
struct Allowed {
    mode: Mode,
    tools: Vec<Tool>,
}

impl Tools {
    pub fn read(fields: &Fields) -> Result<Self, Failure> {
        let tools: Vec<Tool> = fields.list("tools", MAX_TOOLS)?.unwrap_or_default();
        let mut callable: Vec<Function> = tools.into_iter().map(Tool::into_function).collect();
        let mut is_parallel = fields.get("parallel_tool_calls")?.unwrap_or(true);
        let (mode, chosen) = match fields.structure("tool_choice")?.unwrap_or(ToolChoice::Mode(Mode::Auto)) {
            ToolChoice::Mode(mode) => (mode, (mode == Mode::None).then(Vec::new)),
            ToolChoice::Allowed { allowed_tools } => (allowed_tools.mode, Some(allowed_tools.tools)),
            ToolChoice::Named(tool) => {
                is_parallel = false;
                (Mode::Required, Some(vec![tool]))
            }
        };
        if let Some(chosen) = chosen {
            let names: Vec<String> = chosen.into_iter().map(|tool| tool.into_function().name).collect();
            if let Some(name) = names.iter().find(|&name| callable.iter().all(|function| function.name != *name)) {
                return Err(Failure::field("tool_choice", format!("names \"{name:.100}\", which is not in \"tools\"")));
            }
            callable.retain(|function| names.contains(&function.name));
        }
        if mode == Mode::Required && callable.is_empty() {
            return Err(Failure::field("tool_choice", "requires a call, but there is no tool to call"));
        }
        let declared = fields.list("tools", MAX_TOOLS)?.unwrap_or_default();
        Ok(Self { declared, callable, is_required: mode == Mode::Required, is_parallel })
    }

    pub fn names(&self) -> Vec<String> {
        self.callable.iter().map(|function| function.name.clone()).collect()
    }
}

impl Tool {
    fn into_function(self) -> Function {
        let Self::Function { function } = self;
        function
    }
}
