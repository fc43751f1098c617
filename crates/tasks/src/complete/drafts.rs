//! Text beyond the prompt that a suggestion is likely to repeat. Speculation tries it, so it changes only the time.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;
#[cfg(feature = "repo")]
use skipfill_context::repo::{Repo, Selection};

const MAX_CALLERS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// So many of the prompt's last tokens are kept before a suggestion, so that prompt lookup finds it again.
const LEAD_IN: usize = 8;

/// Callers share no drafts, so the speed of a reply reveals nothing about another caller's text.
pub(super) struct DraftsByCaller(Mutex<LruCache<String, DraftSources>>);

#[derive(Clone, Default)]
pub(super) struct DraftSources(Arc<Mutex<Texts>>);

#[derive(Default)]
struct Texts {
    /// The files from which `repository` was made.
    #[cfg(feature = "repo")]
    selection: Option<Arc<Selection>>,
    repository: Vec<u32>,
    suggestion: Vec<u32>,
}

/// Collects a suggestion's tokens, which become its caller's previous suggestion when it ends or is cancelled.
pub(super) struct SuggestionLog {
    draft_sources: DraftSources,
    lead_in: Vec<u32>,
    pub tokens: Vec<u32>,
}

impl DraftsByCaller {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_CALLERS)))
    }

    pub fn of(&self, caller: &str) -> DraftSources {
        lock(&self.0).get_or_insert_ref(caller, DraftSources::default).clone()
    }
}

impl DraftSources {
    /// Keeps the text that the prompt shows only in part: the files behind its outlines, and the current file.
    #[cfg(feature = "repo")]
    pub fn follow(&self, repo: &Repo, selection: &Arc<Selection>, tokenizer: &skipfill_text::Tokenizer) {
        /// The engine searches all of it for every suggestion.
        const MAX_REPOSITORY_BYTES: usize = 32 << 10;
        let mut texts = lock(&self.0);
        if texts.selection.as_ref().is_some_and(|known| Arc::ptr_eq(known, selection)) {
            return;
        }
        let outlined = selection.files.iter().filter(|file| file.is_outline).map(|file| &file.path);
        let text: String = selection.path.iter().chain(outlined).filter_map(|path| repo.text(path)).collect();
        let text = &text[..text.floor_char_boundary(MAX_REPOSITORY_BYTES)];
        (texts.selection, texts.repository) =
            (Some(selection.clone()), tokenizer.encode_text(text).unwrap_or_default());
    }

    pub fn drafts(&self) -> [Vec<u32>; 2] {
        let texts = lock(&self.0);
        [texts.repository.clone(), texts.suggestion.clone()]
    }

    pub fn log_suggestion(&self, prompt: &[u32]) -> SuggestionLog {
        let lead_in = prompt[prompt.len().saturating_sub(LEAD_IN)..].to_vec();
        SuggestionLog { draft_sources: self.clone(), lead_in, tokens: Vec::new() }
    }
}

impl Drop for SuggestionLog {
    fn drop(&mut self) {
        if !self.tokens.is_empty() {
            lock(&self.draft_sources.0).suggestion = [&self.lead_in[..], &self.tokens].concat();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_drafts_from_its_own_last_suggestion() {
        let drafts = DraftsByCaller::new();
        let prompt: Vec<u32> = (0..10).collect();
        drafts.of("one").log_suggestion(&prompt).tokens.extend([20, 21]);
        // A request that was cancelled before its first token replaces nothing.
        drop(drafts.of("one").log_suggestion(&[30]));
        assert_eq!(drafts.of("one").drafts().concat(), [2, 3, 4, 5, 6, 7, 8, 9, 20, 21]);
        assert!(drafts.of("other").drafts().concat().is_empty());
    }
}
