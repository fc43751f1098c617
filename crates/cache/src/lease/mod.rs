//! One sequence's hold on its blocks.

mod restore;
mod state;

use std::{cell::RefCell, mem, rc::Rc, thread};

pub use restore::Spill;
use state::StateHold;
pub(crate) use state::StateSlots;
pub use state::{SnapshotPart, StateDemand};

use crate::index::{Index, Parent};
use crate::siblings::Match;
use crate::{Budget, Ending, Key};

/// The blocks of one sequence. Dropping it [releases](Self::release) them.
///
/// Every `tokens` argument is the sequence's tokens from position 0.
pub struct Lease {
    index: Rc<RefCell<Index>>,
    budget: Budget,
    block_size: usize,
    blocks: Vec<u32>,
    position: usize,
    /// `None` for a sequence that bypasses the cache.
    root: Option<Parent>,
    /// What the block at `position` hangs from.
    parent: Option<Parent>,
    /// While it restores blocks: the host slots that hold its next tokens, in order.
    claims: Vec<Match>,
    state: Option<StateHold>,
}

impl Lease {
    pub(crate) fn new(
        index: Rc<RefCell<Index>>,
        budget: Budget,
        block_size: usize,
        root: Option<Key>,
        state_slots: Option<StateSlots>,
    ) -> Self {
        let parent = root.map(|key| Parent { key, block: None, prompt_left: usize::MAX });
        Self {
            index,
            budget,
            block_size,
            blocks: Vec::new(),
            position: 0,
            root: parent,
            parent,
            claims: Vec::new(),
            state: state_slots.map(StateHold::new),
        }
    }

    /// Says of a new lease that the tokens from `length` on are generated, which shapes a later [`Ending`] and
    /// the spacing of snapshots.
    #[must_use]
    pub fn with_prompt(mut self, length: usize) -> Self {
        self.root = self.root.map(|root| Parent { prompt_left: length, ..root });
        self.parent = self.root;
        self.state.iter_mut().for_each(|state| state.horizon.prompt_length = length);
        self
    }

    /// Says where the text begins that changes with every request. Snapshots after it are thinned sooner.
    #[must_use]
    pub fn with_volatile_start(mut self, position: Option<usize>) -> Self {
        self.state.iter_mut().for_each(|state| state.horizon.volatile_start = position.unwrap_or(usize::MAX));
        self
    }

    /// The block table. The numbers in it may change with any call that takes `&mut self`.
    pub fn blocks(&self) -> &[u32] {
        &self.blocks
    }

    /// How many tokens have their KV cache in the blocks.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Where the whole blocks end, and the key that names all tokens before that. `None` when bypassing the cache.
    pub fn frontier(&self) -> Option<(usize, Key)> {
        self.parent.map(|parent| (self.whole_blocks() * self.block_size, parent.key))
    }

    /// How many more blocks a sequence of `length` tokens needs.
    pub fn blocks_missing(&self, length: usize) -> usize {
        length.div_ceil(self.block_size).saturating_sub(self.blocks.len())
    }

    /// The same in bytes.
    pub fn bytes_missing(&self, length: usize) -> usize {
        self.blocks_missing(length) * self.index.borrow().pool.unit_bytes
    }

    /// What it takes its memory from.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Whether the whole budget is enough for a sequence of `length` tokens.
    pub fn could_hold(&self, length: usize) -> bool {
        length.div_ceil(self.block_size) * self.index.borrow().pool.unit_bytes <= self.budget.bytes()
    }

    /// Moves past the whole blocks of `tokens` that are published. Nothing is copied or evicted.
    pub fn reuse_blocks(&mut self, tokens: &[u32]) {
        while let Some((start, key)) = self.frontier()
            && let Some(next) = tokens.get(start..start + self.block_size)
        {
            let mut index = self.index.borrow_mut();
            let Some(found) = index.find_published(key, next).filter(|found| found.tokens == next.len()) else { break };
            index.acquire(found.block);
            match self.blocks.get_mut(start / self.block_size) {
                Some(own) => index.release(mem::replace(own, found.block)),
                None => self.blocks.push(found.block),
            }
            self.parent = self.parent.map(|above| index.as_parent(found.block, above));
            self.position = start + self.block_size;
        }
    }

    /// Moves past all of `tokens` that the cache holds: whole blocks, then the longest shared start of a next block,
    /// which `copy(from, to)` must bring into a block of this sequence's own.
    pub fn reuse<E>(&mut self, tokens: &[u32], copy: impl FnOnce(u32, u32) -> Result<(), E>) -> Result<(), E> {
        self.reuse_blocks(tokens);
        let Some(parent) = self.parent.filter(|_| self.position < tokens.len()) else { return Ok(()) };
        let start = self.whole_blocks() * self.block_size;
        let found = self.index.borrow().find(parent.key, &tokens[start..]);
        let Some(found) = found.filter(|found| start + found.tokens > self.position) else { return Ok(()) };
        self.index.borrow_mut().touch(found.block);
        // In a full cache the block that makes room may be the match itself.
        self.fill(
            &tokens[..start + found.tokens],
            |own| if own == found.block { Ok(()) } else { copy(found.block, own) },
        )
    }

    /// Moves to the end of `tokens` if that lies ahead in the next block. `write(to)` must put all of that block's KV
    /// cache, from its first slot, into a block of this sequence's own.
    pub fn fill<E>(&mut self, tokens: &[u32], write: impl FnOnce(u32) -> Result<(), E>) -> Result<(), E> {
        let start = self.whole_blocks() * self.block_size;
        if !(self.position + 1..=start + self.block_size).contains(&tokens.len()) || !self.grow(start + 1) {
            return Ok(());
        }
        write(self.clear_last_block())?;
        self.commit(tokens);
        Ok(())
    }

    /// Gives up what the last block holds, and returns it. A write that fails halfway leaves nothing to trust there.
    fn clear_last_block(&mut self) -> u32 {
        let own = self.blocks[self.whole_blocks()];
        self.index.borrow_mut().close(own);
        self.position = self.whole_blocks() * self.block_size;
        own
    }

    /// Why the cache holds no more of `tokens` than this sequence has reused. `None` when bypassing the cache.
    pub fn ending(&self, tokens: &[u32]) -> Option<Ending> {
        let (start, parent) = self.frontier()?;
        let next = &tokens[start..tokens.len().min(start + self.block_size)];
        Some(self.index.borrow().ending(parent, next, self.position - start))
    }

    /// Takes blocks, evicting if it must, until `length` tokens fit. False if the rest are all in use.
    #[must_use]
    pub fn grow(&mut self, length: usize) -> bool {
        let missing = self.blocks_missing(length);
        let allocate = |_| self.budget.allocate(&self.index).inspect(|&block| self.index.borrow_mut().acquire(block));
        self.blocks.extend((0..missing).map_while(allocate));
        self.blocks_missing(length) == 0
    }

    /// Declares that the blocks now hold the KV cache of `tokens`, and publishes those that became whole.
    pub fn commit(&mut self, tokens: &[u32]) {
        assert!(tokens.len() >= self.position && self.blocks_missing(tokens.len()) == 0, "tokens outside the lease");
        let whole = self.whole_blocks();
        self.position = tokens.len();
        let Some(parent) = &mut self.parent else { return };
        let mut index = self.index.borrow_mut();
        for (block, tokens) in self.blocks[whole..].iter_mut().zip(tokens.chunks(self.block_size).skip(whole)) {
            if tokens.len() == self.block_size {
                *block = index.publish(*block, *parent, tokens);
                *parent = index.as_parent(*block, *parent);
            } else {
                index.set_open(*block, *parent, tokens);
            }
        }
    }

    /// Publishes its partial last block, releases them all, and goes back to position 0.
    pub fn release(&mut self) {
        self.release_claims();
        // States go first, so that a snapshot is older than the blocks before it, and is evicted before them.
        self.release_states();
        self.release_blocks_from(0);
    }

    fn release_blocks_from(&mut self, first: usize) {
        let parent_of_first = self.parent_of(first);
        let whole = self.whole_blocks();
        let mut index = self.index.borrow_mut();
        if let (Some(parent), Some(last)) = (self.parent, self.blocks.get_mut(whole))
            && let Some(tokens) = index.close(*last)
        {
            *last = index.publish(*last, parent, &tokens);
        }
        self.blocks.drain(first..).rev().for_each(|block| index.release(block));
        (self.position, self.parent) = (first * self.block_size, parent_of_first);
    }

    /// What the block with this number in the sequence hangs from. The blocks before it are whole.
    fn parent_of(&self, number: usize) -> Option<Parent> {
        let (root, block) = (self.root?, number.checked_sub(1).map(|before| self.blocks[before]));
        let key = block.map_or(root.key, |block| self.index.borrow().key(block));
        Some(Parent { key, block, prompt_left: root.prompt_left.saturating_sub(number * self.block_size) })
    }

    fn whole_blocks(&self) -> usize {
        self.position / self.block_size
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The index may be what panicked, and a second panic would take the process along.
        if !thread::panicking() {
            self.release();
        }
    }
}
