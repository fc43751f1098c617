//! Snapshots in a folder that stands in for the bucket. Each `open` is another member of the team.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;
use crate::shared::Access;

const WAIT: Duration = Duration::from_secs(600);
/// Two pieces and a part of a third.
const LENGTH: usize = 2 * PIECE_BYTES + 100;

fn open(bucket: &TempDir, read_only: bool) -> Store {
    let url = url::Url::from_directory_path(bucket).unwrap();
    Store::open(url.as_str(), "5a".repeat(32).parse().unwrap(), Access { read_only, ..Access::default() }).unwrap()
}

fn root(number: u8) -> Root {
    let key = Key::from_bytes([number; 32]);
    Root { key, audience: key, namespace: String::new(), model: "model".into(), block_size: 32 }
}

fn tokens(length: u32) -> Vec<u32> {
    (0..length).collect()
}

fn state(tokens: &[u32], length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(root(1).key.child(tokens).as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn write(store: &Store, tokens: &[u32], length: usize) -> bool {
    store.write_snapshot(&root(1), tokens, SnapshotKind::Shared, &state(tokens, length), WAIT)
}

/// The position of the deepest intact snapshot. It panics if its bytes are wrong.
fn deepest(store: &Store, tokens: &[u32]) -> Option<usize> {
    let positions = store.find_snapshots(&root(1), tokens, 0..=usize::MAX, WAIT);
    let Snapshot { position, payload } =
        store.read_snapshot(&root(1), tokens, &positions, LENGTH, WAIT, |_| Duration::ZERO)?;
    assert!(payload == state(&tokens[..position], LENGTH));
    Some(position)
}

fn path(bucket: &TempDir, store: &Store, key: Key) -> PathBuf {
    bucket.path().join(store.link.team_key.name(key))
}

#[test]
fn a_colleague_finds_the_snapshots_along_a_sequence_and_no_others() {
    let (bucket, all) = (tempfile::tempdir().unwrap(), tokens(70_000));
    let (writer, reader) = (open(&bucket, false), open(&bucket, true));
    for position in [5, 511, 512, 513, 3000, 69_999] {
        assert!(write(&writer, &all[..position], 10));
    }
    let find = |root, tokens: &[u32], positions| reader.find_snapshots(&root, tokens, positions, WAIT);
    assert_eq!(find(root(1), &all[..69_998], 0..=usize::MAX), [3000, 513, 512, 511, 5]);
    assert_eq!(find(root(1), &all, 60_000..=70_000), [69_999]);
    assert_eq!(find(root(1), &all, 511..=512), [512, 511]);
    assert_eq!(find(root(1), &[&all[..512], &[9, 9]].concat(), 6..=600), [512, 511]);
    assert_eq!((find(root(2), &all, 0..=600), find(root(1), &all[..4], 600..=700)), (vec![], vec![]));
    assert!(!reader.lacks_snapshot(&root(1), &all[..6], 10, WAIT) && !write(&reader, &all[..6], 10));
}

#[test]
fn a_damaged_snapshot_is_a_miss_and_is_uploaded_again() {
    let all = tokens(100);
    let pieces = |position| piece_keys(root(1).snapshot_keys(&all[..position]).last(), LENGTH);
    for damage in ["flip", "truncate", "delete", "swap pieces", "swap snapshots"] {
        let bucket = tempfile::tempdir().unwrap();
        let (writer, reader) = (open(&bucket, false), open(&bucket, false));
        assert!(write(&writer, &all[..40], LENGTH) && write(&writer, &all[..90], LENGTH));
        assert!(!reader.lacks_snapshot(&root(1), &all[..90], LENGTH, WAIT));
        let file = path(&bucket, &reader, pieces(90)[1]);
        let mut bytes = fs::read(&file).unwrap();
        match damage {
            "flip" => bytes[7] ^= 1,
            "truncate" => _ = bytes.pop(),
            "swap pieces" => bytes = fs::read(path(&bucket, &reader, pieces(90)[0])).unwrap(),
            "swap snapshots" => bytes = fs::read(path(&bucket, &reader, pieces(40)[1])).unwrap(),
            _ => {}
        }
        if damage == "delete" { fs::remove_file(file) } else { fs::write(file, bytes) }.unwrap();

        assert_eq!(deepest(&reader, &all), Some(40), "{damage}");
        assert!(reader.lacks_snapshot(&root(1), &all[..90], LENGTH, WAIT) && write(&reader, &all[..90], LENGTH));
        assert_eq!(deepest(&writer, &all), Some(90), "{damage}");
    }
}

#[test]
fn a_damaged_or_overwritten_list_is_mended_by_the_next_upload() {
    let (bucket, all) = (tempfile::tempdir().unwrap(), tokens(100));
    let store = open(&bucket, false);
    assert!(store.lacks_snapshot(&root(1), &all, LENGTH, WAIT) && write(&store, &all, LENGTH));
    fs::write(path(&bucket, &store, list_key(&root(1), &root(1).snapshot_keys(&all), 0)), "damaged").unwrap();
    assert_eq!(deepest(&store, &all), None);
    assert!(store.lacks_snapshot(&root(1), &all, LENGTH, WAIT) && write(&store, &all, LENGTH));
    assert_eq!(deepest(&store, &all), Some(100));
    assert!(!store.lacks_snapshot(&root(1), &all, LENGTH, WAIT));
}

#[test]
fn a_full_list_can_be_read_and_keeps_what_is_shared() {
    let entry = |id, shared| Listed { position: u32::MAX as usize, id: i64::MIN + id, shared };
    let mut list = vec![entry(0, true)];
    (1..2000).for_each(|id| insert(&mut list, entry(id, false)));
    assert!(list.len() == MAX_LISTED && list[0] == entry(1999, false) && list.contains(&entry(0, true)));
    assert!(serde_json::to_vec(&list).unwrap().len() <= MAX_LIST_BYTES);
}

/// A change here hides every snapshot from colleagues who have not upgraded.
#[test]
fn lists_and_pieces_have_the_names_of_version_1() {
    let all = tokens(600);
    let keys = root(1).snapshot_keys(&all);
    let names = [list_key(&root(1), &keys, 600), piece_keys(keys.last(), LENGTH)[2]];
    assert_eq!(names.map(|key| key.short()), [-4827748994301276105, 2316393696807428737]);
}
