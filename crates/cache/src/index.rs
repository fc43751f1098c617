//! What each block holds, who uses it, and which one goes next.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::budget::Member;
use crate::evicted::Evicted;
use crate::host_slots::HostSlots;
use crate::pool::UnitPool;
use crate::siblings::{Match, Siblings, longest};
use crate::{Key, shared_start};

/// Why a match ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing follows it.
    Exhausted,
    /// Other tokens follow it, which were part of a prompt.
    OtherPrompt,
    /// Other tokens follow it, which the model generated.
    OtherReply,
    /// The next tokens were here once.
    Evicted,
}

/// What a block hangs from: a root, or a whole published block.
#[derive(Clone, Copy)]
pub(crate) struct Parent {
    pub key: Key,
    pub block: Option<u32>,
    /// How many of the tokens that follow it were a prompt's. The rest were generated.
    pub prompt_left: usize,
}

#[derive(Default)]
struct Block {
    users: usize,
    last_used: u64,
    published: Option<Published>,
}

struct Published {
    key: Key,
    parent: Parent,
    tokens: Rc<[u32]>,
}

/// A running sequence's last block. Its owner only appends, so others may copy what it holds so far.
struct Open {
    parent: Parent,
    tokens: Vec<u32>,
}

#[derive(Default)]
pub(crate) struct Index {
    pub pool: UnitPool,
    /// Every block that was ever handed out.
    blocks: Vec<Block>,
    /// Published blocks. No sibling's tokens are the start of another's.
    children: Siblings,
    open: BTreeMap<u32, Open>,
    /// Published blocks with no user and no child, least recently used first.
    leaves: BTreeSet<(u64, u32)>,
    evicted: Evicted,
    pub host: HostSlots,
    clock: Rc<Cell<u64>>,
}

impl Index {
    pub fn new(capacity: usize, block_bytes: usize, clock: Rc<Cell<u64>>) -> Self {
        Self { pool: UnitPool::new(capacity, block_bytes, 0), clock, ..Self::default() }
    }

    /// The published child of `parent` that shares the longest start with `tokens`.
    pub fn find_published(&self, parent: Key, tokens: &[u32]) -> Option<Match> {
        self.children.closest(parent, tokens)
    }

    /// The same among published and open blocks.
    pub fn find(&self, parent: Key, tokens: &[u32]) -> Option<Match> {
        let open = self.open.iter().filter(|(_, open)| open.parent.key == parent);
        let open = open.map(|(&block, open)| Match { block, tokens: shared_start(&open.tokens, tokens) });
        longest(open.chain(self.find_published(parent, tokens)))
    }

    /// Why no child of `parent` holds more than the first `matched` of `tokens`.
    pub fn ending(&self, parent: Key, tokens: &[u32], matched: usize) -> Ending {
        if self.evicted.longest_start(parent, tokens) > matched {
            return Ending::Evicted;
        }
        let start = &tokens[..matched];
        let published = self.children.extending(parent, start).map(|block| self.published(block).parent.prompt_left);
        let spilled = self.host.children.extending(parent, start).map(|slot| self.host.held(slot).prompt_left);
        let goes_on =
            |open: &&Open| open.parent.key == parent && open.tokens.len() > matched && open.tokens.starts_with(start);
        let open = self.open.values().find(goes_on).map(|open| open.parent.prompt_left);
        match published.or(open).or(spilled) {
            Some(prompt_left) if matched < prompt_left => Ending::OtherPrompt,
            Some(_) => Ending::OtherReply,
            None => Ending::Exhausted,
        }
    }

    /// A published block as the parent of the next, in a sequence that had reached it from `above`.
    pub fn as_parent(&self, block: u32, above: Parent) -> Parent {
        let Published { key, tokens, .. } = self.published(block);
        Parent { key: *key, block: Some(block), prompt_left: above.prompt_left.saturating_sub(tokens.len()) }
    }

    pub fn key(&self, block: u32) -> Key {
        self.published(block).key
    }

    pub fn acquire(&mut self, block: u32) {
        self.blocks.resize_with(self.blocks.len().max(block as usize + 1), Block::default);
        let state = &mut self.blocks[block as usize];
        state.users += 1;
        if state.users == 1 {
            self.pool.in_use += 1;
            self.pool.cached -= usize::from(state.published.is_some());
            self.leaves.remove(&(state.last_used, block));
        }
    }

    pub fn release(&mut self, block: u32) {
        let state = &mut self.blocks[block as usize];
        state.users -= 1;
        if state.users > 0 {
            return;
        }
        self.pool.in_use -= 1;
        if state.published.is_some() {
            self.pool.cached += 1;
            self.clock.update(|time| time + 1);
            state.last_used = self.clock.get();
            self.note_if_leaf(block);
        } else {
            self.open.remove(&block);
            self.pool.free.push(block);
        }
    }

    /// Counts as a use of a block, for the order of eviction.
    pub fn touch(&mut self, block: u32) {
        self.acquire(block);
        self.release(block);
    }

    /// Records what a sequence has written to its last block so far.
    pub fn set_open(&mut self, block: u32, parent: Parent, tokens: &[u32]) {
        self.open.insert(block, Open { parent, tokens: tokens.to_vec() });
    }

    /// Withdraws an open block, and returns its tokens.
    pub fn close(&mut self, block: u32) -> Option<Vec<u32>> {
        self.open.remove(&block).map(|open| open.tokens)
    }

    /// Freezes the caller's block. If a sibling already starts with `tokens` it holds the same bits, so the caller
    /// gets that one in exchange.
    pub fn publish(&mut self, block: u32, parent: Parent, tokens: &[u32]) -> u32 {
        self.close(block);
        match self.find_published(parent.key, tokens) {
            Some(sibling) if sibling.tokens == tokens.len() => {
                self.acquire(sibling.block);
                self.release(block);
                return sibling.block;
            }
            // A partial block is only ever copied, so it has no user and no child to lose.
            Some(sibling) if sibling.tokens == self.published(sibling.block).tokens.len() => self.evict(sibling.block),
            _ => {}
        }
        let published = Published { key: parent.key.child(tokens), parent, tokens: tokens.into() };
        self.children.insert(parent.key, published.tokens.clone(), block);
        self.blocks[block as usize].published = Some(published);
        block
    }

    fn evict(&mut self, leaf: u32) {
        let state = &mut self.blocks[leaf as usize];
        let Published { parent, tokens, .. } = state.published.take().expect("a leaf is published");
        self.leaves.remove(&(state.last_used, leaf));
        self.pool.cached -= 1;
        self.pool.free.push(leaf);
        self.children.remove(parent.key, &tokens);
        if let Some(block) = parent.block {
            self.note_if_leaf(block);
        }
    }

    fn note_if_leaf(&mut self, block: u32) {
        let state = &self.blocks[block as usize];
        if self.is_leaf(state) {
            self.leaves.insert((state.last_used, block));
        }
    }

    fn is_leaf(&self, state: &Block) -> bool {
        state.users == 0 && state.published.as_ref().is_some_and(|block| !self.children.has_children(block.key))
    }

    fn published(&self, block: u32) -> &Published {
        self.blocks[block as usize].published.as_ref().expect("the block is published")
    }

    pub fn assert_intact(&self) {
        self.host.assert_intact();
        let select = |keep: &dyn Fn(&Block) -> bool| -> Vec<u32> {
            (0..self.blocks.len() as u32).filter(|&block| keep(&self.blocks[block as usize])).collect()
        };
        assert_eq!(
            self.pool.in_use + self.pool.cached + self.pool.unused().count(),
            self.blocks.len(),
            "a block is lost"
        );
        assert_eq!(self.pool.in_use, select(&|state| state.users > 0).len());
        assert_eq!(self.pool.cached, select(&|state| state.users == 0 && state.published.is_some()).len());
        let unused = select(&|state| state.users == 0 && state.published.is_none());
        assert_eq!(BTreeSet::from_iter(self.pool.unused()), BTreeSet::from_iter(unused));
        let leaves = select(&|state| self.is_leaf(state)).into_iter();
        assert_eq!(self.leaves, leaves.map(|block| (self.blocks[block as usize].last_used, block)).collect());
        let private = select(&|state| state.users == 1 && state.published.is_none());
        assert!(self.open.keys().all(|block| private.contains(block)), "an open block has no single owner");

        let published = select(&|state| state.published.is_some());
        assert_eq!(published.len(), self.children.count());
        for block in published {
            let Published { parent, tokens, .. } = self.published(block);
            assert_eq!(self.find_published(parent.key, tokens).map(|found| found.block), Some(block));
            assert_eq!(self.children.extending(parent.key, tokens), None, "a sibling extends a block");
            if let Some(above) = parent.block {
                assert_eq!(self.published(above).key, parent.key, "a block outlived its parent");
                assert!(self.blocks[above as usize].users >= self.blocks[block as usize].users);
            }
        }
    }
}

impl Member for Index {
    fn pool(&self) -> &UnitPool {
        &self.pool
    }

    fn pool_mut(&mut self) -> &mut UnitPool {
        &mut self.pool
    }

    fn oldest_use(&self) -> Option<u64> {
        self.leaves.first().map(|&(time, _)| time)
    }

    fn evict_one(&mut self) -> Option<()> {
        let leaf = self.leaves.first()?.1;
        let Published { parent, tokens, .. } = self.published(leaf);
        let (parent, tokens) = (*parent, tokens.clone());
        self.evicted.remember(parent.key, tokens.clone());
        self.host.keep(leaf, parent.key, tokens, parent.prompt_left);
        self.evict(leaf);
        Some(())
    }
}
