//! Whatever befalls the cache folder or another process, the answer is right, at worst after one warning.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::thread;

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use skipfill_models::synthetic::Spec;

use crate::harness::{GREEDY, Home, Outcome, lines, printed, signal, wait_until};

/// Gets a file and its bytes.
type Damage = fn(&Path, Vec<u8>) -> std::io::Result<()>;

const DAMAGE: [Damage; 4] = [
    |path, bytes| {
        fs::write(path, Vec::from_iter(bytes.iter().zip(0..).map(|(byte, at)| byte ^ u8::from(at % 97 == 40))))
    },
    |path, bytes| fs::write(path, &bytes[..bytes.len() / 2]),
    |path, bytes| fs::write(path, vec![0; bytes.len()]),
    |path, _| fs::remove_file(path),
];

/// Starts `run` on the file `prompt`.
fn start(home: &Home, flags: &str) -> Child {
    let mut child = home.command(&format!("run {GREEDY} --raw -f prompt {flags}"), &[]).spawn().unwrap();
    drop(child.stdin.take());
    child
}

fn run(home: &Home, flags: &str) -> Outcome {
    Outcome::of(start(home, flags))
}

/// As [`run`], after a shell has run `setup`.
fn run_in_shell(home: &Home, setup: &str, program: &Path, configure: impl FnOnce(&mut Command)) -> Outcome {
    let mut shell = Command::new("/bin/sh");
    let script = format!("{setup}\nexec \"$0\" run {GREEDY} --raw -f prompt --cache-dir cache");
    configure(
        shell.args(["-c", &script]).arg(program).current_dir(home.path("")).env_clear().env("HOME", home.path("")),
    );
    shell.output().unwrap().into()
}

/// Writes the prompt, and returns its answer.
fn prepare(home: &Home, prompt: String) -> String {
    home.write("prompt", prompt);
    run(home, "--no-disk-cache").succeeds().to_owned()
}

/// Returns the tokens reused.
#[track_caller]
fn assert_right(outcome: &Outcome, expected: &str) -> usize {
    assert_eq!(outcome.succeeds(), expected);
    // Beside the lines for the device and the cost.
    assert!(outcome.stderr.lines().count() <= 3, "{outcome:?}");
    outcome.token_counts()[0].0
}

#[test]
fn each_file_may_be_damaged_at_rest() {
    let home = Home::new();
    let expected = prepare(&home, lines(3));
    let with_answers = || home.run("run -m tiny -t 1 --temperature 0 -n 16 --raw -f prompt", &[]);
    with_answers().succeeds();
    let sound: Vec<_> = home.files().into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    assert!(sound.len() >= 5, "blocks, an answer, the index and the metrics");
    for (bytes, path) in &sound {
        for damage in DAMAGE {
            home.files().into_iter().for_each(|path| fs::remove_file(path).unwrap());
            for (bytes, path) in &sound {
                fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
            }
            damage(path, bytes.clone()).unwrap();
            assert_right(&with_answers(), &expected);
            assert_right(&run(&home, ""), &expected);
        }
    }
}

#[test]
fn every_file_may_be_damaged_under_a_server() {
    for damage in DAMAGE {
        let home = Home::new();
        let expected = prepare(&home, lines(10));
        run(&home, "").succeeds();
        let mut server = home.serve("");
        let complete =
            |prompt: String| server.client.complete(&json!({ "prompt": prompt, "n_predict": 16, "temperature": 0 }));
        assert_eq!(complete(lines(2))["cache"]["disk"], 19);
        // The server may be renaming one of them.
        home.files().iter().for_each(|path| _ = fs::read(path).and_then(|bytes| damage(path, bytes)));
        assert_eq!(printed(complete(lines(10))["content"].as_str().unwrap()), expected);
        server.signal("TERM");
        let (status, log) = server.wait();
        assert!(status.success() && log.lines().count() <= 1, "{status} {log}");
        assert_right(&run(&home, ""), &expected);
    }
}

#[test]
fn a_disk_that_takes_no_more_costs_one_warning() {
    let home = Home::new();
    let expected = prepare(&home, lines(20));
    home.run(&format!("run {GREEDY} --raw"), &[&lines(5)]).succeeds();
    // A limit on file size makes writes fail halfway, as a full disk does, and needs no privilege.
    let outcome = run_in_shell(&home, "trap '' XFSZ; ulimit -f 2", env!("CARGO_BIN_EXE_skipfill").as_ref(), |_| {});
    assert_right(&outcome, &expected);
    assert_eq!(outcome.stderr.lines().count(), 3, "{outcome:?}");
    assert_eq!([(); 2].map(|()| assert_right(&run(&home, ""), &expected)), [50, 199]);
}

#[test]
fn a_folder_may_be_read_only_or_no_folder_at_all() {
    let home = Home::new();
    let expected = prepare(&home, lines(20));
    home.run(&format!("run {GREEDY} --raw"), &[&lines(5)]).succeeds();
    // Permissions do not bind root, so there the folder and a copy of the program go to another user.
    let program = home.path("skipfill");
    // Were it written by this process, another test's child could inherit it open and keep it from running.
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_skipfill")).arg(&program).status().unwrap().success());
    let user = Some(program.metadata().unwrap().uid()).filter(|&user| user != 0).unwrap_or(65534);
    let set_mode = |mode| {
        for entry in walkdir::WalkDir::new(home.path("")).into_iter().map(Result::unwrap) {
            chown(entry.path(), Some(user), None).unwrap();
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(mode)).unwrap();
        }
    };
    set_mode(0o500);
    let outcome = run_in_shell(&home, "", &program, |shell| _ = shell.uid(user));
    set_mode(0o700);
    assert_right(&outcome, &expected);
    assert_eq!(outcome.stderr.lines().count(), 3, "{outcome:?}");

    let outcome = run(&home, "--cache-dir prompt/cache");
    assert!(assert_right(&outcome, &expected) == 0 && outcome.stderr.contains("the disk cache is off"), "{outcome:?}");
}

#[test]
fn a_writer_may_be_killed_at_any_point() {
    let (home, mut random) = (Home::new(), StdRng::seed_from_u64(5));
    let expected = prepare(&home, lines(150));
    for round in 0..8 {
        let (flags, before) = (format!("--namespace {round} --block-size 16"), home.files().len());
        let (mut writer, files) = (start(&home, &flags), before + random.random_range(1..90));
        while home.files().len() < files && writer.try_wait().unwrap().is_none() {}
        writer.kill().unwrap();
        writer.wait().unwrap();
        assert_right(&run(&home, &format!("{flags} --max-wait-ms 600000")), &expected);
        assert_eq!(assert_right(&run(&home, &flags), &expected), 1499);
    }
}

#[test]
fn four_processes_share_a_folder_while_another_cleans_it() {
    let home = Home::new();
    let expected = prepare(&home, lines(60));
    thread::scope(|scope| {
        let workers =
            [(); 4].map(|()| scope.spawn(|| (0..4).for_each(|_| _ = assert_right(&run(&home, ""), &expected))));
        for command in ["cache clean", "cache rollback --hours 24", "cache purge"].iter().cycle() {
            home.run(command, &[]).succeeds();
            if workers.iter().all(|worker| worker.is_finished()) {
                break;
            }
        }
    });
}

/// A process that is stopped in a prefill far too long to have ended, after writing its first blocks.
fn stopped_holder() -> (Home, Child) {
    let home = Home::with(&Spec { context_length: 1 << 20, ..Spec::tiny() });
    home.write("prompt", lines(50_000));
    let holder = start(&home, "");
    wait_until(|| home.cache_holds("line 0002"));
    signal(&holder, "STOP");
    (home, holder)
}

#[test]
fn a_process_waits_for_a_holder_until_its_timeout_and_not_for_a_stopped_or_killed_one() {
    let (home, mut holder) = stopped_holder();
    let computes = |flags: &str| {
        let (before, mut other) = (home.files().len(), start(&home, flags));
        wait_until(|| home.files().len() > before + 10);
        other.kill().and_then(|()| other.wait()).unwrap();
    };
    let before = home.files().len();
    let waited = run(&home, "--max-wait-ms 600000 --timeout 2");
    assert!(waited.status.code() == Some(1) && waited.stderr.contains("--timeout"), "{waited:?}");
    assert!(home.files().len() < before + 10, "it computed blocks itself");
    computes("");
    holder.kill().and_then(|()| holder.wait()).unwrap();
    computes("--max-wait-ms 600000");
}

#[test]
fn processes_that_start_together_compute_a_prompt_once() {
    let home = Home::with(&Spec { context_length: 1 << 14, ..Spec::tiny() });
    let expected = prepare(&home, lines(400));
    let outcomes = [(); 4].map(|()| start(&home, "--max-wait-ms 600000")).map(Outcome::of);
    let computed: usize = outcomes.iter().map(|outcome| 4000 - assert_right(outcome, &expected)).sum();
    assert!(computed <= 4000 + 3 * 32, "{outcomes:?}");
}

#[test]
fn a_signal_ends_a_run_after_its_blocks_are_written() {
    for (name, number) in [("INT", 2), ("TERM", 15)] {
        let home = Home::with(&Spec { context_length: 1 << 20, ..Spec::tiny() });
        // The first line shows that it has begun. The second is unfinished, so it is written only at the end.
        home.write("prompt", "y".repeat(31) + "\n" + &"x".repeat(500_000));
        let child = start(&home, "");
        wait_until(|| home.cache_holds("yyyyyyyy"));
        assert!(!home.cache_holds("xxxxxxxx"));
        signal(&child, name);
        let outcome = Outcome::of(child);
        assert_eq!((outcome.status.signal(), outcome.stderr.lines().count()), (Some(number), 1), "{outcome:?}");
        assert!(home.cache_holds("xxxxxxxx"));
    }
}
