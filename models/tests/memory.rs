//! A program of its own, with one test, since a limit holds for the whole process.
#![cfg(target_os = "linux")]

use std::hint::black_box;

use skipfill_models::{Checkpoint, available_memory, synthetic::Spec};

#[test]
fn a_capped_process_knows_its_room_and_loads_text_in_little_or_says_that_it_cannot() {
    const LIMIT: u64 = 1_000_000_000;
    let folder = tempfile::tempdir().unwrap();
    Spec::tiny().write(folder.path()).unwrap();
    let checkpoint = Checkpoint::open(folder.path(), None).unwrap();
    rlimit::Resource::AS.set(LIMIT, LIMIT).unwrap();
    assert!((1..LIMIT).contains(&available_memory()));

    let load_text_in = |bytes: u64| {
        let _ballast = black_box(Vec::<u8>::with_capacity((available_memory() - bytes) as usize));
        checkpoint.load_text().map(drop).map_err(|error| error.to_string())
    };
    assert!(load_text_in(4_000_000).unwrap_err().contains("chat template"));
    assert_eq!(load_text_in(100_000_000), Ok(()));
}
