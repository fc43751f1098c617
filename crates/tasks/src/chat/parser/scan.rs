//! Matching words in a reply that may still grow.

/// Why a text is not known to match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    /// It matches as far as it goes.
    Unfinished,
    Mismatch,
}

/// What comes after the text that has arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tail {
    /// The model is still writing.
    Open,
    /// The model has finished its turn.
    Ended,
    /// A limit or the caller stopped the model, which might have gone on.
    Cut,
}

/// A call, as far as it has been written.
pub(super) struct Written<'text> {
    pub name: String,
    /// The JSON that is certain. Reading the same call in a longer text only appends to it.
    pub arguments: String,
    /// The text after the call, once that has ended.
    pub rest: Option<&'text str>,
}

/// What follows `word`, which may come after white space.
pub(super) fn skip<'text>(text: &'text str, word: &str) -> Result<&'text str, Halt> {
    let text = text.trim_start();
    text.strip_prefix(word).ok_or(if word.starts_with(text) { Halt::Unfinished } else { Halt::Mismatch })
}

/// The index of the first of `words` that `text` starts with, and what follows it.
pub(super) fn one_of(text: &str, words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(usize, &str), Halt> {
    let (text, mut halt) = (text.trim_start(), Halt::Mismatch);
    for (index, word) in words.into_iter().enumerate() {
        match skip(text, word.as_ref()) {
            Ok(rest) => return Ok((index, rest)),
            Err(Halt::Unfinished) => halt = Halt::Unfinished,
            Err(Halt::Mismatch) => {}
        }
    }
    Err(halt)
}
