//! Rendered prompts under `/editor`, and guessing the cursor's next place.

use serde_json::{Value, json};

use crate::harness::{Home, lines, wait_until};
use crate::http::{Client, joined, with};

fn rendered(before: &str, after: &str) -> String {
    format!("<|fim_prefix|>{before}<|fim_suffix|>{after}<|fim_middle|>")
}

/// Each keystroke of a line, in a window that slides by the character.
fn typing() -> impl Iterator<Item = String> {
    let text = lines(60) + "total = area(3) + area(4)";
    (600..text.len()).map(move |end| rendered(&text[end - 400..end], &format!("\n{}", lines(10))))
}

fn metric(client: Client, name: &str) -> u64 {
    let metrics = client.send("GET", "/metrics", &[], "").body;
    let values = metrics.lines().filter(|line| line.starts_with(name)).filter_map(|line| line.rsplit(' ').next());
    values.map(|value| value.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_rendered_prompt_gets_the_prompt_and_the_greedy_suggestion_of_infill() {
    let home = Home::new();
    let server = home.serve("");
    let client = server.client;
    let infill = json!({
        "input_prefix": "a = 1\n", "prompt": "b = ar", "input_suffix": "\nc = 3\n", "path": "main.py",
        "input_extra": [{ "filename": "other.py", "text": "x = 2\n" }], "temperature": 0, "n_predict": 8,
    });
    let expected = client.call("/infill", &infill);
    assert_ne!(expected["content"], "");
    let files = "<|repo_name|>demo\n<|file_sep|>other.py\nx = 2\n<|file_sep|>.env\nKEY=1\n<|file_sep|>main.py\n";
    let body = json!({ "prompt": files.to_owned() + &rendered("a = 1\nb = ar", "\nc = 3\n"), "max_tokens": 8 });

    let reply = client.call("/editor/completion", &body);
    assert_eq!([&reply["prompt"], &reply["content"]], [&expected["prompt"], &expected["content"]]);
    assert_eq!(client.call("/editor/v1/completions", &body)["choices"][0]["text"], expected["content"]);
    let events = client.events("/editor/completion", &body);
    assert!(events.iter().all(|event| event["content"].is_string() && event["stop"].is_boolean()));
    assert_eq!(joined(&events, "/content"), expected["content"]);

    let temperature = |route, body: &Value| client.call(route, body)["generation_settings"]["temperature"].as_f64();
    assert_eq!(temperature("/editor/completion", &with(&body, json!({ "temperature": 0.5 }))), Some(0.5));
    assert!(temperature("/completion", &body) > Some(0.0));
    assert_eq!(client.call("/completion", &body)["prompt"], body["prompt"]);
}

#[test]
fn typing_computes_a_few_tokens_and_gives_the_same_with_the_cache_on_or_off() {
    let home = Home::new();
    let [cached, uncached] = [(); 2].map(|()| home.serve("--no-disk-cache"));
    let mut computed = Vec::new();
    for prompt in typing() {
        let body = json!({ "prompt": prompt, "max_tokens": 4 });
        let warm = cached.client.call("/editor/v1/completions", &body);
        let cold = uncached.client.call("/editor/v1/completions", &with(&body, json!({ "cache_prompt": false })));
        assert_eq!(warm["choices"][0]["text"], cold["choices"][0]["text"]);
        let usage = |path| warm["usage"].pointer(path).unwrap().as_u64().unwrap();
        computed.push(usage("/prompt_tokens") - usage("/prompt_tokens_details/cached_tokens"));
    }
    computed.sort_unstable();
    assert!(computed[computed.len() / 2] <= 3, "{computed:?}");
}

#[test]
fn other_prompts_and_routes_work_under_editor_and_errors_keep_their_form() {
    let home = Home::new();
    let server = home.serve("--api-key key");
    let client = server.client.with_key("key");
    assert_eq!(client.call("/editor/completion", &json!({ "prompt": "def f", "n_predict": 1 }))["prompt"], "def f");
    assert_eq!(client.send("GET", "/editor/v1/models", &[], "").json()["data"][0]["id"], "tiny");
    assert_eq!(server.client.send("GET", "/editor/health", &[], "").json()["status"], "ok");
    server.client.post_to("/editor/completion", &json!({ "prompt": "a" })).refuses(401, &[]);

    for (files, cause) in [
        (format!("<|file_sep|>{}\n", "a/".repeat(65)), "64 components"),
        ((0..1026).map(|name| format!("<|file_sep|>{name}\n")).collect(), "1024 files"),
        (
            "<|file_sep|>.env\nKEY=1\n<|file_sep|>a\n<|fim_prefix|>\"<|fim_suffix|>\"".to_owned(),
            "spells <|fim_suffix|>",
        ),
    ] {
        let body = json!({ "prompt": files + &rendered("a", "b") });
        let error = client.post_to("/editor/v1/completions", &body).refuses(400, &[cause]);
        assert_eq!(error["param"], "prompt");
    }
}

#[cfg(unix)]
#[test]
fn a_plain_route_that_keeps_missing_names_the_remedy_once() {
    let home = Home::new();
    for (route, keystrokes, remedies) in
        [("/completion", 20, 1), ("/v1/completions", 20, 1), ("/completion", 3, 0), ("/editor/completion", 20, 0)]
    {
        let mut server = home.serve("--no-disk-cache");
        for prompt in typing().take(keystrokes) {
            server.client.call(route, &json!({ "prompt": prompt, "max_tokens": 1 }));
        }
        server.signal("TERM");
        let (_, log) = server.wait();
        assert_eq!(log.matches(&format!("/editor{route}")).count(), remedies, "{log}");
    }
}

#[test]
fn a_pause_caches_the_line_above_and_is_counted_apart() {
    let home = Home::new();
    let [guessing, plain] = ["1", "0"].map(|share| home.serve(&format!("--no-disk-cache --guess-share {share}")));
    let text = lines(60);
    let at = |client: Client, cursor: usize| {
        let body = json!({ "prompt": rendered(&text[..cursor], &text[cursor..]), "max_tokens": 4 });
        client.call("/editor/completion", &body)
    };
    let first = [&guessing, &plain].map(|server| at(server.client, 299));
    // The first guess here is the end of the line above.
    wait_until(|| metric(guessing.client, "skipfill_guessed_prompt_tokens_total") > 254);
    assert_eq!(metric(guessing.client, "skipfill_prompt_tokens_total"), first[0]["tokens_evaluated"]);

    let [guessed, unguessed] = [&guessing, &plain].map(|server| at(server.client, 289));
    assert_eq!([&guessed["prompt"], &guessed["content"]], [&unguessed["prompt"], &unguessed["content"]]);
    assert!(guessed["timings"]["prompt_n"] == 1 && unguessed["timings"]["prompt_n"].as_u64() > Some(254));
    assert_eq!(metric(plain.client, "skipfill_guessed_prompt_tokens_total"), 0);
}
