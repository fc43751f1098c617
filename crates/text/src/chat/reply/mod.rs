//! Takes an assistant's turn apart while it is written.

mod call;
mod json;

use std::mem;

use self::call::{Call, Halt, skip};
pub use self::json::JsonNesting;
use crate::reasoning::{END_THINK, Reasoning, THINK};

/// Held text is read again once it has grown by this fraction. At every token, that would take quadratic time.
const REREADING_DIVISOR: usize = 64;

/// A stretch of an assistant's turn. None is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// What the model thinks before it answers.
    Reasoning(String),
    /// What it says.
    Content(String),
    /// The start of a call to the tool of this name.
    Call(String),
    /// JSON text of the latest call's arguments.
    Arguments(String),
}

/// Splits a turn's text into [`Part`]s, which add up to the same however the text is cut.
///
/// ```
/// use skipfill_text::{Part, Reasoning, ReplyParser};
///
/// let mut parser = ReplyParser::new(Reasoning::Absent, vec!["now".to_owned()]);
/// assert_eq!(parser.push("Wait.\n<tool_call>\n{\"name\": \"n"), [Part::Content("Wait.".into())]);
/// assert_eq!(parser.push("ow\", \"arguments\": {}"), [Part::Call("now".into()), Part::Arguments("{}".into())]);
/// ```
#[derive(Clone, Debug)]
pub struct ReplyParser {
    tools: Vec<String>,
    state: State,
    /// Text whose kind is not yet known. It includes white space that a call or the end of reasoning would drop.
    held: String,
    /// The length at which `held` is worth reading again.
    reread_length: usize,
    parts: Vec<Part>,
    /// Whether the reasoning or the content, whichever is being read, has had any text.
    has_text: bool,
    has_reasoned: bool,
    has_called: bool,
    closers: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Opening,
    Reasoning,
    Content,
    Arguments(JsonNesting),
    /// Between the arguments and the brace that ends the call.
    CallEnd,
    Closers,
}

impl ReplyParser {
    /// A parser that knows calls to the `tools` of these names. Anything else is content.
    pub fn new(reasoning: Reasoning, tools: Vec<String>) -> Self {
        let state = match reasoning {
            Reasoning::Absent => State::Content,
            Reasoning::Possible => State::Opening,
            Reasoning::Begun => State::Reasoning,
        };
        let (held, reread_length, parts, has_text, has_reasoned, has_called, closers) = Default::default();
        Self { tools, state, held, reread_length, parts, has_text, has_reasoned, has_called, closers }
    }

    /// Takes more text, and returns parts that are now certain.
    pub fn push(&mut self, text: &str) -> Vec<Part> {
        self.held += text;
        if self.held.len() < self.reread_length { Vec::new() } else { self.advance(false) }
    }

    /// Returns what was held back for a tag or a call that never came.
    pub fn finish(&mut self) -> Vec<Part> {
        self.advance(true)
    }

    fn advance(&mut self, is_last: bool) -> Vec<Part> {
        let held = mem::take(&mut self.held);
        let mut text = held.as_str();
        // Each step takes what it can from the text, and gives the next state unless it needs more.
        while let Some(next) = match self.state {
            State::Opening => Self::opening(&mut text, is_last),
            State::Reasoning => self.reasoning(&mut text, is_last),
            State::Content => self.content(&mut text, is_last),
            State::Arguments(nesting) => self.arguments(&mut text, nesting),
            State::CallEnd => Self::call_end(&mut text),
            State::Closers => self.closers(&mut text, is_last),
        } {
            self.state = next;
        }
        self.held = text.to_owned();
        self.reread_length = text.len() + text.len() / REREADING_DIVISOR;
        mem::take(&mut self.parts)
    }

    fn opening(text: &mut &str, is_last: bool) -> Option<State> {
        match skip(text, THINK) {
            Ok(rest) => {
                *text = rest;
                Some(State::Reasoning)
            }
            Err(Halt::Unfinished) if !is_last => None,
            Err(_) => Some(State::Content),
        }
    }

    fn reasoning(&mut self, text: &mut &str, is_last: bool) -> Option<State> {
        self.has_reasoned = true;
        if let Some((thought, rest)) = text.split_once(END_THINK) {
            self.say(Part::Reasoning, thought.trim_end());
            (*text, self.has_text) = (rest, false);
            return Some(State::Content);
        }
        let begun_tag = text.rfind('<').filter(|&start| !is_last && END_THINK.starts_with(&text[start..]));
        let certain = text[..begun_tag.unwrap_or(text.len())].trim_end();
        self.say(Part::Reasoning, certain);
        *text = &text[certain.len()..];
        None
    }

    fn content(&mut self, text: &mut &str, is_last: bool) -> Option<State> {
        if self.tools.is_empty() {
            self.say(Part::Content, mem::take(text));
            return None;
        }
        let mut certain = if is_last && !self.has_called { *text } else { text.trim_end() };
        for (start, opener) in text.match_indices(['<', '`', '{', '[']) {
            let before = &text[..start];
            // Only tags count within a line, where JSON is more likely quoted than meant.
            if opener == "<" || before.ends_with('\n') || (!self.has_text && before.trim().is_empty()) {
                match call::read(&text[start..], &self.tools) {
                    Ok(call) => {
                        self.say(Part::Content, before.trim_end());
                        return Some(self.call(text, call));
                    }
                    Err(Halt::Unfinished) if !is_last => {
                        certain = before.trim_end();
                        break;
                    }
                    Err(_) => {}
                }
            }
        }
        self.say(Part::Content, certain);
        *text = &text[certain.len()..];
        None
    }

    fn call<'text>(&mut self, text: &mut &'text str, call: Call<'text>) -> State {
        (*text, self.has_called) = (call.rest, true);
        self.closers.extend(call.closers);
        self.parts.push(Part::Call(call.name));
        let Some(arguments) = call.arguments else { return State::Arguments(JsonNesting::default()) };
        self.parts.extend((!arguments.is_empty()).then_some(Part::Arguments(arguments)));
        State::Closers
    }

    fn arguments(&mut self, text: &mut &str, mut nesting: JsonNesting) -> Option<State> {
        let end = nesting.close(text);
        let (arguments, rest) = text.split_at(end.unwrap_or(text.len()));
        self.parts.extend((!arguments.is_empty()).then(|| Part::Arguments(arguments.to_owned())));
        (*text, self.state) = (rest, State::Arguments(nesting));
        end.map(|_| State::CallEnd)
    }

    /// Drops any further keys. A model that forgets the brace goes straight on to a tag or a fence.
    fn call_end(text: &mut &str) -> Option<State> {
        let rest = &text[text.find(['}', '<', '`'])?..];
        *text = rest.strip_prefix('}').unwrap_or(rest);
        Some(State::Closers)
    }

    /// Drops what ends the wrappers, which may first hold more calls.
    fn closers(&mut self, text: &mut &str, is_last: bool) -> Option<State> {
        let Some(&closer) = self.closers.last() else { return Some(State::Content) };
        let halt = match skip(text, closer) {
            Ok(rest) => {
                self.closers.pop();
                *text = rest;
                return Some(State::Closers);
            }
            Err(Halt::Unfinished) => return None,
            Err(Halt::Mismatch) => match call::read(skip(text, ",").unwrap_or(text), &self.tools) {
                Ok(call) => return Some(self.call(text, call)),
                Err(halt) => halt,
            },
        };
        (is_last || halt == Halt::Mismatch).then(|| {
            self.closers.clear();
            State::Content
        })
    }

    /// The white space that sets text apart from a tag before it is no part of it.
    fn say(&mut self, kind: fn(String) -> Part, text: &str) {
        let text = if !self.has_text && (self.has_reasoned || self.has_called) { text.trim_start() } else { text };
        if !text.is_empty() {
            self.has_text = true;
            self.parts.push(kind(text.to_owned()));
        }
    }
}
