//! Rewrites a chat for a template that would refuse a part of it, or leave it out. Every message keeps its place in the
//! order, so a conversation that grows keeps its cached prefix.

use std::collections::HashMap;
use std::mem;

use serde_json::{Value, json};

use super::capabilities::{CallFormat, Capabilities};
use super::input::Chat;
use super::tojson::dumps;
use crate::{Message, Role};

/// Where a message that the template is given came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// The caller's message, and its role there.
    pub index: usize,
    pub role: Role,
    /// So many bytes at the start of the content were added here, and are not the caller's.
    pub added_bytes: usize,
}

pub(super) type Adapted = Vec<(Message, Origin)>;

impl Origin {
    pub fn of((index, message): (usize, &Message)) -> Self {
        Self { index, role: message.role, added_bytes: 0 }
    }
}

/// Whether any template could need this chat adapted. Most chats do not, and so never wait for the probes.
pub(super) fn may_be_needed(chat: Chat) -> bool {
    let is_special = |(index, message): (usize, &Message)| match message.role {
        Role::System => index > 0,
        Role::Tool => true,
        Role::User | Role::Assistant => !calls(message).is_empty(),
    };
    !chat.tools.is_empty() || chat.messages.iter().enumerate().any(is_special)
}

pub(super) fn adapt(chat: Chat, template: &Capabilities) -> Adapted {
    let mut messages: Adapted =
        chat.messages.iter().enumerate().map(|sent| (sent.1.clone(), Origin::of(sent))).collect();
    if !template.later_system {
        messages = with_one_system_message(messages);
    }
    if !template.parallel_calls {
        messages = with_one_call_per_turn(messages);
    }
    if template.call_format == CallFormat::Xml {
        messages.iter_mut().for_each(|(message, _)| make_arguments_objects(message));
    }
    if !template.tools {
        messages.iter_mut().for_each(write_calls_as_text);
        describe_tools(&mut messages, chat.tools);
    }
    messages
}

/// Joins the system messages at the start, and gives each later one a role that the template accepts.
fn with_one_system_message(messages: Adapted) -> Adapted {
    let mut adapted = Adapted::new();
    for mut next in messages {
        match adapted.last_mut() {
            Some((first, _)) if next.0.role == Role::System && first.role == Role::System => {
                first.content += &format!("\n\n{}", next.0.content);
                continue;
            }
            Some((previous, _)) if next.0.role == Role::System => {
                // Qwen's templates drop all reasoning before the last user message. One between a tool's result and
                // the next step would change earlier turns, and they would be computed again.
                next.0.role = if previous.role == Role::Tool { Role::Tool } else { Role::User };
                enclose(&mut next, "<system>\n", "\n</system>");
            }
            _ => {}
        }
        adapted.push(next);
    }
    adapted
}

/// A turn with several calls becomes a turn for each, followed by its result.
fn with_one_call_per_turn(messages: Adapted) -> Adapted {
    let (mut adapted, mut messages) = (Adapted::new(), messages.into_iter().peekable());
    while let Some((mut message, origin)) = messages.next() {
        let calls = calls(&message).to_vec();
        if calls.len() < 2 {
            adapted.push((message, origin));
            continue;
        }
        let is_result = |(next, _): &(Message, Origin)| next.role == Role::Tool;
        let mut results: Vec<_> = std::iter::from_fn(|| messages.next_if(is_result)).collect();
        // Clients send results in the order in which the tools finished.
        let order: HashMap<&Value, usize> = calls.iter().map(|call| &call["id"]).zip(0..).collect();
        results.sort_by_key(|(result, _)| {
            result.details.get("tool_call_id").and_then(|id| order.get(id).copied()).unwrap_or(usize::MAX)
        });
        let mut results = results.into_iter();
        for call in calls {
            message.details.insert("tool_calls".to_owned(), json!([call]));
            adapted.push((mem::replace(&mut message, Message::assistant("")), origin));
            adapted.extend(results.next());
        }
        adapted.extend(results);
    }
    adapted
}

/// XML has no way to show arguments that are not an object, such as those of a call that was cut short.
fn make_arguments_objects(message: &mut Message) {
    let calls = message.details.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        if !arguments.is_object() {
            *arguments = json!({ "arguments": arguments.take() });
        }
    }
}

/// Calls and results become ordinary messages, in the form that Qwen2.5's template gives them.
fn write_calls_as_text(adapted: &mut (Message, Origin)) {
    if adapted.0.role == Role::Tool {
        adapted.0.role = Role::User;
        return enclose(adapted, "<tool_response>\n", "\n</tool_response>");
    }
    let message = &mut adapted.0;
    for call in message.details.remove("tool_calls").iter().filter_map(Value::as_array).flatten() {
        let separator = if message.content.is_empty() { "" } else { "\n" };
        message.content += &format!("{separator}{}", call_as_text(&call["function"]));
    }
}

/// The tools go before the system text, which differs from project to project, so that they stay cached.
fn describe_tools(messages: &mut Adapted, tools: &[Value]) {
    if tools.is_empty() {
        return;
    }
    let description = format!(
        "You can call these functions:\n{}\n\nTo call one, reply in this form:\n{}",
        tools.iter().map(dumps).collect::<Vec<_>>().join("\n"),
        call_as_text(&json!({ "name": "NAME", "arguments": { "ARGUMENT": "VALUE" } }))
    );
    match messages.first_mut() {
        Some(first) if first.0.role == Role::System => enclose(first, &(description + "\n\n"), ""),
        _ => {
            let origin = Origin { index: 0, role: Role::System, added_bytes: description.len() };
            messages.insert(0, (Message::system(description), origin));
        }
    }
}

fn enclose((message, origin): &mut (Message, Origin), before: &str, after: &str) {
    message.content = [before, &message.content, after].concat();
    origin.added_bytes += before.len();
}

fn calls(message: &Message) -> &[Value] {
    message.details.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn call_as_text(function: &Value) -> String {
    format!("<tool_call>\n{}\n</tool_call>", dumps(function))
}
