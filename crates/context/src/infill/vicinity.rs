//! The places to which a cursor most often moves next.

use super::window::MAX_BEFORE;
use crate::cursor::{CLOSING_BRACKETS, QUOTES};
use crate::file::clean;
use crate::{Cursor, InfillRequest};

/// On each side of the cursor. It holds the longest window at eight bytes a token.
const MAX_BYTES: usize = 8 * MAX_BEFORE;

/// What [`Assembler::guesses`](crate::Assembler::guesses) needs of a request after the request has gone.
#[derive(Clone, Debug)]
pub struct Vicinity {
    pub(super) namespace: String,
    pub(super) max_tokens: usize,
    /// All that the prompt has before its window.
    pub(super) head: Vec<u32>,
    text: String,
    cursor: usize,
}

impl Vicinity {
    pub(super) fn new(request: &InfillRequest, head: &[u32]) -> Self {
        let Cursor { before, after } = request.cursor;
        let before = clean(&before[before.ceil_char_boundary(before.len().saturating_sub(MAX_BYTES))..]);
        let after = clean(&after[..after.floor_char_boundary(MAX_BYTES)]);
        let (namespace, max_tokens, cursor) = (request.namespace.to_owned(), request.max_tokens, before.len());
        Self { namespace, max_tokens, head: head.to_vec(), text: before + &after, cursor }
    }

    /// The likeliest first. Enter and accepting a suggestion are not among them, since both keep the suffix.
    pub(super) fn next_places(&self) -> Vec<Cursor<'_>> {
        let (text, cursor) = (self.text.as_str(), self.cursor);
        let line_end = |from: usize| text[from..].find('\n').map_or(text.len(), |length| from + length);
        let (end_above, end) = (text[..cursor].rfind('\n'), line_end(cursor));
        let is_word = |character: char| character.is_alphanumeric() || character == '_';
        let is_closer = |character: char| CLOSING_BRACKETS.contains(&character) || QUOTES.contains(&character);

        let before_closer = text[..cursor].strip_suffix(is_closer).map(str::len);
        let past_word = text[cursor..end].trim_start_matches(|character| !is_word(character));
        let word_end = (!past_word.is_empty()).then(|| end - past_word.trim_start_matches(is_word).len());
        let before_terminator = text[..end].trim_end_matches([';', ',', '{', ' ']).len();
        let end_below = (end < text.len()).then(|| line_end(end + 1));

        let mut places = vec![cursor];
        for place in [before_closer, word_end, Some(before_terminator), end_above, Some(end), end_below] {
            places.extend(place.filter(|place| !places.contains(place)));
        }
        places[1..].iter().map(|&place| Cursor::between(&text[..place], &text[place..])).collect()
    }
}
