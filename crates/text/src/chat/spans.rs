//! Finds each message in a rendered prompt.
//!
//! A search for the content could hit the template's own words or an earlier message, and would miss content that
//! the template trimmed or cut. So the messages are rendered again, each with a numbered tag after its last visible
//! character. From the tag's place, the content is matched backwards.

use std::ops::Range;

use super::jinja::Jinja;
use super::{Chat, Message};
use crate::{Error, Label, Prompt, Tokenizer};

/// Encloses a tag's number. Both are noncharacters of one length, so replacing it in a message moves nothing.
pub(super) const TAG: char = '\u{FDD1}';
const NOT_TAG: &str = "\u{FDD2}";

/// The byte ranges of the messages in `text`, their plain rendering, in ascending order.
pub(super) fn locate(jinja: &Jinja, chat: Chat, text: &str) -> Vec<(Range<usize>, Label)> {
    let messages = chat.messages;
    let tagged: Vec<Message> = messages.iter().enumerate().map(|(index, message)| tag(index, message)).collect();
    // Labels only explain a prompt, so a template that balks at the tags must not fail the request.
    let tagged = jinja.render(Chat { messages: &tagged, ..chat }).unwrap_or_default();
    let mut ends = Vec::new();
    let mut untagged_length = 0;
    let mut parts = tagged.split(TAG);
    while let Some(run) = parts.next() {
        untagged_length += run.len();
        ends.extend(parts.next().and_then(|number| number.parse().ok()).map(|index: usize| (index, untagged_length)));
    }

    let mut found = Vec::new();
    let mut done = 0;
    for (index, end) in ends {
        let Some(message) = messages.get(index) else { continue };
        // If a tag changed one of the template's decisions, places after it are right when counted from the end.
        let from_end = text.len().saturating_sub(untagged_length - end);
        let candidates = [from_end, end].into_iter().filter_map(|end| {
            let shown = common_suffix(text.get(done..end)?, message.content.trim_end()).trim_start();
            (!shown.is_empty()).then(|| end - shown.len()..end)
        });
        if let Some(range) = candidates.max_by_key(Range::len) {
            done = range.end;
            found.push((range, Label::Message { index, role: message.role }));
        }
    }
    found
}

fn tag(index: usize, message: &Message) -> Message {
    let mut content = message.content.replace(TAG, NOT_TAG);
    let end = content.trim_end().len();
    if end > 0 {
        content.insert_str(end, &format!("{TAG}{index}{TAG}"));
    }
    Message { role: message.role, content, details: message.details.clone() }
}

fn common_suffix<'a>(text: &'a str, other: &str) -> &'a str {
    let length = text.bytes().rev().zip(other.bytes().rev()).take_while(|(left, right)| left == right).count();
    &text[text.ceil_char_boundary(text.len() - length)..]
}

/// Turns byte ranges of `text` into spans of its `tokens`. A token that is partly a message's counts as the message's.
pub(super) fn label(
    tokenizer: &Tokenizer,
    tokens: Vec<u32>,
    text: &str,
    ranges: Vec<(Range<usize>, Label)>,
) -> Result<Prompt, Error> {
    let length = |&id: &u32| tokenizer.token_bytes(id).len();
    let (_, bounds) = tokenizer.spell(&tokens);
    // Tokens spell the normalized text, whose offsets can only be had by encoding.
    let (mut done, mut spelled) = (0, 0);
    let mut spelled_up_to = |offset: usize| {
        spelled += tokenizer.encode_raw(&text[done..offset])?.iter().map(length).sum::<usize>();
        done = offset;
        Ok::<_, Error>(spelled)
    };

    let count = tokens.len();
    let mut prompt = Prompt { tokens, ..Prompt::default() };
    for (range, label) in ranges {
        let (start, end) = (spelled_up_to(range.start)?, spelled_up_to(range.end)?);
        prompt.label_up_to(bounds[1..].partition_point(|&token_end| token_end <= start), Label::Template);
        prompt.label_up_to(bounds[..count].partition_point(|&token_start| token_start < end), label);
    }
    prompt.label_up_to(count, Label::Template);
    Ok(prompt)
}
