//! A request's tools, in the one form that chat templates know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skipfill_tasks::Tool;

/// A choice of tools is matched name against name.
pub(crate) const MAX_TOOLS: usize = 2048;
/// Clients choose the names, so the log and its memory need a bound.
const MAX_LOGGED_KINDS: usize = 64;

/// A tool that the client runs. Its other keys, such as `cache_control`, stay out of the prompt.
#[derive(Deserialize)]
pub(crate) struct Function {
    pub name: String,
    pub description: Option<String>,
    #[serde(alias = "input_schema")]
    pub parameters: Option<Map<String, Value>>,
    pub strict: Option<bool>,
    pub defer_loading: Option<bool>,
}

#[derive(Default)]
pub(crate) struct Toolbox {
    listed: Vec<Tool>,
    /// They are described only where the conversation loads them, so loading one keeps the cached prefix.
    deferred: BTreeMap<String, Tool>,
    /// Whether the client relies on a hosted tool to find the deferred ones.
    lacks_search: bool,
}

impl Toolbox {
    pub fn add(&mut self, Function { name, description, parameters, strict, defer_loading }: Function) {
        let mut function = json!({ "name": name, "description": description.unwrap_or_default() });
        function["parameters"] = parameters.map_or_else(|| json!({ "type": "object", "properties": {} }), Value::from);
        if strict == Some(true) {
            function["strict"] = true.into();
        }
        let tool = Tool::declared(Value::from_iter([("type", json!("function")), ("function", function)]));
        if defer_loading == Some(true) { _ = self.deferred.insert(name, tool) } else { self.listed.push(tool) }
    }

    /// Passes over a tool that only its vendor's servers can run. An agent sends it with every request, so each kind
    /// is logged once.
    pub fn leave_out(&mut self, kind: &str) {
        static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        self.lacks_search |= kind.starts_with("tool_search");
        let (mut logged, kind) = (LOGGED.lock().expect("logging does not panic"), format!("{kind:.60}"));
        if logged.len() < MAX_LOGGED_KINDS && logged.insert(kind.clone()) {
            tracing::warn!("a tool of type {kind:?} cannot run here, and is left out of prompts");
        }
    }

    /// The text that introduces a deferred tool in the middle of a conversation.
    pub fn describe(&self, name: &str) -> Option<String> {
        let tool = self.deferred.get(name)?;
        Some(format!("You can now call this function:\n{}", tool.declaration()))
    }

    /// The tools for the top of the prompt, and the deferred ones.
    pub fn into_lists(mut self) -> (Vec<Tool>, Vec<Tool>) {
        for tool in &self.listed {
            self.deferred.remove(tool.name());
        }
        let mut deferred = self.deferred.into_values().collect();
        if self.lacks_search {
            self.listed.append(&mut deferred);
        }
        (self.listed, deferred)
    }
}
