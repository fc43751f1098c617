//! Recording and reporting.

use std::io::Write;

use super::*;
use crate::disk::{GroupBy, Report};

fn report(store: &Store, group_by: GroupBy) -> Report {
    store.report(group_by, None, SystemTime::UNIX_EPOCH).unwrap()
}

#[test]
fn a_report_counts_cold_starts() {
    let (_folder, store) = new_store();
    let yesterday = SystemTime::now() - 30 * HOUR;
    store.record("", &[Metric { time: yesterday, lookup: Duration::from_millis(9), ..metric("cold", 600, 0) }]);
    store.record("", &[Metric { ram: 40, ..metric("appended", 100, 50) }, metric("appended", 100, 10)]);
    let templated = Metric { model: "other".into(), template: Some("review".into()), ..metric("changed", 200, 0) };
    store.record("team", &[Metric { answer: 200, ..templated }]);

    let total = report(&store, GroupBy::Day).total;
    assert_eq!((total.requests, total.hit_rate, total.reused_tokens), (4, 0.3, 300));
    assert_eq!((total.lookup_median_ms, total.lookup_p99_ms), (1.0, 9.0));
    assert_eq!(total.reasons, [("appended".into(), 0.5), ("changed".into(), 0.25), ("cold".into(), 0.25)].into());
    let rates = |group_by| -> Vec<_> {
        report(&store, group_by).groups.iter().map(|(name, group)| format!("{name} {}", group.hit_rate)).collect()
    };
    assert_eq!(rates(GroupBy::Model), ["model 0.125", "other 1"]);
    assert_eq!(rates(GroupBy::Template), [" 0.125", "review 1"]);
    assert_eq!(rates(GroupBy::Namespace), [" 0.125", "team 1"]);
    assert_eq!(rates(GroupBy::Reason), ["appended 0.5", "changed 1", "cold 0"]);
    for period in [GroupBy::Day, GroupBy::Hour] {
        assert_eq!(report(&store, period).groups.values().next().unwrap().prompt_tokens, 600);
    }
    assert_eq!(store.report(GroupBy::Day, Some(""), yesterday + HOUR).unwrap().total.requests, 2);
}

#[test]
fn the_oldest_metrics_go() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), 20_000_000);
    let long = Metric { model: "\0".repeat(100_000), ..metric("later", 1, 0) };
    store.record("", &[metric("first", 1, 0)]);
    store.record("", &vec![long; 600]);
    let kept = disk_usage(&folder.path().join("namespaces"));
    assert!((200_000..=400_000).contains(&kept), "{kept}");
    assert_eq!(Vec::from_iter(report(&store, GroupBy::Reason).groups.keys()), ["later"]);
    assert_accounted(&store);
}

#[test]
fn a_line_that_was_cut_short_spoils_no_other() {
    let (folder, store) = new_store();
    store.record("", &[metric("cold", 1, 0)]);
    let path = files_in(folder.path()).into_keys().find(|path| path.starts_with("namespaces")).unwrap();
    fs::File::options().append(true).open(folder.path().join(path)).unwrap().write_all(b"\n0123").unwrap();
    store.record("", &[metric("cold", 1, 0)]);
    assert_eq!(report(&store, GroupBy::Day).total.requests, 2);
}
