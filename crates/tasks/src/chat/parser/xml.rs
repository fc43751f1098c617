//! A call in XML, which becomes JSON while it is written:
//!
//! ```text
//! <function=read>
//! <parameter=path>
//! src/main.rs
//! </parameter>
//! </function>
//! ```
//!
//! A string stands there as it is, and any other value as JSON. Only the tool's schema tells `7` from `"7"`.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::json;
use super::scan::{Halt, Tail, Written, one_of, skip};
use crate::chat::tool::Tool;
use crate::schema::{JsonType, Keywords, listed_values};

pub(super) const FUNCTION: &str = "<function=";
const PARAMETER: &str = "<parameter=";
const END_FUNCTION: &str = "</function>";
const END_PARAMETER: &str = "</parameter>";
/// What may follow a parameter. The last three do so only if the model has left out a closing tag.
const FOLLOWERS: [&str; 5] = [PARAMETER, END_FUNCTION, "</tool_call>", "<tool_call>", FUNCTION];
/// Some templates write these as Python does, and the model learns that from them.
const WORDS: [(&str, &str, JsonType); 6] = [
    ("true", "true", JsonType::Boolean),
    ("True", "true", JsonType::Boolean),
    ("false", "false", JsonType::Boolean),
    ("False", "false", JsonType::Boolean),
    ("null", "null", JsonType::Null),
    ("None", "null", JsonType::Null),
];

pub(super) fn read<'text>(text: &'text str, tools: &[Tool], tail: Tail) -> Result<Written<'text>, Halt> {
    let (index, text) = one_of(skip(text, FUNCTION)?, tools.iter().map(|tool| format!("{}>", tool.name())))?;
    let (tool, text) = (&tools[index], text.trim_start());
    let (arguments, rest) = if text.starts_with('{') {
        // Llama 3.1 puts JSON between the same tags.
        let (arguments, rest) = json::arguments(text, 0, tail);
        (arguments, rest.and_then(|rest| after_function(rest, tail)))
    } else {
        // Prose that only mentions the tag is no call.
        one_of(text, &FOLLOWERS[..3])?;
        parameters(text, tool, tail)
    };
    Ok(Written { name: tool.name().to_owned(), arguments, rest })
}

/// A call that is cut short stays unfinished JSON, so that no client takes half a value for the whole.
fn parameters<'text>(mut text: &'text str, tool: &Tool, tail: Tail) -> (String, Option<&'text str>) {
    let (mut json, mut unused_keys) = ("{".to_owned(), tool.parameter_names());
    while let Ok(rest) = skip(text, PARAMETER) {
        let Some((key, rest)) = rest.split_once(['>', '\n']) else { return (json, None) };
        unused_keys.retain(|unused| unused != key);
        let (value, rest) = raw_value(rest, &unused_keys, tail);
        let separator = if json.len() > 1 { ", " } else { "" };
        let value = typed(value, &tool.parameter_schemas(key), rest.is_some());
        json += &format!("{separator}{}: {value}", Value::from(key));
        let Some(rest) = rest else { return (json, None) };
        text = rest;
    }
    let rest = if tail == Tail::Cut && text.trim().is_empty() { None } else { after_function(text, tail) };
    (if rest.is_some() { json + "}" } else { json }, rest)
}

fn after_function(text: &str, tail: Tail) -> Option<&str> {
    match skip(text, END_FUNCTION) {
        Ok(rest) => Some(rest),
        Err(Halt::Unfinished) => (tail != Tail::Open).then_some(""),
        Err(Halt::Mismatch) => Some(text),
    }
}

/// The value with which `text` starts, as far as it is certain, and the text after it once it has ended.
fn raw_value<'text>(text: &'text str, unused_keys: &[String], tail: Tail) -> (&'text str, Option<&'text str>) {
    let mut ends = text.match_indices('<').map(|(at, _)| (at, end_of_value(text, at, unused_keys, tail)));
    let (end, rest) = ends.find(|(_, end)| *end != Err(Halt::Mismatch)).unwrap_or((text.len(), Err(Halt::Unfinished)));
    // One line break on each side belongs to the tags. Other white space, such as indentation, is the value's.
    let value = &text[..end];
    let value = value.strip_prefix('\n').unwrap_or(value);
    (value.strip_suffix('\n').unwrap_or(value), rest.ok())
}

/// Nothing in a value is escaped, so a closing tag ends it only if more of a call follows, or nothing.
fn end_of_value<'text>(text: &'text str, at: usize, unused_keys: &[String], tail: Tail) -> Result<&'text str, Halt> {
    let tag = &text[at..];
    match one_of(tag, [END_PARAMETER, END_FUNCTION, "</tool_call>"]) {
        Ok((_, after)) if tail != Tail::Open && after.trim().is_empty() => {}
        Ok((0, after)) => _ = one_of(after, FOLLOWERS)?,
        // Only a tag that comes later in a call can follow these.
        Ok((closer, after)) => _ = one_of(after, &FOLLOWERS[closer + 1..])?,
        // The model has left the closing tag out, and begun the next parameter.
        Err(Halt::Mismatch) if text[..at].ends_with('\n') => {
            one_of(skip(tag, PARAMETER)?, unused_keys.iter().map(|key| format!("{key}>")))?;
        }
        Err(halt) => return Err(halt),
    }
    Ok(tag.strip_prefix(END_PARAMETER).unwrap_or(tag))
}

/// The JSON of a value, or as much of it as is certain. It is a string unless it is valid as another type that
/// one of the `schemas` allows.
fn typed(value: &str, schemas: &[Keywords], is_whole: bool) -> String {
    if is_whole && schemas.iter().filter_map(listed_values).flatten().any(|listed| listed == value) {
        return Value::from(value).to_string();
    }
    let types: Vec<_> = schemas.iter().flat_map(JsonType::allowed_by).collect();
    // Where a string would be wrong anyway, any JSON is closer to what the model meant.
    let allows = |kind| types.contains(&kind) || !types.contains(&JsonType::String);
    let trimmed = value.trim();
    let mut words = WORDS.iter().filter(|(_, _, kind)| allows(*kind));
    let may_be_json = match trimmed.bytes().next() {
        Some(b'{') => allows(JsonType::Object),
        Some(b'[') => allows(JsonType::Array),
        Some(b'-' | b'0'..=b'9') => allows(JsonType::Number),
        _ => false,
    };
    if !is_whole && (may_be_json || trimmed.is_empty() || words.any(|(word, ..)| word.starts_with(trimmed))) {
        return String::new();
    }
    if let Some((_, json, _)) = words.find(|(word, ..)| *word == trimmed) {
        return (*json).to_owned();
    }
    if may_be_json && serde_json::from_str::<IgnoredAny>(trimmed).is_ok() {
        return trimmed.to_owned();
    }
    let mut string = Value::from(value).to_string();
    string.truncate(string.len() - usize::from(!is_whole));
    string
}
