//! Finds, reads and writes snapshots. Every `tokens` argument is a sequence from position 0.
//!
//! In the index a snapshot is a child of the last whole block before it, so it is evicted before the blocks it needs.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use super::address::{self, Address, Kind};
use super::change::Change;
use super::entry::Entry;
use super::error::{Fault, Result};
use super::file::{BlockHeader, Header, NewFile, Opened, Turn};
use super::{Root, Store};
use crate::snapshot::SnapshotKeys;
use crate::{Key, Snapshot, SnapshotKind};

/// A prompt that is answered many times keeps the snapshots of its last reply and of this many before it.
const EARLIER_REPLIES: usize = 2;

impl Root {
    pub(crate) fn snapshot_keys<'a>(&self, tokens: &'a [u32]) -> SnapshotKeys<'a> {
        SnapshotKeys::new(self.key, tokens, self.block_size)
    }

    fn snapshot_address(&self, key: Key) -> Address {
        Address::new(&self.namespace, Kind::Snapshot, key)
    }
}

impl Store {
    /// Those of `positions` at which `tokens` has a snapshot, deepest first. It goes by the files' names, so it needs
    /// no index, and does not say whether a snapshot is intact or its blocks are there.
    pub fn find_snapshots(&self, root: &Root, tokens: &[u32], positions: RangeInclusive<usize>) -> Vec<usize> {
        let stored = address::live_keys(&self.folder, &root.namespace, Kind::Snapshot).map_err(Fault::from);
        let Some(stored) = self.or_warn(stored).filter(|stored| !stored.is_empty()) else { return Vec::new() };
        let keys = root.snapshot_keys(tokens);
        let is_stored = |key| stored.contains(&key) && self.presence(&root.snapshot_address(key)).is_ok();
        let positions = *positions.start()..=tokens.len().min(*positions.end());
        positions.rev().filter(|&position| keys.at(position).is_some_and(is_stored)).collect()
    }

    /// The snapshot at the first of `positions` that has an intact one of `length` bytes. Damaged ones are removed.
    pub fn read_snapshot(&self, root: &Root, tokens: &[u32], positions: &[usize], length: usize) -> Option<Snapshot> {
        let keys = root.snapshot_keys(tokens);
        let read = |file: Opened| (!self.is_expired(file.used)).then(|| file.payload_of(length)).transpose();
        positions.iter().find_map(|&position| {
            let payload = self.load(&root.snapshot_address(keys.at(position)?), read).ok()??;
            Some(Snapshot { position, payload })
        })
    }

    /// Whether the snapshot at the end of `tokens` is stored, and will stay for at least as long as `kind` asks.
    /// Only its header is read.
    pub fn has_snapshot(&self, root: &Root, tokens: &[u32], kind: SnapshotKind) -> bool {
        let keys = root.snapshot_keys(tokens);
        self.covers(&root.snapshot_address(keys.last()), turn_of(kind, &keys, tokens))
    }

    /// Stores the snapshot at the end of `tokens`. False if it is not in the folder afterwards, as when the whole blocks
    /// before it are not.
    pub fn write_snapshot(&self, root: &Root, tokens: &[u32], kind: SnapshotKind, payload: &[u8]) -> bool {
        let keys = root.snapshot_keys(tokens);
        let (whole, tail) = tokens.split_at(tokens.len() - tokens.len() % root.block_size);
        let block = BlockHeader {
            parent: keys.parent(tokens.len()),
            lineage: root.audience.chain(whole, root.block_size).last().unwrap_or(root.audience),
            position: whole.len() as u32,
            tokens: tail.to_vec(),
        };
        let turn = turn_of(kind, &keys, tokens);
        let header = Header { turn, ..self.header(&root.namespace, &root.model, Some(block), payload) };
        let file = NewFile::new(root.snapshot_address(keys.last()), header, payload);
        let written = self.change(|change| {
            let is_stored = self.covers(&file.address, turn)
                || self.can_hold(change, keys.parent(tokens.len()), whole.len() / root.block_size, &file)?
                    && change.put(&file)?;
            // Only now, so that a process that is killed leaves the conversation its earlier snapshots.
            if let (true, Some(turn)) = (is_stored, turn) {
                self.remove_replaced(change, root, &keys, turn)?;
            }
            Ok(is_stored)
        });
        self.or_warn(written) == Some(true)
    }

    /// Counts one use of each snapshot along `tokens`, so that they age with their blocks.
    pub(super) fn touch_snapshots(&self, change: &mut Change, root: &Root, tokens: &[u32]) -> Result<()> {
        let entries = snapshots_of(change, root)?;
        if entries.is_empty() {
            return Ok(());
        }
        let keys = root.snapshot_keys(tokens);
        entries.iter().filter(|entry| is_along(entry, &keys)).try_for_each(|entry| change.touch(&entry.address))
    }

    /// Whether the file at `address` makes it needless to write one for `turn`.
    fn covers(&self, address: &Address, turn: Option<Turn>) -> bool {
        self.load(address, Ok).is_ok_and(|file| {
            let lasts = match (file.header.turn, turn) {
                (None, _) => true,
                (Some(_), None) => false,
                (Some(stored), Some(wanted)) => stored.length >= wanted.length,
            };
            lasts && !self.is_expired(file.used)
        })
    }

    /// Whether the snapshot's `blocks`, which end with `parent`, are there, and it would fit beside them. One that
    /// cannot fit must not evict all else first.
    fn can_hold(&self, change: &Change, parent: Key, blocks: usize, file: &NewFile) -> Result<bool> {
        let block_bytes = match change.index.get(parent, 0)? {
            _ if blocks == 0 => 0,
            Some(block) if self.presence(&block.address).is_ok() => block.bytes,
            _ => return Ok(false),
        };
        let fits = blocks as u64 * block_bytes + file.charge() + change.overhead()? <= change.room(0)?;
        if !fits {
            self.warn(&Fault::NoRoom);
        }
        Ok(fits)
    }

    /// Removes the snapshots of the conversation's earlier turns, and of all but the latest replies to this one.
    fn remove_replaced(&self, change: &mut Change, root: &Root, keys: &SnapshotKeys, turn: Turn) -> Result<()> {
        let mut other_replies = Vec::new();
        for entry in snapshots_of(change, root)? {
            change.progress()?;
            let Ok(Some(its)) = Opened::new(&self.folder, &entry.address).map(|file| file.header.turn) else {
                continue;
            };
            if its.length < turn.length && keys.at(its.length as usize) == Some(its.key) {
                change.erase(&entry)?;
            } else if its.key == turn.key && !is_along(&entry, keys) {
                other_replies.push(entry);
            }
        }
        other_replies.sort_by_key(|entry| Reverse((entry.uses[0], entry.id)));
        other_replies.iter().skip(EARLIER_REPLIES).try_for_each(|entry| change.erase(entry))
    }
}

fn turn_of(kind: SnapshotKind, keys: &SnapshotKeys, tokens: &[u32]) -> Option<Turn> {
    let SnapshotKind::Conversation { turn } = kind else { return None };
    let length = turn.min(tokens.len());
    Some(Turn { length: length as u32, key: keys.at(length)? })
}

/// The live snapshots in the root's namespace. They are so large that a folder holds only some hundreds.
fn snapshots_of(change: &Change, root: &Root) -> Result<Vec<Entry>> {
    let (mut entries, values) = (Vec::new(), (Kind::Snapshot as u8, address::space(&root.namespace)));
    change.index.each("WHERE deleted = 0 AND kind = ? AND space = ?", values, |entry| entries.push(entry))?;
    Ok(entries)
}

fn is_along(snapshot: &Entry, keys: &SnapshotKeys) -> bool {
    keys.at(snapshot.position as usize + snapshot.tokens.len()) == Some(snapshot.address.key)
}
