//! Calls with what is wrapped around them. Small models often ignore their template's form, and use other tags, a code
//! fence, a list or nothing.

use super::scan::{Halt, Tail, Written, one_of, skip};
use super::{json, xml};
use crate::chat::tool::Tool;

const FENCE: &str = "```";
const END_CALL: &str = "</tool_call>";
/// What may stand before a call, and what then stands after it.
const WRAPPERS: [(&str, &str); 5] = [
    ("<tool_call>", END_CALL),
    ("<tools>", "</tools>"),
    ("<function_call>", "</function_call>"),
    (FENCE, FENCE),
    ("[", "]"),
];
const MAX_WRAPPERS: usize = 3;

/// One call, or several that share a wrapper.
pub(super) struct Group<'text> {
    pub calls: Vec<Written<'text>>,
    /// The text after the group, once that has ended.
    pub rest: Option<&'text str>,
    /// Whether tags mark its first call as one.
    is_marked: bool,
}

/// The group with which `text` starts. With `is_forced`, a grammar allows nothing but calls, so none needs tags.
pub(super) fn read<'text>(text: &'text str, tools: &[Tool], tail: Tail, is_forced: bool) -> Result<Group<'text>, Halt> {
    let mut closers = Vec::new();
    let first = wrapped_call(text, &mut closers, tools, tail, is_forced)?;
    let mut group = Group { rest: first.rest, calls: vec![first], is_marked: has_tag(&closers) };
    while let (Some(text), Some(closer)) = (group.rest, closers.last()) {
        let halt = match skip(text, closer) {
            Ok(rest) => {
                closers.pop();
                group.rest = Some(rest);
                continue;
            }
            Err(Halt::Unfinished) if tail != Tail::Open => return Ok(Group { rest: Some(""), ..group }),
            Err(Halt::Unfinished) => Halt::Unfinished,
            Err(Halt::Mismatch) => {
                match wrapped_call(skip(text, ",").unwrap_or(text), &mut closers, tools, tail, is_forced) {
                    Ok(call) => {
                        group.rest = call.rest;
                        group.calls.push(call);
                        continue;
                    }
                    Err(halt) => halt,
                }
            }
        };
        let may_go_on = halt == Halt::Unfinished && tail == Tail::Open;
        return Ok(Group { rest: (!may_go_on).then_some(text), ..group });
    }
    Ok(group)
}

/// The calls of which `text` consists, if they end the reply. An error comes with the length of those that were read.
pub(super) fn read_to_end<'text>(
    text: &'text str,
    tools: &[Tool],
    tail: Tail,
) -> Result<Vec<Written<'text>>, (Halt, usize)> {
    let (mut calls, mut rest, mut are_marked) = (Vec::new(), text, None);
    while !rest.is_empty() {
        let halted = |halt| (halt, text.len() - rest.len());
        let group = read(rest, tools, tail, false).map_err(halted)?;
        // A model that shows a call and then makes it in tags has made one call.
        if *are_marked.get_or_insert(group.is_marked) != group.is_marked {
            return Err(halted(Halt::Mismatch));
        }
        let is_separator = |character: char| character.is_whitespace() || matches!(character, ',' | ';');
        rest = group.rest.ok_or(halted(Halt::Unfinished))?.trim_start_matches(is_separator);
        calls.extend(group.calls);
    }
    if tail == Tail::Ended { Ok(calls) } else { Err((Halt::Unfinished, text.len())) }
}

/// Reads the openers before a call, whose closers it adds to `closers`, and then the call.
fn wrapped_call<'text>(
    mut text: &'text str,
    closers: &mut Vec<&'static str>,
    tools: &[Tool],
    tail: Tail,
    is_forced: bool,
) -> Result<Written<'text>, Halt> {
    for _ in 0..=MAX_WRAPPERS {
        let starts = WRAPPERS.map(|(opener, _)| opener).into_iter().chain(["{", xml::FUNCTION]);
        let (index, rest) = one_of(text, starts)?;
        if let Some(&(opener, closer)) = WRAPPERS.get(index) {
            let is_language =
                |character: char| opener == FENCE && (character.is_ascii_alphabetic() || character == '_');
            text = rest.trim_start_matches(is_language);
            closers.push(closer);
        } else if index > WRAPPERS.len() {
            // Qwen3-Coder often leaves out the opening `<tool_call>`, and still closes it.
            closers.extend((!has_tag(closers)).then_some(END_CALL));
            return xml::read(text, tools, tail);
        } else if is_forced || has_tag(closers) {
            return json::marked(text, tools, tail);
        } else {
            return json::unmarked(text, tools);
        }
    }
    Err(Halt::Mismatch)
}

pub(super) fn opening_tags() -> impl Iterator<Item = &'static str> {
    WRAPPERS.into_iter().map(|(opener, _)| opener).filter(|opener| opener.starts_with('<'))
}

fn has_tag(closers: &[&str]) -> bool {
    closers.iter().any(|closer| closer.starts_with('<'))
}
