//! Looks for secrets in prompts. A conversation sends its whole history with every turn, so the scan remembers what it
//! has lately found clean, and reads only what is new.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use skipfill_cache::{Key, shared_start};
use skipfill_text::{Prompt, SecretMatch, SecretRules, Tokenizer};

const MAX_CONVERSATIONS: usize = 8;

pub(crate) struct SecretScan {
    rules: SecretRules,
    /// Tokens that hold no secret, oldest first. Each has its root, so that the time taken tells no other namespace of it.
    clean: Mutex<VecDeque<(Key, Vec<u32>)>>,
}

impl SecretScan {
    pub fn new(rules: SecretRules) -> Self {
        Self { rules, clean: Mutex::default() }
    }

    /// The first secret in a prompt and its `reply`.
    pub fn find(&self, root: Key, tokenizer: &Tokenizer, prompt: &Prompt, reply: &[u32]) -> Option<SecretMatch> {
        let shared =
            |(key, tokens): &(Key, Vec<u32>)| if *key == root { shared_start(tokens, &prompt.tokens) } else { 0 };
        let known = self.clean().iter().map(shared).max().unwrap_or(0);
        let secret = self.rules.find_after_clean_start(tokenizer, prompt, reply, known);
        let length = secret.as_ref().map_or(usize::MAX, |secret| secret.position).min(prompt.tokens.len());
        if length > known && !prompt.boundaries().is_empty() {
            let mut clean = self.clean();
            // It replaces the earlier turns of its conversation, most of whose text it repeats.
            clean.retain(|earlier| 2 * shared(earlier) < earlier.1.len());
            clean.push_back((root, prompt.tokens[..length].to_vec()));
            if clean.len() > MAX_CONVERSATIONS {
                clean.pop_front();
            }
        }
        secret
    }

    fn clean(&self) -> MutexGuard<'_, VecDeque<(Key, Vec<u32>)>> {
        self.clean.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
