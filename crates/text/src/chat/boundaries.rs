//! Works out [`Prompt::boundaries`](crate::Prompt::boundaries) from a chat's layout, in one pass over its tokens.

use std::collections::HashSet;

use super::spans::{Layout, Located};
use crate::{Boundary, Role, Tokenizer};

/// The layout counts in tokens.
pub(super) fn find(tokenizer: &Tokenizer, tokens: &[u32], layout: &Layout) -> Vec<(usize, Boundary)> {
    let messages = &layout.messages;
    let system_messages = messages.iter().take_while(|message| message.origin.role == Role::System).count();
    let start_of = |index: usize| Some(start(tokenizer, tokens, messages.get(index)?));
    let mut ends = message_ends(tokenizer, tokens, messages);

    let tools_end = layout.messages_before_tools.and_then(start_of);
    let first_turn = start_of(system_messages);
    let last_system = system_messages.checked_sub(1).map(|index| &messages[index]);
    let system_end = match last_system {
        Some(last) if tools_end == first_turn => Some(last.range.end),
        Some(_) => first_turn,
        // The template may have written a system message of its own.
        None => first_turn.filter(|&turn| tools_end.is_none() && ends.iter().any(|&end| end <= turn)),
    };
    // The marker that closes the system text is only a few tokens before the first turn, which has a boundary already.
    let already_covered = last_system.map_or(0, |last| last.range.end)..=first_turn.unwrap_or(0);
    ends.retain(|end| !already_covered.contains(end));

    let mut boundaries: Vec<_> = ends.into_iter().map(|end| (end, Boundary::MessageEnd)).collect();
    boundaries.extend(tools_end.map(|end| (end, Boundary::ToolsEnd)));
    boundaries.extend(system_end.map(|end| (end, Boundary::SystemEnd)));
    boundaries.retain(|(position, _)| (1..tokens.len()).contains(position));
    boundaries.sort_unstable();
    boundaries.dedup_by_key(|(position, _)| *position);
    boundaries
}

/// The first token that depends on a message. White space at its start may have merged with the template's.
fn start(tokenizer: &Tokenizer, tokens: &[u32], message: &Located) -> usize {
    let ends_with_space = |id: &&u32| tokenizer.token_bytes(**id).last().is_some_and(u8::is_ascii_whitespace);
    let before = tokens[..message.range.start].iter().rev();
    message.range.start - if message.starts_with_space { before.take_while(ends_with_space).count() } else { 0 }
}

/// A message ends after the first control token that follows it, such as `<|im_end|>`, or else with its content. Every
/// other such token ends a message too: one with no content to find it by, such as a turn that only calls a tool.
fn message_ends(tokenizer: &Tokenizer, tokens: &[u32], messages: &[Located]) -> Vec<usize> {
    let (mut closers, mut ends) = (HashSet::new(), Vec::new());
    for (index, message) in messages.iter().enumerate() {
        let next = messages.get(index + 1).map_or(tokens.len(), |next| next.range.start);
        let between = tokens.get(message.range.end..next).unwrap_or_default();
        match between.iter().find(|&&id| tokenizer.is_control(id)) {
            Some(&closer) => _ = closers.insert(closer),
            None => ends.push(message.range.end),
        }
    }
    // There are one or two, so a search is faster than a hash for each token.
    let closers = Vec::from_iter(closers);
    ends.extend(tokens.iter().zip(1..).filter(|(id, _)| closers.contains(id)).map(|(_, end)| end));
    ends
}
