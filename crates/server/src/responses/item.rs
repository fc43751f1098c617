//! One block of a reply as an output item, and as the events that build it.

use serde_json::{Value, json};

use super::tools::{CUSTOM_INPUT, Name, Names, ToolKind};
use crate::conversation::{Block, BlockKind, Step};

pub(super) struct Item<'a> {
    block: &'a Block,
    kind: Kind<'a>,
    /// Whether the reply was cut short in it.
    is_cut: bool,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Reasoning,
    Message,
    Call(ToolKind, &'a Name),
}

impl<'a> Item<'a> {
    pub fn new(block: &'a Block, names: &'a Names, is_cut: bool) -> Self {
        let kind = match &block.kind {
            BlockKind::Reasoning => Kind::Reasoning,
            BlockKind::Text => Kind::Message,
            BlockKind::Call { name } => {
                let (kind, name) = names.get(name).expect("the parser takes only calls of the request's tools");
                Kind::Call(*kind, name)
            }
        };
        Self { block, kind, is_cut }
    }

    pub fn whole(&self) -> Value {
        self.with_text(Some(&self.text()))
    }

    /// The events lack their `output_index` and `sequence_number`.
    pub fn events(&self, step: Step) -> Vec<Value> {
        let mut events = Vec::new();
        match step {
            Step::Open => {
                events.push(json!({ "type": "response.output_item.added", "item": self.with_text(None) }));
                events.extend(self.part("").map(|part| self.event("content_part.added", "part", part)));
            }
            // A custom tool's text is inside the model's JSON, and is taken out of it when that is whole.
            Step::Delta(_) if matches!(self.kind, Kind::Call(ToolKind::Custom, _)) => {}
            Step::Delta(text) => events.extend(self.delta(&text)),
            Step::Close => {
                let text = self.text();
                if matches!(self.kind, Kind::Call(ToolKind::Custom, _)) {
                    events.extend(self.delta(&text));
                }
                events.extend(self.stream().map(|(name, key)| self.event(&format!("{name}.done"), key, json!(text))));
                events.extend(self.part(&text).map(|part| self.event("content_part.done", "part", part)));
                events.push(json!({ "type": "response.output_item.done", "item": self.with_text(Some(&text)) }));
            }
        }
        events
    }

    /// What the item's text is called in the types of its events, and its key in the last of them.
    fn stream(&self) -> Option<(&'static str, &'static str)> {
        match self.kind {
            Kind::Reasoning => Some(("reasoning_text", "text")),
            Kind::Message => Some(("output_text", "text")),
            Kind::Call(ToolKind::Function, _) => Some(("function_call_arguments", "arguments")),
            Kind::Call(ToolKind::Custom, _) => Some(("custom_tool_call_input", "input")),
            Kind::Call(ToolKind::Search, _) => None,
        }
    }

    fn delta(&self, text: &str) -> Option<Value> {
        self.stream().map(|(name, _)| self.event(&format!("{name}.delta"), "delta", text.into()))
    }

    fn event(&self, name: &str, key: &str, value: Value) -> Value {
        let mut event = json!({ "type": format!("response.{name}"), "item_id": self.id(), key: value });
        if !matches!(self.kind, Kind::Call(..)) {
            event["content_index"] = 0.into();
        }
        if name.starts_with("output_text") {
            event["logprobs"] = json!([]);
        }
        event
    }

    fn id(&self) -> String {
        let prefix = match self.kind {
            Kind::Reasoning => "rs",
            Kind::Message => "msg",
            Kind::Call(ToolKind::Function, _) => "fc",
            Kind::Call(ToolKind::Custom, _) => "ctc",
            Kind::Call(ToolKind::Search, _) => "tsc",
        };
        format!("{prefix}_{}", self.block.id)
    }

    /// Damaged arguments of a custom tool are passed on as they are, so that the tool can tell the model.
    fn text(&self) -> String {
        let input = || Some(serde_json::from_str::<Value>(&self.block.text).ok()?[CUSTOM_INPUT].as_str()?.to_owned());
        let is_custom = matches!(self.kind, Kind::Call(ToolKind::Custom, _));
        is_custom.then(input).flatten().unwrap_or_else(|| self.block.text.clone())
    }

    fn part(&self, text: &str) -> Option<Value> {
        match self.kind {
            Kind::Reasoning => Some(json!({ "type": "reasoning_text", "text": text })),
            Kind::Message => Some(json!({ "type": "output_text", "text": text, "annotations": [] })),
            Kind::Call(..) => None,
        }
    }

    /// With no text, the item has only begun.
    fn with_text(&self, text: Option<&str>) -> Value {
        let content = Vec::from_iter(text.and_then(|text| self.part(text)));
        let status = match text {
            None => "in_progress",
            Some(_) if self.is_cut => "incomplete",
            Some(_) => "completed",
        };
        let text = text.unwrap_or_default();
        let mut item = match self.kind {
            Kind::Reasoning => json!({ "type": "reasoning", "summary": [], "content": content }),
            Kind::Message => json!({ "type": "message", "role": "assistant", "content": content }),
            Kind::Call(ToolKind::Function, tool) => {
                json!({ "type": "function_call", "name": tool.name, "arguments": text })
            }
            Kind::Call(ToolKind::Custom, tool) => {
                json!({ "type": "custom_tool_call", "name": tool.name, "input": text })
            }
            Kind::Call(ToolKind::Search, _) => {
                let arguments = serde_json::from_str(text).unwrap_or(json!({}));
                json!({ "type": "tool_search_call", "execution": "client", "arguments": arguments })
            }
        };
        (item["id"], item["status"]) = (self.id().into(), status.into());
        if let Kind::Call(_, tool) = self.kind {
            item["call_id"] = format!("call_{}", self.block.id).into();
            if let Some(namespace) = &tool.namespace {
                item["namespace"] = namespace.as_str().into();
            }
        }
        item
    }
}
