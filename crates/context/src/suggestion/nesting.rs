//! Follows the brackets and strings that a suggestion opens. It knows no language, so it is a good guess.

use crate::cursor::{CLOSING_BRACKETS, QUOTES};

/// A character of a suggestion.
#[derive(Clone, Copy)]
pub(super) struct Character {
    pub offset: usize,
    pub character: char,
    /// Whether all that the suggestion opened before it is closed again.
    pub is_outer: bool,
    /// Whether it closes a bracket or a string that was open at the cursor.
    pub closes_outer: bool,
}

/// The characters of `text`, which begins inside a string if there is an `outer_quote`.
pub(super) fn characters(text: &str, outer_quote: Option<char>) -> impl Iterator<Item = Character> {
    let (mut depth, mut quote, mut is_escaped, mut previous) = (0_usize, None, false, ' ');
    text.char_indices().map(move |(offset, character)| {
        let is_outer = depth == 0 && quote.is_none();
        let mut closes_outer = false;
        match character {
            // An apostrophe in a comment must not hide the lines after it.
            '\n' => quote = None,
            _ if is_escaped => {}
            _ if outer_quote.is_some() => closes_outer = outer_quote == Some(character),
            _ if quote.is_some() => quote = quote.filter(|&open| open != character),
            // As in `don't` and `&'a`.
            '\'' if previous.is_alphanumeric() || matches!(previous, '&' | '<') => {}
            _ if QUOTES.contains(&character) => quote = Some(character),
            '(' | '[' | '{' => depth += 1,
            _ if CLOSING_BRACKETS.contains(&character) => (closes_outer, depth) = (depth == 0, depth.saturating_sub(1)),
            _ => {}
        }
        (is_escaped, previous) = (character == '\\' && !is_escaped, character);
        Character { offset, character, is_outer, closes_outer }
    })
}
