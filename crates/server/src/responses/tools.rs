//! `tools`. A model knows only functions with flat names, so every kind of tool becomes one of those.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::conversation::{Function, MAX_TOOLS, Toolbox, parse};
use crate::failure::Failure;
use crate::fields::Fields;

/// The function that stands for the client's search for deferred tools.
pub(super) const SEARCH: &str = "tool_search";
/// The one argument of the function that stands for a custom tool.
pub(super) const CUSTOM_INPUT: &str = "input";

/// Each of its tools gets a copy.
const MAX_NAMESPACE_BYTES: usize = 256;

/// What the client knows each of the model's functions as.
pub(super) type Names = HashMap<String, (ToolKind, Name)>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ToolKind {
    Function,
    /// It takes free text, not JSON.
    Custom,
    Search,
}

#[derive(Clone, Deserialize, PartialEq)]
pub(super) struct Name {
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Default)]
pub(super) struct Tools {
    pub toolbox: Toolbox,
    pub names: Names,
}

#[derive(Deserialize)]
struct Namespace {
    name: String,
    description: Option<String>,
    tools: Vec<Value>,
}

impl Name {
    pub fn flat(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{}__{}", namespace.trim_end_matches('_'), self.name),
            None => self.name.clone(),
        }
    }
}

impl Tools {
    pub fn read(fields: &Fields) -> Result<Self, Failure> {
        let mut tools = Self::default();
        for (index, tool) in fields.list("tools", MAX_TOOLS)?.into_iter().flatten().enumerate() {
            tools.add(tool, false).map_err(Failure::entry("tools", index))?;
        }
        Ok(tools)
    }

    /// Adds a tool or a namespace of them, and gives their flat names. With `is_loaded`, it comes from the middle of
    /// the conversation, and so stays out of the prompt's top.
    pub fn add(&mut self, tool: Value, is_loaded: bool) -> Result<Vec<String>, String> {
        if tool["type"] != "namespace" {
            return Ok(Vec::from_iter(self.add_one(tool, None, None, is_loaded)?));
        }
        // The namespace's description goes before its first tool's.
        let Namespace { name, mut description, tools } = parse(tool)?;
        if name.len() > MAX_NAMESPACE_BYTES {
            return Err(format!("a namespace's name may have {MAX_NAMESPACE_BYTES} bytes at most"));
        }
        let add = |tool| self.add_one(tool, Some(name.clone()), description.take(), is_loaded).transpose();
        tools.into_iter().filter_map(add).collect()
    }

    fn add_one(
        &mut self,
        mut tool: Value,
        namespace: Option<String>,
        preface: Option<String>,
        is_loaded: bool,
    ) -> Result<Option<String>, String> {
        let kind = match tool["type"].as_str().ok_or("a tool needs a \"type\"")? {
            "function" => ToolKind::Function,
            "custom" => ToolKind::Custom,
            SEARCH if tool["execution"] == "client" => ToolKind::Search,
            hosted => {
                self.toolbox.leave_out(hosted);
                return Ok(None);
            }
        };
        match kind {
            ToolKind::Function => {}
            ToolKind::Custom => tool["parameters"] = custom_parameters(&tool["format"]),
            ToolKind::Search => tool["name"] = SEARCH.into(),
        }
        let mut function: Function = parse(tool)?;
        let sent = (kind, Name { name: function.name, namespace });
        let flat = sent.1.flat();
        function.name = flat.clone();
        function.description = preface.into_iter().chain(function.description).reduce(|a, b| format!("{a}\n\n{b}"));
        if is_loaded {
            function.defer_loading = Some(true);
        }
        match self.names.insert(flat.clone(), sent.clone()) {
            None if self.names.len() > MAX_TOOLS => return Err(format!("there may be {MAX_TOOLS} tools at most")),
            // A search may find a tool that was declared, or that an earlier search found.
            Some(earlier) if !is_loaded || earlier != sent => {
                return Err(format!("two tools are named \"{flat:.100}\""));
            }
            _ => self.toolbox.add(function),
        }
        Ok(Some(flat))
    }
}

/// The model is shown the tool's grammar, but is not held to it.
fn custom_parameters(format: &Value) -> Value {
    let description = match (format["syntax"].as_str(), format["definition"].as_str()) {
        (Some(syntax), Some(definition)) => format!("The tool's text, in this {syntax} grammar:\n{definition}"),
        _ => "The tool's text.".to_owned(),
    };
    json!({
        "type": "object",
        "properties": { CUSTOM_INPUT: { "type": "string", "description": description } },
        "required": [CUSTOM_INPUT],
        "additionalProperties": false,
    })
}
