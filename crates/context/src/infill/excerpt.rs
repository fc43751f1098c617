//! Other files and chunks, tokenized once.

use std::sync::{Arc, Mutex, PoisonError};

use blake3::Hash;
use lru::LruCache;
use skipfill_text::{Error, Label, Prompt, Tokenizer};

use super::format::{Format, UNNAMED_FILE};
use super::lines::Lines;
use super::window::line_ends;
use crate::file::{File, tidy};
use crate::private::{holds_private_key, is_private};

/// Room for about two million tokens.
const MAX_BYTES: usize = 16 << 20;

/// Another file, or a chunk of one, ready for a prompt.
pub(super) struct Excerpt {
    /// Covers the path and the tidy text.
    pub id: Hash,
    /// Covers the tidy text alone.
    pub text_id: Hash,
    pub path: String,
    pub text: String,
    pub lines: Lines,
    /// The heading's and the text's.
    pub tokens: Vec<u32>,
    heading_tokens: usize,
    first_line: usize,
}

impl Excerpt {
    /// `None` for a file that is blank or holds credentials.
    fn new(tokenizer: &Tokenizer, format: &Format, file: File) -> Result<Option<Self>, Error> {
        let text = tidy(file.text);
        if text.is_empty() || is_private(file.path) || holds_private_key(&text) {
            return Ok(None);
        }
        let path = if file.path.is_empty() { UNNAMED_FILE } else { file.path };
        let tokens = format.file(tokenizer, path, &text)?;
        let heading_tokens = tokens.iter().position(|&id| line_ends(tokenizer, &[id]) > 0).map_or(0, |last| last + 1);
        // The heading's last token may take in blank lines of the text.
        let first_line = line_ends(tokenizer, &tokens[..heading_tokens]);
        Ok(Some(Self {
            id: digest([path, &text]),
            text_id: digest([&text]),
            lines: Lines::of(&text),
            path: path.to_owned(),
            text,
            tokens,
            heading_tokens,
            first_line,
        }))
    }

    /// Whether all of `other` is a run of this one's lines.
    pub fn holds(&self, other: &Self) -> bool {
        self.text.match_indices(&other.text).any(|(at, _)| at == 0 || self.text[..at].ends_with('\n'))
    }

    /// The prompt's span gets the label `path`.
    pub fn append_to(&self, prompt: &mut Prompt, path: &str) {
        let (heading, text) = self.tokens.split_at(self.heading_tokens);
        prompt.push(heading, Label::Template, false);
        prompt.push(text, Label::File { path: path.to_owned(), first_line: self.first_line }, false);
    }
}

/// The excerpts used most lately, by what was sent. They save time and change no prompt.
pub(super) struct Excerpts(Mutex<Kept>);

struct Kept {
    /// Each with the memory that it takes.
    entries: LruCache<Hash, (Option<Arc<Excerpt>>, usize)>,
    bytes: usize,
}

impl Excerpts {
    pub fn new() -> Self {
        Self(Mutex::new(Kept { entries: LruCache::unbounded(), bytes: 0 }))
    }

    pub fn get(
        &self,
        tokenizer: &Tokenizer,
        format: &Format,
        namespace: &str,
        file: File,
    ) -> Result<Option<Arc<Excerpt>>, Error> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // With the namespace in the key, the time taken tells nobody what another namespace has sent.
        let key = digest([namespace, file.path, file.text]);
        if let Some((excerpt, _)) = lock().entries.get(&key) {
            return Ok(excerpt.clone());
        }
        let excerpt = Excerpt::new(tokenizer, format, file)?.map(Arc::new);
        let contents =
            |excerpt: &Excerpt| size_of_val(&excerpt.tokens[..]) + excerpt.lines.bytes() + excerpt.text.len();
        let bytes = size_of::<Excerpt>() + file.path.len() + excerpt.as_deref().map_or(0, contents);
        if bytes <= MAX_BYTES {
            lock().insert(key, excerpt.clone(), bytes);
        }
        Ok(excerpt)
    }
}

impl Kept {
    fn insert(&mut self, key: Hash, excerpt: Option<Arc<Excerpt>>, bytes: usize) {
        if self.entries.put(key, (excerpt, bytes)).is_none() {
            self.bytes += bytes;
        }
        while self.bytes > MAX_BYTES
            && let Some((_, (_, freed))) = self.entries.pop_lru()
        {
            self.bytes -= freed;
        }
    }
}

fn digest<const COUNT: usize>(parts: [&str; COUNT]) -> Hash {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_lately_used_go_when_memory_is_full() {
        let mut kept = Excerpts::new().0.into_inner().unwrap();
        for name in ["a", "b", "b", "c"] {
            kept.insert(digest([name]), None, MAX_BYTES / 2);
        }
        assert_eq!(["a", "b", "c"].map(|name| kept.entries.contains(&digest([name]))), [false, true, true]);
        assert_eq!(kept.bytes, MAX_BYTES);
    }
}
