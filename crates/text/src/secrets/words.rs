//! Words and patterns over bytes, since tokens need not spell whole characters.

use regex::bytes::{Regex, RegexBuilder};

use crate::one_line;

/// The words of `db_pass`, `dbPass` or `db-pass`.
pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    parts.flat_map(|part| part.chunk_by(|one, next| !(one.is_ascii_lowercase() && next.is_ascii_uppercase())))
}

/// Whether `list`, in which spaces part the words, has `word` in any case.
pub(super) fn is_among(word: &[u8], list: &str) -> bool {
    list.as_bytes().split(|&byte| byte == b' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// Classes such as `\w` are ASCII.
pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(pattern).unicode(false).build().map_err(one_line)
}

/// For a pattern of our own.
pub(super) fn pattern(pattern: &str) -> Regex {
    compile(pattern).expect("it is valid")
}
