//! Where evicted blocks go when the blocks are on a GPU: numbered slots in host memory.
//!
//! A block leaves its host slot when it goes back, so the two tiers add up. Eviction takes leaves first and the oldest
//! host slot is reused first, so here too a shared start outlives what hangs from it.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::Key;
use crate::siblings::{Match, Siblings};

/// A copy between a block and a host slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The block.
    pub block: u32,
    /// The host slot.
    pub slot: usize,
    /// How many of the block's tokens count.
    pub tokens: usize,
}

pub(crate) struct Held {
    parent: Key,
    pub tokens: Rc<[u32]>,
    /// How many of them were a prompt's.
    pub prompt_left: usize,
    /// `None` while a lease has claimed it.
    last_used: Option<u64>,
}

#[derive(Default)]
pub(crate) struct HostSlots {
    slots: Vec<Option<Held>>,
    /// The most slots. They are added as they are needed, so memory that was never needed is never touched.
    pub limit: usize,
    free: Vec<u32>,
    pub children: Siblings,
    /// Least recently used first.
    unclaimed: BTreeSet<(u64, u32)>,
    /// Copies that the owner has yet to make, in order.
    pub pending: Vec<Transfer>,
    clock: u64,
}

impl HostSlots {
    /// How many host slots were ever used.
    pub fn committed(&self) -> usize {
        self.slots.len()
    }

    /// How many host slots hold a block.
    pub fn used(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn held(&self, slot: u32) -> &Held {
        self.slots[slot as usize].as_ref().expect("the slot holds a block")
    }

    pub fn is_claimed(&self, slot: u32) -> bool {
        self.held(slot).last_used.is_none()
    }

    /// Whether all that the host slot holds is matched.
    pub fn is_whole(&self, found: Match) -> bool {
        found.tokens == self.held(found.block).tokens.len()
    }

    /// Takes in a block that is being evicted, unless all host slots are claimed.
    pub fn keep(&mut self, block: u32, parent: Key, tokens: Rc<[u32]>, prompt_left: usize) {
        match self.children.closest(parent, &tokens) {
            Some(sibling) if sibling.tokens == tokens.len() => return self.touch(sibling.block),
            Some(sibling) if self.is_whole(sibling) && !self.is_claimed(sibling.block) => self.vacate(sibling.block),
            _ => {}
        }
        if self.free.is_empty() && self.slots.len() < self.limit {
            self.free.push(self.slots.len() as u32);
            self.slots.push(None);
        } else if self.free.is_empty()
            && let Some(&(_, oldest)) = self.unclaimed.first()
        {
            self.vacate(oldest);
        }
        let Some(slot) = self.free.pop() else { return };
        self.pending.push(Transfer { block, slot: slot as usize, tokens: tokens.len() });
        self.children.insert(parent, tokens.clone(), slot);
        self.slots[slot as usize] = Some(Held { parent, tokens, prompt_left, last_used: None });
        self.release(slot);
    }

    /// Keeps a host slot from being reused.
    pub fn claim(&mut self, slot: u32) {
        let last_used = self.slots[slot as usize].as_mut().and_then(|held| held.last_used.take());
        self.unclaimed.remove(&(last_used.expect("the slot holds an unclaimed block"), slot));
    }

    pub fn release(&mut self, slot: u32) {
        self.clock += 1;
        self.slots[slot as usize].as_mut().expect("the slot holds a block").last_used = Some(self.clock);
        self.unclaimed.insert((self.clock, slot));
    }

    fn touch(&mut self, slot: u32) {
        if !self.is_claimed(slot) {
            self.claim(slot);
            self.release(slot);
        }
    }

    /// Forgets what a host slot holds, if anything.
    pub fn vacate(&mut self, slot: u32) {
        let Some(Held { parent, tokens, last_used, .. }) = self.slots[slot as usize].take() else { return };
        last_used.inspect(|&time| _ = self.unclaimed.remove(&(time, slot)));
        self.children.remove(parent, &tokens);
        self.free.push(slot);
    }

    pub fn assert_intact(&self) {
        let held = || (0..).zip(&self.slots).filter_map(|(slot, held)| Some((slot, held.as_ref()?)));
        assert_eq!([held().count(), self.children.count()], [self.used(); 2], "a slot is lost or counted twice");
        assert!(self.free.iter().all(|&slot| self.slots[slot as usize].is_none()));
        assert_eq!(self.unclaimed, held().filter_map(|(slot, held)| Some((held.last_used?, slot))).collect());
        for (slot, held) in held() {
            assert_eq!(self.children.closest(held.parent, &held.tokens).map(|found| found.block), Some(slot));
        }
    }
}
