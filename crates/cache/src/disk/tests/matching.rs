//! What is found, and why no more.

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;
use crate::disk::Selection;
use crate::shared_start;

#[test]
fn a_match_is_the_longest_start_of_anything_written() {
    let ((_folder, store), mut random) = (new_store(), StdRng::seed_from_u64(1));
    // Ids that sort differently by their low and their high byte.
    let mut sequence = || -> Vec<u32> {
        (0..random.random_range(1..14)).map(|_| [1, 256, u32::MAX][random.random_range(0..5) % 3]).collect()
    };
    let mut written: Vec<Vec<u32>> = Vec::new();
    for _ in 0..150 {
        let asked = sequence();
        let longest = written.iter().map(|tokens| shared_start(tokens, &asked)).max().unwrap_or(0);
        let (tokens, end) = get(&store, &plain(), &asked);
        assert_eq!((tokens, end == End::Complete), (longest, longest == asked.len()));
        assert!(put(&store, &plain(), &asked));
        written.push(asked);
    }
    assert_accounted(&store);
    assert_no_fault(&store);
}

#[test]
fn a_partial_block_gives_way_to_its_extension_only() {
    let (_folder, store) = new_store();
    for length in [5, 7, 6] {
        assert!(put(&store, &plain(), &prompt(1, length)));
    }
    let ends: Vec<_> = store.list(&Selection::default(), 9).unwrap().iter().map(|item| item.tokens).collect();
    assert_eq!(ends, [Some(7)]);
    assert_accounted(&store);
}

#[test]
fn a_block_is_not_written_without_its_parent() {
    let (_folder, store) = new_store();
    assert!(!store.write(&plain(), &prompt(1, 8), 1, &["second"]));
    assert_eq!(store.stats(None).unwrap().groups.len(), 0);
}

#[test]
fn the_end_of_a_match_is_explained() {
    let (_folder, mut store) = new_store();
    put(&store, &plain(), &prompt(1, 10));
    let changed_at = |position: usize| [&prompt(1, 10)[..position], &[9, 9, 9]].concat();
    assert_eq!(get(&store, &plain(), &prompt(2, 10)), (0, End::Exhausted));
    assert_eq!(get(&store, &plain(), &prompt(1, 9)), (9, End::Complete));
    assert_eq!(get(&store, &plain(), &prompt(1, 20)), (10, End::Exhausted));
    for position in 1..10 {
        assert_eq!(get(&store, &plain(), &changed_at(position)), (position, End::Diverged));
    }

    let other = root("other", "");
    assert_eq!(get(&store, &other, &prompt(1, 10)), (0, End::OtherModel));
    assert_eq!(get(&store, &other, &changed_at(1)), (0, End::Exhausted));
    put(&store, &other, &prompt(1, 4));
    assert_eq!(get(&store, &other, &prompt(1, 9)), (4, End::OtherModel));

    store.clock = hours_later::<{ 30 * 24 + 1 }>;
    assert_eq!(get(&store, &plain(), &prompt(1, 10)), (0, End::Expired));
    store.maintain();
    assert!(!block_path(&store, &plain(), &prompt(1, 10), 0).exists());
    assert_eq!(get(&store, &plain(), &prompt(1, 10)), (0, End::Expired));
}

#[test]
fn nothing_shows_across_namespaces_or_salts() {
    let (_folder, store) = new_store();
    let owner = salted("model", "team", "salt");
    put(&store, &owner, &prompt(1, 10));
    store.write_answer(&owner, key("question"), &"answer");
    assert_eq!(store.read_answer(&owner, key("question")), Some("answer".to_owned()));
    for stranger in [salted("model", "Team", "salt"), salted("model", "team", ""), salted("other", "", "salt")] {
        assert_eq!(get(&store, &stranger, &prompt(1, 10)), (0, End::Exhausted));
        assert_eq!(store.read_answer::<String>(&stranger, key("question")), None);
    }
    assert_eq!(store.read_answer::<String>(&salted("other", "team", "salt"), key("question")), None);
}

#[test]
fn an_answer_is_replaced_renewed_by_use_and_expires() {
    let (_folder, mut store) = new_store();
    let read = |store: &Store, question| store.read_answer::<u32>(&plain(), key(question));
    for (question, answer) in [("used", 1), ("used", 2), ("unused", 3)] {
        store.write_answer(&plain(), key(question), &answer);
    }
    store.write_answer(&plain(), key("huge"), &"x".repeat(4_000_000));
    assert_eq!(store.stats(None).unwrap().groups[0].amount.answers, 2);
    store.clock = hours_later::<{ 20 * 24 }>;
    store.touch_answer(&plain(), key("used"));
    store.clock = hours_later::<{ 40 * 24 }>;
    assert_eq!((read(&store, "used"), read(&store, "unused")), (Some(2), None));
    assert_accounted(&store);
}

#[test]
fn only_the_younger_claim_on_the_same_block_waits() {
    let (folder, first) = new_store();
    let second = open(folder.path(), DEFAULT_CAP);
    let older = first.claim(&plain(), &prompt(1, 14));
    let younger = second.claim(&plain(), &[&prompt(1, 8)[..], &prompt(2, 8)].concat());
    assert_eq!([0, 1, 2, 3, 4].map(|block| younger.should_wait(block, HOUR)), [true, true, false, false, false]);
    assert!(!older.should_wait(0, HOUR));
    assert!(!second.claim(&root("other", ""), &prompt(1, 8)).should_wait(0, HOUR));

    let file =
        fs::File::options().write(true).open(&crate::disk::folder::list(&folder.path().join("claims")).unwrap()[0]);
    file.unwrap().set_modified(SystemTime::now() - 2 * HOUR).unwrap();
    assert!(!younger.should_wait(0, HOUR));
    older.progress();
    assert!(younger.should_wait(0, HOUR));
    drop(older);
    assert!(!younger.should_wait(0, HOUR));
    assert!(!second.claim(&plain(), &prompt(1, 8)).should_wait(0, HOUR), "a store waits for itself");
}

#[test]
fn of_claims_made_at_once_exactly_one_goes_ahead() {
    let folder = tempfile::tempdir().unwrap();
    let stores = [(); 4].map(|()| open(folder.path(), DEFAULT_CAP));
    let start = std::sync::Barrier::new(stores.len());
    for round in 0..200 {
        let race = |store: &Store| {
            start.wait();
            let claim = store.claim(&plain(), &prompt(round, 8));
            (!claim.should_wait(0, HOUR), claim)
        };
        let claims = std::thread::scope(|scope| {
            stores.each_ref().map(|store| scope.spawn(|| race(store))).map(|racer| racer.join().unwrap())
        });
        // One that met an undecided claim asks again.
        let ahead = claims.iter().filter(|(went_ahead, claim)| *went_ahead || !claim.should_wait(0, HOUR));
        assert_eq!(ahead.count(), 1, "round {round}");
    }
}
