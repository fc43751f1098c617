//! Snapshots: what is found, what replaces what, and how they share the folder with blocks.

use rand::{Rng, SeedableRng, rngs::StdRng};
use rusqlite::Connection;

use super::*;
use crate::SnapshotKind::{self, Conversation, Shared};
use crate::disk::{Content, Selection};

const STATE_BYTES: usize = 100_000;

fn state(root: &Root, tokens: &[u32]) -> Vec<u8> {
    root.key.child(tokens).as_bytes().repeat(STATE_BYTES / 32)
}

/// Writes a snapshot and the blocks before it.
pub fn put_snapshot(store: &Store, root: &Root, tokens: &[u32], kind: SnapshotKind) -> bool {
    put(store, root, tokens) && store.write_snapshot(root, tokens, kind, &state(root, tokens))
}

fn positions(store: &Store, tokens: &[u32]) -> Vec<usize> {
    store.find_snapshots(&plain(), tokens, 0..=usize::MAX)
}

/// The position of the deepest intact snapshot. It panics if its bytes are wrong.
pub fn deepest(store: &Store, root: &Root, tokens: &[u32]) -> Option<usize> {
    let found = store.read_snapshot(root, tokens, &store.find_snapshots(root, tokens, 0..=usize::MAX), STATE_BYTES)?;
    assert!(found.payload == state(root, &tokens[..found.position]));
    Some(found.position)
}

fn path(store: &Store, tokens: &[u32]) -> PathBuf {
    Address::new("", Kind::Snapshot, plain().snapshot_keys(tokens).last()).path(&store.folder)
}

fn count(store: &Store) -> u64 {
    store.stats(None).unwrap().groups.iter().map(|group| group.amount.snapshots).sum()
}

fn store_for(snapshots: u64) -> (TempDir, Store) {
    let (folder, store) = new_store();
    (folder, Store { cap: snapshots * (STATE_BYTES as u64 + 20_000) + 220_000, ..store })
}

#[test]
fn every_snapshot_along_a_sequence_is_found_and_blocks_match_as_before() {
    let ((_folder, store), (_other, blocks_alone)) = (new_store(), new_store());
    let (mut random, mut written) = (StdRng::seed_from_u64(5), Vec::new());
    for _ in 0..60 {
        let tokens: Vec<u32> = (0..random.random_range(1..11)).map(|_| u32::from(random.random_ratio(1, 5))).collect();
        let range = random.random_range(0..4)..=random.random_range(3..12);
        let expected =
            range.clone().rev().filter(|&end| tokens.get(..end).is_some_and(|start| written.contains(&start.to_vec())));
        assert_eq!(store.find_snapshots(&plain(), &tokens, range.clone()), Vec::from_iter(expected));
        assert_eq!(get(&store, &plain(), &tokens), get(&blocks_alone, &plain(), &tokens));
        assert_eq!(store.has_snapshot(&plain(), &tokens, Shared), written.contains(&tokens));
        assert!(put_snapshot(&store, &plain(), &tokens, Shared) && put(&blocks_alone, &plain(), &tokens));
        assert_eq!(deepest(&store, &plain(), &tokens), Some(tokens.len()));
        written.push(tokens);
    }
    assert_accounted(&store);
    assert_no_fault(&store);
}

#[test]
fn a_snapshot_needs_its_whole_blocks_and_stays_with_its_root() {
    let ((_folder, store), tokens) = (new_store(), prompt(1, 10));
    let write = || store.write_snapshot(&plain(), &tokens, Shared, &state(&plain(), &tokens));
    assert!(put(&store, &plain(), &tokens[..7]) && !write());
    assert!(put(&store, &plain(), &tokens[..8]) && write());
    assert_eq!(get(&store, &plain(), &tokens), (8, End::Exhausted));
    for other in [root("other", ""), root("model", "team"), salted("model", "", "salt")] {
        assert_eq!(deepest(&store, &other, &tokens), None);
    }
}

#[test]
fn a_damaged_truncated_or_swapped_snapshot_is_a_miss_and_the_next_is_read() {
    let tokens = prompt(1, 10);
    for damage in ["payload", "header", "truncate", "extend", "empty", "swap", "block"] {
        let (_folder, store) = new_store();
        assert!([5, 10].iter().all(|&end| put_snapshot(&store, &plain(), &tokens[..end], Shared)));
        let mut bytes = fs::read(path(&store, &tokens)).unwrap();
        match damage {
            "payload" => bytes[STATE_BYTES] ^= 1,
            "header" => bytes[90] ^= 1,
            "truncate" => _ = bytes.pop(),
            "extend" => bytes.push(0),
            "empty" => bytes.clear(),
            "swap" => bytes = fs::read(path(&store, &tokens[..5])).unwrap(),
            _ => bytes = fs::read(block_path(&store, &plain(), &tokens, 2)).unwrap(),
        }
        fs::write(path(&store, &tokens), bytes).unwrap();
        assert_eq!(deepest(&store, &plain(), &tokens), Some(5), "{damage}");
        assert!(!store.has_snapshot(&plain(), &tokens, Shared) && put_snapshot(&store, &plain(), &tokens, Shared));
        assert_eq!(deepest(&store, &plain(), &tokens), Some(10));
        assert_eq!(store.read_snapshot(&plain(), &tokens, &[11, 5], STATE_BYTES + 1), None);
        store.verify().unwrap();
        assert_accounted(&store);
    }
}

#[test]
fn a_turn_replaces_its_own_conversations_snapshots_even_if_the_reply_came_back_altered() {
    let ((_folder, store), system) = (new_store(), prompt(1, 6));
    put_snapshot(&store, &plain(), &system, Shared);
    let mut conversations = [system.clone(), system];
    for turn in 0..6 {
        let history = &mut conversations[turn % 2];
        history.extend(prompt(10 + turn as u32, 3));
        // The prompt's last two tokens open the reasoning, which the history leaves out.
        let (kind, replied) = (Conversation { turn: history.len() }, [&history[..], &prompt(99, 7)].concat());
        for end in [history.len() + 2, replied.len()] {
            assert!(put_snapshot(&store, &plain(), &replied[..end], kind));
        }
        assert_eq!(positions(&store, &replied), [replied.len(), history.len() + 2, 6]);
        assert_eq!(count(&store), if turn == 0 { 3 } else { 5 });
    }
    assert_accounted(&store);
}

#[test]
fn a_prompt_that_is_answered_many_times_keeps_its_last_replies() {
    let ((_folder, store), asked, kind) = (new_store(), prompt(1, 6), Conversation { turn: 5 });
    let replies: Vec<_> = (2..8).map(|number| [asked.clone(), prompt(number, 3)].concat()).collect();
    assert!([&asked].into_iter().chain(&replies).all(|tokens| put_snapshot(&store, &plain(), tokens, kind)));
    assert_eq!(
        Vec::from_iter(replies.iter().map(|tokens| deepest(&store, &plain(), tokens).unwrap())),
        [6, 6, 6, 9, 9, 9]
    );
}

#[test]
fn a_snapshot_is_promoted_but_never_demoted() {
    let tokens = prompt(1, 12);
    for (first, second) in [(Conversation { turn: 4 }, Shared), (Conversation { turn: 4 }, Conversation { turn: 6 })] {
        let (_folder, store) = new_store();
        put_snapshot(&store, &plain(), &tokens[..6], first);
        assert!(!store.has_snapshot(&plain(), &tokens[..6], second));
        assert!(
            put_snapshot(&store, &plain(), &tokens[..6], second) && put_snapshot(&store, &plain(), &tokens[..6], first)
        );
        put_snapshot(&store, &plain(), &tokens, Conversation { turn: 6 });
        assert_eq!(positions(&store, &tokens), [12, 6]);
    }
}

#[test]
fn snapshots_count_toward_the_cap_and_go_before_their_blocks() {
    let ((folder, store), mut random) = (store_for(4), StdRng::seed_from_u64(6));
    for _ in 0..60 {
        let tokens = prompt(random.random_range(0..8), random.random_range(1..12));
        assert!(put_snapshot(&store, &plain(), &tokens, Shared));
        assert!(disk_usage(folder.path()) <= store.cap);
        for tokens in (0..8).map(|number| prompt(number, 12)) {
            let whole = |position: usize| position - position % BLOCK_SIZE;
            assert!(deepest(&store, &plain(), &tokens).map_or(0, whole) <= get(&store, &plain(), &tokens).0);
        }
    }
    assert!(count(&store) >= 3);
    assert_accounted(&store);
}

#[test]
fn using_the_blocks_keeps_the_snapshots_along_them() {
    let (_folder, store) = store_for(3);
    put_snapshot(&store, &plain(), &prompt(0, 6), Shared);
    for number in 1..8 {
        store.touch(&plain(), &prompt(0, 9));
        put_snapshot(&store, &plain(), &prompt(number, 6), Shared);
    }
    assert_eq!([0, 1, 7].map(|number| deepest(&store, &plain(), &prompt(number, 9))), [Some(6), None, Some(6)]);
}

#[test]
fn a_snapshot_that_cannot_fit_beside_its_blocks_evicts_nothing() {
    let (_folder, store) = store_for(3);
    assert!(put(&store, &plain(), &prompt(1, 8)) && put_padded(&store, &plain(), &prompt(2, 8), 150_000));
    assert!(!store.write_snapshot(&plain(), &prompt(2, 8), Shared, &[0; 2 * STATE_BYTES]));
    assert_eq!([1, 2].map(|number| get(&store, &plain(), &prompt(number, 8)).0), [8, 8]);
    assert!(faults(&store)[0].contains("no room"));
}

#[test]
fn an_unused_snapshot_expires() {
    let ((folder, store), tokens) = (new_store(), prompt(1, 6));
    put_snapshot(&store, &plain(), &tokens, Shared);
    let later = Store { clock: hours_later::<{ 31 * 24 }>, ..open(folder.path(), DEFAULT_CAP) };
    assert!(positions(&later, &tokens).is_empty() && !later.has_snapshot(&plain(), &tokens, Shared));
    assert_eq!(later.read_snapshot(&plain(), &tokens, &[6], STATE_BYTES), None);
    later.maintain();
    assert!(!path(&store, &tokens).exists());
}

#[test]
fn the_commands_cover_snapshots() {
    let ((_folder, store), tokens, team) = (new_store(), prompt(1, 6), root("model", "team"));
    assert!([plain(), team.clone()].iter().all(|root| put_snapshot(&store, root, &tokens, Shared)));
    let group = &store.stats(Some("team")).unwrap().groups[0];
    assert_eq!((group.tokens, group.amount.blocks, group.amount.snapshots), (6, 2, 1));
    let selection = Selection { namespace: Some("team".into()), ..Selection::default() };
    let item = store.list(&selection, 9).unwrap().into_iter().find(|item| item.kind == Kind::Snapshot).unwrap();
    assert_eq!(item.tokens, Some(6));
    assert!(matches!(store.show(&item.id).unwrap()[0].1, Content::Snapshot { is_shared: true, parent: Some(_) }));
    assert_eq!(store.verify().unwrap().sound.snapshots, 2);

    let held = || [&plain(), &team].map(|root| deepest(&store, root, &tokens).is_some());
    assert_eq!((store.clean(&selection).unwrap().amount.snapshots, held()), (1, [true, false]));
    assert_eq!((store.rollback(HOUR, None).unwrap().snapshots, held()), (1, [true, true]));
    assert_eq!((store.purge(Some("")).unwrap().snapshots, held()), (1, [false, true]));
}

#[test]
fn snapshots_are_counted_again_after_a_release_without_them_has_rebuilt_the_index() {
    let ((_folder, store), tokens) = (new_store(), prompt(1, 6));
    put_snapshot(&store, &plain(), &tokens, Shared);
    let before = store.used_bytes();
    let index = Connection::open(store.indexes().unwrap()[0].join("index.sqlite")).unwrap();
    let json: String =
        index.query_row("SELECT json_remove(json, '$.snapshot_bytes') FROM state", [], |row| row.get(0)).unwrap();
    index
        .execute("UPDATE state SET json = ?, seal = ?", (&json, crate::disk::entry::seal(&[json.as_bytes()])))
        .unwrap();
    index.execute("DELETE FROM entries WHERE kind = 3", []).unwrap();
    assert_eq!((deepest(&store, &plain(), &tokens), count(&store), store.used_bytes()), (Some(6), 1, before));
    assert_no_fault(&store);
}
