//! The store on real folders. A block's payload is a function of all tokens up to its end, so any wrong hit shows.

mod absurd;
mod damage;
mod eviction;
mod folders;
mod matching;
mod metrics;
#[cfg(unix)]
mod processes;
mod removal;
mod snapshots;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use walkdir::WalkDir;

use super::address::{self, Address};
use super::file::Opened;
use super::{DEFAULT_CAP, End, Kind, Metric, Root, Store};
use crate::Key;

const BLOCK_SIZE: usize = 4;
const HOUR: Duration = Duration::from_hours(1);

fn key(text: &str) -> Key {
    Key::from_bytes(blake3::hash(text.as_bytes()).into())
}

fn salted(model: &str, namespace: &str, salt: &str) -> Root {
    let (key, audience) = (key(&format!("{model}/{namespace}/{salt}")), key(&format!("{namespace}/{salt}")));
    Root { key, audience, namespace: namespace.into(), model: model.into(), block_size: BLOCK_SIZE }
}

fn root(model: &str, namespace: &str) -> Root {
    salted(model, namespace, "")
}

fn plain() -> Root {
    root("model", "")
}

/// A sequence that shares no token with that of another number.
fn prompt(number: u32, length: u32) -> Vec<u32> {
    (0..length).map(|position| number * 1000 + position).collect()
}

/// On a disk that never fills, whatever the real one holds.
fn open(folder: &Path, cap: u64) -> Store {
    Store { disk_space: |_| Ok((1 << 40, 1 << 40)), ..Store::open(folder, cap).unwrap() }
}

fn new_store() -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), DEFAULT_CAP);
    (folder, store)
}

fn hours_later<const HOURS: u32>() -> SystemTime {
    SystemTime::now() + HOUR * HOURS
}

/// 32 bytes for each token of the block that starts at `start`, each depending on all before it.
fn slots(root: &Root, tokens: &[u32], start: usize) -> Vec<u8> {
    let ends = start + 1..=tokens.len().min(start + BLOCK_SIZE);
    ends.flat_map(|end| *root.key.child(&tokens[..end]).as_bytes()).collect()
}

fn put_padded(store: &Store, root: &Root, tokens: &[u32], padding: usize) -> bool {
    let starts = (0..tokens.len()).step_by(BLOCK_SIZE);
    let payloads: Vec<_> = starts.map(|start| [slots(root, tokens, start), vec![7; padding]].concat()).collect();
    store.write(root, tokens, 0, &payloads)
}

fn put(store: &Store, root: &Root, tokens: &[u32]) -> bool {
    put_padded(store, root, tokens, 0)
}

/// How many tokens an engine would get, and why no more. It panics if one of them is wrong.
fn get(store: &Store, root: &Root, tokens: &[u32]) -> (usize, End) {
    let found = store.find(root, tokens);
    for (number, block) in found.blocks.iter().enumerate() {
        let start = number * BLOCK_SIZE;
        // Some tests pad their payloads, so only the file knows the length.
        let file = Opened::new(&store.folder, &Address::new(&root.namespace, Kind::Block, block.key));
        match store.read(root, block, file.map_or(0, |file| file.header.length as usize)) {
            Ok(payload) => assert!(payload.starts_with(&slots(root, &tokens[..start + block.tokens], start))),
            Err(end) => return (start, end),
        }
    }
    (found.tokens, found.end)
}

fn metric(reason: &str, prompt: u64, disk: u64) -> Metric {
    let (time, lookup) = (SystemTime::now(), Duration::from_millis(1));
    Metric {
        time,
        model: "model".into(),
        template: None,
        reason: reason.into(),
        prompt,
        gpu: 0,
        ram: 0,
        disk,
        shared: 0,
        answer: 0,
        without_snapshot: 0,
        lookup,
    }
}

/// Every file under a folder, by its path from there.
fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = WalkDir::new(folder).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    files.map(|file| (file.path().strip_prefix(folder).unwrap().to_owned(), fs::read(file.path()).unwrap())).collect()
}

fn restore(files: &BTreeMap<PathBuf, Vec<u8>>, folder: &Path) {
    for (path, bytes) in files {
        fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
        fs::write(folder.join(path), bytes).unwrap();
    }
}

/// The pages that files and folders take.
fn disk_usage(folder: &Path) -> u64 {
    let entries = WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.map(|entry| entry.metadata().unwrap().len().next_multiple_of(4096)).sum()
}

fn block_path(store: &Store, root: &Root, tokens: &[u32], number: usize) -> PathBuf {
    Address::new(&root.namespace, Kind::Block, root.chain(tokens).nth(number).unwrap().0).path(&store.folder)
}

/// Panics unless the index has a row for each file and no other, and counts all that is on the disk.
fn assert_accounted(store: &Store) {
    let (mut files, mut rows) = (Vec::new(), Vec::new());
    let counted = store.change(|change| {
        rows.clear();
        change.index.each("", [], |entry| rows.push(entry.address.path(&store.folder)))?;
        change.total()
    });
    let add = |address: Address| {
        files.push(address.path(&store.folder));
        Ok(())
    };
    address::walk(&store.folder, &Kind::ALL, add).unwrap();
    files.sort();
    rows.sort();
    assert_eq!(files, rows);
    assert!(disk_usage(&store.folder) <= counted.unwrap());
}

/// All that it has met, whether or not it warned of it.
fn faults(store: &Store) -> Vec<String> {
    store.faults.lock().unwrap().clone()
}

#[track_caller]
fn assert_no_fault(store: &Store) {
    assert_eq!(faults(store), [""; 0]);
}

/// Each of its faults, if any, holds one of `causes`.
#[track_caller]
fn assert_only_faults(store: &Store, causes: &[&str]) {
    let faults = faults(store);
    assert!(faults.iter().all(|fault| causes.iter().any(|cause| fault.contains(cause))), "{faults:?}");
}
