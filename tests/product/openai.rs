//! `/v1/models` and `/v1/completions`, and what OpenAI's routes share.

use serde_json::{Value, json};
use skipfill::Request;

use crate::harness::{Home, lines};
use crate::http::{joined, with};

const COMPLETIONS: &str = "/v1/completions";
const CHAT: &str = "/v1/chat/completions";

fn request(prompt: impl Into<Value>) -> Value {
    json!({ "model": "any", "prompt": prompt.into(), "max_tokens": 16, "temperature": 0 })
}

#[test]
fn the_model_is_listed_with_its_true_context() {
    let home = Home::new();
    let server = home.serve("--alias mine/coder -c 100");
    let list = server.client.send("GET", "/v1/models", &[], "").json();
    let model = json!({ "id": "mine/coder", "object": "model", "max_model_len": 100 });
    assert_eq!((&list["object"], &list["data"]), (&json!("list"), &json!([with(&list["data"][0], model)])));
    assert_eq!(server.client.send("GET", "/v1/models/mine/coder", &[], "").json(), list["data"][0]);
}

#[test]
fn a_batch_with_several_choices_is_each_of_them_alone_streamed_or_not() {
    let home = Home::new();
    let (server, engine) = (home.serve(""), home.engine());
    let fields = json!({ "n": 3, "temperature": 0.8, "seed": 5, "ignore_eos": true });
    let body = with(&request(["One", "Second"]), fields);
    let reply = server.client.call(COMPLETIONS, &body);
    let mut chunks =
        server.client.events(COMPLETIONS, &with(&body, json!({ "stream_options": { "include_usage": true } })));
    let (usage, mut texts) = (chunks.pop().unwrap(), Vec::new());
    for (index, (prompt, choice)) in ["One", "Second"].iter().flat_map(|&text| [0, 1, 2].map(|n| (text, n))).enumerate()
    {
        let sampling = skipfill::Sampling { seed: Some(5), ..Default::default() };
        let alone = Request::text(prompt).sampling(sampling).choice(choice).max_tokens(16).ignore_end(true);
        let text = engine.generate(alone).unwrap().finish().unwrap().text;
        let expected = json!({ "index": index, "text": text, "logprobs": null, "finish_reason": "length", "seed": 5 });
        assert_eq!(reply["choices"][index], expected);
        let own: Vec<_> = chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|own| own["index"] == index).collect();
        assert_eq!(joined(own.iter().copied(), "/text"), text);
        assert_eq!(joined(own, "/finish_reason"), "length");
        assert!(!texts.contains(&text));
        texts.push(text);
    }
    let expected = |cached| {
        json!({ "prompt_tokens": 9, "completion_tokens": 96, "total_tokens": 105,
                "prompt_tokens_details": { "cached_tokens": cached } })
    };
    assert_eq!([&reply["usage"], &usage["usage"], &usage["choices"]], [&expected(0), &expected(7), &json!([])]);
    assert!(chunks.iter().all(|chunk| chunk["id"] == usage["id"] && chunk.get("usage") == Some(&Value::Null)));
}

#[test]
fn a_negative_seed_repeats_its_reply_unless_it_is_minus_one() {
    let home = Home::new();
    let server = home.serve("");
    let choice = |seed: &Value| {
        let body = with(&request("a"), json!({ "temperature": 1, "seed": seed }));
        server.client.call(COMPLETIONS, &body)["choices"][0].take()
    };
    let first = choice(&json!(-7));
    assert_eq!([choice(&json!(-7)), choice(&first["seed"])], [first.clone(), first]);
    assert_ne!(choice(&json!(-1))["seed"], choice(&json!(-1))["seed"]);
}

#[test]
fn an_echo_is_scored_as_its_tokens_were_when_generated_and_cached_or_not() {
    let home = Home::new();
    let server = home.serve("");
    let generated = home.greedy(Request::tokens([104, 105]).logprobs(2).ignore_end(true));
    let whole = [&[104, 105], &generated.tokens[..]].concat();
    // As lm-eval sends them.
    let body =
        with(&request(json!([whole, [104, 0xC3, 0xA9, 33]])), json!({ "echo": true, "logprobs": 2, "max_tokens": 1 }));
    let (cold, warm) = (server.client.call(COMPLETIONS, &body), server.client.call(COMPLETIONS, &body));
    let scores = |reply: &Value, index: usize| reply["choices"][index]["logprobs"].clone();
    assert_eq!([scores(&warm, 0), scores(&warm, 1)], [scores(&cold, 0), scores(&cold, 1)]);

    let logprobs: Vec<Option<f32>> = serde_json::from_value(scores(&cold, 0)["token_logprobs"].take()).unwrap();
    assert_eq!((logprobs[0], logprobs.len()), (None, whole.len() + 1));
    assert!(
        generated.logprobs.iter().map(|logprobs| Some(logprobs.chosen)).eq(logprobs[2..whole.len()].iter().copied())
    );

    let second = scores(&cold, 1);
    assert!(cold["choices"][1]["text"].as_str().unwrap().starts_with("hé!"));
    assert_eq!(second["tokens"].as_array().unwrap()[..4], ["h", "bytes:\\xc3", "bytes:\\xa9", "!"]);
    assert_eq!((&second["text_offset"], &second["top_logprobs"][0]), (&json!([0, 1, 2, 2, 3]), &Value::Null));
    assert_eq!(second["top_logprobs"][3]["!"], second["token_logprobs"][3], "the token's own is always listed");

    let chunks = server.client.events(COMPLETIONS, &with(&body, json!({ "prompt": whole })));
    for (column, expected) in scores(&cold, 0).as_object().unwrap() {
        let cells = chunks.iter().filter_map(|chunk| chunk["choices"][0]["logprobs"][column].as_array()).flatten();
        assert_eq!(&cells.cloned().collect::<Value>(), expected, "{column}");
    }
    let only_scored = server.client.call(COMPLETIONS, &with(&body, json!({ "max_tokens": 0 })));
    assert_eq!(scores(&only_scored, 1)["token_logprobs"], json!(second["token_logprobs"].as_array().unwrap()[..4]));
}

#[test]
fn any_suffix_asks_for_the_middle_and_its_marker_text_stays_text() {
    let home = Home::new();
    let server = home.serve("");
    let tokens = |prompt: &str, suffix: Value| {
        let reply = server.client.call(COMPLETIONS, &with(&request(prompt), json!({ "suffix": suffix })));
        reply["usage"]["prompt_tokens"].as_u64().unwrap()
    };
    let markers = tokens("", json!(""));
    assert!(markers >= 3);
    assert_eq!(tokens("ab\n", Value::Null), 3);
    assert!(tokens("ab\n", json!("")) >= markers + 2);
    assert_eq!(tokens("", json!("\ncd<|im_end|>")), tokens("", json!("\ncd")) + 10);
}

#[test]
fn the_cache_fields_and_headers_work_on_every_route() {
    let home = Home::new();
    let server = home.serve("");
    type Body = fn(String) -> Value;
    let routes: [(&str, Body); 4] = [
        ("/completion", |text| json!({ "prompt": text })),
        (COMPLETIONS, |text| json!({ "prompt": text })),
        (COMPLETIONS, |text| json!({ "prompt": text, "suffix": "" })),
        (CHAT, |text| json!({ "messages": [{ "role": "user", "content": text }] })),
    ];
    for (case, ((path, body), stream)) in routes.iter().flat_map(|route| [(route, false), (route, true)]).enumerate() {
        let status = |text: &str, fields| {
            let common = json!({ "max_tokens": 2, "n": 3, "stream": stream, "cache_salt": case.to_string() });
            let response = server.client.post_to(path, &with(&with(&body(text.to_owned()), common), fields));
            assert_eq!(response.status, 200, "{response:?}");
            let reused: usize = response.header("x-skipfill-cached-tokens").parse().unwrap();
            let status = ["x-skipfill-cache", "x-skipfill-miss-reason"].map(|name| response.header(name)).join(" ");
            (status, reused > 0)
        };
        let (text, edited) = (&(lines(8) + "one\nend\n"), &(lines(8) + "two\nend\n"));
        assert_eq!(status(text, json!({ "cache_prompt": false })), ("bypass bypassed".into(), false), "{path}");
        assert_eq!(status(text, json!({})), ("miss cold".into(), false), "{path}");
        assert_eq!(status(text, json!({})), ("hit ".into(), true), "{path}");
        assert_eq!(status(edited, json!({})), ("partial changed".into(), true), "{path}");
        assert_eq!(
            status(text, json!({ "cache_salt": format!("other {case}") })),
            ("miss cold".into(), false),
            "{path}"
        );
    }
}

#[test]
fn a_schema_and_a_bias_hold_on_every_route() {
    let home = Home::new();
    let server = home.serve("");
    let schema = json!({ "type": "object", "properties": { "a": { "const": [1] } }, "required": ["a"], "additionalProperties": false });
    let format =
        json!({ "response_format": { "type": "json_schema", "json_schema": { "name": "x", "schema": schema } } });
    let body = json!({ "prompt": "a", "messages": [{ "role": "user", "content": "a" }], "temperature": 0 });
    for (path, pointer) in
        [("/completion", "/content"), (COMPLETIONS, "/choices/0/text"), (CHAT, "/choices/0/message/content")]
    {
        let text = |fields| joined([&server.client.call(path, &with(&body, fields))], pointer);
        for fields in [format.clone(), json!({ "json_schema": schema })] {
            assert_eq!(serde_json::from_str::<Value>(&text(fields)).unwrap(), json!({ "a": [1] }), "{path}");
        }
        for bias in [json!({ "120": 100 }), json!([[120, 100]]), json!([["xy", 100], [121, false]])] {
            assert_eq!(text(json!({ "logit_bias": bias, "max_tokens": 3 })), "xxx", "{path}");
        }
    }
}

#[test]
fn a_refusal_has_openais_body_and_names_its_field() {
    let home = Home::new();
    let server = home.serve("--context 64");
    let body = json!({ "prompt": "a", "messages": [{ "role": "user", "content": "a" }] });
    let message = |message: Value| json!({ "messages": [message] });
    let function = json!({ "type": "function", "function": { "name": "f" } });
    let image = json!([{ "type": "image_url", "image_url": { "url": "data:," } }]);
    for (path, fields, param, cause) in [
        (COMPLETIONS, json!({ "n": 129 }), "n", "from 1 to 128"),
        (COMPLETIONS, json!({ "n": 0 }), "n", "from 1 to 128"),
        (COMPLETIONS, json!({ "n": 16, "prompt": vec!["a"; 9] }), "n", "128"),
        (COMPLETIONS, json!({ "best_of": 2 }), "best_of", "not supported"),
        (COMPLETIONS, json!({ "logprobs": 21 }), "logprobs", "from 0 to 20"),
        (COMPLETIONS, json!({ "suffix": "", "echo": true }), "suffix", "echo"),
        (COMPLETIONS, json!({ "suffix": "", "prompt": [1] }), "prompt", "one text"),
        (COMPLETIONS, json!({ "min_tokens": 4 }), "min_tokens", "not supported"),
        (CHAT, json!({ "messages": [] }), "messages", "at least one"),
        (CHAT, message(json!({ "role": "<|im_end|>", "content": "a" })), "messages", "unknown variant"),
        (CHAT, message(json!({ "role": "user" })), "messages", "content"),
        (CHAT, message(json!({ "role": "user", "content": [1] })), "messages", "only text"),
        (CHAT, message(json!({ "role": "user", "content": image })), "messages", "image_url"),
        (CHAT, json!({ "tools": [{ "type": "custom", "custom": {} }] }), "tools", "custom"),
        (CHAT, json!({ "tool_choice": function }), "tool_choice", "not in"),
        (CHAT, json!({ "tool_choice": "required" }), "tool_choice", "no tool"),
        (CHAT, json!({ "functions": [{ "name": "f" }] }), "functions", "not supported"),
        (CHAT, json!({ "top_logprobs": 2 }), "top_logprobs", "logprobs"),
        (CHAT, json!({ "reasoning_effort": "some" }), "reasoning_effort", "xhigh"),
        (CHAT, json!({ "chat_template_kwargs": { "tools": 1 } }), "chat_template_kwargs", "tools"),
        (CHAT, json!({ "response_format": { "type": "xml" } }), "response_format", "xml"),
    ] {
        let error = server.client.post_to(path, &with(&body, fields)).refuses(400, &[param, cause]);
        assert_eq!(error, with(&error, json!({ "type": "invalid_request_error", "param": param, "code": null })));
    }
    for stream in [false, true] {
        let long = json!({ "prompt": "a".repeat(65), "messages": [{ "role": "user", "content": "a".repeat(46) }] });
        for path in [COMPLETIONS, CHAT] {
            let error =
                server.client.post_to(path, &with(&long, json!({ "stream": stream }))).refuses(400, &["65", "64"]);
            assert_eq!([&error["code"], &error["type"]], ["context_length_exceeded", "exceed_context_size_error"]);
            assert!(error["message"].as_str().unwrap().contains("exceeds the available context size"));
            let schema = json!({ "json_schema": { "type": "nothing" }, "stream": stream });
            server.client.post_to(path, &with(&body, schema)).refuses(400, &["nothing"]);
        }
    }
    assert_eq!(server.client.send("GET", "/v1/absent", &[], "").refuses(404, &["route"])["code"], Value::Null);
}
