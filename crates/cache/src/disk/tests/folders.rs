//! Which folders are used, and how they look from outside.

use super::*;
use crate::disk::GroupBy;

#[cfg(unix)]
#[test]
fn all_is_private_and_tagged() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let store = open(folder.path(), DEFAULT_CAP);
    put(&store, &plain(), &prompt(1, 6));
    store.record("", &[metric("cold", 6, 0)]);
    let _claim = store.claim(&plain(), &prompt(1, 6));
    for entry in WalkDir::new(&folder).into_iter().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
    }
    let tag = fs::read_to_string(folder.path().join("CACHEDIR.TAG")).unwrap();
    assert!(tag.starts_with("Signature: 8a477f597d28d172789f06886806bc55"));
}

#[test]
fn a_folder_with_other_contents_is_left_alone() {
    let cargo_tag = "Signature: 8a477f597d28d172789f06886806bc55\n";
    for (name, content) in [("thesis.txt", "years of work"), ("index/page", ""), ("CACHEDIR.TAG", cargo_tag)] {
        let (folder, files) = (tempfile::tempdir().unwrap(), BTreeMap::from([(name.into(), content.into())]));
        restore(&files, folder.path());
        let error = Store::open(folder.path(), DEFAULT_CAP).err().unwrap();
        assert!(error.to_string().contains("files that skipfill did not write"), "{error}");
        assert_eq!(files_in(folder.path()), files);
    }
}

#[test]
fn a_newer_format_is_left_alone_even_by_a_running_process() {
    let (folder, store) = new_store();
    put(&store, &plain(), &prompt(1, 6));
    store.record("", &[metric("cold", 6, 0)]);
    fs::write(folder.path().join("skipfill-format"), "2\n").unwrap();
    for path in [block_path(&store, &plain(), &prompt(1, 6), 0), store.indexes().unwrap()[0].join("index.sqlite")] {
        fs::write(path, "in the newer format").unwrap();
    }
    let before = files_in(folder.path());
    assert!(Store::open(folder.path(), DEFAULT_CAP).err().unwrap().to_string().contains("format 2"));
    assert!(!put(&store, &plain(), &prompt(2, 6)));
    assert_eq!(get(&store, &plain(), &prompt(1, 5)).0, 0);
    store.record("", &[metric("cold", 6, 0)]);
    assert!(store.purge(None).is_err());
    assert_eq!(files_in(folder.path()), before);
}

#[test]
fn any_namespace_gets_one_folder_of_its_own() {
    let outer = tempfile::tempdir().unwrap();
    let store = open(&outer.path().join("cache"), DEFAULT_CAP);
    let long = "é".repeat(5000);
    let names = ["", ".", "..", "../../out", "a/b", "a", "A", "CON", "\0", "'; --", &long, &format!("{long}2")];
    for name in names {
        assert!(put(&store, &root("model", name), &prompt(1, 6)));
    }
    assert_eq!(fs::read_dir(&outer).unwrap().count(), 1);
    assert_eq!(fs::read_dir(store.folder.join("namespaces")).unwrap().count(), names.len());
    for name in names {
        assert_eq!(get(&store, &root("model", name), &prompt(1, 6)).0, 6);
        assert_eq!(store.purge(Some(name)).unwrap().blocks, 2);
        store.maintain();
    }
}

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");

/// Never write the fixture again: it stands for the folders that users already have.
#[test]
fn a_folder_of_format_1_still_opens() {
    let written = || SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_761_600);
    for keeps_index in [true, false] {
        let (folder, mut files) = (tempfile::tempdir().unwrap(), files_in(FIXTURE.as_ref()));
        files.retain(|path, _| keeps_index || !path.starts_with("index"));
        restore(&files, folder.path());
        // Git keeps no times, and a file's time is its last use.
        for path in files.keys() {
            fs::File::options().write(true).open(folder.path().join(path)).unwrap().set_modified(written()).unwrap();
        }
        let store = Store { clock: written, ..open(folder.path(), DEFAULT_CAP) };
        store.maintain();

        assert_eq!(get(&store, &plain(), &prompt(1, 20)), (10, End::Exhausted));
        assert_eq!(store.read_answer(&plain(), key("question")), Some("answer".to_owned()));
        assert_eq!(store.report(GroupBy::Day, None, SystemTime::UNIX_EPOCH).unwrap().total.hit_rate, 0.45);
        assert_eq!(get(&store, &root("model", "team"), &prompt(2, 6)).0, 0);
        assert_eq!(store.rollback(HOUR, None).unwrap().blocks, 2);
        assert_eq!(get(&store, &root("model", "team"), &prompt(2, 6)).0, 6);
        assert!(snapshots::put_snapshot(&store, &plain(), &prompt(1, 10), crate::SnapshotKind::Shared));
        assert_eq!(snapshots::deepest(&store, &plain(), &prompt(1, 20)), Some(10));
        assert_accounted(&store);
        assert_no_fault(&store);
    }
}

#[test]
fn kernels_count_toward_the_cap_and_expire() {
    let (folder, store) = new_store();
    let kernels = store.kernel_folder().unwrap();
    let used = |store: &Store| {
        store.maintain();
        store.change(|change| change.total()).unwrap()
    };
    let empty = used(&store);
    fs::create_dir(&kernels).unwrap();
    fs::write(kernels.join("build.cubin"), vec![0; 1 << 20]).unwrap();
    assert!(used(&open(folder.path(), DEFAULT_CAP)) > empty + (1 << 20));
    assert!(used(&Store { clock: hours_later::<{ 31 * 24 }>, ..store }) < empty + (1 << 20));
    assert_eq!(open(folder.path(), 1 << 20).kernel_folder(), None);
}
