//! `/metrics` and the dashboard's data. `tests/clients/test_dashboard.py` drives the page itself.

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;

use crate::harness::{Home, lines, wait_until};
use crate::http::{Client, with};

const DATA: &str = "/dashboard/data/300";

fn data(client: Client) -> Value {
    client.send("GET", DATA, &[], "").json()
}

/// The sum of the samples whose name and labels start so.
pub fn metric(client: Client, start: &str) -> f64 {
    let text = client.send("GET", "/metrics", &[], "").body;
    let start = format!("skipfill_{}", start.trim_end_matches('}'));
    let samples = text.lines().filter(|line| line.starts_with(&start));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn keystroke(path: &str, text: &str) -> Value {
    json!({ "path": path, "input_prefix": format!("{}{text} = 1\nx", lines(4)), "input_suffix": "", "n_predict": 2 })
}

#[test]
fn the_figures_are_the_sums_of_the_replies() {
    let home = Home::new();
    let [first, second] = [vec![65; 200], vec![65; 300]].map(|prompt| json!({ "prompt": prompt, "n_predict": 0 }));
    let mut server = home.serve("--cache-disk 100MB");
    server.client.complete(&first);
    wait_until(|| metric(server.client, "tier_used_bytes{tier=\"disk\"}") > 0.0);
    server.signal("TERM");
    server.wait();

    let server = home.serve("--cache-disk 100MB");
    let client = server.client;
    client.complete(&second);
    client.stream(&with(&first, json!({ "n_predict": 3, "ignore_eos": true })));
    for (name, expected) in [
        ("requests_total", 2.0),
        ("requests_total{route=\"/completion\",reason=\"appended\"}", 1.0),
        ("requests_total{route=\"/completion\",reason=\"hit\"}", 1.0),
        ("prompt_tokens_total", 500.0),
        ("prompt_tokens_total{source=\"disk\"}", 200.0),
        ("prompt_tokens_total{source=\"ram\"}", 199.0),
        ("prompt_tokens_total{source=\"computed\"}", 101.0),
        ("generated_tokens_total", 3.0),
        ("lookup_seconds_count", 2.0),
        ("first_token_seconds_count{route=\"/completion\"}", 2.0),
        ("tier_capacity_bytes{tier=\"disk\"}", 1e8),
    ] {
        assert_eq!(metric(client, name), expected, "{name}");
    }
    wait_until(|| metric(client, "tier_used_bytes{tier=\"ram\"}") > 0.0);

    let data = data(client);
    let total = &data["period"]["total"];
    assert_eq!((&total["reused"], &total["computed"]), (&json!(399), &json!(101)));
    assert_eq!(total["reasons"], json!({ "appended": 1, "hit": 1 }));
    assert_eq!(data["recent"][1]["sources"], json!([["disk", 200], ["computed", 100]]));
}

#[test]
fn a_hybrids_snapshots_show_and_so_does_the_lack_of_one() {
    let home = Home::with(&Spec::tiny_hybrid());
    let prompt = |length: u32| json!({ "prompt": Vec::from_iter((0..length).map(|n| n % 200)), "n_predict": 1 });
    let mut server = home.serve("");
    server.client.complete(&prompt(1000));
    wait_until(|| metric(server.client, "snapshots{tier=\"ram\"") > 0.0);
    assert!(metric(server.client, "snapshot_bytes") > 0.0);
    assert!(data(server.client)["snapshots"][0]["count"].as_u64() > Some(0));
    server.signal("TERM");
    server.wait();

    // The disk has this prompt's blocks, and snapshots only near the end of the longer one.
    let mut server = home.serve("");
    let cache = server.client.complete(&prompt(500))["cache"].take();
    let lacking = cache["without_snapshot"].as_f64().unwrap();
    assert!(cache["miss"] == "no_snapshot" && lacking > 400.0, "{cache}");
    assert_eq!(metric(server.client, "tokens_without_snapshot_total"), lacking);
    assert_eq!(metric(server.client, "requests_total{route=\"/completion\",reason=\"no_snapshot\""), 1.0);
    assert_eq!(data(server.client)["period"]["total"]["without_snapshot"], lacking);
    server.signal("TERM");
    server.wait();

    let report: Value = serde_json::from_str(home.run("metrics --group-by reason --json", &[]).succeeds()).unwrap();
    assert_eq!(report["groups"]["no_snapshot"]["without_snapshot_tokens"], lacking);
    assert!(home.run("metrics", &[]).succeeds().ends_with(&format!("snapshot of the recurrent state: {lacking}\n")));
}

#[test]
fn a_key_sees_only_its_own_requests_and_nobody_sees_text() {
    let home = Home::new();
    let server = home.serve("--api-key first,second");
    let [first, second] = ["first", "second"].map(|key| server.client.with_key(key));
    for text in ["canary_one", "canary_two"] {
        first.call("/infill", &keystroke("plans.py", text));
    }
    for path in ["/metrics", DATA] {
        server.client.send("GET", path, &[], "").refuses(401, &["API key"]);
        assert!(!first.send("GET", path, &[], "").body.contains("canary"));
    }
    let place = data(first)["recent"][0]["place"].take();
    assert!(place.as_str().unwrap().starts_with("plans.py, line 5"), "{place}");
    assert_eq!([first, second].map(|client| metric(client, "requests_total")), [2.0, 0.0]);
    assert_eq!((&data(second)["recent"], &data(second)["period"]["total"]["reasons"]), (&json!([]), &json!({})));

    for text in ["one", "two"] {
        second.call("/infill", &with(&keystroke("plans.py", text), json!({ "cache_salt": "pepper" })));
    }
    let salted = data(second);
    assert_eq!(salted["recent"][0]["reason"], "changed");
    assert!(!["plans", "line 5", "pepper"].iter().any(|word| salted.to_string().contains(word)), "{salted}");
}

#[test]
fn a_request_is_counted_though_its_client_hangs_up() {
    const CONTEXT: usize = 1 << 17;
    let home = Home::with(&Spec { context_length: CONTEXT, ..Spec::tiny() });
    for stream in [false, true] {
        let server = home.serve("--no-disk-cache");
        let socket = server.client.open(&json!({ "prompt": vec![65; CONTEXT - 1], "n_predict": 1, "stream": stream }));
        wait_until(|| metric(server.client, "tier_used_bytes{tier=\"ram\"}") > 0.0);
        drop(socket);
        wait_until(|| metric(server.client, "requests_total{route=\"/completion\",reason=\"cold\"}") == 1.0);
        assert!((1.0..CONTEXT as f64 / 2.0).contains(&metric(server.client, "prompt_tokens_total")));
    }
}

#[test]
fn history_is_bounded_and_an_idle_page_gets_no_body() {
    let home = Home::new();
    let server = home.serve("");
    let poll = |tag: &str| server.client.send("GET", DATA, &[("If-None-Match", tag)], "");
    let before = poll("");
    // A tag also lapses with time.
    wait_until(|| poll(poll("").header("etag")).status == 304);
    server.client.call("/v1/completions", &json!({ "prompt": vec!["a"; 6], "n": 10, "max_tokens": 1 }));
    assert_eq!(poll(before.header("etag")).json()["recent"].as_array().unwrap().len(), 50);
    assert_eq!(metric(server.client, "requests_total"), 60.0);
    server.client.send("GET", "/dashboard/data/7", &[], "").refuses(404, &["no such route"]);
}
