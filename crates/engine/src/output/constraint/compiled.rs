//! The grammars that were compiled lately. A request with `n` choices, or an agent with its tools, sends the same one
//! many times.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::Matcher;
use llguidance::toktrie::SimpleVob as Mask;
use lru::LruCache;
use skipfill_cache::Key;

use super::grammar::Grammar;

/// The largest grammar takes some tens of megabytes.
const MAX_GRAMMARS: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// What the grammar says of the next token.
#[derive(Clone, Default)]
pub(super) struct Next {
    pub mask: Mask,
    pub forced: Vec<u32>,
    /// Whether the text so far is complete under the grammar.
    pub is_satisfied: bool,
}

/// A grammar's matcher before the first token. It is locked while it is compiled, so that others wait for it.
pub(super) type Slot = Arc<Mutex<Option<(Matcher, Next)>>>;

pub(super) struct Compiled(Mutex<LruCache<(Key, blake3::Hash), Slot>>);

impl Compiled {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_GRAMMARS)))
    }

    /// Each `scope` has its own, so that the time taken tells nobody what another namespace has sent.
    pub fn slot(&self, scope: Key, grammar: &Grammar) -> Slot {
        let key = (scope, grammar.digest());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(key, Slot::default).clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_same_text_in_the_same_scope_shares_a_slot() {
        let (compiled, [ours, theirs]) = (Compiled::new(), [[1; 32], [2; 32]].map(Key::from_bytes));
        let slot = |scope, properties| compiled.slot(scope, &Grammar::json_schema(json!({ "properties": properties })));
        let first = slot(ours, json!({ "a": {}, "b": {} }));
        assert!(Arc::ptr_eq(&first, &slot(ours, json!({ "a": {}, "b": {} }))));
        assert!(!Arc::ptr_eq(&first, &slot(theirs, json!({ "a": {}, "b": {} }))));
        // These are equal as JSON, but a reply has its properties in the schema's order.
        assert!(!Arc::ptr_eq(&first, &slot(ours, json!({ "b": {}, "a": {} }))));
    }
}
