//! Once the model has named a tool in a call of its own accord, a grammar holds the arguments to that tool's schema.
//!
//! The grammar allows any order and any usual spacing, and forces no tokenization. So a call that would have been valid
//! anyway keeps its tokens. Where a rule would refuse a valid call, the grammar holds less.

use std::sync::Arc;

use serde_json::Value;
use skipfill_engine::{Grammar, LazyGrammar, ReplyWatcher, Trigger};
use skipfill_text::{CallFormat, Reasoning};

use super::lark::SPACE;
use super::{any_order, free_xml, schema_of};
use crate::chat::parser::ReplyParser;
use crate::chat::tool::Tool;

/// The tools that may be called, and how the model writes a call.
#[derive(Clone, Debug)]
pub(crate) struct LazyCalls {
    pub tools: Arc<[Tool]>,
    pub format: CallFormat,
    pub reasoning: Reasoning,
}

struct CallWatcher {
    calls: LazyCalls,
    /// Tells a call from text that only shows one.
    parser: ReplyParser,
}

impl LazyGrammar for LazyCalls {
    fn watcher(&self) -> Box<dyn ReplyWatcher> {
        // Reading a large schema could hold up the model, and a call's bounds do not depend on it.
        let names: Vec<_> = self.tools.iter().map(|tool| Tool::new(tool.name(), "", Value::Null)).collect();
        Box::new(CallWatcher { calls: self.clone(), parser: ReplyParser::new(self.reasoning, names) })
    }
}

impl ReplyWatcher for CallWatcher {
    fn push(&mut self, text: &str) -> Option<Trigger> {
        let was_in_call = self.parser.is_in_call();
        self.parser.push(text);
        // The parser also finds the end of a call that lacks a closing tag, which the grammar would wait for.
        self.begin(text).or_else(|| (was_in_call && !self.parser.is_in_call()).then_some(Trigger::End))
    }
}

impl CallWatcher {
    /// The trigger, if the head of a call ends within the `latest` text.
    fn begin(&self, latest: &str) -> Option<Trigger> {
        let LazyCalls { tools, format, .. } = &self.calls;
        let (name, written) = self.parser.call_head(*format).filter(|(_, rest)| rest.len() < latest.len())?;
        // The request's own grammar holds a strict tool.
        let index = tools.iter().position(|tool| tool.name() == name && !tool.is_strict())?;
        let (tools, format) = (tools.clone(), *format);
        Some(Trigger::Begin {
            grammar: Box::new(move || after_head(&tools[index], format).map(Grammar::lark)),
            written: written.to_owned(),
        })
    }
}

/// The rest of a call. Any text may follow it, since the token that ends the arguments often holds more, as `"}}` does.
fn after_head(tool: &Tool, format: CallFormat) -> Option<String> {
    let gap = match format {
        CallFormat::Xml => format!("({SPACE})?"),
        CallFormat::TaggedJson => format!(r#"({SPACE})?,({SPACE})?"(arguments|parameters)" ?:({SPACE})?"#),
        CallFormat::BareJson { .. } => format!(" ?:({SPACE})?"),
    };
    let Value::Object(root) = schema_of(tool) else { return None };
    let mut rules = any_order::json_terminals() + &any_order::arguments("object", &root, &any_order::JSON);
    let mut arguments = "object";
    if format == CallFormat::Xml {
        // The parser reads JSON between the tags of a function too.
        arguments = "(elements | object)";
        rules += free_xml::TERMINALS;
        rules += &any_order::arguments("elements", &root, &free_xml::XML);
    }
    let options = r#"%llguidance {"no_forcing": true}"#;
    Some(format!("{options}\nstart: /{gap}/ {arguments} /(?s:.*)/\n{rules}"))
}

#[cfg(test)]
mod tests;
