//! What users expect of any command line.

use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use serde_json::Value;

use crate::harness::{GREEDY, Home, Outcome, Serving};

/// Checks the help of the command that `words` name and of all under it, and returns their man pages' names.
fn pages(home: &Home, words: &str) -> Vec<String> {
    let help = home.run(words, &["--help"]);
    let examples = help.succeeds().split_once("Examples:\n").unwrap_or_else(|| panic!("{words} has no examples")).1;
    assert!(examples.contains(&format!("skipfill{words} ")), "{help:?}");
    let listed = help.stdout.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names =
        listed.take_while(|line| !line.is_empty()).filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let inner =
        names.filter(|name| !["", "help"].contains(name)).flat_map(|name| pages(home, &format!("{words} {name}")));
    inner.chain([format!("skipfill{}.1", words.replace(' ', "-"))]).collect()
}

#[test]
fn every_command_has_examples_and_a_man_page() {
    let home = Home::new();
    home.run("man pages/man1", &[]).succeeds();
    let pages = pages(&home, "");
    assert_eq!(pages.len(), fs::read_dir(home.path("pages/man1")).unwrap().count());
    for page in pages {
        assert!(fs::read_to_string(home.path("pages/man1").join(&page)).unwrap().contains("Examples:"), "{page}");
    }
}

#[test]
fn each_shell_gets_a_script_with_the_flags() {
    let home = Home::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(home.run("completions", &[shell]).succeeds().contains("cache-ram"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_ends_any_report_quietly() {
    let home = Home::new();
    for words in ["--help", "completions bash", "models", "cache stats", "metrics --json", "doctor"] {
        let (_, unread) = io::pipe().unwrap();
        let outcome = Outcome::of(home.command(words, &[]).stdout(unread).spawn().unwrap());
        assert!(outcome.status.success() && outcome.stderr.is_empty(), "{words}: {outcome:?}");
    }
}

#[test]
fn no_color_wins() {
    let home = Home::new();
    let has_color = |no_color| {
        let help = home.command("--help", &[]).env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).output();
        help.unwrap().stdout.contains(&0x1b)
    };
    assert_eq!([has_color(""), has_color("1")], [true, false]);
}

#[test]
fn every_report_comes_as_json() {
    let home = Home::new();
    let caches = ["stats", "list", "verify", "clean", "rollback", "purge"].map(|action| format!("cache {action}"));
    for words in caches.iter().map(String::as_str).chain(["models", "metrics", "doctor"]) {
        serde_json::from_str::<Value>(home.run(words, &["--json"]).succeeds()).expect(words);
    }
}

#[test]
fn a_mistyped_model_gets_a_suggestion() {
    let home = Home::new();
    for words in ["run Why? -m", "pull", "models rm"] {
        home.run(words, &["smolm2-135m"]).fails(&["smollm2-135m"]);
    }
}

#[test]
fn a_model_before_the_question_is_not_taken_for_its_first_word() {
    let home = Home::new();
    for model in ["smollm2-360m", "qwen2.5-coder:1.5b"] {
        home.run("run", &[model, "hi"]).fails(&[&format!("`-m {model}`")]);
    }
    home.run("run -m tiny -t 1 -n 1", &["smollm2-360m is what?"]).succeeds();
}

#[test]
fn a_command_line_for_llama_server_starts_the_server() {
    let home = Home::new();
    let flags = "-hf tiny -ngl 99 -fa on -np 4 -ub 1024 -b 1024 --cache-reuse 256 --jinja --alias x -t 1 --port 0";
    let server = Serving::start(&mut home.command(&format!("serve {flags}"), &[]));
    assert_eq!(server.client.send("GET", "/v1/models", &[], "").json()["data"][0]["id"], "x");
    home.run("serve -hf tiny --host 0.0.0.0", &[]).fails(&["needs an API key"]);
}

fn home_with_sources() -> Home {
    let home = Home::new();
    fs::create_dir_all(home.path("src/tests")).unwrap();
    for (name, text) in [("a.py", "a = 1\n"), ("b.py", "b = 2\n"), ("c.md", "C\n"), ("tests/d.py", "d = 4\n")] {
        home.write(&format!("src/{name}"), text);
    }
    home.write("src/empty.py", "");
    home.write("src/.env", "KEY=1\n");
    home
}

#[test]
fn a_folder_is_read_with_its_most_recently_changed_file_last() {
    let home = home_with_sources();
    for (name, seconds) in [("a.py", 9), ("b.py", 1), ("c.md", 1), ("tests/d.py", 1)] {
        let file = fs::File::options().append(true).open(home.path("src").join(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }
    let folder = home.run(&format!("run {GREEDY} --file src/ Why?"), &[]);
    assert!(folder.stderr.contains("read from src/: src/b.py, src/c.md, src/tests/d.py, src/a.py\n"), "{folder:?}");
    let listed = home.run(&format!("run {GREEDY} --file src/b.py src/c.md src/tests/d.py src/a.py Why?"), &[]);
    assert_eq!(listed.succeeds(), folder.succeeds());
}

#[test]
fn a_batch_takes_patterns_and_a_plain_question_and_skips_empty_files() {
    let words = "batch -m tiny -t 1 -n 2 src --prompt Why? --include *.py --exclude tests --exclude src/b*";
    let answer: Value = serde_json::from_str(home_with_sources().run(words, &[]).succeeds()).unwrap();
    assert_eq!(answer["path"], "src/a.py");
}
