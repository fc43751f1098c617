//! `complete`, `context`, `warm` and `bench quality`.

use std::fs;

use serde_json::{Value, json};
use skipfill::{Completer, Cursor, Fill};

use crate::harness::Home;

pub const MAIN: &str = "from shapes import area\n\nprint(area(2))\n";
pub const SHAPES: &str = "def area(side):\n    return side * side\n";
const TINY: &str = "-m tiny -t 1";

/// A home with the repository `repo`, in which `main.py` imports `shapes.py`.
pub fn project() -> Home {
    let home = Home::new();
    fs::create_dir(home.path("repo")).unwrap();
    let files = [("main.py", MAIN), ("shapes.py", SHAPES), ("notes.txt", "Nothing imports this.\n")];
    for (name, text) in files.into_iter().chain([(".env", "TOKEN=hidden\n"), ("logo.png", "\0\0")]) {
        home.write(&format!("repo/{name}"), text);
    }
    home
}

#[test]
fn it_prints_exactly_the_librarys_suggestion_however_the_file_was_saved() {
    let home = project();
    let suggest = |column| {
        let fill = Fill { max_tokens: 16, ..Fill::new(Cursor::at(MAIN, 3, column).unwrap()) };
        (column, Completer::new(home.engine()).complete(&fill).unwrap().finish().unwrap().text)
    };
    let (column, expected) = (1..=15).rev().map(suggest).find(|(_, text)| !text.is_empty()).unwrap();
    let windows = format!("\u{feff}{}", MAIN.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, line_end) in [(MAIN.as_bytes(), "\n"), (windows.as_bytes(), "\r\n"), (&utf16, "\r\n")] {
        home.write("a:b.py", bytes);
        let outcome = home.run(&format!("complete {TINY} -n 16 a:b.py:3:{column}"), &[]);
        assert_eq!(outcome.succeeds(), expected.replace('\n', line_end));
    }
    assert_eq!(home.pipe(MAIN, &format!("complete {TINY} -n 16 -:3:{column}"), &[]).succeeds(), expected);
}

#[test]
fn a_wrong_place_is_refused_before_the_model_is_sought() {
    let home = project();
    home.write("é.py", "é = 1\n");
    home.write("old.py", "a = 1\rb = 2\r");
    for (arguments, cause) in [
        ("repo/main.py", "is not FILE:LINE:COLUMN"),
        ("repo/main.py:9:1", "repo/main.py: line 9 is past the end"),
        ("repo/main.py:2:2", "column 2 is past the end of line 2"),
        ("é.py:1:2", "inside the character"),
        ("old.py:2:1", "its lines end in CR"),
        ("repo/logo.png:1:1", "not text"),
        ("missing.py:1:1", "cannot read missing.py"),
        ("repo/main.py:1:1 --repo missing", "cannot read the repository"),
    ] {
        home.run(&format!("complete -m absent {arguments}"), &[]).fails(&[cause]);
    }
}

#[test]
fn context_prints_each_layout_with_the_chosen_files() {
    let home = project();
    let context = |flags: &str| home.run(&format!("context {TINY} repo/main.py:3:13 {flags}"), &[]);
    let anchored = "<|fim_prefix|>from shapes import area\n\n<|fim_suffix|>\n<|fim_middle|>print(area(";
    assert_eq!(context("").succeeds(), anchored);
    let piped = home.pipe(MAIN, &format!("context -:3:13 {TINY} --layout classic"), &[]);
    assert!(piped.succeeds().contains("<|fim_prefix|>from shapes"), "{piped:?}");
    let classic = "<|fim_prefix|>from shapes import area\n\nprint(area(2<|fim_suffix|>))\n<|fim_middle|>";
    assert_eq!(context("--layout classic").succeeds(), classic);

    let outcome = context("--repo repo --open repo/notes.txt --edited repo/.env");
    let others = format!("==> shapes.py <==\n{SHAPES}==> notes.txt <==\nNothing imports this.\n==> main.py <==\n");
    assert_eq!(outcome.succeeds(), others + anchored);
    assert!(
        ["skipped .env: it holds credentials", "skipped logo.png: it is not text"]
            .map(|note| outcome.stderr.contains(note))
            == [true; 2]
    );
    assert_eq!(context("--repo repo --repo-tokens 0").succeeds(), anchored);
}

#[test]
fn a_manifest_names_its_inputs_and_changes_with_them() {
    let home = project();
    let manifest = || -> Value {
        serde_json::from_str(home.run(&format!("context {TINY} repo/main.py:3:7 --repo repo --json"), &[]).succeeds())
            .unwrap()
    };
    let first = manifest();
    let column =
        |list: &str, field: &str| Vec::from_iter(first[list].as_array().unwrap().iter().map(|item| &item[field]));
    assert_eq!(column("derived_from", "path"), ["shapes.py", "main.py"]);
    assert_eq!(column("spans", "source")[..3], ["format", "shapes.py:1", "format"]);
    assert_eq!((&first["tool_version"], &first["template"]), (&json!(env!("CARGO_PKG_VERSION")), &Value::Null));
    assert_eq!(manifest(), first);
    home.write("repo/shapes.py", SHAPES.replace("side * side", "side ** 2"));
    assert_ne!(manifest()["digest"], first["digest"]);
}

#[test]
fn what_warm_computes_a_later_process_reuses() {
    let home = project();
    let warmed = home.run(&format!("warm {TINY} --repo repo repo/main.py"), &[]);
    warmed.succeeds();
    let [(0, computed)] = warmed.token_counts()[..] else { panic!("{warmed:?}") };
    let completed = home.run(&format!("complete {TINY} -n 1 --repo repo repo/main.py:3:7"), &[]);
    assert!(computed > SHAPES.len() && completed.token_counts()[0].0 == computed, "{completed:?}");

    let outcome = home.run(&format!("warm {TINY} --repo repo repo/.env repo"), &[]);
    assert_eq!(outcome.status.code(), Some(1));
    assert!(outcome.stderr.contains(".env is not among") && outcome.stderr.contains("for 3 of 4 files"), "{outcome:?}");
    assert!(!home.cache_holds("TOKEN=hidden"));
}

#[test]
fn the_quality_benchmark_masks_real_lines_repeatably() {
    let home = project();
    let bench = |flags: &str| home.run(&format!("bench quality {TINY} --masks 3 {flags}"), &[]);
    let outcome = bench("--repo repo --json");
    let report: Value = serde_json::from_str(outcome.succeeds()).unwrap();
    let trials = report["trials"].as_array().unwrap();
    assert_eq!(trials.len(), 3);
    for trial in trials {
        let text = if trial["path"] == "main.py" { MAIN } else { SHAPES };
        let line = text.lines().nth(trial["line"].as_u64().unwrap() as usize - 1).unwrap();
        assert!(line.contains(trial["hidden"].as_str().unwrap()), "{trial}");
    }
    assert!(trials.iter().any(|trial| trial["anchored"] != trial["classic"]));
    assert_eq!(report["exact_match"]["anchored"]["mean"], 0.0);
    assert_eq!(bench("--repo repo --json").succeeds(), outcome.stdout);
    assert!(bench("--repo repo").succeeds().contains("edit similarity"));
    bench("--repo tiny").fails(&["no lines of source code"]);
}
