//! Tells a template's markers from marker text in the messages.
//!
//! Searching the messages for markers is not enough: a template that joins two messages, or deletes a word from one,
//! can put a marker together from pieces. Hiding the text from the template is wrong too: Qwen3's has to find
//! `</think>` to drop earlier reasoning. So the messages are rendered a second time, with a guard in front of every
//! character that could open a marker. Wherever a guard comes out, that character is a message's.

use std::sync::Arc;

use minijinja::value::Rest;
use minijinja::{State, Value};
use serde_json::{Map, Value as Json};

use super::input::Chat;
use super::jinja::{Jinja, call_python_method};
use super::sentinels::GUARD;
use crate::{Error, Message};

/// The ascending byte offsets in `text`, the plain rendering, of the `openers` that came from a message or a tool.
pub(super) fn openers_from_chat(jinja: &Jinja, chat: Chat, openers: &[char], text: &str) -> Result<Vec<usize>, Error> {
    let is_plain = |message: &Message| message.details.is_empty() && !message.content.contains(openers);
    let has_text = |value: &Json| !value.is_boolean();
    if chat.tools.is_empty()
        && !chat.variables.is_some_and(|variables| variables.values().any(has_text))
        && chat.messages.iter().all(is_plain)
    {
        return Ok(Vec::new());
    }
    let guard_message = |Message { role, content, details }: &Message| Message {
        role: *role,
        content: guard(content, openers),
        details: guard_entries(details, openers),
    };
    let messages: &Vec<_> = &chat.messages.iter().map(guard_message).collect();
    let tools: &Vec<_> = &chat.tools.iter().map(|tool| guard_json(tool, openers)).collect();
    let variables = chat.variables.map(|variables| guard_entries(variables, openers));
    let guarded =
        seeing_through_guards(jinja, openers).render(Chat { messages, tools, variables: variables.as_ref() })?;
    find_guards(&guarded, text).ok_or_else(|| {
        Error::Render("it treats marker text in a message in a way that could turn it into a marker".to_owned())
    })
}

fn guard_json(value: &Json, openers: &[char]) -> Json {
    match value {
        Json::String(text) => guard(text, openers).into(),
        Json::Array(items) => items.iter().map(|item| guard_json(item, openers)).collect(),
        Json::Object(entries) => guard_entries(entries, openers).into(),
        other => other.clone(),
    }
}

fn guard_entries(entries: &Map<String, Json>, openers: &[char]) -> Map<String, Json> {
    entries.iter().map(|(key, value)| (guard(key, openers), guard_json(value, openers))).collect()
}

fn guard(text: &str, openers: &[char]) -> String {
    let mut guarded = String::with_capacity(text.len());
    for character in text.chars() {
        if openers.contains(&character) {
            guarded.push(GUARD);
        }
        guarded.push(character);
    }
    guarded
}

/// The same template, but its string methods match guarded text: `split('</think>')` splits at the guard before the tag.
fn seeing_through_guards(jinja: &Jinja, openers: &[char]) -> Jinja {
    let openers: Arc<[char]> = openers.into();
    let call = move |state: &mut State, receiver: &Value, method: &str, arguments: &[Value]| {
        let mut arguments = arguments.to_vec();
        // `strip` takes a set of characters, and would remove the guard of another marker if it were among them.
        if !method.ends_with("strip")
            && let Some(text) = receiver.as_str()
            && let Some(pattern) = arguments.first_mut()
            && let Some(guarded) = pattern.as_str().map(|pattern| guard(pattern, &openers))
            && text.contains(&guarded)
        {
            *pattern = guarded.into();
        }
        call_python_method(state, receiver, method, &arguments)
    };
    let mut jinja = jinja.clone();
    jinja.template.environment.set_unknown_method_callback(call.clone());
    jinja.template.environment.add_filter("replace", move |state: &mut State, text: String, arguments: Rest<Value>| {
        call(state, &text.into(), "replace", &arguments)
    });
    jinja
}

/// Where in `plain` the guards of `guarded` stand, or `None` if the two differ by more than guards. A message
/// may hold the guard's character itself, so only those that `plain` lacks count.
fn find_guards(guarded: &str, plain: &str) -> Option<Vec<usize>> {
    let mut offsets = Vec::new();
    let mut rest = plain;
    for (index, run) in guarded.split(GUARD).enumerate() {
        if index > 0 {
            match rest.strip_prefix(GUARD) {
                Some(after) => rest = after,
                None => offsets.push(plain.len() - rest.len()),
            }
        }
        rest = rest.strip_prefix(run)?;
    }
    rest.is_empty().then_some(offsets)
}
