//! The state slots of a hybrid model: which snapshot each holds, who uses it, and which one goes next.
//!
//! A step never updates a state in place. So a sequence's current state is as good as any snapshot: other sequences may
//! start from it, and keeping it costs no copy.

mod tag;
mod thinning;

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::budget::Member;
use crate::pool::UnitPool;
pub(crate) use tag::{Lineage, Retention, Tag};
pub(crate) use thinning::Horizon;
use thinning::Link;

/// A running sequence reads one state and writes another. Like activations, the first two are part of the model's own
/// memory, so that a small cache shortens no context.
pub const WORKING_STATES: usize = 2;
/// A change in the middle of a prompt is this many times less likely than going on from its end.
const SPACED_DISCOUNT: f64 = 32.0;

#[derive(Default)]
struct Slot {
    users: usize,
    last_used: u64,
    tag: Option<Tag>,
    /// The nearest snapshot before it in its sequence.
    previous: Option<u32>,
    /// Whether a conversation has stopped here, and nothing has gone on from it yet.
    is_end: bool,
}

#[derive(Default)]
pub(crate) struct States {
    pub pool: UnitPool,
    slots: Vec<Slot>,
    clock: Rc<Cell<u64>>,
    /// Snapshots that a GPU has evicted to host memory, oldest first.
    pub spilled: VecDeque<(Tag, Vec<u8>)>,
    pub spill_limit: usize,
    /// Evicted snapshots that the owner has yet to copy out of their slots.
    pub pending_spills: Vec<(u32, Tag)>,
}

impl States {
    pub fn new(slots: usize, state_bytes: usize, clock: Rc<Cell<u64>>) -> Self {
        Self { pool: UnitPool::new(slots, state_bytes, WORKING_STATES), clock, ..Self::default() }
    }

    /// The slots that hold a state of this sequence, with their positions, in order.
    pub fn along(&self, lineage: &Lineage) -> Vec<(usize, u32)> {
        let mut found: Vec<_> =
            self.tags().filter(|(_, tag)| lineage.has(tag)).map(|(slot, tag)| (tag.position, slot)).collect();
        found.sort_unstable();
        found
    }

    pub fn tags(&self) -> impl Iterator<Item = (u32, &Tag)> {
        (0..).zip(&self.slots).filter_map(|(slot, state)| Some((slot, state.tag.as_ref()?)))
    }

    pub fn acquire(&mut self, slot: u32) {
        self.slots.resize_with(self.slots.len().max(slot as usize + 1), Slot::default);
        let state = &mut self.slots[slot as usize];
        state.users += 1;
        if state.users == 1 {
            self.pool.in_use += 1;
            self.pool.cached -= usize::from(state.tag.is_some());
        }
    }

    pub fn release(&mut self, slot: u32) {
        self.clock.update(|time| time + 1);
        let state = &mut self.slots[slot as usize];
        (state.users, state.last_used) = (state.users - 1, self.clock.get());
        if state.users == 0 {
            self.pool.in_use -= 1;
            state.tag.take_if(|tag| tag.retention == Retention::Transient);
            if state.tag.is_some() { self.pool.cached += 1 } else { self.pool.free.push(slot) }
        }
    }

    /// Says what the caller's slot holds. If another slot holds the same, the caller gets that one in exchange.
    pub fn publish(&mut self, slot: u32, tag: Tag) -> u32 {
        let Some((twin, _)) = self.tags().find(|(_, other)| other.is_at(tag.parent, &tag.tail)) else {
            let state = &mut self.slots[slot as usize];
            (state.tag, state.previous, state.is_end) = (Some(tag), None, false);
            return slot;
        };
        self.acquire(twin);
        self.release(slot);
        twin
    }

    /// Keeps the state in `slot`, which is at the end of `lineage`, and thins the snapshots before it.
    pub fn keep(&mut self, slot: u32, retention: Retention, lineage: &Lineage, horizon: Horizon) {
        let Some(tag) = &mut self.slots[slot as usize].tag else { return };
        tag.retention = tag.retention.max(retention);
        let mut chain: Vec<u32> = self.along(lineage).into_iter().map(|(_, slot)| slot).collect();
        chain.retain(|&slot| self.tag(slot).retention > Retention::Transient);
        chain
            .iter()
            .filter(|&&earlier| earlier != slot)
            .for_each(|&earlier| self.slots[earlier as usize].is_end = false);
        for (&slot, previous) in chain.iter().zip([None].into_iter().chain(chain.iter().copied().map(Some))) {
            let state = &mut self.slots[slot as usize];
            state.previous = previous;
            // Other conversations start there, however long this one has gone on.
            if state.tag.as_ref().is_some_and(|tag| tag.retention == Retention::Pinned) {
                state.last_used = self.clock.get();
            }
        }
        while let Some((index, dead_ends)) = self.most_redundant(&chain, horizon) {
            dead_ends.into_iter().chain([chain.remove(index)]).for_each(|slot| _ = self.remove(slot));
        }
    }

    /// Says that a conversation has stopped at the state in `slot`.
    pub fn mark_end(&mut self, slot: u32) {
        self.slots[slot as usize].is_end = true;
    }

    /// The index in `chain` of the snapshot to thin out, and the dead ends that go with it.
    fn most_redundant(&self, chain: &[u32], horizon: Horizon) -> Option<(usize, Vec<u32>)> {
        let link = |&slot: &u32| {
            let Tag { position, retention, .. } = *self.tag(slot);
            Link { position, is_fixed: retention == Retention::Pinned || self.slots[slot as usize].users > 0 }
        };
        let links: Vec<Link> = chain.iter().map(link).collect();
        thinning::redundant(&links, horizon).into_iter().find_map(|index| {
            let dead_ends = self.dead_ends(chain[index], Some(chain[index + 1]))?;
            (dead_ends.is_empty() || horizon.has_moved_on_from(links[index].position)).then_some((index, dead_ends))
        })
    }

    /// All that hangs from `slot` but not through `next`, if it is only the tails of requests that nobody went on from.
    fn dead_ends(&self, slot: u32, next: Option<u32>) -> Option<Vec<u32>> {
        let mut found = Vec::new();
        for (child, tag) in
            self.tags().filter(|&(child, _)| self.slots[child as usize].previous == Some(slot) && Some(child) != next)
        {
            if tag.retention != Retention::Tail || self.slots[child as usize].users > 0 {
                return None;
            }
            found.extend(self.dead_ends(child, None)?.into_iter().chain([child]));
        }
        Some(found)
    }

    /// Frees a cached slot.
    fn remove(&mut self, slot: u32) -> Tag {
        let Slot { tag, previous, .. } = std::mem::take(&mut self.slots[slot as usize]);
        self.slots.iter_mut().filter(|state| state.previous == Some(slot)).for_each(|state| state.previous = previous);
        self.pool.cached -= 1;
        self.pool.free.push(slot);
        tag.expect("a cached slot has a tag")
    }

    fn tag(&self, slot: u32) -> &Tag {
        self.slots[slot as usize].tag.as_ref().expect("the slot holds a snapshot")
    }

    fn cached(&self) -> impl Iterator<Item = (u32, &Slot)> {
        (0..).zip(&self.slots).filter(|(_, state)| state.users == 0 && state.tag.is_some())
    }

    /// The tokens that would be computed again without a snapshot, weighed by how likely it is to be wanted.
    fn worth(&self, slot: u32) -> f64 {
        let (state, tag) = (&self.slots[slot as usize], self.tag(slot));
        // The next turn starts at a conversation's end, so that must outlast the snapshots before it.
        let previous = state.previous.filter(|_| !state.is_end);
        let gap = tag.position - previous.map_or(0, |previous| self.tag(previous).position);
        let age = (self.clock.get() - state.last_used + 1) as f64;
        gap as f64 / (age * age) / if tag.retention == Retention::Spaced { SPACED_DISCOUNT } else { 1.0 }
    }

    pub fn assert_intact(&self) {
        assert_eq!(self.pool.in_use, self.slots.iter().filter(|state| state.users > 0).count());
        assert_eq!(self.pool.cached, self.cached().count());
        assert_eq!(
            self.pool.in_use + self.pool.cached + self.pool.unused().count(),
            self.slots.len(),
            "a state slot is lost"
        );
        assert!(self.pool.unused().all(|slot| self.slots[slot as usize].tag.is_none()));
        for (slot, tag) in self.tags() {
            assert!(
                self.slots[slot as usize].previous.is_none_or(|previous| self.tag(previous).position < tag.position)
            );
        }
    }
}

impl Member for States {
    fn pool(&self) -> &UnitPool {
        &self.pool
    }

    fn pool_mut(&mut self) -> &mut UnitPool {
        &mut self.pool
    }

    fn oldest_use(&self) -> Option<u64> {
        self.cached().map(|(_, state)| state.last_used).min()
    }

    fn evict_one(&mut self) -> Option<()> {
        let slot = self
            .cached()
            .map(|(slot, _)| slot)
            .min_by(|&left, &right| self.worth(left).total_cmp(&self.worth(right)))?;
        let tag = self.remove(slot);
        self.pending_spills.extend((self.spill_limit > 0).then_some((slot, tag)));
        Some(())
    }
}
