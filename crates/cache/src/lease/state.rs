//! A hybrid's lease also holds its recurrent state. That cannot be cut at any token, as the KV cache can, so a hit is
//! the deepest snapshot within the match of the blocks. For a dense model, all these calls do nothing.

use std::cell::RefCell;
use std::rc::Rc;

use super::Lease;
use crate::budget::Budget;
use crate::index::Ending;
use crate::states::{Horizon, Lineage, Retention, States, Tag, WORKING_STATES};

/// A model's state slots, and the budget that they draw on.
#[derive(Clone)]
pub(crate) struct StateSlots {
    pub states: Rc<RefCell<States>>,
    pub budget: Budget,
}

pub(super) struct StateHold {
    slots: StateSlots,
    /// The state after `position` tokens. At position 0 there is none.
    current: Option<u32>,
    position: usize,
    /// Whether this sequence computed it.
    is_own: bool,
    /// The slot for the state at the end of the step.
    next: Option<u32>,
    /// The snapshots that the step takes before its end, in order.
    taken: Vec<(usize, Retention, u32)>,
    pub horizon: Horizon,
}

impl StateHold {
    pub fn new(slots: StateSlots) -> Self {
        let horizon = Horizon { prompt_length: usize::MAX, volatile_start: usize::MAX };
        Self { slots, current: None, position: 0, is_own: false, next: None, taken: Vec::new(), horizon }
    }

    fn allocate(&self) -> Option<u32> {
        let StateSlots { states, budget } = &self.slots;
        budget.allocate(states).inspect(|&slot| states.borrow_mut().acquire(slot))
    }

    fn release(&self, slot: Option<u32>) {
        slot.inspect(|&slot| self.slots.states.borrow_mut().release(slot));
        self.slots.budget.trim();
    }

    /// Makes a slot that it has acquired the current one.
    fn replace(&mut self, slot: Option<u32>, position: usize, is_own: bool) {
        let old = std::mem::replace(&mut self.current, slot);
        (self.position, self.is_own) = (position, is_own);
        self.release(old);
    }
}

impl Lease {
    /// How many of the first `length` tokens it may reuse blocks for: all, or those before the state that it holds.
    pub fn usable(&self, length: usize) -> usize {
        self.state.as_ref().map_or(length, |state| state.position.min(length))
    }

    /// Whether it is a hybrid's.
    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    /// What it lacks for its next step's states.
    pub fn state_demand(&self) -> Option<StateDemand<'_>> {
        let StateHold { slots, current, next, .. } = self.state.as_ref()?;
        let pool = &slots.states.borrow().pool;
        let missing_bytes = (WORKING_STATES - current.iter().chain(next).count()) * pool.unit_bytes;
        let uncharged_bytes = pool.uncharged.saturating_sub(pool.in_use) * pool.unit_bytes;
        Some(StateDemand { budget: &slots.budget, missing_bytes, uncharged_bytes })
    }

    /// Takes hold of the deepest snapshot of `tokens` whose blocks are in memory, if that is past its own state.
    pub fn find_snapshot(&mut self, tokens: &[u32]) {
        let Some(state) = self.state.as_ref().filter(|state| state.position < tokens.len()) else { return };
        let Some((lineage, _)) = self.walk(tokens) else { return };
        let deepest = state.slots.states.borrow().along(&lineage).pop();
        if deepest.is_some_and(|(position, _)| position > state.position) {
            self.hold(deepest);
        }
    }

    /// The same among the snapshots that a GPU has spilled. `import(slot, bytes)` must bring it back.
    pub fn find_spilled_snapshot<E>(
        &mut self,
        tokens: &[u32],
        import: impl FnOnce(u32, &[u8]) -> Result<(), E>,
    ) -> Result<bool, E> {
        let Some(state) = self.state.as_ref().filter(|state| state.position < tokens.len()) else { return Ok(false) };
        let states = state.slots.states.clone();
        let Some((lineage, _)) = self.walk(tokens).filter(|_| !states.borrow().spilled.is_empty()) else {
            return Ok(false);
        };
        let is_deeper = |tag: &Tag| tag.position > state.position && lineage.has(tag);
        let deepest = states
            .borrow()
            .spilled
            .iter()
            .enumerate()
            .filter(|(_, (tag, _))| is_deeper(tag))
            .max_by_key(|(_, (tag, _))| tag.position)
            .map(|(index, _)| index);
        let Some((tag, bytes)) = deepest.and_then(|index| states.borrow_mut().spilled.remove(index)) else {
            return Ok(false);
        };
        self.import_state(tag, |slot| import(slot, &bytes))
    }

    /// Moves to a stored snapshot at the end of `tokens`, if it holds the whole blocks before that and no later state.
    /// `import` must write each of its parts.
    pub(crate) fn fill_snapshot<E>(
        &mut self,
        tokens: &[u32],
        mut import: impl FnMut(SnapshotPart) -> Result<(), E>,
    ) -> Result<(), E> {
        let whole = tokens.len() / self.block_size;
        if self.usable(usize::MAX) >= tokens.len() || self.whole_blocks() < whole {
            return Ok(());
        }
        self.release_blocks_from(whole);
        self.fill(tokens, |block| import(SnapshotPart::Block(block)))?;
        let Some(tag) = self.tag(tokens, Retention::Tail) else { return Ok(()) };
        self.import_state(tag, |slot| import(SnapshotPart::State(slot))).map(drop)
    }

    fn import_state<E>(&mut self, tag: Tag, import: impl FnOnce(u32) -> Result<(), E>) -> Result<bool, E> {
        let Some((slot, state)) = self.state.as_mut().and_then(|state| Some((state.allocate()?, state))) else {
            return Ok(false);
        };
        import(slot).inspect_err(|_| state.release(Some(slot)))?;
        let position = tag.position;
        let slot = state.slots.states.borrow_mut().publish(slot, tag);
        state.replace(Some(slot), position, false);
        Ok(true)
    }

    /// Makes its blocks and its state end at the same position, by going back to the deepest snapshot within the blocks.
    pub fn align<E>(&mut self, tokens: &[u32], mut copy: impl FnMut(u32, u32) -> Result<(), E>) -> Result<(), E> {
        while let Some(state) = self.state.as_ref().filter(|state| state.position != self.position) {
            let deepest = state.slots.states.borrow().along(&self.lineage(&tokens[..self.position])).pop();
            self.hold(deepest);
            let position = self.usable(usize::MAX);
            self.release_blocks_from(position / self.block_size);
            self.reuse(&tokens[..position], &mut copy)?;
        }
        Ok(())
    }

    /// How far the blocks in memory match `tokens`, and why no further. `None` when bypassing the cache.
    pub fn block_match(&self, tokens: &[u32]) -> Option<(usize, Ending)> {
        match self.state {
            Some(_) => self.walk(tokens).map(|(lineage, ending)| (lineage.tokens.len().max(self.position), ending)),
            None => Some((self.position, self.ending(tokens)?)),
        }
    }

    /// The positions of the states that memory holds of `tokens`, which it has committed.
    pub(crate) fn snapshot_positions(&self, tokens: &[u32]) -> Vec<usize> {
        let Some(state) = self.state.as_ref().filter(|_| self.root.is_some()) else { return Vec::new() };
        state.slots.states.borrow().along(&self.lineage(tokens)).into_iter().map(|(position, _)| position).collect()
    }

    /// Takes the slot for the state at the end of the next step. False if leases hold all memory.
    #[must_use]
    pub fn reserve_state(&mut self) -> bool {
        let Some(state) = &mut self.state else { return true };
        state.next = state.next.or_else(|| state.allocate());
        state.next.is_some()
    }

    /// Has the next step take a snapshot at `position`, before its end, if `spare_bytes` are enough for one.
    pub(crate) fn reserve_snapshot(&mut self, position: usize, retention: Retention, spare_bytes: &mut usize) {
        let Some(state) = self.state.as_mut().filter(|_| self.root.is_some()) else { return };
        let left = spare_bytes.checked_sub(state.slots.states.borrow().pool.unit_bytes);
        if let Some(left) = left
            && let Some(slot) = state.allocate()
        {
            *spare_bytes = left;
            state.taken.push((position, retention, slot));
            state.taken.sort_unstable();
        }
    }

    /// The slot that the next step reads, the one that it writes at its end, and those of its snapshots by position.
    pub fn state_slots(&self) -> Option<(Option<u32>, u32, impl Iterator<Item = (usize, u32)>)> {
        let state = self.state.as_ref()?;
        Some((state.current, state.next?, state.taken.iter().map(|&(position, _, slot)| (position, slot))))
    }

    /// Declares that the step has written its states, the last one after the committed `tokens`.
    pub fn commit_states(&mut self, tokens: &[u32]) {
        let Some(state) = &mut self.state else { return };
        let (taken, next) = (std::mem::take(&mut state.taken), state.next.take());
        let written = taken.into_iter().chain(next.map(|slot| (tokens.len(), Retention::Transient, slot)));
        for (position, retention, slot) in written {
            let tag = self.tag(&tokens[..position], Retention::Transient);
            let Some(state) = &mut self.state else { return };
            let slot = tag.map_or(slot, |tag| state.slots.states.borrow_mut().publish(slot, tag));
            state.replace(Some(slot), position, true);
            self.keep_state(tokens, retention);
        }
    }

    /// Gives back the slots of a step that was not finished.
    pub fn abort_states(&mut self) {
        let Some(state) = &mut self.state else { return };
        let slots: Vec<u32> = state.taken.drain(..).map(|(.., slot)| slot).chain(state.next.take()).collect();
        slots.into_iter().for_each(|slot| state.release(Some(slot)));
    }

    /// Keeps its current state as a snapshot.
    pub(crate) fn keep_state(&self, tokens: &[u32], retention: Retention) {
        let Some(StateHold { slots, current: Some(slot), position, horizon, .. }) = &self.state else { return };
        let mut states = slots.states.borrow_mut();
        // One that can never stay would only push others out.
        let can_stay = states.spill_limit > 0 || states.pool.unit_bytes <= slots.budget.bytes();
        if retention > Retention::Transient && can_stay && self.root.is_some() {
            states.keep(*slot, retention, &self.lineage(&tokens[..*position]), *horizon);
        }
    }

    /// Keeps its current state if it has computed that itself, so that the work is not lost when it is released.
    pub fn keep_own_state(&self, tokens: &[u32]) {
        if self.state.as_ref().is_some_and(|state| state.is_own) {
            self.keep_state(tokens, Retention::Tail);
        }
    }

    pub(super) fn release_states(&mut self) {
        self.abort_states();
        // The next keystroke does not go on from a suggestion.
        let may_go_on = |state: &&StateHold| state.is_own && state.position <= state.horizon.volatile_start;
        let end = self.state.as_ref().filter(may_go_on).and_then(|state| Some((state.slots.clone(), state.current?)));
        self.hold(None);
        // Only now, so that it does not displace its own prompt's last snapshot where there is room for one alone.
        if let Some((slots, slot)) = end {
            slots.states.borrow_mut().mark_end(slot);
        }
    }

    fn hold(&mut self, snapshot: Option<(usize, u32)>) {
        let Some(state) = &mut self.state else { return };
        let (position, slot) = snapshot.unzip();
        slot.inspect(|&slot| state.slots.states.borrow_mut().acquire(slot));
        state.replace(slot, position.unwrap_or(0), state.is_own && slot == state.current);
    }

    /// Names the state after `tokens`, whose whole blocks it holds.
    fn tag(&self, tokens: &[u32], retention: Retention) -> Option<Tag> {
        let whole = tokens.len() / self.block_size;
        Some(Tag {
            parent: self.parent_of(whole)?.key,
            tail: tokens[whole * self.block_size..].into(),
            position: tokens.len(),
            retention,
        })
    }

    /// The keys of those of the whole blocks of `tokens` that it holds.
    fn lineage<'a>(&self, tokens: &'a [u32]) -> Lineage<'a> {
        let held = self.whole_blocks().min(tokens.len() / self.block_size);
        let keys = (0..=held).filter_map(|block| Some(self.parent_of(block)?.key)).collect();
        Lineage { tokens, keys, block_size: self.block_size }
    }

    /// Follows `tokens` through the blocks on the device and in host slots, without taking any.
    fn walk<'a>(&self, tokens: &'a [u32]) -> Option<(Lineage<'a>, Ending)> {
        let (mut lineage, index) = (self.lineage(tokens), self.index.borrow());
        loop {
            let (parent, start) = (*lineage.keys.last()?, (lineage.keys.len() - 1) * self.block_size);
            let next = &tokens[start..tokens.len().min(start + self.block_size)];
            let found = index.find(parent, next).into_iter().chain(index.host.children.closest(parent, next));
            let matched = found.map(|found| found.tokens).max().unwrap_or(0);
            if matched < self.block_size {
                lineage.tokens = &tokens[..start + matched];
                return Some((lineage, index.ending(parent, next, matched)));
            }
            lineage.keys.push(parent.child(next));
        }
    }
}

/// Where one of the two parts of a stored snapshot goes.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotPart {
    /// The KV cache of the tokens after the last whole block goes into this block.
    Block(u32),
    /// The state goes into this slot.
    State(u32),
}

/// The memory that a hybrid's sequence lacks for its states.
#[derive(Clone, Copy)]
pub struct StateDemand<'a> {
    /// What its model's state slots draw on.
    pub budget: &'a Budget,
    /// The bytes that it lacks.
    pub missing_bytes: usize,
    /// What all of its model's sequences together can still get of the working states, which cost the budget nothing.
    pub uncharged_bytes: usize,
}
