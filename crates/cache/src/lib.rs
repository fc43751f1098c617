//! The index of skipfill's prefix cache: which numbered block holds the KV cache of which tokens. It sees no tensors.
//!
//! A sequence takes a [`Lease`], reuses what it can, grows, computes the rest and commits it:
//!
//! ```
//! use skipfill_cache::{Cache, Key};
//!
//! let cache = Cache::new(8, 4);
//! let root = Key::root(&[0; 32], "example", 4);
//! let mut first = cache.lease(Some(root));
//! assert!(first.grow(7));
//! first.commit(&[1, 2, 3, 4, 5, 6, 7]);
//! drop(first);
//!
//! let mut second = cache.lease(Some(root));
//! second.reuse(&[1, 2, 3, 4, 5, 6, 9], |_from, _to| Ok::<_, ()>(())).unwrap();
//! assert_eq!(second.position(), 6);
//! ```

mod budget;
pub mod disk;
mod evicted;
mod host_slots;
mod index;
mod key;
mod lease;
pub mod lower;
#[cfg(feature = "shared")]
pub mod shared;
mod siblings;
mod snapshot;

use std::{cell::RefCell, rc::Rc};

pub use budget::Budget;
pub use host_slots::Transfer;
pub use index::Ending;
use index::Index;
pub use key::Key;
pub use lease::{Lease, Spill};
pub use snapshot::{Snapshot, SnapshotKind};

/// The blocks of one model. It stays on one thread with its leases, so lookups take no lock. Clones share them.
#[derive(Clone)]
pub struct Cache {
    index: Rc<RefCell<Index>>,
    budget: Budget,
    block_size: usize,
}

/// How many blocks are in each state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Holding nothing.
    pub free: usize,
    /// Kept for reuse, and evicted when room is needed.
    pub cached: usize,
    /// Held by a lease.
    pub in_use: usize,
}

/// Where some tokens' KV cache is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// At the start of this block.
    Block(u32),
    /// In this host slot, which holds no token after them.
    HostSlot(usize),
}

impl Cache {
    /// An empty cache of `blocks` blocks, numbered from 0, that each hold `block_size` tokens.
    pub fn new(blocks: usize, block_size: usize) -> Self {
        Self::within(&Budget::new(blocks), blocks, block_size, 1)
    }

    /// The same, but it has only as many blocks, of `block_bytes` each, as it can get from `budget`.
    pub fn within(budget: &Budget, blocks: usize, block_size: usize, block_bytes: usize) -> Self {
        Self { index: budget.join(blocks, block_bytes), budget: budget.clone(), block_size }
    }

    /// The bytes in a block.
    pub fn block_bytes(&self) -> usize {
        self.index.borrow().block_bytes
    }

    /// The blocks that have gone back to the budget since the last call. Release their memory.
    pub fn take_releases(&self) -> Vec<u32> {
        self.index.borrow_mut().take_releases()
    }

    /// Lets evicted blocks spill to this many bytes of host slots, numbered from 0. A slot that was ever used stays,
    /// so it returns the bytes that it may now take.
    pub fn limit_host_bytes(&self, bytes: usize) -> usize {
        let index = &mut *self.index.borrow_mut();
        index.host.limit = (bytes / index.block_bytes).max(index.host.committed());
        index.host.limit * index.block_bytes
    }

    /// The copies to host slots that evictions have called for. Make them in order, before any block is written or any
    /// host slot is read.
    pub fn take_spills(&self) -> Vec<Transfer> {
        std::mem::take(&mut self.index.borrow_mut().host.pending)
    }

    /// Takes back one of those copies, which has failed.
    pub fn forget_host_slot(&self, slot: usize) {
        self.index.borrow_mut().host.vacate(slot as u32);
    }

    /// How many host slots hold a block.
    pub fn host_slots_used(&self) -> usize {
        self.index.borrow().host.used()
    }

    /// The bytes that those hold.
    pub fn host_bytes_used(&self) -> usize {
        self.host_slots_used() * self.block_bytes()
    }

    /// Starts a sequence. It shares blocks with those under the same root; with no root it neither reads nor writes.
    pub fn lease(&self, root: Option<Key>) -> Lease {
        Lease::new(self.index.clone(), self.budget.clone(), self.block_size, root)
    }

    /// Where the block is that follows `parent` and starts with `tokens`. It is only good until a lease changes.
    pub fn locate(&self, parent: Key, tokens: &[u32]) -> Option<Location> {
        let index = self.index.borrow();
        let block = index.find(parent, tokens).filter(|found| found.tokens == tokens.len());
        // A host slot's bytes leave as they are, and a later token in them could be a secret.
        let is_exact = |&found: &siblings::Match| index.host.is_whole(found) && found.tokens == tokens.len();
        let slot = index.host.children.closest(parent, tokens).filter(is_exact);
        block.map(|found| Location::Block(found.block)).or(slot.map(|found| Location::HostSlot(found.block as usize)))
    }

    /// The blocks in each state.
    pub fn usage(&self) -> Usage {
        let index = self.index.borrow();
        let to_be_had = (index.capacity - index.committed()).min(self.budget.uncommitted() / index.block_bytes);
        Usage { free: index.free.len() + to_be_had, cached: index.cached, in_use: index.in_use }
    }

    /// Panics unless a recount of every block agrees with the index. It is slow, and meant for tests.
    pub fn assert_intact(&self) {
        self.index.borrow().assert_intact();
    }
}

/// How many tokens two runs have in common at their start.
pub fn shared_start(left: &[u32], right: &[u32]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}
