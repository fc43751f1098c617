//! Tools for a template that knows of none. They become ordinary messages, in the form that Qwen's own template uses.

use serde_json::{Value, json};

use super::jinja::Jinja;
use super::tojson::dumps;
use super::{Chat, Message, Role};

/// Tries the template on a tool. Its source does not tell: it may name `tools` and show none, or assign the name anew.
pub(super) fn are_shown_by(jinja: &Jinja) -> bool {
    const NAME: &str = "look_up_a_word";
    let word = json!({ "type": "string", "description": "A word" });
    let parameters = json!({ "type": "object", "properties": { "word": word }, "required": ["word"] });
    let function = json!({ "name": NAME, "description": "Defines a word", "parameters": parameters });
    let tools = &[json!({ "type": "function", "function": function })];
    jinja.render(Chat { messages: &[Message::user("Hi")], tools, thinking: None }).is_ok_and(|text| text.contains(NAME))
}

/// The same conversation in system, user and assistant turns of plain text, and how many messages it gained at its
/// start. Every other message keeps its place.
pub(super) fn spell_out(messages: &[Message], tools: &[Value]) -> (Vec<Message>, usize) {
    let mut plain: Vec<Message> = messages.iter().map(plain).collect();
    if !tools.is_empty() {
        let instructions = format!(
            "You can call these functions:\n{}\n\nTo call one, reply in this form:\n{}",
            tools.iter().map(dumps).collect::<Vec<_>>().join("\n"),
            call(&json!({ "name": "NAME", "arguments": { "ARGUMENT": "VALUE" } }))
        );
        match plain.first_mut() {
            Some(first) if first.role == Role::System => first.content += &format!("\n\n{instructions}"),
            _ => plain.insert(0, Message::system(instructions)),
        }
    }
    let added = plain.len() - messages.len();
    (plain, added)
}

pub(super) fn is_about_tools(message: &Message) -> bool {
    message.role == Role::Tool || message.details.contains_key("tool_calls")
}

fn plain(message: &Message) -> Message {
    if message.role == Role::Tool {
        return Message::user(format!("<tool_response>\n{}\n</tool_response>", message.content));
    }
    let mut message = message.clone();
    for made in message.details.remove("tool_calls").iter().filter_map(Value::as_array).flatten() {
        let separator = if message.content.is_empty() { "" } else { "\n" };
        message.content += &format!("{separator}{}", call(&made["function"]));
    }
    message
}

fn call(function: &Value) -> String {
    format!("<tool_call>\n{}\n</tool_call>", dumps(function))
}
