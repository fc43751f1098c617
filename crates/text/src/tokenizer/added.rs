//! The tokens that are found by a search for their text, before BPE sees the text.

use std::ops::Range;

use aho_corasick::{AhoCorasick, Input, MatchKind};

use super::invalid;
use crate::Error;

pub(super) struct AddedToken {
    pub id: u32,
    pub text: String,
    pub special: bool,
}

impl AddedToken {
    /// Fine-tunes add plain words and runs of spaces too. Those are vocabulary, and count in any text.
    pub fn is_marker(&self) -> bool {
        self.special || !self.text.chars().all(|character| character.is_alphanumeric() || character.is_whitespace())
    }

    /// Qwen does not call its `<|fim_prefix|>` special, but llama.cpp's converter calls everything of that shape
    /// so. Following it gives a folder and its GGUF the same answer.
    fn is_control(&self) -> bool {
        let is_between = |open, close| self.text.starts_with(open) && self.text.ends_with(close);
        self.special || is_between("<|", "|>") || is_between("<｜", "｜>")
    }
}

pub(super) struct AddedTokens {
    /// Sorted by id, which is also the order of the finder's patterns.
    tokens: Vec<AddedToken>,
    finder: AhoCorasick,
    openers: Vec<char>,
}

impl AddedTokens {
    pub fn new(mut tokens: Vec<AddedToken>) -> Result<Self, Error> {
        tokens.retain(|token| !token.text.is_empty());
        tokens.sort_by_key(|token| token.id);
        let texts = tokens.iter().map(|token| &token.text);
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts).map_err(invalid)?;
        let markers = tokens.iter().filter(|token| token.is_marker());
        let mut openers: Vec<char> = markers.filter_map(|token| token.text.chars().next()).collect();
        openers.sort_unstable();
        openers.dedup();
        Ok(Self { tokens, finder, openers })
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.tokens.iter().find(|token| token.text == text).map(|token| token.id)
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.tokens.binary_search_by_key(&id, |token| token.id).is_ok_and(|index| self.tokens[index].is_control())
    }

    pub fn has_marker(&self, text: &str) -> bool {
        self.finder.find_iter(text).any(|found| self.tokens[found.pattern().as_usize()].is_marker())
    }

    pub fn openers(&self) -> &[char] {
        &self.openers
    }

    /// The first added token in `text[from..]`, passing over markers whose offset `is_marker` rejects.
    pub fn find(&self, text: &str, mut from: usize, is_marker: impl Fn(usize) -> bool) -> Option<(Range<usize>, u32)> {
        loop {
            let found = self.finder.find(Input::new(text).range(from..))?;
            let token = &self.tokens[found.pattern().as_usize()];
            if !token.is_marker() || is_marker(found.start()) {
                return Some((found.range(), token.id));
            }
            from = found.start() + 1;
        }
    }
}
