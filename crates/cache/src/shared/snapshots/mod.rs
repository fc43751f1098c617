//! Snapshots in the shared store. Every `tokens` argument is a sequence from position 0.
//!
//! A snapshot is stored in pieces, so that it moves side by side and shows progress as blocks do. It may lie at any
//! position, and names cannot be listed. So each span of a sequence has a small object that lists the snapshots in it.
//! A list is only a hint: a wrong one causes a miss, since each piece is sealed under its own key.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::error::Fault;
use super::task::Task;
use super::{MAX_REQUESTS, Stop, Store};
use crate::disk::Root;
use crate::snapshot::SnapshotKeys;
use crate::{Key, Snapshot, SnapshotKind};

const PIECE_BYTES: usize = 1 << 20;
const PIECES_PER_UPLOAD: usize = 8;
/// One round trip of [`MAX_REQUESTS`] lists covers 32,768 tokens.
const SPAN_TOKENS: usize = 512;
/// All prompts that share the tokens before a span share its list. The oldest entries make room for new ones.
const MAX_LISTED: usize = 1024;
const MAX_LIST_BYTES: usize = 128 << 10;
/// Two writers can overwrite each other's entry, so each reads the list back and tries again.
const LIST_ATTEMPTS: usize = 3;

/// One entry of a list, which is a JSON array with the newest first.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Listed {
    position: usize,
    /// The start of the snapshot's key.
    id: i64,
    shared: bool,
}

impl Store {
    /// Those of `positions` at which a snapshot of `tokens` is listed, deepest first. It waits for `timeout` at most,
    /// and stops after the first round trip that finds any.
    pub fn find_snapshots(
        &self,
        root: &Root,
        tokens: &[u32],
        positions: RangeInclusive<usize>,
        timeout: Duration,
    ) -> Vec<usize> {
        let (keys, span, started) = (root.snapshot_keys(tokens), span(root), Instant::now());
        let positions = *positions.start()..=tokens.len().min(*positions.end());
        let mut found = Vec::new();
        if positions.is_empty() || self.is_disabled() {
            return found;
        }
        let starts: Vec<usize> =
            (positions.start() / span..=positions.end() / span).rev().map(|number| number * span).collect();
        for starts in starts.chunks(MAX_REQUESTS) {
            let tasks: Vec<_> = starts.iter().map(|&start| self.read_list(list_key(root, &keys, start))).collect();
            let wait = |task: Task<_>| self.link.or_disable(task.wait(timeout.saturating_sub(started.elapsed())));
            let Some(lists) = tasks.into_iter().map(wait).collect::<Option<Vec<Vec<Listed>>>>() else { break };
            let ours = lists
                .iter()
                .flatten()
                .filter(|listed| keys.at(listed.position).is_some_and(|key| key.short() == listed.id));
            found.extend(ours.map(|listed| listed.position).filter(|position| positions.contains(position)));
            if !found.is_empty() {
                break;
            }
        }
        found.sort_unstable_by_key(|&position| Reverse(position));
        found
    }

    /// The snapshot at the first of `positions` that has an intact one of `length` bytes.
    ///
    /// `computing` gives the time that a snapshot at a position would save. As with blocks, each piece that arrives
    /// adds its share of that time to `timeout`, so the download goes on for as long as it beats computing.
    pub fn read_snapshot(
        &self,
        root: &Root,
        tokens: &[u32],
        positions: &[usize],
        length: usize,
        timeout: Duration,
        computing: impl Fn(usize) -> Duration,
    ) -> Option<Snapshot> {
        let (keys, started) = (root.snapshot_keys(tokens), Instant::now());
        let is_worthwhile = |position: &usize| started.elapsed() <= timeout.saturating_add(computing(*position));
        positions.iter().copied().take_while(is_worthwhile).find_map(|position| {
            let payload = self.read_pieces(keys.at(position)?, length, timeout, computing(position)).ok()?;
            Some(Snapshot { position, payload })
        })
    }

    /// Whether the snapshot of `length` bytes at the end of `tokens` needs an upload. False if the store takes none.
    pub fn lacks_snapshot(&self, root: &Root, tokens: &[u32], length: usize, max_wait: Duration) -> bool {
        let keys = root.snapshot_keys(tokens);
        let key = keys.last();
        // No object has the snapshot's own key, so under it we remember that the snapshot is listed.
        if !self.is_known_to_hold(&[key]) {
            let Some(list) = self.list_for_upload(list_key(root, &keys, tokens.len()), max_wait) else { return false };
            if !list.iter().any(|listed| listed.id == key.short()) {
                return true;
            }
            self.link.remember([key], true);
        }
        self.lacks(&piece_keys(key, length), max_wait).is_some_and(|lacks| lacks.contains(&true))
    }

    /// Uploads the pieces that the store lacks of the snapshot at the end of `tokens`, and then lists it.
    pub fn write_snapshot(
        &self,
        root: &Root,
        tokens: &[u32],
        kind: SnapshotKind,
        payload: &[u8],
        max_wait: Duration,
    ) -> bool {
        let keys = root.snapshot_keys(tokens);
        let entry = Listed { position: tokens.len(), id: keys.last().short(), shared: kind == SnapshotKind::Shared };
        self.write_pieces(keys.last(), payload, max_wait).is_some()
            && self.add_to_list(list_key(root, &keys, tokens.len()), entry, max_wait).is_some()
    }

    fn read_pieces(&self, key: Key, length: usize, timeout: Duration, saved: Duration) -> Result<Vec<u8>, Stop> {
        let keys = piece_keys(key, length);
        let (mut download, mut payload) = (self.read(keys.clone(), PIECE_BYTES, timeout), Vec::with_capacity(length));
        for &key in &keys {
            let piece = download.receive()?;
            if piece.len() != PIECE_BYTES.min(length - payload.len()) {
                self.link.remember([key], false);
                return Err(Stop::Damaged);
            }
            payload.extend_from_slice(&piece);
            download.credit(saved / keys.len() as u32);
        }
        Ok(payload)
    }

    fn write_pieces(&self, key: Key, payload: &[u8], max_wait: Duration) -> Option<()> {
        let keys = piece_keys(key, payload.len());
        let lacks = self.lacks(&keys, max_wait)?;
        let pieces = keys.into_iter().zip(payload.chunks(PIECE_BYTES)).zip(lacks);
        let missing: Vec<_> = pieces.filter_map(|(piece, is_missing)| is_missing.then_some(piece)).collect();
        let upload =
            |pieces: &[(Key, &[u8])]| self.write(pieces.iter().map(|&(key, piece)| (key, piece.to_vec())), max_wait);
        missing.chunks(PIECES_PER_UPLOAD).try_for_each(upload)
    }

    fn add_to_list(&self, key: Key, entry: Listed, max_wait: Duration) -> Option<()> {
        let is_listed =
            |list: &[Listed]| list.iter().any(|listed| listed.id == entry.id && listed.shared >= entry.shared);
        let mut list = self.list_for_upload(key, max_wait)?;
        for _ in 0..LIST_ATTEMPTS {
            if is_listed(&list) {
                break;
            }
            insert(&mut list, entry);
            self.write([(key, serde_json::to_vec(&list).expect("a list is plain data"))], max_wait)?;
            list = self.list_for_upload(key, max_wait)?;
        }
        is_listed(&list).then_some(())
    }

    fn list_for_upload(&self, key: Key, max_wait: Duration) -> Option<Vec<Listed>> {
        self.run_all([key].into_iter().map(|key| self.read_list(key)), max_wait)?.pop()
    }

    /// A list that is missing or damaged is empty, so the next upload replaces it.
    fn read_list(&self, key: Key) -> Task<Vec<Listed>> {
        let link = self.link.clone();
        self.runner.spawn(async move {
            let json = match link.get(key, MAX_LIST_BYTES).await {
                Err(fault @ Fault::Damaged) => {
                    link.warn(&fault);
                    None
                }
                other => other?,
            };
            Ok(json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default())
        })
    }
}

/// A full list drops its oldest entry, and one of a conversation before one that is shared.
fn insert(list: &mut Vec<Listed>, entry: Listed) {
    list.retain(|listed| listed.id != entry.id);
    if list.len() >= MAX_LISTED {
        list.remove(list.iter().rposition(|listed| !listed.shared).unwrap_or(list.len() - 1));
    }
    list.insert(0, entry);
}

/// The tokens that one list covers, which are whole blocks.
fn span(root: &Root) -> usize {
    SPAN_TOKENS.next_multiple_of(root.block_size)
}

/// Names the list that covers `position`, by the tokens before its span.
fn list_key(root: &Root, keys: &SnapshotKeys, position: usize) -> Key {
    let before = keys.parent(position - position % span(root));
    Key::from_bytes(blake3::derive_key("skipfill shared snapshot list 1", before.as_bytes()))
}

fn piece_keys(snapshot: Key, length: usize) -> Vec<Key> {
    (0..length.div_ceil(PIECE_BYTES)).map(|number| snapshot.child(&[length as u32, number as u32])).collect()
}
