//! What the disk and the shared store both know of a snapshot: the state of a model's recurrent layers at one position.

use std::iter;

use crate::Key;

/// Why a snapshot is stored, which decides how long it stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotKind {
    /// Several prompts part here, as at the end of a system text. It stays until it is evicted.
    Shared,
    /// A conversation's next turn starts here. That turn's snapshots replace it.
    Conversation {
        /// How many tokens the next prompt is sure to repeat: those up to the end of this prompt's last message. The
        /// snapshot itself may lie in a reply that comes back altered.
        turn: usize,
    },
}

/// A snapshot that a store has read and verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// How many tokens come before it.
    pub position: usize,
    /// The bytes that were written.
    pub payload: Vec<u8>,
}

/// The key of a snapshot at any position of one sequence.
pub(crate) struct SnapshotKeys<'a> {
    tokens: &'a [u32],
    block_size: usize,
    /// The root, then the key of each whole block.
    parents: Vec<Key>,
}

impl<'a> SnapshotKeys<'a> {
    pub fn new(root: Key, tokens: &'a [u32], block_size: usize) -> Self {
        Self { tokens, block_size, parents: iter::once(root).chain(root.chain(tokens, block_size)).collect() }
    }

    /// The key of the last whole block before `position`, or the root.
    pub fn parent(&self, position: usize) -> Key {
        self.parents[position / self.block_size]
    }

    /// `None` past the end of the sequence.
    pub fn at(&self, position: usize) -> Option<Key> {
        let tail = self.tokens.get(position - position % self.block_size..position)?;
        Some(self.parent(position).snapshot(tail))
    }

    /// The key at the end of the sequence.
    pub fn last(&self) -> Key {
        self.at(self.tokens.len()).expect("the end is a position")
    }
}
