//! Requests in the shapes that editors and agents send, and what each needs of the reply. The editors that use
//! `/infill` are in `infill`.

use std::thread;

use serde_json::{Value, json};
use skipfill::{Request, Sampling};

use crate::harness::{Home, lines};
use crate::http::{joined, with};

const RENDERED: &str = "<|fim_prefix|>let a = <|fim_suffix|>;\n<|fim_middle|>";

#[test]
fn llama_vscode_learns_the_context_from_props() {
    let home = Home::new();
    for (flags, context) in [("-c 100", 100), ("--ctx-size 0", 2048)] {
        let props = home.serve(flags).client.send("GET", "/props", &[], "").json();
        assert_eq!(props["default_generation_settings"]["n_ctx"], context);
        assert_eq!(props["default_generation_settings"]["params"]["top_k"], 40);
        assert!(props["chat_template"].as_str().unwrap().contains("add_generation_prompt"));
    }
}

#[test]
fn llama_vscode_counts_a_chats_tokens_through_its_text_and_reads_its_timings() {
    let home = Home::new();
    let server = home.serve("");
    let tools = json!([{ "type": "function", "function": { "name": "read" } }]);
    let chat = json!({ "messages": [{ "role": "user", "content": "Go." }], "tools": tools, "max_tokens": 2 });
    let text = server.client.call("/apply-template", &chat)["prompt"].take();
    let tokens = server.client.call("/tokenize", &json!({ "content": text }))["tokens"].as_array().unwrap().len();
    assert_eq!(server.client.call("/v1/chat/completions", &chat)["timings"]["prompt_n"], tokens);
    assert_eq!(server.client.events("/v1/chat/completions", &chat).pop().unwrap()["timings"]["cache_n"], tokens - 1);
}

#[test]
fn continue_sends_markers_as_text_and_twelve_stop_strings() {
    let home = Home::new();
    let server = home.serve("");
    let request = Request::text(RENDERED).sampling(Sampling { seed: Some(1), ..Sampling::default() });
    let free = home.engine().generate(request.max_tokens(32).ignore_end(true)).unwrap().finish().unwrap();
    let stop: String = free.text.chars().skip(5).take(3).collect();
    let stops: Vec<String> = (0..11).map(|index| format!("<|stop {index}|>")).chain([stop.clone()]).collect();
    let body = json!({ "prompt": RENDERED, "max_tokens": 32, "seed": 1, "stop": stops, "ignore_eos": true });
    for (path, pointer) in [("/completion", "/content"), ("/v1/completions", "/choices/0/text")] {
        assert_eq!(joined(&server.client.events(path, &body), pointer), free.text.split_once(&stop).unwrap().0);
    }
    assert_eq!(free.cache.prompt, "let a = ;\n".len() + 3);
}

#[test]
fn tabby_finds_content_and_stop_in_every_event_and_has_a_seed_of_64_bits() {
    let home = Home::new();
    let body =
        json!({ "seed": u64::MAX - 1, "prompt": RENDERED, "n_predict": 16, "temperature": 0.1, "penalty_last_n": 0 });
    let events = home.serve("").client.stream(&body);
    assert!(events.iter().all(|event| event["content"].is_string() && event["stop"].is_boolean()));
    assert_eq!(events.last().unwrap()["generation_settings"]["seed"], u64::MAX - 1);
}

#[test]
fn minuet_asks_thrice_at_once_with_a_sliding_window_and_pays_for_its_keystrokes() {
    let home = Home::new();
    let (server, text) = (home.serve(""), lines(150) + "let abcdef");
    let computed = |typed: usize| {
        let body = json!({ "prompt": text[typed..text.len() - 3 + typed], "suffix": "\nend\n", "stream_options": { "include_usage": true } });
        let ask = || server.client.events("/v1/completions", &body).pop().unwrap()["usage"].take();
        let usages = thread::scope(|scope| [(); 3].map(|()| scope.spawn(ask)).map(|client| client.join().unwrap()));
        let count = |usage: &Value, pointer| usage.pointer(pointer).unwrap().as_u64().unwrap();
        usages
            .iter()
            .map(|usage| count(usage, "/prompt_tokens") - count(usage, "/prompt_tokens_details/cached_tokens"))
            .sum::<u64>()
    };
    let counts = [1, 2, 3].map(computed);
    assert!((768..1536).contains(&counts[0]) && counts[1] + counts[2] < 20, "{counts:?}");
}

#[test]
fn zed_finds_every_field_that_it_requires() {
    let home = Home::new();
    let reply =
        home.serve("").client.call("/v1/completions", &json!({ "model": "q", "prompt": RENDERED, "max_tokens": 4 }));
    assert_eq!(reply, with(&reply, json!({ "object": "text_completion", "model": "tiny" })));
    assert!(reply["id"].is_string() && reply["created"].is_u64() && reply["choices"][0]["text"].is_string());
    assert_eq!(reply["usage"]["prompt_tokens"], 13);
}

#[test]
fn aider_cline_and_opencode_stream_a_chat_and_see_what_was_cached() {
    let home = Home::new();
    let server = home.serve("");
    let messages = json!([{ "role": "system", "content": "Edit." }, { "role": "user", "content": "Go." }]);
    let aider = json!({ "model": "x", "messages": messages, "temperature": 0, "max_tokens": 8 });
    let chunks = server.client.events("/v1/chat/completions", &aider);
    assert!(
        chunks
            .iter()
            .all(|chunk| chunk["object"] == "chat.completion.chunk" && chunk["choices"][0]["delta"].is_object())
    );

    let tools = json!([{ "type": "function", "function": { "name": "read", "description": "Reads a file." } }]);
    let agent =
        with(&aider, json!({ "tools": tools, "tool_choice": "auto", "stream_options": { "include_usage": true } }));
    let [_, usage] =
        [(); 2].map(|()| server.client.events("/v1/chat/completions", &agent).pop().unwrap()["usage"].take());
    assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"].as_u64().unwrap() - 1);
}

#[test]
fn tokenize_and_detokenize_answer_as_llama_cpp_does() {
    let home = Home::new();
    let server = home.serve("");
    let tokens = |body| server.client.call("/tokenize", &body)["tokens"].take();
    assert_eq!(tokens(json!({ "content": ["<|im_end|>a", 98] })), json!([262, 97, 98]));
    assert_eq!(tokens(json!({ "content": "<|im_end|>", "parse_special": false })), json!(b"<|im_end|>"));
    assert_eq!(tokens(json!({})), json!([]));
    let pieces = json!([{ "id": 259, "piece": "é" }, { "id": 195, "piece": [195] }, { "id": 160, "piece": [160] }]);
    assert_eq!(tokens(json!({ "content": "éà", "with_pieces": true })), pieces);
    let text = server.client.call("/detokenize", &json!({ "tokens": [262, 195, 160, 195] }));
    assert_eq!(text, json!({ "content": "<|im_end|>à\u{fffd}" }));
    server.client.post_to("/detokenize", &json!({ "tokens": [999] })).refuses(400, &["999"]);
    server.client.post_to("/tokenize", &json!({ "content": [999] })).refuses(400, &["999"]);
}

#[test]
fn several_completions_come_as_a_list() {
    let home = Home::new();
    let server = home.serve("");
    let body = json!({ "prompt": ["a", "bc"], "n_cmpl": 2, "n_predict": 8, "seed": 1 });
    let (replies, events) = (server.client.complete(&body), server.client.stream(&body));
    for (index, prompt) in ["a", "a", "bc", "bc"].into_iter().enumerate() {
        let content = joined(events.iter().filter(|event| event["index"] == index), "/content");
        assert_eq!(
            replies[index],
            with(&replies[index], json!({ "index": index, "prompt": prompt, "content": content }))
        );
    }
    assert_ne!(replies[0]["content"], replies[1]["content"]);
}
