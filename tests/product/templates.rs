//! `--template`, and `batch`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use skipfill::{Message, Request};

use crate::harness::{Home, Outcome, printed};

const NAME: &str = "version = 3\nsystem = \"Name it.\"\nuser = \"{{ path }}: {{ text }}{{ prompt }}\"\n\
                    [sampling]\ntemperature = 0\nmax_tokens = 16\n";
const TINY: &str = "-m tiny -t 1";

fn home() -> Home {
    let home = Home::new();
    fs::create_dir_all(home.path("src/inner")).unwrap();
    home.write("name.toml", NAME);
    home.write("src/a.py", "def first_function(): pass\n");
    home.write("src/inner/b.py", "def second_function(): pass\n");
    home
}

fn expected(home: &Home, user: &str) -> String {
    home.greedy(Request::chat([Message::system("Name it."), Message::user(user)])).text
}

fn batch(home: &Home, words: &str, arguments: &[&str]) -> Outcome {
    home.run(&format!("batch {TINY} --template name.toml {words}"), arguments)
}

#[track_caller]
fn assert_tally(outcome: &Outcome, [computed, stored, failed]: [usize; 3]) {
    let tally = format!("{computed} computed, {stored} from stored answers, {failed} failed\n");
    assert!(outcome.stderr.contains(&tally) && outcome.status.success() == (failed == 0), "{outcome:?}");
}

fn json_lines(outcome: &Outcome) -> Vec<Value> {
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The path and the mark of each stored answer, by path.
fn stored(home: &Home, template: &str) -> Vec<(String, bool)> {
    let list: Value = serde_json::from_str(home.run("cache list --json --template", &[template]).succeeds()).unwrap();
    let path = |item: &Value| item["manifest"]["derived_from"][0]["path"].as_str().unwrap().to_owned();
    let mut items = Vec::from_iter(list.as_array().unwrap().iter().map(|item| (path(item), item["verified"] == true)));
    items.sort();
    items
}

#[test]
fn run_takes_a_templates_messages_and_settings_unless_a_flag_says_otherwise() {
    let home = home();
    let run = |flags: &str| home.run(&format!("run {TINY} --template name.toml -f src/a.py {flags} Briefly."), &[]);
    let answer = printed(&expected(&home, "src/a.py: def first_function(): passBriefly."));
    assert_eq!(run("").succeeds(), answer);
    assert!(run("-n 2").stderr.contains("; 2 generated"));
    assert_ne!(run("--temperature 9 --seed 1").succeeds(), answer);
    home.run(&format!("run {TINY} --template name.toml Briefly."), &[]).fails(&["takes one file"]);

    let metrics = home.run("metrics --group-by template --json", &[]);
    assert!(metrics.succeeds().contains("\"name\""), "{metrics:?}");
}

#[test]
fn a_name_is_sought_in_the_users_folder_and_never_in_the_current_one() {
    let home = home();
    let context = || home.run(&format!("context {TINY} --template name src/a.py"), &[]);
    context().fails(&["no template named \"name\"", "docstring, explain, review"]);
    let folder = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    fs::create_dir_all(home.path(&format!("{folder}/skipfill/templates"))).unwrap();
    home.write(&format!("{folder}/skipfill/templates/name.toml"), NAME);
    assert!(
        context().succeeds().starts_with("<|im_start|>system\nName it.<|im_end|>\n<|im_start|>user\nsrc/a.py: def")
    );
}

#[test]
fn a_chat_begins_with_the_template_again_after_clear() {
    let home = home();
    home.write("say.toml", NAME.replace("{{ path }}: {{ text }}", "Say: "));
    let first = expected(&home, "Say: one");
    let turns =
        [Message::system("Name it."), Message::user("Say: one"), Message::assistant(&first), Message::user("two")];
    let answers = [&first, &home.greedy(Request::chat(turns)).text, &first].map(|text| printed(text));
    assert_eq!(
        home.pipe("one\ntwo\n/clear\none\n", &format!("chat {TINY} --template say.toml"), &[]).succeeds(),
        answers.concat()
    );
    home.run("chat -m absent --template name.toml", &[]).fails(&["takes one file"]);
}

#[test]
fn a_second_run_computes_only_what_changed() {
    let home = home();
    let answer = || fs::read_to_string(home.path("out/src/inner/b.py.name.md")).unwrap();
    assert_tally(&batch(&home, "src --out-dir out", &[]), [2, 0, 0]);
    assert_eq!(answer(), printed(&expected(&home, "src/inner/b.py: def second_function(): pass")));
    assert_tally(&batch(&home, "./src src/a.py --out-dir out", &[]), [0, 2, 0]);

    home.write("src/a.py", "\u{feff}def first_function(): pass\r\n");
    home.write("src/inner/b.py", "def renamed_function(): pass\n");
    assert_tally(&batch(&home, "src --out-dir out", &[]), [1, 1, 0]);
    assert_eq!(answer(), printed(&expected(&home, "src/inner/b.py: def renamed_function(): pass")));

    assert_tally(&batch(&home, "src --refresh", &[]), [2, 0, 0]);
    home.write("name.toml", NAME.replace("version = 3", "version = 4"));
    assert_tally(&batch(&home, "src", &[]), [2, 0, 0]);
    // A template that leaves its draws to chance is made repeatable.
    home.write("name.toml", NAME.replace("temperature = 0", "temperature = 1"));
    assert_tally(&batch(&home, "src", &[]), [2, 0, 0]);
    assert_tally(&batch(&home, "src", &[]), [0, 2, 0]);
}

#[test]
fn an_answer_is_computed_again_once_it_is_stale() {
    let home = home();
    for (stale_after, second_run) in [("1h", [0, 2, 0]), ("1ns", [2, 0, 0])] {
        home.write("name.toml", format!("stale_after = \"{stale_after}\"\n{NAME}"));
        assert_tally(&batch(&home, "src", &[]), [2, 0, 0]);
        assert_tally(&batch(&home, "src", &[]), second_run);
    }
}

#[test]
fn it_goes_on_past_files_that_fail() {
    let home = home();
    home.write("src/long.py", "x = 1\n".repeat(1000));
    home.write("src/logo.png", "\0\0");
    let outcome = batch(&home, "missing.py src/logo.png src", &[]);
    assert_tally(&outcome, [2, 0, 3]);
    let lines = json_lines(&outcome);
    let paths = Vec::from_iter(lines.iter().map(|line| &line["path"]));
    assert_eq!(paths, ["missing.py", "src/logo.png", "src/a.py", "src/inner/b.py", "src/long.py"]);
    for (index, cause) in [(0, "cannot read"), (1, "not text"), (4, "the context holds 2048")] {
        assert!(lines[index]["error"].as_str().unwrap().contains(cause), "{}", lines[index]);
    }
    assert_eq!(lines[2]["answer"], expected(&home, "src/a.py: def first_function(): pass"));

    let shown = home.run(&format!("context {TINY} --template name.toml src/a.py --json"), &[]);
    assert_eq!(lines[2]["manifest"], serde_json::from_str::<Value>(shown.succeeds()).unwrap());
    assert_eq!(lines[2]["manifest"]["template"]["version"], json!(3));
    assert_eq!(stored(&home, "name"), [("src/a.py".to_owned(), false), ("src/inner/b.py".to_owned(), false)]);
    assert_eq!(stored(&home, "review"), []);
}

#[cfg(unix)]
#[test]
fn sources_are_never_written_and_answers_never_become_sources() {
    let home = home();
    for folder in ["src/answers", "src", "."] {
        assert!(batch(&home, "src --out-dir", &[folder]).stderr.contains(", 0 failed"));
        assert_tally(&batch(&home, "src --out-dir", &[folder]), [0, 2, 0]);
        for name in ["a.py", "inner/b.py"] {
            fs::remove_file(home.path(&format!("{folder}/src/{name}.name.md"))).unwrap();
        }
    }
    home.write("src/a.py.name.md", "Written by hand, and named as a source.\n");
    assert!(batch(&home, "src/a.py src/a.py.name.md --out-dir .", &[]).stderr.contains("it is one of the sources"));
    assert_eq!(fs::read_to_string(home.path("src/a.py.name.md")).unwrap(), "Written by hand, and named as a source.\n");

    fs::create_dir_all(home.path("out/src/inner")).unwrap();
    std::os::unix::fs::symlink(home.path("src/a.py"), home.path("out/src/a.py.name.md")).unwrap();
    fs::hard_link(home.path("src/a.py"), home.path("out/src/inner/b.py.name.md")).unwrap();
    assert_tally(&batch(&home, "src/a.py src/inner/b.py --out-dir out", &[]), [0, 1, 1]);
    assert_eq!(fs::read_to_string(home.path("src/a.py")).unwrap(), "def first_function(): pass\n");
}

#[cfg(unix)]
#[test]
fn validators_check_fresh_and_stored_answers_and_only_those_that_pass_are_stored() {
    let home = home();
    let (a, b) = ("src/a.py".to_owned(), "src/inner/b.py".to_owned());
    let only_a = r#"test "$SKIPFILL_SOURCE" = src/a.py"#;
    assert_tally(&batch(&home, "src --out-dir out --validate", &[only_a]), [1, 0, 1]);
    assert_eq!(stored(&home, "name"), [(a.clone(), true)]);
    assert!(home.path("out/src/a.py.name.md").exists() && !home.path("out/src/inner/b.py.name.md").exists());

    assert_tally(&batch(&home, "src", &[]), [1, 1, 0]);
    assert_eq!(stored(&home, "name"), [(a.clone(), true), (b.clone(), false)]);
    assert_tally(&batch(&home, "src --validate", &[&format!("! {only_a}")]), [0, 1, 1]);
    assert_eq!(stored(&home, "name"), [(a, false), (b, true)]);

    assert!(
        batch(&home, "src/a.py --validate-timeout 0.05 --validate", &["sleep 1000"]).stderr.contains("past its limit")
    );
}

#[test]
fn a_schema_steers_the_answer_and_what_it_cannot_enforce_is_still_checked() {
    let home = home();
    let answer = |schema: Value| {
        home.write("schema.json", schema.to_string());
        json_lines(&batch(&home, "src/a.py -n 400 --schema schema.json", &[])).remove(0)
    };
    let sevens = |count| json!({ "type": "array", "items": { "const": 7 }, "minItems": count, "maxItems": count, "uniqueItems": true });
    assert_eq!(serde_json::from_str::<Value>(answer(sevens(1))["answer"].as_str().unwrap()).unwrap(), json!([7]));
    assert!(answer(sevens(2))["error"].as_str().unwrap().contains("are equal"));

    home.write("nothing.json", "false");
    let error = answer(json!({ "$ref": "nothing.json" }))["error"].to_string();
    assert!(error.contains("rejected") && !error.contains("grammar"), "{error}");
}

#[test]
fn a_source_named_like_an_answer_is_a_source() {
    let home = home();
    home.write("other.toml", NAME);
    home.write("src/guide.en.md", "A guide.\n");
    home.write("src/tsconfig.app.json", "{}\n");
    assert_tally(&batch(&home, "src --out-dir src", &[]), [4, 0, 0]);
    let other = home.run(&format!("batch {TINY} --template other.toml src --out-dir src"), &[]);
    assert!(other.status.success() && home.path("src/src/guide.en.md.other.md").exists(), "{other:?}");
    assert_tally(&batch(&home, "src --out-dir src", &[]), [0, 4, 0]);
}

#[cfg(unix)]
#[test]
fn no_answer_takes_the_place_of_another() {
    let (home, outside) = (home(), tempfile::tempdir().unwrap());
    let far = outside.path().canonicalize().unwrap().join("a.py");
    let near = far.strip_prefix("/").unwrap().to_str().unwrap();
    fs::create_dir_all(home.path(near).parent().unwrap()).unwrap();
    home.write(near, "near = 1\n");
    fs::write(&far, "far = 2\n").unwrap();
    let outcome = batch(&home, "--out-dir out", &[near, far.to_str().unwrap()]);
    assert_tally(&outcome, [1, 0, 1]);
    assert!(outcome.stderr.contains(&format!("it holds the answer about {near}")), "{outcome:?}");
}

#[test]
fn a_manifest_names_the_commit_that_holds_all_the_files() {
    let home = home();
    let commit = |folder: &str| {
        let git = |arguments: &[&str]| {
            let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
            let output = Command::new("git").current_dir(home.path(folder)).args(identity).args(arguments).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        git(&["init"]);
        git(&["commit", "--allow-empty", "-m", folder]);
        git(&["rev-parse", "HEAD"]).trim().to_owned()
    };
    let (inner, outer) = (commit("src/inner"), commit("src"));
    let named = |files| json_lines(&batch(&home, files, &[])).pop().unwrap()["manifest"]["commit"].clone();
    assert_eq!([named("src/inner/b.py"), named("src/inner/b.py src/a.py")], [inner, outer]);
}
