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
mod pool;
#[cfg(feature = "shared")]
pub mod shared;
mod siblings;
mod snapshot;
mod snapshot_plan;
mod spacing;
mod states;

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

pub use budget::Budget;
pub use host_slots::Transfer;
pub use index::Ending;
use index::Index;
pub use key::Key;
use lease::StateSlots;
pub use lease::{Lease, SnapshotPart, Spill, StateDemand};
pub use snapshot::{Snapshot, SnapshotKind};
pub use snapshot_plan::SnapshotPlan;
pub use spacing::widest_gap;
use states::States;
pub use states::WORKING_STATES;

/// The blocks and snapshots of one model. It stays on one thread with its leases, so lookups take no lock. Clones share them.
#[derive(Clone)]
pub struct Cache {
    index: Rc<RefCell<Index>>,
    budget: Budget,
    block_size: usize,
    /// Only a hybrid has them.
    state_slots: Option<StateSlots>,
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

/// A hybrid's snapshots in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SnapshotUsage {
    /// Those in state slots that no sequence is using.
    pub cached: usize,
    /// What they and the running sequences' states take of the budget.
    pub bytes: usize,
    /// Those that a GPU has evicted to host memory.
    pub spilled: usize,
    /// What those take.
    pub spilled_bytes: usize,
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
        let index = budget.join(|clock| Index::new(blocks, block_bytes, clock));
        Self { index, budget: budget.clone(), block_size, state_slots: None }
    }

    /// Makes it a hybrid's cache, with up to `slots` recurrent states from `budget`, numbered from 0.
    #[must_use]
    pub fn with_states(self, budget: &Budget, slots: usize, state_bytes: usize) -> Self {
        let states = budget.join(|clock| States::new(slots, state_bytes, clock));
        Self { state_slots: Some(StateSlots { states, budget: budget.clone() }), ..self }
    }

    /// The bytes in a block.
    pub fn block_bytes(&self) -> usize {
        self.index.borrow().pool.unit_bytes
    }

    /// The blocks, and the state slots, that have gone back to the budget since the last call. Release their memory.
    pub fn take_releases(&self) -> (Vec<u32>, Vec<u32>) {
        (
            self.index.borrow_mut().pool.take_releases(),
            self.states().map_or_else(Vec::new, |mut states| states.pool.take_releases()),
        )
    }

    /// Lets what is evicted spill to this many bytes of host memory: blocks to host slots, numbered from 0, and a
    /// hybrid's snapshots to up to half of it. A host slot that was ever used stays, so it returns the bytes that it
    /// may now take.
    pub fn limit_host_bytes(&self, bytes: usize) -> usize {
        let snapshot_bytes = self.states().map_or(0, |mut states| {
            let limit = bytes / 2 / states.pool.unit_bytes;
            let excess = states.spilled.len().saturating_sub(limit);
            states.spilled.drain(..excess);
            states.spill_limit = limit;
            limit * states.pool.unit_bytes
        });
        let (block_bytes, host) = (self.block_bytes(), &mut self.index.borrow_mut().host);
        host.limit = ((bytes - snapshot_bytes) / block_bytes).max(host.committed());
        host.limit * block_bytes + snapshot_bytes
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

    /// The bytes that have spilled to host memory.
    pub fn host_bytes_used(&self) -> usize {
        self.host_slots_used() * self.block_bytes() + self.snapshot_usage().spilled_bytes
    }

    /// Starts a sequence. It shares blocks with those under the same root; with no root it neither reads nor writes.
    pub fn lease(&self, root: Option<Key>) -> Lease {
        Lease::new(self.index.clone(), self.budget.clone(), self.block_size, root, self.state_slots.clone())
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
        let pool = &self.index.borrow().pool;
        let to_be_had = (pool.capacity - pool.committed()).min(self.budget.uncommitted() / pool.unit_bytes);
        Usage { free: pool.free.len() + to_be_had, cached: pool.cached, in_use: pool.in_use }
    }

    /// The snapshots that it holds.
    pub fn snapshot_usage(&self) -> SnapshotUsage {
        let Some(states) = self.states() else { return SnapshotUsage::default() };
        let (pool, spilled) = (&states.pool, states.spilled.len());
        SnapshotUsage {
            cached: pool.cached,
            bytes: pool.used_bytes(),
            spilled,
            spilled_bytes: spilled * pool.unit_bytes,
        }
    }

    /// Copies the snapshots that were evicted to host memory, through `export(slot, bytes)`. Call it before any state
    /// slot is written.
    pub fn spill_snapshots<E>(&self, mut export: impl FnMut(u32, &mut [u8]) -> Result<(), E>) -> Result<(), E> {
        let Some(mut states) = self.states() else { return Ok(()) };
        for (slot, tag) in std::mem::take(&mut states.pending_spills) {
            let oldest = (states.spilled.len() >= states.spill_limit).then(|| states.spilled.pop_front()).flatten();
            let mut bytes = oldest.map_or_else(|| vec![0; states.pool.unit_bytes], |(_, bytes)| bytes);
            export(slot, &mut bytes)?;
            states.spilled.push_back((tag, bytes));
        }
        Ok(())
    }

    /// Fills `bytes` with the snapshot after `parent` and `tail`, from `offset` on. One in a slot goes through `export`.
    /// `None` if there is none.
    pub fn read_snapshot<E>(
        &self,
        (parent, tail): (Key, &[u32]),
        (offset, bytes): (usize, &mut [u8]),
        export: impl FnOnce(u32, &mut [u8]) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let states = self.states()?;
        if let Some((slot, _)) = states.tags().find(|(_, tag)| tag.is_at(parent, tail)) {
            return Some(export(slot, bytes));
        }
        let (_, state) = states.spilled.iter().find(|(tag, _)| tag.is_at(parent, tail))?;
        bytes.copy_from_slice(&state[offset..][..bytes.len()]);
        Some(Ok(()))
    }

    fn states(&self) -> Option<RefMut<'_, States>> {
        self.state_slots.as_ref().map(|slots| slots.states.borrow_mut())
    }

    /// Panics unless a recount of every block agrees with the index. It is slow, and meant for tests.
    pub fn assert_intact(&self) {
        self.index.borrow().assert_intact();
        self.states().inspect(|states| states.assert_intact());
    }
}

/// How many tokens two runs have in common at their start.
pub fn shared_start(left: &[u32], right: &[u32]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}
