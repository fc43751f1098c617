//! The grammar that a chat's reply must follow. A model that reasons may still do so first.

mod any_order;
mod free_xml;
mod lark;
mod lazy;
mod xml;

use std::fmt::Write;

use serde_json::{Value, json};
use skipfill_engine::Grammar;
use skipfill_text::{CallFormat, Reasoning};

use self::lark::{Style, literal};
pub(super) use self::lazy::LazyCalls;
use super::tool::Tool;
use crate::Error;
use crate::schema::as_far_as_enforceable;

/// The calls that a reply may have. There is at least one tool.
pub(super) struct Calls<'a> {
    pub tools: &'a [Tool],
    pub format: CallFormat,
    pub are_required: bool,
    pub are_parallel: bool,
}

/// `None` if any reply will do.
pub(super) fn for_reply(
    calls: Option<&Calls>,
    schema: Option<Value>,
    reasoning: Reasoning,
) -> Result<Option<Grammar>, Error> {
    let answer = match (calls, schema) {
        (Some(calls), _) if calls.are_required => format!("answer: calls\n{}", calls.exact()?),
        (Some(calls), Some(schema)) => {
            format!("answer: calls | data\ndata: {}\n{}", lark::json(schema, Style::Template), calls.exact()?)
        }
        (None, Some(schema)) => return Ok(Some(json_answer(schema, reasoning))),
        (Some(calls), None) if calls.tools.iter().any(Tool::is_strict) => {
            return Ok(Some(Grammar::lark(calls.strict()?)));
        }
        (_, None) => return Ok(None),
    };
    Ok(Some(after_reasoning(&answer, reasoning)))
}

/// An answer that is JSON under `schema`.
pub(crate) fn json_answer(schema: Value, reasoning: Reasoning) -> Grammar {
    match reasoning {
        Reasoning::Absent => Grammar::json_schema(schema),
        _ => after_reasoning(&format!("answer: {}\n", lark::json(schema, Style::Template)), reasoning),
    }
}

/// `rules` define `answer`.
fn after_reasoning(rules: &str, reasoning: Reasoning) -> Grammar {
    let start = match reasoning {
        Reasoning::Absent => "answer",
        Reasoning::Possible => r#"("<think>" thought "\n\n")? answer"#,
        Reasoning::Begun => r#"thought "\n\n" answer"#,
    };
    Grammar::lark(format!("start: {start}\nthought[lazy]: /(?s:.*)/ \"</think>\"\n{rules}"))
}

impl Calls<'_> {
    /// The rule `calls`: exactly as the template would write them, so that they are still cached when they come back.
    fn exact(&self) -> Result<String, Error> {
        let (mut choices, mut rules) = (Vec::new(), shared_rules(self.format).to_owned());
        for (index, tool) in self.tools.iter().enumerate() {
            let json_head = |key| format!("{{\"name\": {}, \"{key}\": ", literal(tool.name()));
            let (head, end) = match self.format {
                CallFormat::TaggedJson => (format!("<tool_call>\n{}", json_head("arguments")), "}\n</tool_call>"),
                CallFormat::BareJson { arguments_key } => (json_head(arguments_key), "}"),
                CallFormat::Xml => (format!("<tool_call>\n<function={}>\n", tool.name()), "\n</tool_call>"),
            };
            choices.push(format!("{} arguments_{index} {}", literal(&head), literal(end)));
            rules += &arguments(&format!("arguments_{index}"), tool, self.format)?;
        }
        let more = if self.are_parallel { r#"("\n" call)*"# } else { "" };
        Ok(format!("calls: call {more}\ncall: {}\n{rules}", choices.join(" | ")))
    }

    /// Any text, but once the model has begun to call a strict tool, the arguments follow that tool's schema.
    fn strict(&self) -> Result<String, Error> {
        let (mut choices, mut rules) = (Vec::new(), shared_rules(self.format).to_owned());
        for (index, tool) in self.tools.iter().enumerate().filter(|(_, tool)| tool.is_strict()) {
            let (head, gap) = if self.format == CallFormat::Xml {
                (literal(&format!("<function={}>", tool.name())), r#""\n""#)
            } else {
                let key = r#"/\s*,\s*"(arguments|parameters)"\s*:/"#;
                (format!(r#"/\{{\s*"name"\s*:\s*/ {} {key}"#, literal(&literal(tool.name()))), r#"" "?"#)
            };
            choices.push(format!("head_{index} {gap} arguments_{index}"));
            _ = writeln!(rules, "head_{index}[lazy]: TEXT {head}");
            rules += &arguments(&format!("arguments_{index}"), tool, self.format)?;
        }
        Ok(format!("start: ({})* TEXT\nTEXT: /(?s:.*)/\n{rules}", choices.join(" | ")))
    }
}

fn shared_rules(format: CallFormat) -> &'static str {
    if format == CallFormat::Xml { xml::SHARED_RULES } else { "" }
}

/// The schema that a grammar holds the arguments of `tool` to.
fn schema_of(tool: &Tool) -> Value {
    let mut schema = tool.parameters().cloned().map_or_else(|| json!({ "additionalProperties": false }), Value::from);
    if schema.get("type").is_none() {
        schema["type"] = "object".into();
    }
    // Only a strict tool's schema is a promise. In another's, a keyword that cannot be enforced is passed over.
    if tool.is_strict() { schema } else { as_far_as_enforceable(schema) }
}

/// Defines `rule` as the arguments of `tool`, as a template writes them.
fn arguments(rule: &str, tool: &Tool, format: CallFormat) -> Result<String, Error> {
    match (format, schema_of(tool)) {
        (CallFormat::Xml, Value::Object(schema)) => {
            xml::arguments(rule, &schema, tool.is_strict()).map_err(|keyword| {
                let problem = format!(
                    "has a strict tool, \"{:.100}\", in which this model cannot be held to \"{keyword}\"",
                    tool.name()
                );
                Error::InvalidChat { field: "tools", problem }
            })
        }
        (_, schema) => Ok(format!("{rule}: {}\n", lark::json(schema, Style::Template))),
    }
}
