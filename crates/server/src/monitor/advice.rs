//! Tells the user, once, that an editor's prompts would stay cached under `/editor`.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use skipfill_engine::{CacheUse, Miss};

/// A keystroke that stays cached computes a few tokens, and one that misses computes its whole suffix.
const MISS_TOKENS: usize = 32;
const MISSES_IN_A_ROW: usize = 8;

pub(super) struct EditorAdvice {
    misses: AtomicUsize,
    given: Once,
}

impl EditorAdvice {
    pub fn new() -> Self {
        Self { misses: AtomicUsize::new(0), given: Once::new() }
    }

    /// Counts a fill-in-the-middle prompt that the plain `route` computed as it was sent.
    pub fn observe(&self, route: &str, cache: &CacheUse) {
        if cache.computed < MISS_TOKENS || matches!(cache.miss, Some(Miss::Bypassed)) {
            self.misses.store(0, Relaxed);
        } else if self.misses.fetch_add(1, Relaxed) + 1 >= MISSES_IN_A_ROW {
            self.given.call_once(|| {
                tracing::warn!(
                    "fill-in-the-middle prompts to {route} keep missing the cache: \
                     set the editor's URL to use /editor{route}, where a keystroke computes a few tokens"
                );
            });
        }
    }
}
