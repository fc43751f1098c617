//! How a lease gets back the blocks that a GPU has spilled to host memory. On the CPU none of this runs.

use super::Lease;
use crate::siblings::Match;
use crate::{Key, Transfer};

/// What the slots in host memory have of a sequence's next tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spill {
    /// None of them.
    Absent,
    /// Another sequence is bringing them back, and they can be reused once it has.
    Claimed,
    /// Make these copies, after the [pending spills](crate::Cache::take_spills). Then call [`Lease::finish_restore`],
    /// and nothing else that takes `&mut self` before it.
    Restore(Vec<Transfer>),
}

impl Lease {
    /// Takes blocks for up to `most` spilled ones that hold the next of `tokens`.
    pub fn start_restore(&mut self, tokens: &[u32], most: usize) -> Spill {
        let Some((start, parent)) = self.frontier().filter(|_| self.position < tokens.len()) else {
            return Spill::Absent;
        };
        if self.claim_slots(start, parent, tokens) && self.claims.is_empty() {
            return Spill::Claimed;
        }
        let count = self.claims.len().min(most);
        if count == 0 || !self.grow(start + count * self.block_size) {
            self.release_claims();
            return Spill::Absent;
        }
        self.clear_last_block();
        let transfer =
            |(found, &block): (&Match, _)| Transfer { block, slot: found.block as usize, tokens: found.tokens };
        Spill::Restore(self.claims[..count].iter().zip(&self.blocks[self.whole_blocks()..]).map(transfer).collect())
    }

    /// Claims every host slot that holds the next of `tokens`, or the blocks that make room for the first could push the
    /// last out. True if it stops at one that another sequence has claimed.
    fn claim_slots(&mut self, mut start: usize, mut parent: Key, tokens: &[u32]) -> bool {
        let host = &mut self.index.borrow_mut().host;
        for next in tokens[start..].chunks(self.block_size) {
            let found = host.children.closest(parent, next).filter(|found| start + found.tokens > self.position);
            let Some(found) = found else { break };
            if host.is_claimed(found.block) {
                return true;
            }
            host.claim(found.block);
            self.claims.push(found);
            if found.tokens < self.block_size {
                break;
            }
            (start, parent) = (start + self.block_size, parent.child(next));
        }
        false
    }

    /// Moves past the `count` blocks whose copies are over, and frees their host slots.
    pub fn finish_restore(&mut self, tokens: &[u32], count: usize) {
        let restored = self.claims[..count].to_vec();
        self.release_claims();
        self.commit(&tokens[..self.position + restored.iter().map(|found| found.tokens).sum::<usize>()]);
        let host = &mut self.index.borrow_mut().host;
        for found in restored {
            if host.is_whole(found) {
                host.vacate(found.block);
            }
        }
    }

    pub(super) fn release_claims(&mut self) {
        let host = &mut self.index.borrow_mut().host;
        self.claims.drain(..).rev().for_each(|found| host.release(found.block));
    }
}
