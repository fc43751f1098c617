//! `system` and `messages`.

use std::collections::HashSet;
use std::mem;

use serde::Deserialize;
use serde_json::Value;
use skipfill_tasks::{AssistantTurn, ToolCall};
use skipfill_text::{Message, Role};

use crate::conversation::{History, Part, Toolbox, as_list, parse};
use crate::failure::Failure;
use crate::fields::Fields;

/// Claude Code's first line. It differs in each conversation, so nothing after it could be reused.
const BILLING_HEADER: &str = "x-anthropic-billing-header";
/// Claude Code's own remarks, which it sends in the user's role.
const REMINDER: &str = "<system-reminder>";

#[derive(Deserialize)]
struct SentMessage {
    role: SentRole,
    content: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SentRole {
    System,
    User,
    Assistant,
}

#[derive(Deserialize)]
struct Thinking {
    thinking: String,
}

#[derive(Deserialize)]
struct ToolUse {
    id: String,
    name: String,
    input: Value,
}

#[derive(Deserialize)]
struct ToolResult {
    tool_use_id: String,
    content: Option<Value>,
    is_error: Option<bool>,
}

#[derive(Deserialize)]
struct ToolReference {
    tool_name: String,
}

struct Reader<'a> {
    history: History,
    toolbox: &'a Toolbox,
    /// Each tool is described once, or a small request could repeat a large one without bound.
    described: HashSet<String>,
}

pub(super) fn read(fields: &Fields, toolbox: &Toolbox) -> Result<Vec<Message>, Failure> {
    let mut reader = Reader { history: History::default(), toolbox, described: HashSet::new() };
    if let Some(system) = fields.structure("system")? {
        reader.system(system).map_err(|problem| Failure::field("system", format!("is invalid: {problem:.300}")))?;
    }
    let sent: Vec<SentMessage> = fields.structure("messages")?.unwrap_or_default();
    if sent.is_empty() {
        return Err(Failure::field("messages", "must hold at least one message"));
    }
    for (index, SentMessage { role, content }) in sent.into_iter().enumerate() {
        match role {
            SentRole::System => reader.system(content),
            SentRole::User => reader.user(content),
            SentRole::Assistant => assistant(reader.history.turn(), content),
        }
        .map_err(Failure::entry("messages", index))?;
    }
    // After these words Claude Code takes the attachment out. After any others it sends it with every later message.
    match reader.history.new_attachment.as_deref() {
        Some("image") => Err(Failure::Invalid("Could not process image: the model reads only text".to_owned())),
        Some("document") => Err(Failure::Invalid("Could not process PDF: the model reads only text".to_owned())),
        _ => reader.history.finish("messages"),
    }
}

impl Reader<'_> {
    fn system(&mut self, content: Value) -> Result<(), String> {
        let parts: Vec<Part> = self.parts(content)?.into_iter().filter_map(without_billing_header).collect();
        if !parts.is_empty() {
            self.history.push(Role::System, parts);
        }
        Ok(())
    }

    /// Each result of a tool becomes a message of its own.
    fn user(&mut self, content: Value) -> Result<(), String> {
        let (mut parts, mut has_results) = (Vec::new(), false);
        for block in as_list(content)? {
            if block["type"] == "tool_result" {
                self.say(mem::take(&mut parts));
                self.result(parse(block)?)?;
                has_results = true;
                continue;
            }
            match (self.part(block)?, self.history.last_result()) {
                // Qwen's templates drop all reasoning before the last user message. As a message of its own, a reminder
                // would change the earlier steps of the turn, and they would be computed again.
                (Part::Text(text), Some(result)) if parts.is_empty() && text.trim_start().starts_with(REMINDER) => {
                    result.content.extend(["\n", &text]);
                    has_results = true;
                }
                (part, _) => parts.push(part),
            }
        }
        if parts.is_empty() && !has_results {
            return Err("a user's message needs some content".to_owned());
        }
        self.say(parts);
        Ok(())
    }

    fn say(&mut self, parts: Vec<Part>) {
        if !parts.is_empty() {
            self.history.push(Role::User, parts);
        }
    }

    fn result(&mut self, ToolResult { tool_use_id, content, is_error }: ToolResult) -> Result<(), String> {
        let mut parts = Vec::from_iter((is_error == Some(true)).then(|| Part::Text("Error:".to_owned())));
        parts.extend(content.map(|content| self.parts(content)).transpose()?.into_iter().flatten());
        self.history.push_result(Some(tool_use_id), parts);
        Ok(())
    }

    fn parts(&mut self, content: Value) -> Result<Vec<Part>, String> {
        as_list(content)?.into_iter().map(|block| self.part(block)).collect()
    }

    fn part(&mut self, block: Value) -> Result<Part, String> {
        if block["type"] != "tool_reference" {
            return Part::read(block);
        }
        let ToolReference { tool_name: name } = parse(block)?;
        // A tool may have gone since it was loaded, as when its MCP server has stopped.
        let description = self.described.insert(name.clone()).then(|| self.toolbox.describe(&name)).flatten();
        Ok(Part::Text(description.unwrap_or_else(|| format!("Found the function {name}."))))
    }
}

fn assistant(turn: &mut AssistantTurn, content: Value) -> Result<(), String> {
    for block in as_list(content)? {
        match block["type"].as_str().unwrap_or_default() {
            "thinking" => turn.reasoning += &parse::<Thinking>(block)?.thinking,
            "tool_use" => {
                let ToolUse { id, name, input } = parse(block)?;
                turn.calls.push(ToolCall { id, name, arguments: input.to_string() });
            }
            // A conversation that began on Anthropic's servers has these, and only those servers can read them.
            "redacted_thinking" | "server_tool_use" | "mcp_tool_use" => {}
            kind if kind.ends_with("_tool_result") => {}
            _ => turn.content += &Part::join(vec![Part::read(block)?]),
        }
    }
    Ok(())
}

/// Nothing is left of a block that is only the header, or is empty.
fn without_billing_header(part: Part) -> Option<Part> {
    let Part::Text(text) = part else { return Some(part) };
    let text = if text.starts_with(BILLING_HEADER) { text.split_once('\n')?.1.to_owned() } else { text };
    (!text.is_empty()).then_some(Part::Text(text))
}
