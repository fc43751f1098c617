//! Finds, reads and writes blocks. Every `tokens` argument is a sequence from position 0.

use std::fs;

use super::address::{Address, Kind};
use super::change::Change;
use super::error::{Fault, Result};
use super::file::{BlockHeader, NewFile, Opened};
use super::index::{Cause, Index};
use super::{Root, Store};
use crate::{Key, shared_start};

/// The longest start of a sequence that the folder holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// Its blocks, from the first.
    pub blocks: Vec<Stored>,
    /// How many tokens they match.
    pub tokens: usize,
    /// Why no more do.
    pub end: End,
}

/// A block in the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Its key, which covers all its tokens, matching or not.
    pub key: Key,
    /// How many of its tokens match. Only the last block of a match may have fewer than a whole block's.
    pub tokens: usize,
}

/// Why a match ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// All tokens match.
    Complete,
    /// Nothing stored follows the match, or nothing matches.
    Exhausted,
    /// Other tokens follow it.
    Diverged,
    /// What followed was evicted or cleaned.
    Evicted,
    /// What followed was unused for too long.
    Expired,
    /// What followed failed its checksum, or could not be read.
    Damaged,
    /// What follows is stored for other weights or numerics.
    OtherModel,
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        if fault.is_not_found() { Self::Evicted } else { Self::Damaged }
    }
}

impl From<Cause> for End {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Evicted => Self::Evicted,
            Cause::Expired => Self::Expired,
            Cause::Damaged => Self::Damaged,
        }
    }
}

impl Root {
    /// The key and the header of each block of a sequence.
    pub(super) fn chain(&self, tokens: &[u32]) -> impl Iterator<Item = (Key, BlockHeader)> {
        let (mut parent, mut lineage, mut position) = (self.key, self.audience, 0);
        tokens.chunks(self.block_size).map(move |tokens| {
            let header = BlockHeader { parent, lineage, position, tokens: tokens.to_vec() };
            (parent, lineage, position) = (parent.child(tokens), lineage.child(tokens), position + tokens.len() as u32);
            (parent, header)
        })
    }

    fn address(&self, key: Key) -> Address {
        Address::new(&self.namespace, Kind::Block, key)
    }
}

impl Store {
    /// The longest token-exact match. Whole blocks are found by their names, so only the last one needs the index.
    pub fn find(&self, root: &Root, tokens: &[u32]) -> Found {
        self.find_after(root, tokens, 0)
    }

    /// The same for a caller that will not read the first `held` tokens. A block is evicted only after those that hang
    /// from it, so the last of their blocks answers for the others, which may be thousands.
    pub(crate) fn find_after(&self, root: &Root, tokens: &[u32], held: usize) -> Found {
        let (mut blocks, mut end, mut chain) = (Vec::new(), End::Complete, root.chain(tokens));
        let start: Vec<_> = chain.by_ref().take(held / root.block_size).collect();
        let has_start = start.last().is_some_and(|&(key, _)| self.presence(&root.address(key)).is_ok());
        let present = if has_start { start.len() } else { 0 };
        for (key, header) in start.into_iter().chain(chain) {
            let presence = if blocks.len() < present { Ok(()) } else { self.presence(&root.address(key)) };
            let Err(absence) = presence else {
                blocks.push(Stored { key, tokens: header.tokens.len() });
                continue;
            };
            let (last, reason) =
                self.read_index(|index| self.find_last(index, root, key, &header)).unwrap_or((None, End::Exhausted));
            end = if absence == End::Expired && reason != End::Complete { absence } else { reason };
            blocks.extend(last);
            break;
        }
        Found { tokens: blocks.iter().map(|block| block.tokens).sum(), blocks, end }
    }

    pub(super) fn presence(&self, address: &Address) -> Result<(), End> {
        let used = fs::metadata(address.path(&self.folder)).and_then(|file| file.modified()).map_err(Fault::from)?;
        if self.is_expired(used) { Err(End::Expired) } else { Ok(()) }
    }

    /// The block that shares most with one that is not there, and why the match ends.
    fn find_last(&self, index: &Index, root: &Root, key: Key, wanted: &BlockHeader) -> Result<(Option<Stored>, End)> {
        let mut siblings = index.neighbours(wanted.parent, &wanted.tokens)?;
        siblings.sort_by_key(|sibling| std::cmp::Reverse(shared_start(&sibling.tokens, &wanted.tokens)));
        let (mut last, mut goes_on, mut trouble) = (None, false, None);
        for sibling in siblings {
            let tokens = shared_start(&sibling.tokens, &wanted.tokens);
            if let Err(absence) = self.presence(&root.address(sibling.address.key)) {
                trouble = trouble.or((tokens > 0).then_some(absence));
                continue;
            }
            last = (tokens > 0).then_some(Stored { key: sibling.address.key, tokens });
            goes_on = sibling.tokens.len() > tokens;
            break;
        }

        let start = last.is_none().then(|| wanted.parent.child(&wanted.tokens[..1]));
        let end = if last.is_some_and(|last| last.tokens == wanted.tokens.len()) {
            End::Complete
        } else if let Some(end) = trouble.or(index.cause(key, start)?.map(End::from)) {
            end
        } else if index.has_twin(wanted.lineage, wanted.parent, &wanted.tokens)? {
            End::OtherModel
        } else if !goes_on || (last.is_none() && wanted.position == 0) {
            End::Exhausted
        } else {
            End::Diverged
        };
        Ok((last, end))
    }

    /// A block's payload as it was written, or why it is no longer there. One that has another `length` is damaged,
    /// and is refused unread.
    pub fn read(&self, root: &Root, block: &Stored, length: usize) -> Result<Vec<u8>, End> {
        Ok(self.load(&root.address(block.key), |file| file.payload_of(length))?)
    }

    /// Counts one use of the stored blocks and snapshots of `tokens`. Writing counts as the first, so call this before
    /// that.
    pub fn touch(&self, root: &Root, tokens: &[u32]) {
        let blocks = self.find(root, tokens).blocks;
        if !blocks.is_empty() {
            self.or_warn(self.change(|change| {
                blocks.iter().try_for_each(|block| change.touch(&root.address(block.key)))?;
                self.touch_snapshots(change, root, tokens)
            }));
        }
    }

    /// Stores `payloads` as the blocks of `tokens` from `first_block` on. The last may be partial, and then replaces a
    /// shorter one. False if not all are in the folder afterwards, as when the block before them is missing.
    pub fn write(&self, root: &Root, tokens: &[u32], first_block: usize, payloads: &[impl AsRef<[u8]>]) -> bool {
        let blocks = root.chain(tokens).skip(first_block).zip(payloads);
        let files: Vec<_> = blocks
            .map(|((key, header), payload)| {
                self.new_file(root.address(key), &root.namespace, &root.model, Some(header), payload.as_ref())
            })
            .collect();
        let written = self.change(|change| {
            files.iter().try_fold(true, |so_far, new_file| Ok(so_far && self.write_block(change, root, new_file)?))
        });
        self.or_warn(written) == Some(true) && files.len() == payloads.len()
    }

    fn write_block(&self, change: &mut Change, root: &Root, new_file: &NewFile) -> Result<bool> {
        let BlockHeader { parent, tokens, .. } = new_file.header.block.as_ref().expect("the file is a block");
        if *parent != root.key && self.presence(&root.address(*parent)).is_err() {
            return Ok(false);
        }
        // A reader stops at the first damaged block, so the ones after it are checked here, while they can be replaced.
        let is_sound = |address| self.presence(address).is_ok() && self.load(address, Opened::check).is_ok();
        let siblings = change.index.neighbours(*parent, tokens)?;
        change.progress()?;
        if siblings.iter().any(|sibling| sibling.tokens.starts_with(tokens) && is_sound(&sibling.address)) {
            return Ok(true);
        }
        if !change.put(new_file)? {
            return Ok(false);
        }
        // Looked up again, since making room may have taken it.
        for sibling in change.index.neighbours(*parent, tokens)? {
            if sibling.tokens.len() < tokens.len() && tokens.starts_with(&sibling.tokens) {
                change.erase(&sibling)?;
            }
        }
        Ok(true)
    }
}
