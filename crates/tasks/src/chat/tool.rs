//! The tools of a chat, and which of them the model may or must call.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::Error;
use crate::schema::{Keywords, alternatives};

/// A function that the model may call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool(Arc<Value>);

/// Which of a chat's tools may be called. The prompt shows all of them whatever the choice, so that it stays cached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolChoice {
    /// Only the tools of these names. `None` allows all, and an empty list none.
    pub only: Option<Vec<String>>,
    /// The answer must consist of calls, and their arguments follow the tools' schemas.
    pub is_required: bool,
    /// A turn may have one call at most.
    pub is_single: bool,
}

impl Tool {
    /// `parameters` is the JSON Schema of its arguments.
    pub fn new(name: &str, description: &str, parameters: Value) -> Self {
        let function = json!({ "name": name, "description": description, "parameters": parameters });
        Self::declared(json!({ "type": "function", "function": function }))
    }

    /// A tool in the form that chat templates take, `{"type": "function", "function": {"name": …, "parameters": …}}`.
    /// The model sees all of it. With `"strict": true` beside the name, every call is sure to follow the schema.
    pub fn declared(declaration: Value) -> Self {
        Self(Arc::new(declaration))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.0["function"]["name"].as_str().unwrap_or_default()
    }

    /// All that the model sees of it.
    pub fn declaration(&self) -> &Value {
        &self.0
    }

    pub(super) fn is_strict(&self) -> bool {
        self.0["function"]["strict"] == true
    }

    pub(super) fn parameters(&self) -> Option<&Keywords> {
        self.0["function"]["parameters"].as_object()
    }

    /// The keys that its schema declares.
    pub(super) fn parameter_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.for_each_shape(|shape| {
            names.extend(
                shape.get("properties").and_then(Value::as_object).into_iter().flat_map(Keywords::keys).cloned(),
            );
        });
        names
    }

    /// The alternatives for the argument `key`. There are none if the schema does not mention it.
    pub(super) fn parameter_schemas(&self, key: &str) -> Vec<Keywords> {
        let mut schemas = Vec::new();
        self.for_each_shape(|shape| {
            let schema = shape.get("properties").and_then(|named| named.get(key)).or(shape.get("additionalProperties"));
            if let Some((root, schema)) = self.parameters().zip(schema.and_then(Value::as_object)) {
                schemas.extend(alternatives(root, schema));
            }
        });
        schemas
    }

    /// Visits each form that the object of arguments may take. Nearly always that is the schema itself.
    fn for_each_shape(&self, mut visit: impl FnMut(&Keywords)) {
        match self.parameters() {
            Some(root) if root.contains_key("properties") => visit(root),
            Some(root) => alternatives(root, root).iter().for_each(visit),
            None => {}
        }
    }
}

impl ToolChoice {
    /// Those of the `listed` and the `deferred` tools that may be called.
    pub(super) fn callable(&self, listed: &[Tool], deferred: &[Tool]) -> Result<Vec<Tool>, Error> {
        let tools = || listed.iter().chain(deferred);
        let invalid = |problem| Err(Error::InvalidChat { field: "tool_choice", problem });
        if let Some(name) = self.only.iter().flatten().find(|name| tools().all(|tool| tool.name() != *name)) {
            return invalid(format!("names \"{name:.100}\", which is not in \"tools\""));
        }
        let is_chosen =
            |tool: &&Tool| self.only.as_ref().is_none_or(|names| names.iter().any(|name| name == tool.name()));
        let callable: Vec<Tool> = tools().filter(is_chosen).cloned().collect();
        if self.is_required && callable.is_empty() {
            return invalid("requires a call, but there is no tool to call".to_owned());
        }
        Ok(callable)
    }
}
