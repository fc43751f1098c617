//! The tokens on each side of the cursor, and the places at which they may be cut.

use skipfill_text::{Error, Tokenizer};

use crate::file::clean;

/// The model sees at least this many tokens before the cursor, where the file has them.
pub(super) const MIN_BEFORE: usize = 768;
/// A kept start lets the window grow to this. On recorded typing, twice as much saved nothing.
pub(super) const MAX_BEFORE: usize = 2048;
/// Every move of the cursor computes the suffix again, so it is cut at the token and not at a line end.
const AFTER: usize = 254;
/// Each healed token costs a decode step, and in scripts without spaces one piece is a whole clause.
const MAX_HEALED: usize = 3;
/// How far back a line's start is looked for.
const LINE_REACH: usize = 64;
/// Tokens next to a cut in the text may differ from the whole file's, so this many are left unused.
const MARGIN: usize = 64;
/// A first guess at how much text to encode, generous for source code.
const BYTES_PER_TOKEN: usize = 6;

/// The end of the text before the cursor.
pub(super) struct Before<'a> {
    tokenizer: &'a Tokenizer,
    pub text: String,
    /// They spell `text`, less `healed`.
    pub tokens: Vec<u32>,
    pub healed: String,
}

impl<'a> Before<'a> {
    pub fn new(tokenizer: &'a Tokenizer, before: &str) -> Result<Self, Error> {
        let tail = |bytes: usize| &before[before.floor_char_boundary(before.len().saturating_sub(bytes))..];
        let (text, tokens) = encode_enough(tokenizer, MAX_BEFORE, before.len(), tail)?;
        Ok(Self { tokenizer, text, tokens, healed: String::new() })
    }

    /// Takes off the tokens that the next character could change, leaving at least `keep`. A model that is shown
    /// half a word as a whole token takes the word for finished.
    pub fn heal(&mut self, keep: usize) -> Result<(), Error> {
        let (piece, count) = (self.tokenizer.last_piece_length(&self.text)?, self.tokens.len());
        let bytes_from = |start: usize| self.tokens[start..].iter().map(|&id| self.tokenizer.token_bytes(id).len());
        let mut starts = count.saturating_sub(MAX_HEALED).max(keep)..count;
        if let Some(start) = starts.find(|&start| bytes_from(start).sum::<usize>() <= piece && self.can_cut(start)) {
            self.healed = self.tokenizer.decode(&self.tokens.split_off(start));
        }
        Ok(())
    }

    /// Whether the first half of this text lies in what `earlier` spell, and not at their start.
    pub fn starts_within(&self, earlier: &[u32]) -> bool {
        let half = self.tokenizer.decode(&self.tokens[..self.cut_from(self.tokens.len() / 2)]);
        self.tokenizer.decode(earlier).find(&half).is_some_and(|at| at > 0)
    }

    /// The latest start that leaves the model enough.
    pub fn latest_start(&self) -> usize {
        self.cut_up_to(self.tokens.len().saturating_sub(MIN_BEFORE))
    }

    /// The start of the line that holds token `index`, or of its character if that line begins far back or before
    /// `earliest`.
    pub fn line_start(&self, index: usize, earliest: usize) -> usize {
        let starts_line = |&at: &usize| at == 0 || self.tokenizer.token_bytes(self.tokens[at - 1]).ends_with(b"\n");
        let reach = index.saturating_sub(LINE_REACH).max(earliest);
        (reach..=index).rev().find(starts_line).unwrap_or_else(|| self.cut_up_to(index))
    }

    /// The first place from `index` on that is between characters.
    pub fn cut_from(&self, index: usize) -> usize {
        (index..self.tokens.len()).find(|&at| self.can_cut(at)).unwrap_or(self.tokens.len())
    }

    fn cut_up_to(&self, index: usize) -> usize {
        (0..=index).rev().find(|&at| self.can_cut(at)).unwrap_or(0)
    }

    fn can_cut(&self, index: usize) -> bool {
        self.tokens.get(index).is_none_or(|&id| starts_character(self.tokenizer, id))
    }
}

/// The start of the text after the cursor.
#[derive(Default)]
pub(super) struct After {
    pub text: String,
    /// They spell a start of `text`.
    pub tokens: Vec<u32>,
    /// How many of them there are up to each line end.
    line_ends: Vec<usize>,
}

impl After {
    pub fn new(tokenizer: &Tokenizer, after: &str) -> Result<Self, Error> {
        let head = |bytes: usize| &after[..after.ceil_char_boundary(bytes)];
        let (text, mut tokens) = encode_enough(tokenizer, AFTER, after.len(), head)?;
        if let Some(end) = (AFTER..tokens.len()).find(|&at| starts_character(tokenizer, tokens[at])) {
            tokens.truncate(end);
        }
        let ends_line = |&count: &usize| tokenizer.token_bytes(tokens[count - 1]).ends_with(b"\n");
        let line_ends = (1..=tokens.len()).filter(ends_line).collect();
        Ok(Self { text, tokens, line_ends })
    }

    /// The fewest tokens that may stand for a suffix whose end the client moves.
    pub fn least_shown(&self) -> usize {
        self.tokens.len() - self.tokens.len() / 3
    }

    /// How many tokens are left without the lines in the last eighth, or all if that would be too few.
    pub fn without_last_lines(&self) -> usize {
        let wanted = self.least_shown()..=self.tokens.len() - self.tokens.len() / 8;
        self.line_ends.iter().copied().rfind(|count| wanted.contains(count)).unwrap_or(self.tokens.len())
    }
}

/// Encodes ever larger `part`s of a text of `length` bytes until there are `wanted` tokens, so that a file's size
/// does not matter.
fn encode_enough<'a>(
    tokenizer: &Tokenizer,
    wanted: usize,
    length: usize,
    part: impl Fn(usize) -> &'a str,
) -> Result<(String, Vec<u32>), Error> {
    let mut bytes = wanted * BYTES_PER_TOKEN;
    loop {
        let text = clean(part(bytes));
        let tokens = tokenizer.encode_text(&text)?;
        if bytes >= length || tokens.len() >= wanted + MARGIN {
            return Ok((text, tokens));
        }
        bytes *= 2;
    }
}

fn starts_character(tokenizer: &Tokenizer, id: u32) -> bool {
    !matches!(tokenizer.token_bytes(id), [0x80..0xC0, ..])
}

/// How many line ends `tokens` spell.
pub(super) fn line_ends(tokenizer: &Tokenizer, tokens: &[u32]) -> usize {
    tokens.iter().flat_map(|&id| tokenizer.token_bytes(id)).filter(|&&byte| byte == b'\n').count()
}
