//! The bounds, and what goes first.

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;
use crate::disk::{Selection, replay};

const LARGE: usize = 500_000;

/// A store with room for this many large blocks.
fn store_for(blocks: u64) -> (TempDir, Store) {
    let (folder, store) = new_store();
    (folder, Store { cap: blocks * (LARGE as u64 + 5000) + 300_000, ..store })
}

fn put_large(store: &Store, number: u32, blocks: u32) -> bool {
    put_padded(store, &plain(), &prompt(number, blocks * 4), LARGE)
}

/// How many blocks are left of each prompt.
fn held<const N: usize>(store: &Store, numbers: [u32; N]) -> [usize; N] {
    numbers.map(|number| get(store, &plain(), &prompt(number, 99)).0 / BLOCK_SIZE)
}

#[test]
fn the_cap_covers_everything_in_the_folder() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(2));
    let (store, mut fullest) = (open(folder.path(), 1_000_000), 0);
    for _ in 0..200 {
        let root = root(["a", "b"][random.random_range(0..2)], ["", "x", "y"][random.random_range(0..3)]);
        let tokens = prompt(random.random_range(0..30), random.random_range(1..20));
        match random.random_range(0..20) {
            0 => _ = store.clean(&Selection { model: Some(root.model), ..Selection::default() }).unwrap(),
            1 => _ = store.rollback(HOUR, None).unwrap(),
            2..5 => store.write_answer(&root, root.key.child(&tokens), &"x".repeat(20_000)),
            5..8 => store.record(&root.namespace, &vec![metric("cold", 1, 0); 100]),
            _ => assert!(put_padded(&store, &root, &tokens, random.random_range(0..40_000))),
        }
        fullest = fullest.max(disk_usage(folder.path()));
    }
    assert!((750_000..=1_000_000).contains(&fullest), "{fullest}");
    assert_accounted(&store);
}

#[test]
fn leaves_go_first_and_the_miss_says_so() {
    let (_folder, store) = store_for(5);
    assert!(put_large(&store, 1, 4) && put_large(&store, 2, 3));
    assert_eq!(get(&store, &plain(), &prompt(1, 16)), (8, End::Evicted));
    assert_eq!(get(&store, &plain(), &prompt(1, 10)), (8, End::Evicted));
    assert_eq!(held(&store, [2]), [3]);
}

#[test]
fn what_exceeds_the_cap_keeps_its_start_or_harms_nothing() {
    let (_folder, store) = store_for(3);
    assert!(!put_large(&store, 1, 5));
    assert!(!put_padded(&store, &plain(), &prompt(2, 4), 4 * LARGE));
    assert_eq!(held(&store, [1, 2]), [3, 0]);
    assert!(faults(&store)[0].contains("no room"));
    assert_accounted(&store);
}

#[test]
fn what_is_used_often_outlives_a_scan_but_ages() {
    let (_folder, mut store) = store_for(3);
    put_large(&store, 1, 1);
    for clock in [hours_later::<10>, hours_later::<20>] {
        store.clock = clock;
        store.touch(&plain(), &prompt(1, 4));
    }
    store.clock = hours_later::<21>;
    assert!((2..8).all(|number| put_large(&store, number, 1)));
    assert_eq!(held(&store, [1, 5, 6, 7]), [1, 0, 1, 1]);
    store.clock = hours_later::<40>;
    assert!((8..11).all(|number| put_large(&store, number, 1)));
    assert_eq!(held(&store, [1, 8, 9, 10]), [0, 1, 1, 1]);
}

#[test]
fn uses_from_before_an_eviction_still_count() {
    // Block 0 comes back after every nine strangers. Under LRU, a cache of five would never have it.
    let requests: Vec<_> =
        (0..1000).map(|turn| (i64::from(turn) * 1000, vec![if turn % 10 == 0 { 0 } else { turn }])).collect();
    assert_eq!(replay(&requests, 5), 97);
}

#[test]
fn soft_deleted_data_goes_first_and_then_that_of_older_builds() {
    let (folder, store) = store_for(4);
    let older = Store { build: store.build - 1, ..open(folder.path(), store.cap) };
    assert!(put_large(&store, 1, 1) && put_large(&older, 2, 1) && put_large(&older, 3, 1));
    // This build can use that block, so it is no longer an older build's.
    store.touch(&plain(), &prompt(2, 4));
    put_padded(&store, &root("cleaned", ""), &prompt(4, 4), LARGE);
    store.clean(&Selection { model: Some("cleaned".into()), ..Selection::default() }).unwrap();

    put_large(&store, 5, 1);
    assert_eq!((held(&store, [1, 2, 3]), store.stats(None).unwrap().deleted.blocks), ([1, 1, 1], 0));
    put_large(&store, 6, 1);
    assert_eq!(held(&store, [1, 2, 3]), [1, 1, 0]);
}

#[test]
fn a_twentieth_of_the_disk_stays_free() {
    let (folder, store) = new_store();
    assert!((1..9).all(|number| put_large(&store, number, 1)));
    // Other programs have filled all but 7 MB of a disk of 100 MB.
    let store = Store { disk_space: |folder| Ok((7_000_000 - disk_usage(folder), 100_000_000)), ..store };
    assert!(put_large(&store, 9, 1));
    assert_eq!(held(&store, [6, 7, 8, 9]), [0, 1, 1, 1]);
    assert!(disk_usage(folder.path()) <= 2_000_000);

    let store = Store { disk_space: |_| Ok((0, 100_000_000)), ..store };
    assert!(!put_large(&store, 10, 1));
    assert_accounted(&store);
}

#[test]
fn only_upkeep_applies_a_lower_cap() {
    let (folder, store) = store_for(4);
    put_large(&store, 1, 4);
    let smaller = open(folder.path(), store_for(2).1.cap);
    assert_eq!(smaller.stats(None).unwrap().cap, Some(store.cap));
    assert_eq!(held(&store, [1]), [4]);
    smaller.maintain();
    assert_eq!(held(&store, [1]), [2]);
}

#[test]
fn a_use_renews_a_block_even_if_the_index_is_lost() {
    let (folder, mut store) = new_store();
    assert!(put_large(&store, 1, 2));
    store.clock = hours_later::<{ 29 * 24 }>;
    store.touch(&plain(), &prompt(1, 4));
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    store.clock = hours_later::<{ 31 * 24 }>;
    store.maintain();
    assert_eq!(get(&store, &plain(), &prompt(1, 8)), (4, End::Expired));
    assert!(disk_usage(folder.path()) < 2 * LARGE as u64);
}

#[test]
fn answers_keep_to_their_share() {
    let (_folder, store) = store_for(40);
    put_large(&store, 1, 1);
    (0..12).for_each(|number| store.write_answer(&plain(), key(&number.to_string()), &"x".repeat(LARGE)));
    assert_eq!(store.stats(None).unwrap().groups[0].amount.answers, 8);
    assert!(store.read_answer::<String>(&plain(), key("4")).is_some());
    assert_eq!(held(&store, [1]), [1]);
}
