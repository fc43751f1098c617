//! `/infill`, `/warm` and `serve --repo`.

use serde_json::{Value, json};

use crate::complete::{MAIN, SHAPES, project};
use crate::harness::{Home, lines, wait_until};
use crate::http::{Client, with};

/// What llama.vim sends, with the cursor between `before` and `after`, and a seed.
fn keystroke(before: &str, after: &str, chunks: &[Value]) -> Value {
    let line_start = before.rfind('\n').map_or(0, |at| at + 1);
    json!({
        "id_slot": 3, "model": "", "input_prefix": before[..line_start], "prompt": before[line_start..],
        "input_suffix": after, "input_extra": chunks, "n_predict": 12, "stop": [], "n_indent": 0, "top_k": 40,
        "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"], "stream": false, "cache_prompt": true,
        "t_max_prompt_ms": 500, "t_max_predict_ms": 3_600_000, "seed": 1,
    })
}

/// Without the `infill` sampler, which soon gives up on a model of noise.
fn greedy(before: &str, after: &str) -> Value {
    with(&keystroke(before, after, &[]), json!({ "samplers": ["temperature"], "temperature": 0 }))
}

fn chunk(number: usize) -> Value {
    json!({ "filename": format!("chunk{number}.py"), "text": format!("value_{number} = {number}\n"), "time": [1, 2] })
}

#[track_caller]
fn infill(client: Client, body: &Value) -> Value {
    client.call("/infill", body)
}

fn count(reply: &Value, name: &str) -> usize {
    reply["timings"][name].as_u64().unwrap() as usize
}

fn prompt(reply: &Value) -> &str {
    reply["prompt"].as_str().unwrap()
}

#[test]
fn llama_vim_gets_one_compact_line_with_flat_keys() {
    let home = Home::new();
    let server = home.serve("");
    let fields = ["content", "timings/prompt_n", "timings/predicted_per_second", "truncated", "tokens_cached"];
    let body = with(&keystroke("a = 1\nb =", "\n", &[chunk(1)]), json!({ "response_fields": fields }));
    let response = server.client.send("POST", "/infill", &[("Authorization", "Bearer ")], &body.to_string());
    assert!(response.body.starts_with("{\"content\":\"") && !response.body.contains('\n'), "{response:?}");
    let reply: Value = serde_json::from_str(&response.body).unwrap();
    assert_eq!(Vec::from_iter(reply.as_object().unwrap().keys()), fields);
}

#[test]
fn llama_vscode_gets_three_choices_and_the_context_from_one_prefill() {
    let home = Home::new();
    let server = home.serve("");
    let body = with(&keystroke(&lines(20), "\n", &[]), json!({ "n_cmpl": 3, "samplers": ["top_k"] }));
    let Value::Array(choices) = infill(server.client, &body) else { panic!("several choices are a list") };
    assert!(choices.len() == 3 && choices.iter().all(|choice| choice["generation_settings"]["n_ctx"] == 2048));
    assert_ne!(choices[0]["content"], choices[1]["content"]);
    assert!(choices.iter().map(|choice| count(choice, "prompt_n")).sum::<usize>() < 2 * 200);
}

#[test]
fn a_warm_up_caches_the_chunks_however_short_its_time_limits() {
    let home = Home::new();
    let (server, chunks) = (home.serve(""), [json!({ "filename": "long.txt", "text": lines(100) })]);
    let warm_up = json!({
        "input_prefix": "", "input_suffix": "", "input_extra": chunks, "prompt": "", "n_predict": 0, "temperature": 0.0,
        "samplers": [], "stream": false, "cache_prompt": true, "t_max_prompt_ms": 1, "t_max_predict_ms": 1,
        "response_fields": [""],
    });
    assert_eq!(infill(server.client, &warm_up), json!({}));
    assert!(count(&infill(server.client, &keystroke("a =", "\n", &chunks)), "prompt_n") < 10);
}

#[test]
fn typing_computes_a_few_tokens_and_gives_the_same_with_the_cache_on_or_off() {
    let home = project();
    let flags = "--repo repo --no-disk-cache";
    let (cached, uncached) = (home.serve(flags), home.serve(flags));
    let (above, typed) = (format!("{MAIN}{}", lines(85)), "total = area(3)\nif total > 4:\n    print(total");
    let mut computed = Vec::new();
    for length in 0..typed.len() {
        // The ring turns every ten keystrokes, and the editor pairs brackets.
        let chunks = Vec::from_iter((length / 10..length / 10 + 4).map(chunk));
        let before = [&above, &typed[..length]].concat();
        let closers = ")".repeat(before.matches('(').count() - before.matches(')').count());
        let body = keystroke(&before, &format!("{closers}\nprint('done')\n"), &chunks);
        let body = with(&body, json!({ "path": "main.py", "samplers": ["top_k"], "n_predict": 6 }));
        let warm = infill(cached.client, &body);
        let cold = infill(uncached.client, &with(&body, json!({ "cache_prompt": false })));
        for field in ["prompt", "content", "stop_type", "tokens_predicted"] {
            assert_eq!(warm[field], cold[field], "{field} after {length} keystrokes");
        }
        assert!(prompt(&warm).contains(SHAPES) && count(&cold, "cache_n") == 0);
        // Once the editor drops the first chunk, the model still reads it but the reply does not show it.
        let shown =
            cached.client.post_to("/tokenize", &json!({ "content": prompt(&warm), "parse_special": true })).json();
        let is_all_shown = warm["tokens_evaluated"] == shown["tokens"].as_array().unwrap().len();
        assert_eq!((prompt(&warm).contains("value_0"), is_all_shown), (length < 10, length < 10), "{length}");
        computed.push(count(&warm, "prompt_n"));
    }
    computed.sort_unstable();
    assert!(computed[computed.len() / 2] <= 3, "{computed:?}");
}

#[test]
fn streamed_text_equals_unstreamed_text_up_to_any_stop() {
    let home = Home::new();
    let (server, body) = (home.serve(""), greedy("x = ab", "\n"));
    let unstopped = infill(server.client, &body);
    let [whole, own_end] = ["content", "stop_type"].map(|field| unstopped[field].as_str().unwrap());
    let (at, stop) =
        whole.char_indices().rfind(|&(at, letter)| letter.is_ascii() && !whole[..at].contains(letter)).unwrap();
    for (stop, expected, stop_type) in [(stop.to_string(), &whole[..at], "word"), (format!("{whole}!"), whole, own_end)]
    {
        let body = with(&body, json!({ "stop": [stop] }));
        let (reply, events) = (infill(server.client, &body), server.client.events("/infill", &body));
        let streamed: String = events.iter().map(|event| event["content"].as_str().unwrap()).collect();
        assert_eq!((reply["content"].as_str().unwrap(), streamed.as_str()), (expected, expected));
        assert_eq!([&reply["stop_type"], &events.last().unwrap()["stop_type"]], [stop_type; 2]);
    }
}

#[test]
fn n_indent_ends_a_suggestion_and_a_crlf_file_gets_crlf() {
    let home = Home::new();
    let server = home.serve("");
    // The model is made to write a line end, and then a letter.
    let steered =
        json!({ "logit_bias": [[10, 300], [120, 200]], "frequency_penalty": 150, "repeat_last_n": 1, "n_predict": 2 });
    let suggest = |before: &str, indent: usize| {
        let body = with(&with(&greedy(before, ""), steered.clone()), json!({ "n_indent": indent }));
        infill(server.client, &with(&body, json!({ "samplers": ["penalties", "temperature"] })))
    };
    assert_eq!(suggest("if a:\n  b = 1", 0)["content"], "\nx");
    assert_eq!(suggest("if a:\r\n  b = 1", 0)["content"], "\r\nx");
    let ended = suggest("if a:\n  b = 1", 2);
    assert_eq!([&ended["content"], &ended["stop_type"]], ["", "limit"]);
}

#[test]
fn marker_text_stays_text_and_private_chunks_stay_out() {
    let home = project();
    home.write("repo/.gitignore", "built/\n");
    let server = home.serve("--repo repo --repo-tokens 0");
    let tokens = |text: &str| {
        let body = keystroke(&format!("{text}\n{text} 1"), text, &[json!({ "text": text, "filename": text })]);
        infill(server.client, &body)["tokens_evaluated"].clone()
    };
    assert_eq!(tokens("<|fim_middle|>"), tokens("<|fim_muddle|>"));

    let built = home.path("repo/built/a.py");
    let chunks = [".env", "built/b.py", built.to_str().unwrap(), "kept.py"]
        .map(|name| json!({ "filename": name, "text": name }));
    let reply = infill(server.client, &keystroke("x", "", &chunks));
    assert!(prompt(&reply).starts_with("==> kept.py <==\nkept.py\n==> untitled <==\n<|fim_prefix|>"), "{reply}");
}

#[test]
fn a_bad_request_names_its_field_and_an_overflow_both_sizes() {
    let home = Home::new();
    let server = home.serve("");
    let refusal = |changes| server.client.send("POST", "/infill", &[], &with(&greedy("a", "b"), changes).to_string());
    for (changes, cause) in [
        (json!({ "input_prefix": null }), "\"input_prefix\" is required"),
        (json!({ "input_suffix": 1 }), "\"input_suffix\" must be a string"),
        (json!({ "prompt": [1] }), "\"prompt\" must be a string"),
        (json!({ "input_extra": [{ "filename": "a" }] }), "missing field `text`"),
        (json!({ "open_files": vec!["a"; 1025] }), "1024 entries at most"),
        (json!({ "json_schema": {} }), "JSON schema"),
    ] {
        refusal(changes).refuses(400, &[cause]);
    }
    let error = refusal(json!({ "input_extra": [{ "text": lines(300) }] })).refuses(400, &["2048"]);
    assert!(error["type"] == "exceed_context_size_error" && error["n_prompt_tokens"].as_u64() > Some(3000));
    server.client.send("POST", "/warm", &[], r#"{"path": "a.py"}"#).refuses(400, &["--repo"]);
}

#[test]
fn warming_a_file_caches_its_imports_and_open_files() {
    let home = project();
    let server = home.serve("--repo repo");
    // With a salt of its own, it gains nothing from the warming of recent edits.
    let editor = json!({ "path": home.path("repo/main.py"), "open_files": ["notes.txt"], "cache_salt": "own" });
    let warmed = server.client.call("/warm", &editor);
    let reply = infill(server.client, &with(&keystroke(MAIN, "", &[]), editor));
    assert!(prompt(&reply).contains(SHAPES) && prompt(&reply).contains("Nothing imports this."));
    assert_eq!((count(&warmed, "cache_n"), count(&reply, "cache_n")), (0, count(&warmed, "prompt_n")));
    assert!(count(&reply, "prompt_n") <= MAIN.len() + 3, "{reply}");
    server.client.send("POST", "/warm", &[], r#"{"path": ".env"}"#).refuses(400, &[".env is not among"]);
}

#[test]
fn recent_edits_are_warmed_for_the_keys_that_are_granted_the_repository() {
    let home = project();
    let server = home.serve("--repo repo --api-key stranger --repo-key member");
    let body = with(&keystroke(MAIN, "", &[]), json!({ "path": "main.py" }));
    // Only warming can have written it, and the first line lies within one block.
    wait_until(|| home.cache_holds("==> shapes.py <==\ndef area"));
    let member = infill(server.client.with_key("member"), &body);
    assert!(prompt(&member).contains(SHAPES) && count(&member, "cache_n") >= 32, "{member}");

    let stranger = infill(server.client.with_key("stranger"), &body);
    assert!(prompt(&stranger).starts_with("<|fim_prefix|>") && count(&stranger, "cache_n") == 0, "{stranger}");
    server.client.with_key("stranger").send("POST", "/warm", &[], r#"{"path": "main.py"}"#).refuses(403, &["granted"]);
}

#[test]
fn a_warm_up_caches_the_latest_files_imports_and_is_not_shown_them() {
    let home = project();
    let server = home.serve("--repo repo");
    assert!(prompt(&infill(server.client, &keystroke(MAIN, "", &[]))).contains(SHAPES));
    let warm_up = infill(server.client, &with(&keystroke("", "", &[]), json!({ "n_predict": 0 })));
    assert!(prompt(&warm_up).is_empty() && count(&warm_up, "cache_n") > SHAPES.len(), "{warm_up}");
}

#[test]
fn a_switch_of_file_is_explained_by_the_new_files_name() {
    let home = project();
    let server = home.serve("--repo repo --repo-tokens 0");
    let explain = |path: &str| {
        let body = with(&keystroke(MAIN, "", &[chunk(1)]), json!({ "path": path }));
        infill(server.client, &body)["cache"]["explanation"].clone()
    };
    explain("main.py");
    assert_eq!(explain("main_test.py"), "changed at main_test.py, line 1, column 1");
}

#[test]
fn a_reply_shows_no_chunk_that_its_request_did_not_send() {
    let home = Home::new();
    let server = home.serve("");
    let private = json!({ "filename": "payroll.py", "text": "salary = 7\n" });
    infill(server.client, &keystroke("a =", "", &[chunk(1), private, chunk(2), chunk(3), chunk(4)]));
    // The second loses the chunk after the private one, so that a miss is explained at its end.
    let replaced = with(&chunk(2), json!({ "filename": "other.py" }));
    for chunks in [[chunk(1), chunk(2), chunk(3), chunk(4)], [chunk(1), chunk(3), chunk(4), replaced]] {
        let body = keystroke("b =", "", &chunks);
        for stream in [false, true] {
            let response = server.client.post_to("/infill", &with(&body, json!({ "stream": stream })));
            let all = format!("{response:?}");
            assert!(all.contains("value_3 = 3") && !all.contains("payroll") && !all.contains("salary"), "{all}");
        }
    }
}

#[test]
fn the_model_reads_no_chunk_of_another_editor() {
    let home = Home::new();
    let [shared, own] = [(); 2].map(|()| home.serve("--no-disk-cache"));
    let body = |numbers: [usize; 4], time: Value| {
        keystroke("a =", "", &numbers.map(|number| with(&chunk(number), json!({ "time": time }))))
    };
    let length = |client, body: &Value| infill(client, body)["tokens_evaluated"].as_u64().unwrap();
    let first = length(shared.client, &body([0, 1, 2, 3], json!([7, 1])));
    let second_editor = body([1, 2, 3, 4], json!(1_700_000_000_000_u64));
    assert_eq!(length(shared.client, &second_editor), length(own.client, &second_editor));
    // The first editor's dropped chunk is still retained for it.
    assert!(length(shared.client, &body([1, 2, 3, 4], json!([7, 1]))) > first);
}
