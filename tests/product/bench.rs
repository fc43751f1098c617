//! `bench speed` and `bench savings`. The figures are times, so only what follows from them is checked.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;

use crate::harness::Home;

const SPEED: &str = "bench speed -m tiny -t 1 --prefill 40,100 --depth 200 --extension 5 --decode 6 --streams 3";
const SAVINGS: &str = "bench savings -m tiny -t 1 --repo project --keystrokes 6";

/// A home with a small repository, and a model whose context holds its chats.
fn with_project() -> Home {
    let home = Home::with(&Spec { context_length: 4096, ..Spec::tiny() });
    fs::create_dir(home.path("project")).unwrap();
    for name in ["first", "second", "third"] {
        let functions = (0..8).map(|index| format!("def {name}_{index}(value):\n    return value + {index}\n\n"));
        home.write(&format!("project/{name}.py"), String::from_iter(functions));
    }
    home
}

fn report(home: &Home, words: &str) -> Value {
    serde_json::from_str(home.run(words, &["--json"]).succeeds()).unwrap()
}

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn speed_times_each_row_on_each_server() {
    let home = Home::new();
    let peer = home.serve("--no-disk-cache");
    let report = report(&home, &format!("{SPEED} --rounds 3 --against http://{}/v1/", peer.client.address));
    let names = ["prefill 40", "prefill 100", "5 new on 200 cached", "decode", "decode at 200", "decode, 3 streams"];
    assert_eq!(each(&report["rows"], "name"), names);
    for (row, tokens) in report["rows"].as_array().unwrap().iter().zip([40.0, 100.0, 0.0, 6.0, 6.0, 18.0]) {
        assert_eq!(each(&row["servers"], "server"), ["skipfill", &peer.client.address.to_string()]);
        let medians = [&row["servers"][0], &row["servers"][1]].map(|server| {
            let mut seconds = Vec::from_iter(server["seconds"].as_array().unwrap().iter().map(number));
            seconds.sort_by(f64::total_cmp);
            assert_eq!(seconds.len(), 3);
            let figure = if row["unit"] == "ms" { 1000.0 * seconds[1] } else { tokens / seconds[1] };
            assert_eq!(number(&server["median"]), figure);
            // By chance, a first new token may have been seen before.
            assert!((0.0..=1.0).contains(&(number(&server["reused"]) - number(&row["cached"]))), "{row}");
            let of_limit = (figure / number(&row["limit"])).powi(if row["unit"] == "ms" { -1 } else { 1 });
            assert!((number(&server["share_of_limit"]) / of_limit - 1.0).abs() < 1e-9, "{row}");
            seconds[1]
        });
        assert_eq!(number(&row["servers"][1]["skipfill_ratio"]), medians[1] / medians[0]);
    }
}

#[test]
fn savings_skips_tokens_only_with_the_cache_on_and_leaves_nothing_behind() {
    let home = with_project();
    fs::create_dir(home.path("temporary")).unwrap();
    let mut command = home.command(SAVINGS, &["--json", "--block-size", "16,64"]);
    let outcome = crate::harness::Outcome::of(command.env("TMPDIR", home.path("temporary")).spawn().unwrap());
    let report: Value = serde_json::from_str(outcome.succeeds()).unwrap();
    assert_eq!(each(&report["workloads"], "workload"), ["typing", "chat", "batch", "restart", "agent"]);
    assert_eq!(each(&report["workloads"], "requests"), [6, 8, 12, 3, 10]);
    for passes in each(&report["workloads"], "passes") {
        assert_eq!(each(passes, "name"), ["skipfill, cache off", "skipfill, blocks of 16", "skipfill, blocks of 64"]);
        let skipped = Vec::from_iter(each(passes, "skipped_tokens").into_iter().map(number));
        // A match is exact to the token, whatever the block size.
        assert_eq!((skipped[0], skipped[1]), (0.0, skipped[2]));
        assert!(skipped[1] > 0.5 * number(&passes[1]["prompt_tokens"]), "{passes}");
        assert_eq!(number(&passes[1]["saved_seconds"]), number(&passes[0]["seconds"]) - number(&passes[1]["seconds"]));
    }
    assert!(!home.path("cache").exists());
    assert_eq!(home.path("temporary").read_dir().unwrap().count(), 0);
}

#[test]
fn the_agent_workload_needs_no_files_and_runs_on_another_server_too() {
    let home = Home::with(&Spec { context_length: 4096, ..Spec::tiny() });
    let peer = home.serve("--no-disk-cache");
    let words = format!("bench savings -m tiny -t 1 --workload agent --against http://{}", peer.client.address);
    let passes = &report(&home, &words)["workloads"][0]["passes"];
    assert_eq!(passes[1]["prompt_tokens"], passes[2]["prompt_tokens"]);
    for pass in [&passes[1], &passes[2]] {
        assert!(number(&pass["skipped_tokens"]) > 0.75 * number(&pass["prompt_tokens"]), "{pass}");
    }
}

#[test]
fn a_trace_is_replayed_on_another_server_too() {
    let home = Home::new();
    let edit = |second: u32, at: usize, text: &str| json!({ "time": second.to_string(), "patches": [[at, 0, text]] });
    let edits = [edit(0, 0, "é = 1\n"), edit(1, 6, "b"), edit(1, 7, " ="), edit(2, 9, " 2"), edit(3, 11, " + é")];
    // As Windows PowerShell saves it.
    let saved = format!("\u{feff}{}\r\n", json!({ "txns": edits }));
    home.write("trace.json", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let peer = home.serve("--no-disk-cache");
    let words = "bench savings -m tiny -t 1 --workload typing --trace trace.json --skip 1 --against";
    let typing = &report(&home, &format!("{words} http://{}", peer.client.address))["workloads"][0];
    assert_eq!(typing["requests"], 3);
    let (ours, theirs) = (&typing["passes"][1], &typing["passes"][2]);
    assert!(number(&ours["skipped_tokens"]) > 0.0);
    assert_eq!(ours["skipped_tokens"], theirs["skipped_tokens"]);
    assert_eq!(number(&theirs["skipfill_ratio"]), number(&theirs["seconds"]) / number(&ours["seconds"]));
}

#[test]
fn the_page_and_the_chart_stand_alone_and_keep_names_as_text() {
    let home = with_project();
    fs::rename(home.path("tiny"), home.path("<b>&")).unwrap();
    for (words, row) in
        [(format!("{SPEED} --rounds 1"), "decode at 200"), (format!("{SAVINGS} --workload typing"), "typing")]
    {
        let outcome = home.run(&words.replace("tiny", "<b>&"), &["--html", "page.html", "--svg", "chart.svg"]);
        assert!(outcome.succeeds().starts_with("<b>& on ") && outcome.stdout.contains(row));
        let [page, chart] = ["page.html", "chart.svg"].map(|name| fs::read_to_string(home.path(name)).unwrap());
        assert!(chart.starts_with("<svg xmlns=") && chart.contains(row) && page.contains(row));
        assert!(chart.contains("&lt;b&gt;&amp; on ") && page.contains("&lt;b&gt;&amp; on "));
        for unwanted in ["<b>", "<script", "src=", "href=", "url(", "NaN", "inf\""] {
            assert!(!page.contains(unwanted) && !chart.contains(unwanted), "{unwanted}");
        }
    }
}

#[test]
fn mistakes_are_named_before_anything_is_timed() {
    let home = with_project();
    fs::create_dir(home.path("empty")).unwrap();
    home.write("short.json", r#"{"txns": [{"time": "0", "patches": [[0, 0, "a"]]}]}"#);
    home.write("wrong.json", r#"{"txns": [{"time": "0", "patches": [[0, 0, "é"], [1, 1, ""]]}]}"#);
    let closed =
        format!("{SPEED} --against http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    fs::File::create(home.path("huge.json")).unwrap().set_len(1 << 30).unwrap();
    let cases = [
        ("bench speed -m tiny", "\"prefill 4096\" takes 4097 tokens, and the context holds 4096"),
        ("bench speed -m synthetic:2b", "sizes are 0.5b, 1.5b, 7b, qwen3.5-0.8b"),
        ("bench speed -m tiny --html missing/page.html", "a folder that exists"),
        ("bench speed -m tiny --against localhost", "must start with http://"),
        (&closed, "cannot list the models of http://127.0.0.1"),
        ("bench savings -m tiny --repo empty", "empty has no source files"),
        ("bench savings -m tiny --repo project --block-size 32,33", "not 33"),
        ("bench savings -m tiny --repo project --trace short.json --skip 1", "no request after the first 1"),
        ("bench savings -m tiny --repo project --trace wrong.json", "past the document's end"),
        ("bench savings -m tiny --repo project --trace huge.json", "over the limit of 100 MB"),
    ];
    for (words, cause) in cases {
        home.run(words, &[]).fails(&[cause]);
    }
}
