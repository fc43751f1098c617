//! Real processes that are killed, stopped, or refused by the system. Each test runs itself again as its own child.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::{self, ChildStdout, Command, Stdio};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, Uid, geteuid, setuid};
use rand::{Rng, SeedableRng, rngs::StdRng};
use rusqlite::Connection;

use super::*;
use crate::SnapshotKind;
use crate::disk::Selection;
use crate::disk::index::Index;

const FOLDER: &str = "SKIPFILL_TEST_CHILD_FOLDER";
const CAP: u64 = 1_500_000;
/// What a process may meet when another purges the folder under it, or a busy machine keeps that one waiting.
const RACES: [&str; 3] = ["keeps being removed", "No such file", "makes no progress"];

/// Runs `child` in a process that a [`Child`] started, and `parent` otherwise.
fn roles(child: impl FnOnce(&Path), parent: impl FnOnce(&Path)) {
    match env::var_os(FOLDER) {
        Some(folder) => child(folder.as_ref()),
        None => parent(tempfile::tempdir().unwrap().path()),
    }
}

/// Killed on drop.
struct Child {
    process: process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// `setup` is shell code that runs first.
    fn start(folder: &Path, setup: &str) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{setup}\nexec \"$0\" \"$@\"")]).arg(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(FOLDER, folder);
        let mut process = command.stdout(Stdio::piped()).stdin(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    /// Waits until it prints `word`, which one that fails never does.
    fn expect(&mut self, word: &str) {
        assert!(self.output.any(|line| line.unwrap().ends_with(word)), "the child ended before {word}");
    }

    fn signal(&self, signal: Signal) {
        let id = Pid::from_raw(self.process.id() as i32);
        kill(id, signal).unwrap();
        if signal == Signal::SIGSTOP {
            waitpid(id, Some(WaitPidFlag::WUNTRACED)).unwrap();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// One request out of a small set, which together exceed the cap.
fn serve(store: &Store, random: &mut StdRng) {
    let root = root("model", ["", "team"][random.random_range(0..2)]);
    let tokens = prompt(random.random_range(0..12), random.random_range(1..24));
    assert_ne!(get(store, &root, &tokens).1, End::Damaged);
    store.touch(&root, &tokens);
    put_padded(store, &root, &tokens, 20_000);
    snapshots::deepest(store, &root, &tokens);
    if random.random_ratio(1, 2) {
        let kind =
            [SnapshotKind::Shared, SnapshotKind::Conversation { turn: tokens.len() / 2 }][random.random_range(0..2)];
        snapshots::put_snapshot(store, &root, &tokens, kind);
    }
    store.write_answer(&root, root.key.child(&tokens), &tokens);
    store.record(&root.namespace, &[metric("cold", 1, 0)]);
}

fn assert_sound(store: &Store) {
    assert_accounted(store);
    assert!(disk_usage(&store.folder) <= CAP);
    assert_eq!(store.verify().unwrap().damaged.len(), 0);
}

#[test]
fn a_writer_may_be_killed_at_any_point() {
    let write_for_ever = |folder: &Path| {
        let (store, mut random) =
            (open(folder, CAP), StdRng::seed_from_u64(env::var("SEED").unwrap().parse().unwrap()));
        loop {
            assert_no_fault(&store);
            println!("serving");
            serve(&store, &mut random);
            if random.random_ratio(1, 4) {
                store.clean(&Selection::default()).unwrap();
                store.rollback(HOUR, None).unwrap();
            }
        }
    };
    roles(write_for_ever, |folder| {
        let mut random = StdRng::seed_from_u64(3);
        for seed in 0..40 {
            let mut writer = Child::start(folder, &format!("export SEED={seed}"));
            // Checking a varying amount of the folder lets the writer get to any point of a request.
            (0..random.random_range(1..6)).for_each(|_| writer.expect("serving"));
            let reader = open(folder, CAP);
            (0..random.random_range(0..20))
                .for_each(|number| assert_ne!(get(&reader, &plain(), &prompt(number % 12, 24)).1, End::Damaged));
            assert_eq!(writer.process.try_wait().unwrap(), None, "the writer failed");
            drop(writer);
            let store = open(folder, CAP);
            assert_sound(&store);
            serve(&store, &mut random);
            assert_no_fault(&store);
        }
    });
}

#[test]
fn a_process_stopped_with_every_lock_blocks_nobody() {
    let hold = |folder: &Path| {
        let (store, mut is_first) = (open(folder, CAP), true);
        let mut held = Some(Connection::open(store.indexes().unwrap()[0].join("index.sqlite")).unwrap());
        let new_file = store.new_file(Address::new("", Kind::Answer, key("late")), "", "model", None, b"1");
        let changed = store.change(|change| {
            if std::mem::take(&mut is_first) {
                // A commit shuts out readers too. To stop inside one, its lock is taken by hand.
                change.index = Index::write(Connection::open_in_memory()?)?;
                held.as_ref().unwrap().execute_batch("BEGIN EXCLUSIVE")?;
                println!("holding");
                std::io::stdin().read_line(&mut String::new())?;
                held = None;
            }
            change.put(&new_file)
        });
        assert!(changed.unwrap());
        println!("done");
    };
    roles(hold, |folder| {
        let store = open(folder, CAP);
        put(&store, &plain(), &prompt(1, 10));
        let mut holder = Child::start(folder, "");
        holder.expect("holding");
        holder.signal(Signal::SIGSTOP);
        assert_eq!(get(&store, &plain(), &prompt(1, 9)).0, 8);
        assert!(put(&store, &plain(), &prompt(2, 10)));
        assert_eq!([1, 2].map(|number| get(&store, &plain(), &prompt(number, 9)).0), [9, 9]);

        holder.signal(Signal::SIGCONT);
        drop(holder.process.stdin.take());
        holder.expect("done");
        assert_eq!(store.stats(None).unwrap().groups[0].amount.answers, 1);
        assert_only_faults(&store, &["makes no progress"]);
        assert_sound(&store);
    });
}

#[test]
fn a_process_stopped_in_a_lookup_blocks_nobody() {
    let hold = |folder: &Path| {
        open(folder, CAP).read_index(|_| {
            println!("holding");
            Ok(std::io::stdin().read_line(&mut String::new())?)
        });
    };
    roles(hold, |folder| {
        let store = open(folder, CAP);
        store.maintain();
        let mut holder = Child::start(folder, "");
        holder.expect("holding");
        holder.signal(Signal::SIGSTOP);
        assert!(put(&store, &plain(), &prompt(1, 10)));
        assert_eq!(get(&store, &plain(), &prompt(1, 9)).0, 9);
        assert_sound(&store);
        assert_only_faults(&store, &["database is locked"]);
    });
}

#[test]
fn the_claim_of_a_stopped_or_killed_process_lapses() {
    let compute = |folder: &Path| {
        let _claim = open(folder, CAP).claim(&plain(), &prompt(1, 8));
        println!("claimed");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    };
    roles(compute, |folder| {
        let mut holder = Child::start(folder, "");
        holder.expect("claimed");
        let claim = open(folder, CAP).claim(&plain(), &prompt(1, 8));
        holder.signal(Signal::SIGSTOP);
        // As if it had been stopped a minute ago.
        for path in files_in(&folder.join("claims")).keys() {
            let file = fs::File::options().write(true).open(folder.join("claims").join(path)).unwrap();
            file.set_modified(SystemTime::now() - HOUR / 60).unwrap();
        }
        assert!(claim.should_wait(1, HOUR) && !claim.should_wait(1, HOUR / 120));
        drop(holder);
        assert!(!claim.should_wait(1, HOUR));
    });
}

#[test]
fn four_processes_share_a_folder_that_another_cleans() {
    const ROUNDS: usize = 18;
    let work = |folder: &Path| {
        let (store, mut random) =
            (open(folder, CAP), StdRng::seed_from_u64(env::var("SEED").unwrap().parse().unwrap()));
        for _ in 0..ROUNDS {
            (0..3).for_each(|_| serve(&store, &mut random));
            println!("round");
            std::io::stdin().read_line(&mut String::new()).unwrap();
        }
        assert_only_faults(&store, &RACES);
        println!("done");
    };
    roles(work, |folder| {
        let mut workers = [1, 2, 3, 4].map(|seed| Child::start(folder, &format!("export SEED={seed}")));
        let store = open(folder, CAP);
        for round in 0..ROUNDS {
            match round % 6 {
                0 | 2 => _ = store.clean(&Selection::default()).unwrap(),
                1 => _ = store.rollback(HOUR, None).unwrap(),
                3 => assert_eq!(store.verify().unwrap().damaged.len(), 0),
                _ => _ = store.purge([Some("team"), None][round % 2]).unwrap(),
            }
            // The next command runs while they all serve their next requests.
            workers.iter_mut().for_each(|worker| worker.expect("round"));
            workers.iter().for_each(|worker| writeln!(worker.process.stdin.as_ref().unwrap()).unwrap());
        }
        workers.iter_mut().for_each(|worker| worker.expect("done"));
        assert_sound(&store);
        assert_only_faults(&store, &RACES);
    });
}

/// What a process must manage when it cannot write.
fn read_but_fail_to_write(folder: &Path) {
    let store = open(folder, CAP);
    store.maintain();
    assert!(!put_padded(&store, &plain(), &prompt(2, 8), 400_000));
    store.touch(&plain(), &prompt(1, 10));
    store.write_answer(&plain(), key("question"), &"x".repeat(400_000));
    store.record("", &[metric("cold", 1, 0)]);
    assert!(!store.claim(&plain(), &prompt(2, 8)).should_wait(0, HOUR));
    assert_eq!([1, 2].map(|number| get(&store, &plain(), &prompt(number, 9)).0), [9, 0]);
    assert!(!faults(&store).is_empty());
    assert_only_faults(&store, &["File too large", "Permission denied", "disk I/O error", "disk is full"]);
    println!("done");
}

/// A limit on the size of files makes writes fail halfway, as on a full disk, and needs no privilege.
#[test]
fn a_full_disk_costs_only_writes() {
    roles(read_but_fail_to_write, |folder| {
        let store = open(folder, CAP);
        put(&store, &plain(), &prompt(1, 10));
        // Room for nothing, for part of the index's journal, and for all but a block.
        for limit in [0, 8, 300] {
            Child::start(folder, &format!("trap '' XFSZ; ulimit -f {limit}")).expect("done");
            assert_sound(&store);
        }
        assert!(put(&store, &plain(), &prompt(2, 8)));
        assert_no_fault(&store);
    });
}

#[test]
fn a_full_disk_still_shows_its_contents_and_gives_up_room() {
    let on_full_disk = |folder: &Path| {
        let store = Store { disk_space: |_| Ok((0, 1 << 40)), ..open(folder, CAP) };
        assert_eq!(store.stats(None).unwrap().groups[0].amount.blocks, 3);
        store.maintain();
        assert!(!block_path(&store, &plain(), &prompt(1, 10), 2).exists());
        println!("done");
    };
    roles(on_full_disk, |folder| {
        let store = open(folder, CAP);
        put(&store, &plain(), &prompt(1, 10));
        // One unit is enough for the lock's byte, and not for a page of the journal.
        Child::start(folder, "trap '' XFSZ; ulimit -f 1").expect("done");
        assert_sound(&store);
    });
}

#[test]
fn a_read_only_folder_is_still_read() {
    // Permissions do not bind root, so under root the folder and the child go to the user `nobody`.
    let user = if geteuid().is_root() { Uid::from_raw(65534) } else { geteuid() };
    let as_user = |folder: &Path| {
        setuid(user).unwrap();
        read_but_fail_to_write(folder);
    };
    roles(as_user, |folder| {
        put(&open(folder, CAP), &plain(), &prompt(1, 10));
        let set_mode = |mode| {
            for entry in WalkDir::new(folder).into_iter().map(Result::unwrap) {
                chown(entry.path(), Some(user.as_raw()), None).unwrap();
                fs::set_permissions(entry.path(), fs::Permissions::from_mode(mode)).unwrap();
            }
        };
        let before = files_in(folder);
        set_mode(0o500);
        Child::start(folder, "").expect("done");
        set_mode(0o700);
        assert_eq!(files_in(folder), before);
        assert_eq!(Store::open(folder, CAP).is_ok(), user == geteuid(), "only its owner may use a folder");
    });
}
