//! Downloads that stop, and go on.

use std::{cell::RefCell, fs, path::PathBuf};

use skipfill_models::store::{self, Partial};
use temp_env::with_var;

use crate::{
    assert_fails, assert_loads, assert_not_downloaded,
    gguf::Gguf,
    mock_hub::{Fault, ID, MockHub, hash},
    pull,
};

const NAME: &str = "maker/tiny:m.gguf";
/// Past what is read for the header.
const STOP: usize = 400_000;

/// Leaves the hub's GGUF partly downloaded, and returns its bytes.
fn interrupt(hub: &MockHub) -> Vec<u8> {
    let bytes = Gguf::TINY.bytes();
    hub.add("m.gguf", &bytes);
    hub.state().fault = Some(Fault::HangUpAt(STOP));
    assert_fails(pull(NAME), "resumes at 400.0 kB of");
    let mut state = hub.state();
    (state.fault, state.sent) = (None, 0);
    bytes
}

fn blobs(hub: &MockHub) -> Vec<PathBuf> {
    hub.cached().join("blobs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn assert_pulls(hub: &MockHub, bytes: &[u8]) {
    assert!(fs::read(pull(NAME).unwrap()).unwrap() == bytes);
    assert_eq!((store::list_partial().unwrap().len(), blobs(hub).len()), (0, 1));
}

#[test]
fn the_next_try_gets_only_the_rest() {
    MockHub::run(|hub| {
        let bytes = interrupt(hub);
        let (kept, total) = (STOP as u64, bytes.len() as u64);
        assert_not_downloaded(NAME);
        assert_eq!(store::list_partial().unwrap(), [Partial { name: NAME.to_owned(), bytes: kept, total }]);

        // A commit that changes another file costs nothing.
        hub.state().commit += 1;
        let reports = RefCell::new(Vec::new());
        store::pull(NAME, None, &|done, total| reports.borrow_mut().push((done, total))).unwrap();
        assert!(reports.borrow().is_sorted() && reports.borrow()[0] == (kept, total));
        assert_pulls(hub, &bytes);
        assert_eq!(hub.state().sent, bytes.len() - STOP);
        assert!(blobs(hub)[0].ends_with(hash("m.gguf", &bytes)));
    });
}

#[test]
fn one_pull_outlasts_any_number_of_dropped_connections() {
    MockHub::run(|hub| {
        let bytes = Gguf::TINY.bytes();
        hub.add("m.gguf", &bytes);
        hub.state().fault = Some(Fault::HangUpAfter(30_001));
        assert_pulls(hub, &bytes);
        assert_eq!(hub.state().sent, bytes.len());
    });
}

#[test]
fn a_server_that_ignores_ranges_gives_the_same_file() {
    MockHub::run(|hub| {
        hub.state().ignores_ranges = true;
        let bytes = interrupt(hub);
        assert_pulls(hub, &bytes);
        assert_eq!(hub.state().sent, bytes.len());
    });
}

#[test]
fn two_versions_of_a_file_are_never_joined_and_the_old_part_is_freed() {
    for lists_no_hashes in [false, true] {
        MockHub::run(|hub| {
            hub.state().lists_no_hashes = lists_no_hashes;
            interrupt(hub);
            let changed = Gguf { seed: 1, ..Gguf::TINY }.bytes();
            hub.add("m.gguf", &changed);
            hub.state().commit += 1;
            assert_pulls(hub, &changed);
            assert_eq!(hub.state().sent, changed.len());
        });
    }
}

#[test]
fn a_kept_part_that_is_damaged_is_downloaded_again() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [|part| part[STOP - 1] ^= 1, |part| part.fill(0), |part| part.resize(2 * STOP, 0)];
    MockHub::run(|hub| {
        let bytes = interrupt(hub);
        let record = hub.cached().join("skipfill-downloads.json");
        let (path, recorded) = (blobs(hub).remove(0), fs::read(&record).unwrap());
        for damage in damages {
            let mut part = bytes[..STOP].to_vec();
            damage(&mut part);
            fs::write(&path, part).unwrap();
            fs::write(&record, &recorded).unwrap();
            assert_pulls(hub, &bytes);
            store::remove(NAME).unwrap();
            fs::create_dir_all(path.parent().unwrap()).unwrap();
        }
    });
}

#[test]
fn what_another_tool_or_an_older_version_left_is_resumed() {
    MockHub::run(|hub| {
        let weights = hub.state().files["model.safetensors"].clone();
        let part = hub.cached().join(format!("blobs/{}.incomplete", hash("model.safetensors", &weights)));
        fs::create_dir_all(part.parent().unwrap()).unwrap();
        fs::write(part, &weights[..1000]).unwrap();
        fs::write(hub.cached().join("skipfill-downloads.json"), "[{ damaged").unwrap();
        assert_loads(&pull(ID).unwrap());
        assert_eq!(hub.state().sent, weights.len() - 1000);
    });
}

#[test]
fn a_stalled_download_keeps_its_bytes_and_can_be_removed_alone() {
    MockHub::run(|hub| {
        let whole = pull(ID).unwrap();
        hub.add("m.gguf", &Gguf::TINY.bytes());
        hub.state().fault = Some(Fault::StallAt(STOP));
        with_var("HF_HUB_DOWNLOAD_TIMEOUT", Some("2"), || assert_fails(pull(NAME), "resumes at 400.0 kB of"));
        assert_loads(&whole);
        store::remove(ID).unwrap();
        assert_fails(store::remove("maker/tiny:F16"), "no such model");
        assert_eq!(store::list_partial().unwrap()[0].bytes, STOP as u64);
        assert!(store::remove(NAME).unwrap() >= STOP as u64 && !hub.cached().exists());
    });
}
