//! Whatever happens to a file, the outcome is the right one or a miss, and the folder heals.

use super::*;
use crate::disk::change::FIRST_CHECKPOINT;
use crate::disk::error::Fault;
use crate::disk::{GroupBy, Selection};

/// A folder with a file of every kind.
pub fn fill(store: &Store) {
    put(store, &root("cleaned", ""), &prompt(2, 4));
    store.clean(&Selection::default()).unwrap();
    put(store, &plain(), &prompt(1, 10));
    store.write_answer(&plain(), key("question"), &"answer");
    store.record("", &[metric("cold", 10, 3)]);
}

pub fn assert_right_then_healed(store: &Store) {
    get(store, &plain(), &prompt(1, 9));
    assert!(store.read_answer::<String>(&plain(), key("question")).is_none_or(|answer| answer == "answer"));
    let total = store.report(GroupBy::Day, None, SystemTime::UNIX_EPOCH).unwrap().total;
    assert_eq!(total.disk_tokens, 3 * total.requests);

    assert!(put(store, &plain(), &prompt(1, 10)));
    assert_eq!(get(store, &root("cleaned", ""), &prompt(2, 4)).0, 0, "soft-deleted data came back");
    store.verify().unwrap();
    assert_eq!(get(store, &plain(), &prompt(1, 9)), (9, End::Complete));
    assert_accounted(store);
}

/// Runs `check` on a copy of `files` in which one is replaced or deleted, before or after the store opens.
fn with_damage(files: &BTreeMap<PathBuf, Vec<u8>>, path: &Path, damaged: Option<&[u8]>, at_rest: bool) {
    let folder = tempfile::tempdir().unwrap();
    restore(files, folder.path());
    let running = open(folder.path(), DEFAULT_CAP);
    assert_eq!(get(&running, &plain(), &prompt(1, 9)).0, 9);
    match damaged {
        Some(bytes) => fs::write(folder.path().join(path), bytes).unwrap(),
        None => fs::remove_file(folder.path().join(path)).unwrap(),
    }
    assert_right_then_healed(&if at_rest { open(folder.path(), DEFAULT_CAP) } else { running });
}

fn flipped(bytes: &[u8], position: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[position] ^= 0x11;
    bytes
}

#[test]
fn any_file_may_be_flipped_truncated_zeroed_or_deleted() {
    let (folder, store) = new_store();
    fill(&store);
    let files = files_in(folder.path());
    assert_eq!(files.len(), 10);
    for (path, bytes) in &files {
        let length = bytes.len();
        let flips = [0, length / 2, length - 1].map(|position| flipped(bytes, position));
        let others = [bytes[..length / 2].to_vec(), Vec::new(), vec![0; length]];
        for damaged in flips.iter().chain(&others).map(|bytes| Some(&bytes[..])).chain([None]) {
            for at_rest in [true, false] {
                println!("{path:?}, {:?} of {length} bytes", damaged.map(<[u8]>::len));
                with_damage(&files, path, damaged, at_rest);
            }
        }
    }
}

#[test]
fn the_index_may_be_flipped_wherever_it_holds_something() {
    let (folder, store) = new_store();
    fill(&store);
    let files = files_in(folder.path());
    let (path, bytes) = files.iter().find(|(path, _)| path.ends_with("index.sqlite")).unwrap();
    let occupied = (0..bytes.len()).filter(|&position| bytes[position] != 0);
    for position in (16..100).step_by(3).chain(occupied.step_by(23)) {
        println!("byte {position}");
        with_damage(&files, path, Some(&flipped(bytes, position)), false);
    }
}

#[test]
fn every_byte_of_a_block_is_checked() {
    let (_folder, store) = new_store();
    put(&store, &plain(), &prompt(1, 8));
    let path = block_path(&store, &plain(), &prompt(1, 8), 1);
    let bytes = fs::read(&path).unwrap();
    for damaged in (0..bytes.len()).map(|position| flipped(&bytes, position)).chain([[&bytes[..], &[0]].concat()]) {
        fs::write(&path, damaged).unwrap();
        assert_eq!(get(&store, &plain(), &prompt(1, 8)), (4, End::Damaged));
        assert!(!path.exists());
    }
    assert!(faults(&store)[0].contains("damaged"));
}

#[test]
fn one_write_heals_every_block_that_a_power_cut_left_empty_or_wrong() {
    let ((_folder, store), tokens) = (new_store(), prompt(1, 18));
    put(&store, &plain(), &tokens);
    for number in 0..5 {
        let path = block_path(&store, &plain(), &tokens, number);
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, if number % 2 == 0 { Vec::new() } else { flipped(&bytes, bytes.len() - 1) }).unwrap();
    }
    assert_eq!(get(&store, &plain(), &tokens), (0, End::Damaged));
    assert!(put(&store, &plain(), &tokens));
    assert_eq!(get(&store, &plain(), &tokens), (18, End::Complete));
    assert_accounted(&store);
}

#[test]
fn a_rebuild_that_is_cut_short_is_taken_up_where_it_stopped() {
    let (folder, store) = new_store();
    put(&store, &plain(), &prompt(1, (BLOCK_SIZE * (FIRST_CHECKPOINT + 10)) as u32));
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    assert!(store.change(|_| Err::<(), _>(Fault::NoRoom)).is_err());
    let mut rows = 0;
    store.read_index(|index| index.each("", [], |_| rows += 1)).unwrap();
    assert_eq!(rows, FIRST_CHECKPOINT);
    assert_accounted(&store);
}

#[test]
fn a_sound_block_under_another_name_is_a_miss() {
    let (_folder, store) = new_store();
    let other = root("other", "");
    assert!(put(&store, &plain(), &prompt(1, 4)) && put(&store, &other, &prompt(1, 4)));
    let [from, to] = [&plain(), &other].map(|root| block_path(&store, root, &prompt(1, 4), 0));
    fs::copy(from, to).unwrap();
    assert_eq!(get(&store, &other, &prompt(1, 4)), (0, End::Damaged));
}

#[test]
fn verify_names_and_removes_what_is_damaged() {
    let (_folder, store) = new_store();
    fill(&store);
    let path = block_path(&store, &plain(), &prompt(1, 10), 1);
    let bytes = fs::read(&path).unwrap();
    fs::write(&path, flipped(&bytes, bytes.len() - 1)).unwrap();
    let verified = store.verify().unwrap();
    assert_eq!((verified.sound.blocks, verified.damaged), (3, vec![path.display().to_string()]));
    assert_eq!(get(&store, &plain(), &prompt(1, 10)), (4, End::Damaged));
    assert_eq!(store.verify().unwrap().damaged.len(), 0);
}

#[test]
fn the_whole_folder_may_be_deleted_under_a_running_process() {
    let (folder, store) = new_store();
    fill(&store);
    fs::remove_dir_all(folder.path()).unwrap();
    assert_right_then_healed(&store);
    assert_no_fault(&store);
}

#[test]
fn an_index_that_is_deleted_in_mid_change_loses_track_of_nothing() {
    let (folder, store) = new_store();
    fill(&store);
    let (other, mut attempts) = (open(folder.path(), DEFAULT_CAP), 0);
    let path = block_path(&store, &plain(), &prompt(1, 10), 2);
    let changed = store.change(|_| {
        attempts += 1;
        if attempts == 1 {
            fs::remove_dir_all(folder.path().join("index"))?;
            other.maintain();
            fs::rename(&path, path.with_extension(format!("deleted-{}", store.now())))?;
        }
        Ok(())
    });
    changed.unwrap();
    assert_accounted(&other);
}

#[test]
fn a_rebuilt_index_knows_the_leaves() {
    let (folder, store) = new_store();
    for tokens in [prompt(1, 10), [prompt(1, 4), prompt(2, 8)].concat(), prompt(3, 3)] {
        put(&store, &plain(), &tokens);
    }
    store.write_answer(&plain(), key("question"), &"answer");
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    let mut ends: Vec<_> = store.list(&Selection::default(), 50).unwrap().iter().map(|item| item.tokens).collect();
    ends.sort();
    assert_eq!(ends, [None, Some(3), Some(10), Some(12)]);
}
