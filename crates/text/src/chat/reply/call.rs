//! Recognizes the start of a tool call. Small models often ignore their template's form, and wrap the call in other
//! tags, in a code fence or in nothing. So a call is known by its JSON: an object that names a declared tool.

use serde_json::{Deserializer, Map, Value};

const FENCE: &str = "```";
/// What may stand before a call, and what then stands after it.
const WRAPPERS: [(&str, &str); 5] = [
    ("<tool_call>", "</tool_call>"),
    ("<tools>", "</tools>"),
    ("<function_call>", "</function_call>"),
    (FENCE, FENCE),
    ("[", "]"),
];
const MAX_WRAPPERS: usize = 3;
const ARGUMENT_KEYS: [&str; 2] = ["\"arguments\"", "\"parameters\""];

/// Why a text is not known to match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    /// It may yet.
    Unfinished,
    Mismatch,
}

pub(super) struct Call<'text> {
    pub name: String,
    /// Absent if they are yet to be read, from the start of `rest`.
    pub arguments: Option<String>,
    /// What ends its wrappers, the innermost last.
    pub closers: Vec<&'static str>,
    pub rest: &'text str,
}

/// The call with which `text` begins.
pub(super) fn read<'text>(mut text: &'text str, tools: &[String]) -> Result<Call<'text>, Halt> {
    let mut closers = Vec::new();
    while closers.len() < MAX_WRAPPERS && !text.trim_start().starts_with('{') {
        let (index, rest) = one_of(text, WRAPPERS.map(|(opener, _)| opener))?;
        let (opener, closer) = WRAPPERS[index];
        let is_language = |character: char| opener == FENCE && (character.is_ascii_alphabetic() || character == '_');
        text = rest.trim_start_matches(is_language);
        closers.push(closer);
    }
    let call = match name_first(text, tools) {
        Err(Halt::Mismatch) => whole(text.trim_start(), tools),
        call => call,
    };
    Ok(Call { closers, ..call? })
}

/// The usual form, whose arguments can be passed on while they are written.
fn name_first<'text>(text: &'text str, tools: &[String]) -> Result<Call<'text>, Halt> {
    let text = ["{", "\"name\"", ":"].into_iter().try_fold(text, skip)?;
    let (tool, text) = one_of(text, tools.iter().map(|name| Value::from(name.as_str()).to_string()))?;
    let rest = skip(one_of(skip(text, ",")?, ARGUMENT_KEYS)?.1, ":")?.trim_start();
    skip(rest, "{")?;
    Ok(Call { name: tools[tool].clone(), arguments: None, closers: Vec::new(), rest })
}

/// Any other order of keys, no arguments, or arguments in a string.
fn whole<'text>(text: &'text str, tools: &[String]) -> Result<Call<'text>, Halt> {
    // Other JSON is let through at its first key, rather than held to its end.
    one_of(skip(text, "{")?, ["\"name\"", "\"type\""].into_iter().chain(ARGUMENT_KEYS))?;
    let mut objects = Deserializer::from_str(text).into_iter::<Map<String, Value>>();
    let object = objects.next().ok_or(Halt::Unfinished)?;
    let mut object = object.map_err(|error| if error.is_eof() { Halt::Unfinished } else { Halt::Mismatch })?;
    let rest = &text[objects.byte_offset()..];
    let name = object.remove("name");
    let name = tools.iter().find(|&tool| name.as_ref().is_some_and(|name| name == tool)).ok_or(Halt::Mismatch)?;
    object.remove("type");
    let arguments = match object.remove("arguments").or_else(|| object.remove("parameters")) {
        // With more keys it describes the tool, or is data that happens to have its name.
        _ if !object.is_empty() => return Err(Halt::Mismatch),
        Some(Value::String(arguments)) => arguments,
        Some(arguments @ Value::Object(_)) => arguments.to_string(),
        None | Some(Value::Null) => "{}".to_owned(),
        Some(_) => return Err(Halt::Mismatch),
    };
    Ok(Call { name: name.clone(), arguments: Some(arguments), closers: Vec::new(), rest })
}

/// What follows `word`, which may come after white space.
pub(super) fn skip<'text>(text: &'text str, word: &str) -> Result<&'text str, Halt> {
    let text = text.trim_start();
    text.strip_prefix(word).ok_or(if word.starts_with(text) { Halt::Unfinished } else { Halt::Mismatch })
}

fn one_of(text: &str, words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(usize, &str), Halt> {
    let mut halt = Halt::Mismatch;
    for (index, word) in words.into_iter().enumerate() {
        match skip(text, word.as_ref()) {
            Ok(rest) => return Ok((index, rest)),
            Err(Halt::Unfinished) => halt = Halt::Unfinished,
            Err(Halt::Mismatch) => {}
        }
    }
    Err(halt)
}
