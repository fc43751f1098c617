//! Finds each message, and the tools, in a rendered prompt.
//!
//! A search for the content could hit the template's own words or an earlier message, and would miss content that
//! the template trimmed or cut. So the chat is rendered once more, with a numbered tag after the last visible character
//! of each message. The content is then matched backwards from where its tag came out.

use std::ops::Range;

use serde_json::Value;

use super::adapt::Origin;
use super::input::Chat;
use super::jinja::Jinja;
use super::sentinels::{NOT_TAG, TAG};
use crate::{Error, Label, Message, Prompt, Tokenizer};

/// The number in the tag that follows the last tool's name. No message has it.
const TOOLS: usize = usize::MAX;

/// Where the parts of a chat stand in its prompt.
pub(super) struct Layout {
    /// In the order of the prompt. A message that is blank, or that the template leaves out, is missing.
    pub messages: Vec<Located>,
    /// How many of those come before the tools, if the template shows any.
    pub messages_before_tools: Option<usize>,
}

pub(super) struct Located {
    /// Its content: bytes at first, and tokens after [`Layout::count_in_tokens`].
    pub range: Range<usize>,
    pub origin: Origin,
    /// Whether the content starts with white space, which the range leaves out.
    pub starts_with_space: bool,
}

impl Layout {
    /// The layout of `text`, which is the rendering of `chat`. `origins` has an entry for each message.
    pub fn of(jinja: &Jinja, chat: Chat, origins: &[Origin], text: &str) -> Self {
        let (tags, untagged_length) = tags(jinja, chat);
        let mut layout = Self { messages: Vec::new(), messages_before_tools: None };
        for (number, end) in tags {
            if number == TOOLS {
                layout.messages_before_tools = Some(layout.messages.len());
            }
            let Some((message, &origin)) = chat.messages.get(number).zip(origins.get(number)) else { continue };
            let content = message.content[origin.added_bytes..].trim_end();
            let done = layout.messages.last().map_or(0, |previous| previous.range.end);
            // If a tag changed one of the template's decisions, offsets after it are right when counted from the end.
            let from_end = text.len().saturating_sub(untagged_length - end);
            let candidates = [from_end, end].into_iter().filter_map(|end| {
                let shown = common_suffix(text.get(done..end)?, content).trim_start();
                (!shown.is_empty()).then(|| end - shown.len()..end)
            });
            if let Some(range) = candidates.max_by_key(Range::len) {
                let starts_with_space = content.starts_with(char::is_whitespace);
                layout.messages.push(Located { range, origin, starts_with_space });
            }
        }
        layout
    }

    /// Turns the byte ranges of `text` into ranges of its `tokens`. A token that is partly a message's counts as the
    /// message's.
    pub fn count_in_tokens(&mut self, tokenizer: &Tokenizer, tokens: &[u32], text: &str) -> Result<(), Error> {
        let (decoded, offsets) = tokenizer.bytes_and_offsets(tokens);
        let is_normalized = decoded == text.as_bytes();
        // Tokens hold the normalized text. If that differs, its offsets can only be had by encoding.
        let (mut done, mut normalized_done) = (0, 0);
        let mut normalized = |offset: usize| {
            if is_normalized {
                return Ok(offset);
            }
            let tokens = tokenizer.encode_raw(&text[done..offset])?;
            normalized_done += tokens.iter().map(|&id| tokenizer.token_bytes(id).len()).sum::<usize>();
            done = offset;
            Ok::<_, Error>(normalized_done)
        };
        for Located { range, .. } in &mut self.messages {
            let (start, end) = (normalized(range.start)?, normalized(range.end)?);
            let first = offsets[1..].partition_point(|&token_end| token_end <= start);
            *range = first..offsets[..tokens.len()].partition_point(|&token_start| token_start < end);
        }
        Ok(())
    }

    /// The prompt of these tokens, with a span for each message.
    pub fn label(&self, tokens: Vec<u32>) -> Prompt {
        let mut prompt = Prompt { tokens, ..Prompt::default() };
        for Located { range, origin: Origin { index, role, .. }, .. } in &self.messages {
            prompt.label_up_to(range.start, Label::Template);
            prompt.label_up_to(range.end, Label::Message { index: *index, role: *role });
        }
        prompt.label_up_to(prompt.tokens.len(), Label::Template);
        prompt
    }
}

/// Each tag's number and its offset in the rendering without tags, and then the length of that rendering.
fn tags(jinja: &Jinja, chat: Chat) -> (Vec<(usize, usize)>, usize) {
    let messages: &Vec<_> = &chat.messages.iter().enumerate().map(tag_message).collect();
    let mut tools = chat.tools.to_vec();
    if let Some(tool) = tools.last_mut() {
        let pointer = if tool.get("function").is_some() { "/function/name" } else { "/name" };
        if let Some(Value::String(name)) = tool.pointer_mut(pointer) {
            *name += &tag(TOOLS);
        }
    }
    // A layout never changes a reply, so a template that fails on the tags must not fail the request.
    let tagged = jinja.render(Chat { messages, tools: &tools, ..chat }).unwrap_or_default();
    let (mut tags, mut length, mut parts) = (Vec::new(), 0, tagged.split(TAG));
    while let Some(between_tags) = parts.next() {
        length += between_tags.len();
        tags.extend(parts.next().and_then(|number| number.parse().ok()).map(|number| (number, length)));
    }
    (tags, length)
}

fn tag_message((number, message): (usize, &Message)) -> Message {
    let mut content = message.content.replace(TAG, NOT_TAG);
    let end = content.trim_end().len();
    if end > 0 {
        content.insert_str(end, &tag(number));
    }
    Message { role: message.role, content, details: message.details.clone() }
}

fn tag(number: usize) -> String {
    format!("{TAG}{number}{TAG}")
}

fn common_suffix<'a>(text: &'a str, other: &str) -> &'a str {
    let length = text.bytes().rev().zip(other.bytes().rev()).take_while(|(left, right)| left == right).count();
    &text[text.ceil_char_boundary(text.len() - length)..]
}
