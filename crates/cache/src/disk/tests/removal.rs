//! Clean, rollback and purge.

use super::*;
use crate::disk::{GroupBy, Selection};

fn clean_all(store: &Store) -> u64 {
    store.clean(&Selection::default()).unwrap().amount.blocks
}

fn lose_index(store: &Store) {
    fs::remove_dir_all(store.folder.join("index")).unwrap();
    store.maintain();
}

#[test]
fn clean_takes_what_meets_every_condition() {
    let roots = [root("a", ""), root("b", ""), root("a", "team"), root("b", "team")];
    let name = |name: &str| Some(name.to_owned());
    let cases = [
        (Selection { model: name("a"), ..Selection::default() }, [0, 6, 0, 6]),
        (Selection { namespace: name(""), ..Selection::default() }, [0, 0, 6, 6]),
        (Selection { older_than: Some(5 * HOUR), ..Selection::default() }, [6, 0, 0, 0]),
        (Selection { model: name("b"), namespace: name("team"), older_than: Some(HOUR) }, [6, 6, 6, 0]),
        (Selection { older_than: Some(Duration::MAX), ..Selection::default() }, [6; 4]),
    ];
    for (selection, expected) in cases {
        let (_folder, mut store) = new_store();
        assert!(roots.iter().all(|root| put(&store, root, &prompt(1, 6))));
        store.clock = hours_later::<10>;
        store.touch(&roots[0], &prompt(1, 6));
        store.clean(&selection).unwrap();
        assert_eq!(roots.each_ref().map(|root| get(&store, root, &prompt(1, 6)).0), expected, "{selection:?}");
        store.rollback(HOUR, None).unwrap();
        assert!(roots.iter().all(|root| get(&store, root, &prompt(1, 6)).0 == 6));
        assert_accounted(&store);
    }
}

#[test]
fn a_rebuilt_index_neither_revives_nor_loses_soft_deleted_data() {
    let (_folder, store) = new_store();
    put(&store, &plain(), &prompt(1, 6));
    store.write_answer(&plain(), key("question"), &1);
    let cleaned = store.clean(&Selection::default()).unwrap();
    assert_eq!(get(&store, &plain(), &prompt(1, 6)), (0, End::Evicted));
    lose_index(&store);

    assert_eq!(
        (get(&store, &plain(), &prompt(1, 6)).0, store.read_answer::<u32>(&plain(), key("question"))),
        (0, None)
    );
    let stats = store.stats(None).unwrap();
    assert_eq!((stats.deleted, stats.recoverable_until), (cleaned.amount, Some(cleaned.recoverable_until)));
    assert_eq!(store.rollback(HOUR, None).unwrap(), cleaned.amount);
    lose_index(&store);
    assert_eq!((get(&store, &plain(), &prompt(1, 5)).0, store.read_answer(&plain(), key("question"))), (5, Some(1)));
}

#[test]
fn rollback_reaches_as_far_as_asked_and_a_day_at_most() {
    let (_folder, mut store) = new_store();
    let clocks: [fn() -> SystemTime; 3] = [hours_later::<0>, hours_later::<10>, hours_later::<20>];
    for (number, clock) in (1..).zip(clocks) {
        store.clock = clock;
        put(&store, &plain(), &prompt(number, 4));
        assert_eq!(clean_all(&store), 1);
    }
    store.clock = hours_later::<25>;
    let held = || [1, 2, 3].map(|number| get(&store, &plain(), &prompt(number, 4)).0);
    assert_eq!(store.rollback(100 * HOUR, Some("team")).unwrap().blocks, 0);
    store.rollback(6 * HOUR, None).unwrap();
    assert_eq!(held(), [0, 0, 4]);
    store.rollback(100 * HOUR, None).unwrap();
    assert_eq!(held(), [0, 4, 4]);
    assert_accounted(&store);
}

#[test]
fn rollback_keeps_the_newest_answer() {
    let (_folder, store) = new_store();
    for (answer, is_cleaned) in [(1, true), (2, true), (3, false)] {
        store.write_answer(&plain(), key("rewritten"), &answer);
        if is_cleaned {
            store.write_answer(&plain(), key("cleaned twice"), &answer);
            clean_all(&store);
        }
    }
    assert_eq!(store.rollback(HOUR, None).unwrap().answers, 1);
    let answers = ["rewritten", "cleaned twice"].map(|question| store.read_answer(&plain(), key(question)));
    assert_eq!(answers, [Some(3), Some(2)]);
    assert_accounted(&store);
}

#[test]
fn purge_leaves_no_trace() {
    const TOKEN: u32 = 0x1234_5678;
    let traces = [&TOKEN.to_be_bytes()[..], b"305419896", b"canary-answer", b"canary-template", b"canary-team"];
    for namespace in [Some("canary-team"), None] {
        let ((folder, store), secret) = (new_store(), root("model", "canary-team"));
        let found = || {
            let files = files_in(folder.path());
            traces.map(|trace| files.values().any(|bytes| bytes.windows(trace.len()).any(|window| window == trace)))
        };
        put(&store, &secret, &[TOKEN; 30]);
        clean_all(&store);
        put(&store, &secret, &[TOKEN; 6]);
        put(&store, &plain(), &prompt(1, 6));
        store.write_answer(&secret, key("question"), &"canary-answer");
        store.record("canary-team", &[Metric { template: Some("canary-template".into()), ..metric("cold", 1, 0) }]);
        let index = &store.indexes().unwrap()[0];
        for leftover in ["incoming", "index.sqlite-journal"] {
            fs::write(index.join(leftover), traces.concat()).unwrap();
        }
        fs::write(folder.path().join("notes.txt"), "the user's own").unwrap();
        assert_eq!(found(), [true; 5]);

        assert_eq!(store.purge(namespace).unwrap().answers, 1);
        assert_eq!(found(), [false; 5]);
        assert_eq!(store.rollback(HOUR, None).unwrap().blocks, 0);
        assert_eq!(store.report(GroupBy::Day, None, SystemTime::UNIX_EPOCH).unwrap().total.requests, 0);
        assert_eq!(get(&store, &plain(), &prompt(1, 6)).0, if namespace.is_some() { 6 } else { 0 });
        assert!(folder.path().join("notes.txt").exists());
        assert!(put(&store, &secret, &[TOKEN; 6]));
    }
}
