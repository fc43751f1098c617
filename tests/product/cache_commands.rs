//! `cache` and `metrics`, on a folder that is filled with no model.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use skipfill::disk::{DEFAULT_CAP, Metric, Root, Store};
use skipfill_cache::{Key, SnapshotKind};

use crate::harness::Home;

/// Model `a` has ten tokens and an answer, and model `b` five tokens in a namespace with an awkward name.
fn filled() -> Home {
    let home = Home::new();
    let store = Store::open(&home.path("folder"), DEFAULT_CAP).unwrap();
    let root = |byte, model: &str, namespace: &str| {
        let key = Key::from_bytes([byte; 32]);
        Root { key, audience: key, namespace: namespace.into(), model: model.into(), block_size: 4 }
    };
    assert!(store.write(&root(1, "a", ""), &Vec::from_iter(0..10), 0, &["x", "y", "z"]));
    store.write_answer(&root(1, "a", ""), Key::from_bytes([0; 32]), &json!({ "text": "hello" }));
    assert!(store.write(&root(2, "b", "team\u{1b}[2J"), &[5, 6, 7, 8, 9], 0, &["x", "y"]));
    let metric = |reason: &str, disk| {
        let (time, lookup) = (SystemTime::now(), Duration::from_millis(2));
        let (model, reason) = ("a".into(), reason.into());
        Metric {
            time,
            model,
            template: None,
            reason,
            prompt: 10,
            gpu: 0,
            ram: 0,
            disk,
            shared: 0,
            answer: 0,
            without_snapshot: 0,
            lookup,
        }
    };
    store.record("", &[metric("cold", 0), metric("appended", 9)]);
    home
}

fn text(home: &Home, words: &str) -> String {
    home.run(words, &["--cache-dir", "folder"]).succeeds().to_owned()
}

fn json(home: &Home, words: &str) -> Value {
    serde_json::from_str(&text(home, &format!("{words} --json"))).unwrap()
}

#[test]
fn stats_list_and_show_describe_the_folder() {
    let home = filled();
    let stats = json(&home, "cache stats");
    assert_eq!((&stats["cap"], &stats["stored"]["blocks"]), (&json!(DEFAULT_CAP), &json!(5)));
    let shown = text(&home, "cache stats");
    assert!(shown.contains("5 blocks and 1 answer") && shown.contains(r"team\u{1b}[2J"), "{shown}");

    let listed = json(&home, "cache list");
    assert_eq!(Vec::from_iter((0..3).map(|row| listed[row]["tokens"].as_u64())), [Some(5), None, Some(10)]);
    assert_eq!(json(&home, "cache list --model a --limit 1"), json!([listed[1]]));
    let ids: Vec<_> = text(&home, "cache list").lines().skip(1).map(|line| line[..16].to_owned()).collect();
    assert!(text(&home, &format!("cache show {}", ids[1])).contains(r#"{"text":"hello"}"#));
    let last = json(&home, &format!("cache show {}", ids[2]));
    let before = json(&home, &format!("cache show {}", last["parent"].as_str().unwrap()));
    assert_eq!((&before["token_ids"], &last["token_ids"]), (&json!([4, 5, 6, 7]), &json!([8, 9])));

    home.run("cache show --cache-dir folder", &["é"]).fails(&["no block or answer"]);
    home.run("cache show --cache-dir folder", &[""]).fails(&["several"]);
}

#[test]
fn clean_can_be_undone_and_purge_cannot() {
    let home = filled();
    assert!(text(&home, "cache clean --older-than 1d").starts_with("nothing matches"));
    let cleaned = text(&home, "cache clean --model b");
    assert!(
        cleaned.contains("deleted 2 blocks and 0 answers") && cleaned.contains("restores them until 2"),
        "{cleaned}"
    );
    assert_eq!(json(&home, "cache clean")["deleted"]["blocks"], 3);
    assert_eq!(json(&home, "cache list"), json!([]));
    assert_eq!(json(&home, "cache rollback --hours 24")["restored"]["blocks"], 5);

    assert_eq!(json(&home, "cache purge --namespace other")["erased"]["blocks"], 0);
    assert_eq!(json(&home, "cache purge")["erased"]["blocks"], 5);
    assert_eq!(json(&home, "cache rollback")["restored"]["blocks"], 0);
    assert_eq!(text(&home, "metrics"), "no requests are recorded\n");
}

#[test]
fn verify_fails_once_for_a_damaged_file() {
    let home = filled();
    let space = fs::read_dir(home.path("folder/namespaces")).unwrap().next().unwrap().unwrap().path();
    let block = fs::read_dir(space.join("blocks")).unwrap().next().unwrap().unwrap();
    fs::write(block.path(), "damaged").unwrap();
    let outcome = home.run("cache verify --cache-dir folder", &[]);
    assert_eq!((outcome.status.code(), outcome.stderr.as_str()), (Some(1), "error: 1 file damaged, and now removed\n"));
    assert!(outcome.stdout.contains(block.file_name().to_str().unwrap()));
    assert_eq!(json(&home, "cache verify")["sound"]["blocks"], 4);
}

#[test]
fn metrics_report_in_every_grouping() {
    let home = filled();
    for grouping in ["hour", "day", "model", "template", "namespace", "reason"] {
        let shown = text(&home, &format!("metrics --since 1h --group-by {grouping}"));
        let total = Vec::from_iter(shown.lines().last().unwrap().split_whitespace()).join(" ");
        assert!(shown.starts_with(&grouping.to_uppercase()));
        assert_eq!(total, "all 2 9 20 45.0% disk 45% 2.0 ms 2.0 ms appended 50%, cold 50%");
    }
    assert_eq!(json(&home, "metrics --group-by reason")["groups"]["appended"]["hit_rate"], 0.9);
    assert_eq!(json(&home, "metrics --namespace other")["total"]["requests"], 0);
}

#[test]
fn no_command_touches_a_folder_that_is_not_a_cache() {
    let home = Home::new();
    let before = fs::read_dir(home.path("tiny")).unwrap().count();
    for words in ["cache purge", "cache clean", "cache verify", "cache stats", "metrics"] {
        home.run(words, &["--cache-dir", "tiny"]).fails(&["tiny", "did not write"]);
    }
    assert_eq!(fs::read_dir(home.path("tiny")).unwrap().count(), before);
}

#[test]
fn snapshots_are_counted_listed_shown_and_cleaned() {
    let (home, key) = (filled(), Key::from_bytes([1; 32]));
    let root = Root { key, audience: key, namespace: String::new(), model: "a".into(), block_size: 4 };
    let store = Store::open(&home.path("folder"), DEFAULT_CAP).unwrap();
    assert!(store.write_snapshot(&root, &Vec::from_iter(0..9), SnapshotKind::Shared, b"state"));
    assert_eq!(json(&home, "cache stats")["stored"]["snapshots"], 1);
    let listed = text(&home, "cache list");
    let id = &listed.lines().find(|line| line.contains(" snapshot ")).unwrap()[..16];
    let shown = json(&home, &format!("cache show {id}"));
    assert_eq!((&shown["kind"], &shown["tokens"], &shown["shared"]), (&json!("snapshot"), &json!(9), &json!(true)));
    assert!(text(&home, "cache clean --model a").contains("3 blocks, 1 snapshot and 1 answer"));
}
