//! Finds where a suggestion runs into the text after the cursor.

use super::nesting::{Character, characters};
use crate::cursor::CLOSING_BRACKETS;

/// One repeated line, such as `#[test]`, often begins something new. Two hardly do.
pub(super) const REPEATED_LINES: usize = 2;

/// An offset from which a suggestion repeats the text after the cursor.
pub(super) enum Overlap {
    Certain(usize),
    /// More text may yet show otherwise.
    Possible(usize),
}

/// Where `text` repeats `rest`, the rest of the cursor's line.
pub(super) fn with_line_rest(text: &str, rest: &str, is_whole: bool) -> Option<Overlap> {
    let rest = rest.trim_end();
    let mut starts = characters(text, None).filter(|at| at.is_outer && !is_inside_word(text, at.offset));
    starts.find_map(|Character { offset, .. }| {
        let tail = &text[offset..];
        if !rest.starts_with(tail) {
            (tail.starts_with(rest) && !is_inside_word(tail, rest.len())).then_some(Overlap::Certain(offset))
        } else if is_whole {
            (!is_inside_word(rest, tail.len())).then_some(Overlap::Certain(offset))
        } else {
            Some(Overlap::Possible(offset))
        }
    })
}

/// Where `text`, which continues `line_start`, repeats the `following` lines. Blank lines do not count.
pub(super) fn with_lines(text: &str, line_start: &str, following: &[String], is_whole: bool) -> Option<Overlap> {
    let first = following.first()?;
    let only_closes = first.trim_start().starts_with(CLOSING_BRACKETS);
    let following = if only_closes { &following[..1] } else { following };
    let first_lines = [line_start, text].concat();
    let mut starts = characters(text, None).filter(|at| at.character == '\n' && at.is_outer);
    // The cursor's own line is often the start of one much like the next, so only all of it counts.
    let is_own_line_cut_short = is_whole && !text.contains('\n') && first_lines.trim_end() != first;
    let own_line = repeats(&first_lines, following, is_whole, 0).filter(|_| !is_own_line_cut_short);
    own_line
        .or_else(|| starts.find_map(|Character { offset, .. }| repeats(&text[offset..], following, is_whole, offset)))
}

fn repeats(text: &str, following: &[String], is_whole: bool, offset: usize) -> Option<Overlap> {
    let mut lines = text.split_inclusive('\n').filter(|line| !line.trim().is_empty());
    for expected in following {
        match lines.next() {
            Some(line) if line.ends_with('\n') && line.trim_end() == expected => {}
            Some(line) if line.ends_with('\n') || !expected.starts_with(line.trim_end()) => return None,
            _ if is_whole => break,
            _ => return Some(Overlap::Possible(offset)),
        }
    }
    Some(Overlap::Certain(offset))
}

fn is_inside_word(text: &str, offset: usize) -> bool {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    text[..offset].ends_with(is_word) && text[offset..].starts_with(is_word)
}
