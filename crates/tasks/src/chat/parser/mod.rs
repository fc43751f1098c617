//! Splits an assistant's turn into reasoning, content and tool calls while it is written.
//!
//! An agent runs what comes back as a call, so text that only shows a call must stay text:
//!
//! - A call in tags, such as `<tool_call>`, counts at once and is streamed.
//! - JSON with no tags counts only if it starts a line, has a name and arguments, and ends the reply.
//! - So does any call in code or a block quote, or in reasoning that is never closed.
//!
//! Text of the last two kinds is held back until the reply ends or goes on.

mod group;
mod head;
mod json;
mod markdown;
mod scan;
mod xml;

use std::mem;
use std::sync::Arc;

use skipfill_engine::Finish;
use skipfill_text::{CallFormat, Reasoning, ReasoningSplitter};

use self::markdown::Markdown;
use self::scan::{Halt, Tail, Written};
use super::event::{ChatEvent, FinishReason};
use super::tool::Tool;

/// Held text is read again once it has grown by this fraction. At every token, that would take quadratic time.
const REREADING_DIVISOR: usize = 256;

/// Turns the text of one reply into [`ChatEvent`]s, which add up to the same however the text is cut into pieces.
#[derive(Clone, Debug)]
pub struct ReplyParser {
    tools: Arc<[Tool]>,
    max_calls: usize,
    /// Whether a grammar allows nothing but calls in the answer.
    is_forced: bool,
    splitter: ReasoningSplitter,
    section: Section,
    /// Text that may be a call, or white space that a call would drop.
    held: String,
    /// The length at which `held` is worth reading again.
    reread_length: usize,
    /// Set while `held` starts with calls in tags.
    streamed: Option<Streamed>,
    calls: usize,
    events: Vec<ChatEvent>,
}

/// The reasoning or the answer, as far as it has been passed on.
#[derive(Clone, Debug, Default)]
struct Section {
    is_reasoning: bool,
    last_character: Option<char>,
    markdown: Markdown,
}

/// How much of a group of calls has been passed on.
#[derive(Clone, Copy, Debug, Default)]
struct Streamed {
    calls: usize,
    /// Of the last of those.
    argument_bytes: usize,
}

impl ReplyParser {
    /// A parser that knows calls to `tools`. Anything else is reasoning or content.
    pub fn new(reasoning: Reasoning, tools: impl Into<Arc<[Tool]>>) -> Self {
        let (section, held, reread_length, streamed, calls, events) = Default::default();
        let (tools, splitter) = (tools.into(), ReasoningSplitter::new(reasoning));
        let (max_calls, is_forced) = (usize::MAX, false);
        Self { tools, max_calls, is_forced, splitter, section, held, reread_length, streamed, calls, events }
    }

    /// Without `are_parallel`, everything from a second call on is dropped.
    pub(super) fn expecting_calls(self, is_forced: bool, are_parallel: bool) -> Self {
        Self { is_forced, max_calls: if are_parallel { usize::MAX } else { 1 }, ..self }
    }

    /// Takes more text, and returns the events that are now certain.
    pub fn push(&mut self, text: &str) -> Vec<ChatEvent> {
        self.advance(text, Tail::Open)
    }

    /// Returns what was held back, and why the turn ended. A turn that was cut short says so even if it has calls,
    /// since the last one's arguments may be unfinished.
    pub fn finish(&mut self, finish: &Finish) -> (Vec<ChatEvent>, FinishReason) {
        let has_ended = matches!(finish, Finish::End | Finish::Stop(_));
        let events = self.advance("", if has_ended { Tail::Ended } else { Tail::Cut });
        (events, if has_ended && self.calls > 0 { FinishReason::ToolCalls } else { finish.into() })
    }

    /// Whether the text ends inside a call that counts.
    pub(super) fn is_in_call(&self) -> bool {
        self.streamed.is_some()
    }

    /// The tool's name and the text after the head, if the text ends inside a call in `format` that is not quoted.
    pub(super) fn call_head(&self, format: CallFormat) -> Option<(&str, &str)> {
        let head = head::read(&self.held, format)?;
        let mut markdown = self.section.markdown;
        markdown.push(&self.held[..=self.held.find(['<', '{'])?]);
        (!self.section.is_reasoning && !markdown.is_quoted()).then_some(head)
    }

    fn advance(&mut self, text: &str, tail: Tail) -> Vec<ChatEvent> {
        let sections = self.splitter.push(text, tail != Tail::Open);
        self.section.is_reasoning |= !sections.reasoning.is_empty();
        self.held += &sections.reasoning;
        if self.section.is_reasoning && !sections.closing.is_empty() {
            // The reasoning was closed, so no call in it ends the reply.
            self.read_held(Tail::Cut);
            (self.section, self.held, self.reread_length) = Default::default();
        }
        self.held += &sections.answer;
        if tail != Tail::Open || self.held.len() >= self.reread_length {
            self.read_held(tail);
        }
        mem::take(&mut self.events)
    }

    fn read_held(&mut self, tail: Tail) {
        let (held, tools) = (mem::take(&mut self.held), self.tools.clone());
        let mut text = held.as_str();
        loop {
            if self.streamed.is_none() {
                text = self.read_prose(text, &tools, tail);
            }
            let Some(streamed) = self.streamed else { break };
            let Ok(group) = group::read(text, &tools, tail, self.is_forced) else { break };
            self.streamed = Some(self.emit_calls(&group.calls, streamed));
            let Some(rest) = group.rest else { break };
            (text, self.streamed) = (rest, None);
        }
        self.held = text.to_owned();
        self.reread_length = text.len() + text.len() / REREADING_DIVISOR;
    }

    /// Passes on the text up to the first call that counts or still may, and returns the rest.
    fn read_prose<'text>(&mut self, text: &'text str, tools: &[Tool], tail: Tail) -> &'text str {
        let keeps_space = tools.is_empty() || (tail != Tail::Open && self.calls == 0);
        let mut certain = if keeps_space && !self.section.is_reasoning { text } else { text.trim_end() };
        // Calls that were found not to end the reply reach up to here.
        let mut shown_until = 0;
        let (mut markdown, mut followed) = (self.section.markdown, 0);
        for (start, opener) in text.match_indices(['<', '`', '{', '[']).filter(|_| !tools.is_empty()) {
            let (before, candidate) = text.split_at(start);
            let is_first = self.section.last_character.is_none() && before.trim_end().is_empty();
            let line_start = if opener == "`" { before.trim_end_matches(' ') } else { before };
            // Within a line, JSON is more likely quoted than meant.
            if !(opener == "<" || is_first || line_start.ends_with('\n')) {
                continue;
            }
            markdown.push(&text[followed..=start]);
            followed = start + 1;
            let is_quoted = self.section.is_reasoning || markdown.is_quoted();
            let halt = if !is_quoted && (opener == "<" || self.is_forced) {
                let Err(halt) = group::read(candidate, tools, tail, self.is_forced) else {
                    self.emit_text(before.trim_end());
                    (self.streamed, self.section.markdown) = (Some(Streamed::default()), Markdown::default());
                    return candidate;
                };
                halt
            } else if start < shown_until || (opener == "`" && markdown.is_in_fence()) {
                Halt::Mismatch
            } else {
                match group::read_to_end(candidate, tools, tail) {
                    Ok(calls) => {
                        self.emit_text(before.trim_end());
                        self.emit_calls(&calls, Streamed::default());
                        return "";
                    }
                    Err((halt, length)) => {
                        shown_until = start + length;
                        halt
                    }
                }
            };
            if halt == Halt::Unfinished && tail == Tail::Open {
                certain = before.trim_end();
                break;
            }
        }
        self.emit_text(certain);
        &text[certain.len()..]
    }

    /// Passes on what is new in `calls`.
    fn emit_calls(&mut self, calls: &[Written], mut streamed: Streamed) -> Streamed {
        for (count, call) in (1..).zip(calls).skip(streamed.calls.saturating_sub(1)) {
            if count > streamed.calls {
                streamed = Streamed { calls: count, argument_bytes: 0 };
                self.calls += 1;
                self.emit(ChatEvent::Call { index: self.calls - 1, name: call.name.clone() });
            }
            if let Some(new) = call.arguments.get(streamed.argument_bytes..).filter(|new| !new.is_empty()) {
                streamed.argument_bytes += new.len();
                self.emit(ChatEvent::Arguments { index: self.calls - 1, json: new.to_owned() });
            }
        }
        streamed
    }

    /// The white space that sets text apart from a tag before it is no part of it.
    fn emit_text(&mut self, text: &str) {
        self.section.markdown.push(text);
        let Section { is_reasoning, last_character, .. } = self.section;
        let text = if last_character.is_none() && (is_reasoning || self.calls > 0) { text.trim_start() } else { text };
        if let Some(last) = text.chars().next_back() {
            self.section.last_character = Some(last);
            self.emit(if is_reasoning { ChatEvent::Reasoning } else { ChatEvent::Content }(text.to_owned()));
        }
    }

    fn emit(&mut self, event: ChatEvent) {
        self.events.extend((self.calls <= self.max_calls).then_some(event));
    }
}
