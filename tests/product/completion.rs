//! `/completion`, on requests that it accepts.

use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};
use skipfill::{Request, Sampling};

use crate::harness::Home;
use crate::http::with;

fn request(prompt: impl Into<Value>) -> Value {
    json!({ "prompt": prompt.into(), "n_predict": 24, "seed": 7, "n_probs": 3, "ignore_eos": true, "return_tokens": true })
}

fn answer(reply: &Value) -> [Value; 3] {
    assert_eq!(reply["tokens"].as_array().unwrap().len(), reply["completion_probabilities"].as_array().unwrap().len());
    ["content", "tokens", "completion_probabilities"].map(|field| reply[field].clone())
}

fn reused_and_computed(reply: &Value) -> (u64, u64) {
    (reply["timings"]["cache_n"].as_u64().unwrap(), reply["timings"]["prompt_n"].as_u64().unwrap())
}

#[test]
fn a_reply_has_llama_cpps_fields_and_defaults() {
    let home = Home::new();
    let server = home.serve("");
    let response = server.client.post(&json!({ "prompt": "Hello", "ignore_eos": true }));
    let reply: Value = serde_json::from_str(&response.body).unwrap();
    assert_eq!(response.body, reply.to_string(), "llama.vim needs compact JSON");
    let expected = json!({
        "index": 0, "tokens": [], "stop": true, "model": "tiny", "tokens_predicted": 256, "tokens_evaluated": 5,
        "prompt": "Hello", "truncated": false, "stop_type": "limit", "stopping_word": "", "tokens_cached": 260,
    });
    assert_eq!(reply, with(&reply, expected));
    assert_eq!(reply.get("completion_probabilities"), None);
    assert_eq!(reply["timings"]["predicted_n"], 256);

    let settings = &reply["generation_settings"];
    let defaults = json!({ "temperature": 0.8_f32, "top_k": 40, "top_p": 0.95_f32, "min_p": 0.05_f32, "n_ctx": 2048 });
    assert_eq!(*settings, with(settings, defaults));
    let again = server.client.complete(&json!({ "prompt": "Hello", "ignore_eos": true, "seed": settings["seed"] }));
    assert_eq!(again["content"], reply["content"]);
}

#[test]
fn each_sampling_field_reaches_the_engine() {
    let home = Home::new();
    let (server, engine) = (home.serve(""), home.engine());
    let base = Sampling { seed: Some(7), repeat_penalty: 1.3, ..Sampling::default() };
    let cases = [
        (json!({}), base),
        (json!({ "temperature": 3 }), Sampling { temperature: 3.0, ..base }),
        (json!({ "temperature": -1 }), Sampling { temperature: 0.0, ..base }),
        (json!({ "top_k": 3.0 }), Sampling { top_k: 3, ..base }),
        (json!({ "top_p": 0.5 }), Sampling { top_p: 0.5, ..base }),
        (json!({ "min_p": 0.4 }), Sampling { min_p: 0.4, ..base }),
        (json!({ "repeat_penalty": 0.5 }), Sampling { repeat_penalty: 0.5, ..base }),
        (json!({ "presence_penalty": -2 }), Sampling { presence_penalty: -2.0, ..base }),
        (json!({ "frequency_penalty": -2 }), Sampling { frequency_penalty: -2.0, ..base }),
        (json!({ "repeat_last_n": 2 }), Sampling { penalty_window: 2, ..base }),
        (json!({ "repeat_last_n": -1 }), Sampling { penalty_window: 2048, ..base }),
        (json!({ "seed": u64::MAX }), Sampling { seed: Some(u64::MAX), ..base }),
        (
            json!({ "samplers": ["dry", "top_k"] }),
            Sampling { temperature: 1.0, top_k: 40, seed: Some(7), ..Sampling::greedy() },
        ),
    ];
    let mut replies = Vec::new();
    for (fields, sampling) in cases {
        let expected = Request::text("Hello").sampling(sampling).max_tokens(128).ignore_end(true);
        let expected = engine.generate(expected).unwrap().finish().unwrap().tokens;
        let body = with(&request("Hello"), json!({ "n_predict": 128, "repeat_penalty": 1.3 }));
        assert_eq!(server.client.complete(&with(&body, fields))["tokens"], json!(expected), "{sampling:?}");
        assert!(!replies.contains(&expected), "{sampling:?} changes nothing, so this test would not miss it");
        replies.push(expected);
    }
}

#[test]
fn text_ids_and_a_mix_are_one_prompt() {
    let home = Home::new();
    let server = home.serve("");
    let marker = home.engine().tokenizer().marker("<|im_start|>").unwrap();
    let expected = answer(&server.client.complete(&request("<|im_start|>Hi")));
    let ids = json!([marker, 72, 105]);
    for prompt in
        [json!([ids]), ids, json!(["<|im_start|>", 72, "i"]), json!([marker, "Hi"]), json!(["<|im_start|>Hi"])]
    {
        let reply = server.client.complete(&request(prompt));
        assert_eq!((answer(&reply), &reply["prompt"]), (expected.clone(), &json!("<|im_start|>Hi")));
    }
}

#[test]
fn a_streamed_reply_equals_the_unstreamed_one() {
    let home = Home::new();
    let server = home.serve("");
    // Noise is full of split and invalid characters.
    let endless = with(&request("Hello"), json!({ "n_predict": 200, "temperature": 2 }));
    let text = server.client.complete(&endless)["content"].as_str().unwrap().to_owned();
    let stop: String = text.chars().skip(50).take(4).collect();
    let begun = text.chars().skip(20).take(3).collect::<String>() + "never finished";
    let stopped = with(&endless, json!({ "stop": [begun, stop, ""] }));
    let before_stop = text.split_once(&stop).unwrap().0;

    for (body, text, ending) in [(endless, &*text, ["limit", ""]), (stopped, before_stop, ["word", &stop])] {
        let (whole, mut events) = (server.client.complete(&body), server.client.stream(&body));
        let last = events.pop().unwrap();
        let list = |field| events.iter().flat_map(|event| event[field].as_array().unwrap().clone()).collect::<Value>();
        let content: String = events.iter().map(|event| event["content"].as_str().unwrap()).collect();
        assert_eq!(content, text);
        assert_eq!([content.into(), list("tokens"), list("completion_probabilities")], answer(&whole));
        assert!(events.iter().all(|event| event["stop"] == false));
        assert_eq!(last, with(&last, json!({ "content": "", "stop": true, "tokens_predicted": events.len() })));
        for reply in [whole, last] {
            assert_eq!([&reply["stop_type"], &reply["stopping_word"]], ending);
        }
    }
}

#[test]
fn a_warm_reply_equals_the_cold_one() {
    let home = Home::new();
    let server = home.serve("--block-size 16");
    let complete = |prompt: &[u32]| server.client.complete(&request(prompt));
    let prompt: Vec<u32> = (0..100).collect();
    let (cold, warm) = (complete(&prompt), complete(&prompt));
    assert_eq!([&cold, &warm].map(reused_and_computed), [(0, 100), (99, 1)]);
    assert_eq!(answer(&warm), answer(&cold));

    let generated: Vec<u32> = serde_json::from_value(cold["tokens"].clone()).unwrap();
    let edited = [&prompt[..41], &[200; 9]].concat();
    let continued = [&prompt[..], &generated, &[200]].concat();
    for (prompt, counts) in [(edited, (41, 9)), (continued, (123, 2))] {
        let warm = complete(&prompt);
        assert_eq!(reused_and_computed(&warm), counts);
        assert_eq!(answer(&warm), answer(&home.serve("").client.complete(&request(prompt))));
    }
}

#[test]
fn cache_prompt_false_neither_reads_nor_writes() {
    let home = Home::new();
    let server = home.serve("");
    let replies = [false, true, false, true]
        .map(|cache| server.client.complete(&with(&request([65; 70]), json!({ "cache_prompt": cache }))));
    assert_eq!(replies.each_ref().map(reused_and_computed), [(0, 70), (0, 70), (0, 70), (69, 1)]);
    assert!(replies.iter().all(|reply| answer(reply) == answer(&replies[0])));
}

#[test]
fn n_predict_zero_warms_the_cache_and_minus_one_fills_the_context() {
    let home = Home::new();
    let server = home.serve("--context 100");
    let complete = |count: i32| server.client.complete(&with(&request([65; 70]), json!({ "n_predict": count })));
    let (warm_up, full) = (complete(0), complete(-1));
    assert_eq!(warm_up, with(&warm_up, json!({ "content": "", "tokens_predicted": 0 })));
    assert_eq!(full, with(&full, json!({ "tokens_predicted": 30, "truncated": true, "stop_type": "limit" })));
    assert_eq!(reused_and_computed(&full), (69, 1));
}

#[test]
fn an_end_token_has_log_probabilities_from_the_raw_logits() {
    let home = Home::new();
    let server = home.serve("");
    // With every token about equally likely, an end token soon comes.
    let even = json!({ "temperature": 1000, "samplers": ["temperature"], "n_predict": -1, "ignore_eos": false });
    let reply = server.client.complete(&with(&request([65]), even));
    let mut tokens: Vec<u32> = serde_json::from_value(reply["tokens"].clone()).unwrap();
    let positions = reply["completion_probabilities"].as_array().unwrap();
    assert_eq!((&reply["stop_type"], positions.len()), (&json!("eos"), tokens.len()));
    let (end, last) = (tokens.pop().unwrap(), positions.last().unwrap());
    assert_eq!(*last, with(last, json!({ "id": end, "token": "", "bytes": [] })));

    let raw = &home.greedy(Request::tokens([&[65], &tokens[..]].concat()).logprobs(usize::MAX)).logprobs[0].top;
    let entry = |entry: &Value| (entry["id"].as_u64().unwrap() as u32, entry["logprob"].as_f64().unwrap() as f32);
    assert_eq!(last["top_logprobs"].as_array().unwrap().iter().map(entry).collect::<Vec<_>>(), raw[..3]);
    assert!(raw.contains(&entry(last)));
}

#[test]
fn requests_that_arrive_together_compute_their_prefix_once() {
    let home = Home::new();
    let (server, start) = (home.serve(""), Barrier::new(4));
    let bodies = [1, 2, 3, 4].map(|tail| request([&[65; 1024][..], &[tail; 5]].concat()));
    let replies = thread::scope(|scope| {
        let complete = |body| {
            start.wait();
            server.client.complete(body)
        };
        bodies.each_ref().map(|body| scope.spawn(move || complete(body))).map(|client| client.join().unwrap())
    });
    assert_eq!(replies.iter().map(|reply| reused_and_computed(reply).1).sum::<u64>(), 1024 + 4 * 5);
    for (body, reply) in bodies.iter().zip(&replies) {
        assert_eq!(answer(reply), answer(&server.client.complete(&with(body, json!({ "cache_prompt": false })))));
    }
}

#[test]
fn neutral_and_harmless_fields_change_nothing() {
    let home = Home::new();
    let server = home.serve("");
    let harmless = json!({
        "typical_p": 1.0, "mirostat": 0, "mirostat_tau": 5.0, "dry_multiplier": 0.0, "top_n_sigma": -1, "grammar": "",
        "json_schema": null, "logit_bias": [], "lora": [], "n_cmpl": 1, "id_slot": 3, "model": "", "top_k": null,
        "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"],
    });
    let expected = answer(&server.client.complete(&request("Hello")));
    let body = with(&request("Hello"), harmless);
    assert_eq!(answer(&server.client.complete(&body)), expected);

    let form = [("Content-Type", "application/x-www-form-urlencoded"), ("Authorization", "Bearer ")];
    let response = server.client.send("POST", "/completion", &form, &format!("\u{feff}{body}"));
    assert_eq!(answer(&serde_json::from_str(&response.body).unwrap()), expected);
}

#[test]
fn response_fields_become_flat_keys() {
    let home = Home::new();
    let body = with(&request("Hello"), json!({ "response_fields": ["stop_type", "timings/prompt_n", "absent"] }));
    assert_eq!(home.serve("").client.post(&body).body, r#"{"stop_type":"limit","timings/prompt_n":5}"#);
}

#[test]
fn timings_count_drafts_if_there_were_any() {
    let home = Home::new();
    let body = json!({ "prompt": "Hello", "json_schema": { "const": "text that the grammar forces" } });
    let timings = |flags| home.serve(flags).client.complete(&body)["timings"].take();
    let (drafted, plain) = (timings(""), timings("--no-speculation"));
    assert!((1..=drafted["draft_n"].as_u64().unwrap()).contains(&drafted["draft_n_accepted"].as_u64().unwrap()));
    assert_eq!(plain.get("draft_n"), None);
}
