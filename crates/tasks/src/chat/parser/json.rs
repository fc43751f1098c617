//! A call in JSON: `{"name": …, "arguments": {…}}`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use skipfill_text::JsonNesting;

use super::scan::{Halt, Tail, Written, one_of, skip};
use crate::chat::tool::Tool;

pub(super) const ARGUMENT_KEYS: [&str; 2] = ["\"arguments\"", "\"parameters\""];
/// Arguments that are not valid JSON end at the first of these, so that they cannot swallow the next call.
const TAGS: [&str; 7] =
    ["</tool_call>", "<tool_call>", "</tools>", "<tools>", "</function_call>", "<function_call>", "</function>"];

/// With any other key, an object describes a tool, or is data that happens to hold a tool's name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallObject<'json> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'json RawValue>,
    #[serde(rename = "type")]
    _kind: Option<IgnoredAny>,
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
}

/// A call that tags have marked as one. It is passed on while it is written, even if it turns out damaged.
pub(super) fn marked<'text>(text: &'text str, tools: &[Tool], tail: Tail) -> Result<Written<'text>, Halt> {
    let (name, rest) = match head(text, tools) {
        Err(Halt::Mismatch) => return whole(text, tools, true),
        head => head?,
    };
    let outer_braces = text.trim_start().bytes().take_while(|&byte| byte == b'{').count();
    let (arguments, rest) = arguments(rest, outer_braces, tail);
    // Further keys are dropped. A model that forgets the last brace goes straight on to a tag.
    let rest = rest.and_then(|rest| match rest.find(['}', '<', '`']) {
        Some(end) => Some(rest[end..].trim_start_matches('}')),
        None => (tail != Tail::Open).then_some(""),
    });
    Ok(Written { name, arguments, rest })
}

/// A call with no tags, which must be valid JSON with a name and arguments.
pub(super) fn unmarked<'text>(text: &'text str, tools: &[Tool]) -> Result<Written<'text>, Halt> {
    whole(text, tools, false)
}

/// Reads the usual form up to the opening brace of its arguments, and returns the tool's name.
fn head<'text>(text: &'text str, tools: &[Tool]) -> Result<(String, &'text str), Halt> {
    let text = ["\"name\"", ":"].into_iter().try_fold(open_brace(text)?, skip)?;
    let (tool, text) = one_of(text, tools.iter().map(|tool| Value::from(tool.name()).to_string()))?;
    let rest = skip(one_of(skip(text, ",")?, ARGUMENT_KEYS)?.1, ":")?.trim_start();
    skip(rest, "{")?;
    Ok((tools[tool].name().to_owned(), rest))
}

pub(super) fn open_brace(text: &str) -> Result<&str, Halt> {
    skip(text, "{").map(|rest| rest.strip_prefix('{').unwrap_or(rest))
}

/// Reads an object that is complete, with its keys in any order.
fn whole<'text>(text: &'text str, tools: &[Tool], is_marked: bool) -> Result<Written<'text>, Halt> {
    // Other JSON is let through at its first key, rather than held to its end.
    one_of(open_brace(text)?, ["\"name\"", "\"type\"", "\"id\""].into_iter().chain(ARGUMENT_KEYS))?;
    let (json, rest) = object(text.trim_start());
    let rest = rest.ok_or_else(|| if may_continue(&json) { Halt::Unfinished } else { Halt::Mismatch })?;
    let call: CallObject = serde_json::from_str(&json).map_err(|_| Halt::Mismatch)?;
    let tool = tools.iter().find(|tool| tool.name() == call.name).ok_or(Halt::Mismatch)?;
    let arguments = match call.arguments.map(RawValue::get) {
        None if is_marked => "{}".to_owned(),
        Some(object) if object.starts_with('{') => object.to_owned(),
        Some(string) => serde_json::from_str(string).map_err(|_| Halt::Mismatch)?,
        None => return Err(Halt::Mismatch),
    };
    let is_schema = |object: &Map<_, _>| !object.is_empty() && tool.parameters() == Some(object);
    if !is_marked && !serde_json::from_str(&arguments).is_ok_and(|object| !is_schema(&object)) {
        return Err(Halt::Mismatch);
    }
    Ok(Written { name: call.name, arguments, rest: Some(rest.trim_start_matches('}')) })
}

/// The arguments with which `text` starts, as far as they are certain, and the text after them once they have ended.
/// `outer_braces` are still open around them.
pub(super) fn arguments(text: &str, outer_braces: usize, tail: Tail) -> (String, Option<&str>) {
    let (json, rest) = object(text);
    if rest.is_some() && serde_json::from_str::<IgnoredAny>(&json).is_ok() {
        return (json, rest);
    }
    let mut tags = text.match_indices('<').map(|(at, _)| (at, one_of(&text[at..], TAGS)));
    let tag = tags.find(|(_, tag)| *tag != Err(Halt::Mismatch));
    let has_tag = tag.is_some_and(|(_, tag)| tag.is_ok());
    let before_tag = &text[..tag.map_or(text.len(), |(at, _)| at)];
    // In JSON that is valid so far, a tag is inside a string. What follows shows whether that string is ever closed.
    if has_tag && (tail == Tail::Ended || !may_continue(&json)) {
        let mut damaged = single_braces(before_tag).map(|(character, _)| character).collect::<String>();
        damaged.truncate(damaged.trim_end().len());
        for _ in 0..outer_braces {
            let inner = damaged.strip_suffix('}').map(str::trim_end).filter(|inner| inner.ends_with('}'));
            damaged.truncate(inner.map_or(damaged.len(), str::len));
        }
        return (damaged, Some(&text[before_tag.len()..]));
    }
    let is_undecided = |character: char| character == '}' || character.is_whitespace();
    let certain = if tail == Tail::Open { before_tag.trim_end_matches(is_undecided) } else { text };
    (single_braces(certain).map(|(character, _)| character).collect(), None)
}

/// The object with which `text` starts, and the text after it once its brackets have closed.
fn object(text: &str) -> (String, Option<&str>) {
    let mut json = String::new();
    for (character, Progress { depth, end }) in single_braces(text) {
        json.push(character);
        if depth == 0 || depth > JsonNesting::MAX_DEPTH {
            return (json, Some(&text[end..]));
        }
    }
    (json, None)
}

/// Whether `json` is the start of something valid.
fn may_continue(json: &str) -> bool {
    serde_json::from_str::<Value>(json).is_err_and(|error| error.is_eof())
}

struct Progress {
    /// The brackets that are open.
    depth: usize,
    /// The bytes that have been read.
    end: usize,
}

/// The characters of `text`, with `{{ … }}` as `{ … }`. The template in many Qwen2.5 GGUF files shows the model doubled
/// braces, and JSON never has `{{` outside a string.
fn single_braces(text: &str) -> impl Iterator<Item = (char, Progress)> {
    let (mut nesting, mut is_doubled, mut rest) = (JsonNesting::default(), Vec::new(), text.chars());
    std::iter::from_fn(move || {
        let character = rest.next()?;
        let is_repeated = rest.as_str().starts_with(character);
        let drops_next = match character {
            '{' if !nesting.is_in_string() => {
                is_doubled.push(is_repeated);
                is_repeated
            }
            '}' if !nesting.is_in_string() => is_doubled.pop() == Some(true) && is_repeated,
            _ => false,
        };
        if drops_next {
            rest.next();
        }
        let depth = nesting.push(u8::try_from(character).unwrap_or(u8::MAX));
        Some((character, Progress { depth, end: text.len() - rest.as_str().len() }))
    })
}
