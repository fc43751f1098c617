//! Files and rows that are well-formed, checksums included, and say what we would never write.

use rusqlite::Connection;
use serde_json::{Value, json};

use super::damage::{assert_right_then_healed, fill};
use super::*;
use crate::disk::{GroupBy, MAX_ANSWER_BYTES, Selection};

/// Gives the entry at `address` another header with a sound checksum.
fn forge(store: &Store, address: &Address, change: impl FnOnce(&mut Value)) {
    let (path, file) = (address.path(&store.folder), Opened::new(&store.folder, address).unwrap());
    let mut header = serde_json::to_value(&file.header).unwrap();
    change(&mut header);
    let (json, payload) = (header.to_string(), file.payload().unwrap());
    let checked = [&address.space, address.kind.folder(), &json].concat();
    let first = *blake3::keyed_hash(address.key.as_bytes(), checked.as_bytes()).as_bytes();
    let (second, length) = (*blake3::keyed_hash(&first, &payload).as_bytes(), (json.len() as u32).to_le_bytes());
    fs::write(path, [&b"skipfill"[..], &length, &first, &second, json.as_bytes(), &payload].concat()).unwrap();
}

fn second_block() -> Address {
    Address::new("", Kind::Block, plain().chain(&prompt(1, 10)).nth(1).unwrap().0)
}

fn assert_evicts_all(store: &Store) {
    let small = open(&store.folder, 0);
    small.maintain();
    assert_eq!(small.used_bytes(), Some(0));
}

#[test]
fn a_header_that_we_could_not_have_written_is_damage() {
    let changes = [
        ("/build", json!(7), false),
        ("/block/position", json!(u64::MAX), true),
        ("/block/tokens", json!([]), true),
        ("/block/parent", json!("ab".repeat(32)), true),
        ("/block", Value::Null, true),
        ("/model", json!("x".repeat(3_000_000)), true),
        ("/length", json!(1_u64 << 42), true),
    ];
    for (field, value, is_damage) in changes {
        let (folder, store) = new_store();
        fill(&store);
        forge(&store, &second_block(), |header| *header.pointer_mut(field).unwrap() = value);
        fs::remove_dir_all(folder.path().join("index")).unwrap();
        store.maintain();
        assert_eq!(second_block().path(folder.path()).exists(), !is_damage, "{field}");
        assert_right_then_healed(&store);
    }
}

#[test]
fn a_payload_of_another_length_than_expected_is_damage() {
    let (_folder, store) = new_store();
    put_padded(&store, &plain(), &prompt(1, 4), 1);
    let block = store.find(&plain(), &prompt(1, 4)).blocks[0];
    assert!(store.read(&plain(), &block, 129).is_ok());
    assert_eq!(store.read(&plain(), &block, 128), Err(End::Damaged));
    assert_eq!(store.find(&plain(), &prompt(1, 4)).tokens, 0);

    let (address, answer) = (Address::new("", Kind::Answer, key("long")), vec![b'1'; MAX_ANSWER_BYTES + 1]);
    assert!(store.change(|change| change.put(&store.new_file(address.clone(), "", "", None, &answer))).unwrap());
    assert_eq!(store.verify().unwrap().damaged.len(), 1);
}

#[test]
fn a_file_with_an_absurd_time_of_deletion_keeps_nothing_from_being_evicted() {
    for time in [-5, i64::MAX] {
        let (folder, store) = new_store();
        fill(&store);
        let path = second_block().path(folder.path());
        fs::rename(&path, path.with_extension(format!("deleted-{time}"))).unwrap();
        store.verify().unwrap();
        store.stats(None).unwrap();
        assert_evicts_all(&store);
    }
}

#[test]
fn the_index_may_hold_any_rows_views_and_triggers() {
    let endless = "(WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT count(*) FROM n)";
    let changes = [
        "UPDATE entries SET leaf = 0".to_owned(),
        "UPDATE entries SET leaf = 'text'".to_owned(),
        "UPDATE entries SET position = 9223372036854775807".to_owned(),
        "UPDATE entries SET bytes = 1 << 62".to_owned(),
        "UPDATE state SET id = -1".to_owned(),
        "UPDATE entries SET space = '../..'".to_owned(),
        "UPDATE entries SET tokens = (SELECT tokens FROM entries WHERE position = 8) WHERE position = 4".to_owned(),
        "UPDATE entries SET model = hex(zeroblob(1000000))".to_owned(),
        format!("DROP TABLE state; CREATE VIEW state AS SELECT {endless} AS json, 0 AS seal"),
        format!("CREATE TRIGGER spin AFTER DELETE ON entries BEGIN SELECT {endless}; END"),
    ];
    for change in changes {
        println!("{change}");
        let (_folder, store) = new_store();
        fill(&store);
        Connection::open(store.indexes().unwrap()[0].join("index.sqlite")).unwrap().execute_batch(&change).unwrap();
        assert_right_then_healed(&store);
        assert!(store.list(&Selection::default(), 50).unwrap().iter().all(|item| item.model == "model"));
        assert_evicts_all(&store);
    }
}

#[test]
fn what_was_used_under_a_clock_that_ran_ahead_still_expires() {
    let (folder, store) = new_store();
    put(&Store { clock: hours_later::<100_000>, ..open(folder.path(), DEFAULT_CAP) }, &plain(), &prompt(1, 4));
    store.maintain();
    Store { clock: hours_later::<{ 31 * 24 }>, ..open(folder.path(), DEFAULT_CAP) }.maintain();
    assert_eq!(store.used_bytes(), Some(0));
}

#[test]
fn no_count_overflows_a_report() {
    let (_folder, store) = new_store();
    store.record("", &vec![Metric { ram: u64::MAX, ..metric("cold", u64::MAX, 1) }; 2]);
    let total = store.report(GroupBy::Day, None, SystemTime::UNIX_EPOCH).unwrap().total;
    assert_eq!((total.prompt_tokens, total.hit_rate), (u64::MAX, 1.0));
}
