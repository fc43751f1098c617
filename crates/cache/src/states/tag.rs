//! What names a state in memory.

use std::rc::Rc;

use crate::Key;

/// Why a state stays in memory after its sequence has moved on, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retention {
    /// It does not.
    Transient,
    /// It lies within a prompt, in case the text after it changes.
    Spaced,
    /// It lies at the end of a prompt or in a reply, where the next request is likely to go on.
    Tail,
    /// Many prompts part here. It is never thinned out, though it may be evicted.
    Pinned,
}

/// Says after which tokens a state was taken.
#[derive(Clone)]
pub(crate) struct Tag {
    /// The key of the last whole block before it.
    pub parent: Key,
    /// The tokens after that block.
    pub tail: Rc<[u32]>,
    pub position: usize,
    pub retention: Retention,
}

impl Tag {
    pub fn is_at(&self, parent: Key, tail: &[u32]) -> bool {
        self.parent == parent && *self.tail == *tail
    }
}

/// A sequence's tokens, with the root's key and the key of each whole block.
pub(crate) struct Lineage<'a> {
    pub tokens: &'a [u32],
    pub keys: Vec<Key>,
    pub block_size: usize,
}

impl Lineage<'_> {
    /// Whether a state was taken after some of these tokens.
    pub fn has(&self, tag: &Tag) -> bool {
        let block = tag.position / self.block_size;
        self.tokens.get(block * self.block_size..tag.position).is_some_and(|tail| tag.is_at(self.keys[block], tail))
    }
}
