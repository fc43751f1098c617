//! What `/v1/chat/completions` makes of a model's words, under templates of each family.

use serde_json::{Value, json};
use skipfill::tasks::Validator;
use skipfill_models::synthetic::Spec;

use crate::harness::Home;
use crate::http::with;
use crate::openai_chat::{CHAT, TURNS, answer};

pub const XML_CALLS: &str = include_str!("../../crates/text/tests/templates/xml_calls.jinja");
const ONE_BARE_CALL: &str = include_str!("../../crates/text/tests/templates/one_bare_call.jinja");
const CALL: &str = r#"{"name": "note", "arguments": {"text": "7"}}"#;

fn tool(parameters: Value) -> Value {
    json!({ "type": "function", "function": { "name": "note", "parameters": parameters } })
}

fn request() -> Value {
    let properties = json!({ "text": { "type": "string" }, "line": { "type": "integer" } });
    let tools = [tool(json!({ "properties": properties, "required": ["text"] }))];
    json!({ "messages": [{ "role": "user", "content": "Go." }], "tools": tools, "temperature": 0 })
}

pub fn reciting(template: &str, text: &str) -> Home {
    let home = Home::reciting(text);
    home.write("tiny/chat_template.jinja", template);
    home
}

/// The choice of a model that says `text`, with these further fields in the request.
fn said(template: &str, text: &str, fields: Value) -> Value {
    answer(reciting(template, text).serve("").client, &with(&request(), fields))
}

fn arguments(choice: &Value) -> Vec<&str> {
    let calls = choice["message"]["tool_calls"].as_array().into_iter().flatten();
    calls.map(|call| call["function"]["arguments"].as_str().unwrap()).collect()
}

fn may_reason() -> String {
    format!("{TURNS}{{# <think> #}}")
}

#[test]
fn a_call_that_is_only_shown_is_content() {
    for text in ["Use:\n```json\n{\"name\": \"note\"}\n```".to_owned(), format!("{CALL}\nShall I?")] {
        let choice = said(TURNS, &text, json!({}));
        assert_eq!(choice["message"], json!({ "role": "assistant", "refusal": null, "content": text }));
        assert_eq!(choice["finish_reason"], "stop");
    }
}

#[test]
fn calls_survive_damage_doubled_braces_and_open_reasoning() {
    let damaged = r#"<tool_call>{"name": "note", "arguments": {"text": "a 5" nail"}}</tool_call>"#;
    // No grammar holds a call in another syntax than the model's own, so the damage reaches the parser.
    let text = format!("{damaged}\n<tool_call>{{{CALL}}}</tool_call>");
    let choice = said(XML_CALLS, &text, json!({ "reasoning_effort": "none" }));
    assert_eq!(arguments(&choice), [r#"{"text": "a 5" nail"}"#, r#"{"text": "7"}"#]);

    let doubled = said(TURNS, &format!("<tool_call>{{{CALL}}}</tool_call>"), json!({}));
    assert_eq!(arguments(&doubled), [r#"{"text": "7"}"#]);

    let choice = said(&may_reason(), &format!("<think>\nI will.\n<tool_call>\n{CALL}\n</tool_call>"), json!({}));
    assert_eq!(arguments(&choice), [r#"{"text": "7"}"#]);
    assert_eq!([&choice["message"]["reasoning_content"], &choice["finish_reason"]], ["I will.", "tool_calls"]);
}

#[test]
fn the_answer_ends_at_a_stop_string_a_marker_or_the_next_turn() {
    let text = "<think>One. Two</think>\n\nThree<|fim_prefix|> four. Five<|im_start|>user";
    let home = reciting(&may_reason(), text);
    let server = home.serve("");
    for (stop, content) in [(".", "Three four"), ("<|fim_prefix|>", "Three"), ("never", "Three four. Five")] {
        let choice = answer(server.client, &with(&request(), json!({ "stop": stop })));
        let message = &choice["message"];
        assert_eq!([&message["reasoning_content"], &message["content"]], ["One. Two", content]);
        assert_eq!(choice["finish_reason"], "stop");
    }
}

#[test]
fn a_chat_may_fill_the_context() {
    let home = Home::with(&Spec { context_length: 4200, layers: 1, ..Spec::tiny() });
    let server = home.serve("");
    let body = with(&request(), json!({ "tools": [], "ignore_eos": true }));
    assert!(server.client.call(CHAT, &body)["usage"]["completion_tokens"].as_u64().unwrap() > 4150);
    // So many log probabilities for the whole context would be over the limit.
    let scored = json!({ "logprobs": true, "top_logprobs": 20, "n": 8, "ignore_eos": false, "logit_bias": [["<|im_end|>", 99]] });
    assert_eq!(server.client.call(CHAT, &with(&body, scored))["choices"][7]["finish_reason"], "stop");
}

#[test]
fn a_template_that_takes_one_call_back_gets_only_one() {
    let home = reciting(ONE_BARE_CALL, &format!("{CALL}\n{}", CALL.replace('7', "8")));
    let server = home.serve("");
    let choice = answer(server.client, &request());
    assert_eq!(arguments(&choice), [r#"{"text": "7"}"#]);
    let caps = server.client.send("GET", "/props", &[], "").json()["chat_template_caps"].take();
    assert_eq!([&caps["supports_tool_calls"], &caps["supports_parallel_tool_calls"]], [true, false]);

    // A conversation that began on another server may have two.
    let (call, result) = (&choice["message"]["tool_calls"][0], json!({ "role": "tool", "content": null }));
    let messages =
        json!([request()["messages"][0], { "role": "assistant", "tool_calls": [call, call] }, result, result]);
    server.client.call(CHAT, &with(&request(), json!({ "messages": messages })));
}

#[test]
fn xml_calls_are_typed_by_the_schema_and_render_back_as_they_were_written() {
    let text = "Hm.\n</think>\n\n<tool_call>\n<function=note>\n<parameter=text>\n7\n</parameter>\n\
        <parameter=line>\n8\n</parameter>\n</function>\n</tool_call>";
    let home = reciting(XML_CALLS, text);
    let server = home.serve("");
    let choice = answer(server.client, &request());
    assert_eq!(
        (arguments(&choice), &choice["finish_reason"]),
        (vec![r#"{"text": "7", "line": 8}"#], &json!("tool_calls"))
    );

    let prompt = |body: &Value| server.client.call("/apply-template", body)["prompt"].as_str().unwrap().to_owned();
    let messages = json!([request()["messages"][0], choice["message"], { "role": "tool", "content": "ok" }]);
    assert!(prompt(&with(&request(), json!({ "messages": messages }))).starts_with(&(prompt(&request()) + text)));
}

#[test]
fn a_forced_xml_call_has_a_string_as_the_model_wrote_it() {
    let forced = json!({ "tool_choice": "required", "parallel_tool_calls": false, "reasoning_effort": "none" });
    let choice = said(XML_CALLS, "  say \"<b>\"\n\n</parameter>\n</function>\n</tool_call>", forced);
    assert_eq!(arguments(&choice), [r#"{"text": "  say \"<b>\"\n"}"#]);
}

#[test]
fn a_strict_tool_holds_an_xml_call_that_the_model_began_itself() {
    let mut strict = tool(json!({ "properties": { "line": { "const": 3 } }, "required": ["line"] }));
    strict["function"]["strict"] = true.into();
    let fields = json!({ "tools": [strict], "reasoning_effort": "none", "max_tokens": 80 });
    let choice = said(XML_CALLS, "Well.\n<tool_call>\n<function=note>", fields);
    assert_eq!(arguments(&choice)[0], r#"{"line": 3}"#);
}

#[test]
fn whatever_a_model_writes_in_a_forced_xml_call_is_valid() {
    let properties = json!({
        "digits": { "type": "string", "pattern": "^\\d{2}/[a-c]$" },
        "short": { "type": "string", "minLength": 1, "maxLength": 3 },
        "mode": { "enum": ["true", "a \"b\"", 5] },
        "day": { "anyOf": [{ "type": "string", "format": "date" }, { "type": "null" }] },
        "count": { "type": "integer", "minimum": 1, "maximum": 99 },
        "flag": { "type": ["boolean", "null"] },
        "pair": { "type": "array", "items": { "$ref": "#/$defs/bit" }, "minItems": 2, "maxItems": 2 },
        "bit": { "$ref": "#/$defs/bit" },
    });
    let required = ["digits", "short", "mode", "day", "count", "pair"];
    let schema = json!({ "properties": properties, "required": required, "$defs": { "bit": { "enum": [0, "1"] } } });
    let home = Home::new();
    home.write("tiny/chat_template.jinja", XML_CALLS);
    home.write("schema.json", schema.to_string());
    let (server, validator) = (home.serve(""), Validator::json_schema(&home.path("schema.json")).unwrap());
    let named = json!({ "type": "function", "function": { "name": "note" } });
    let mut body =
        with(&request(), json!({ "tools": [tool(schema)], "tool_choice": named, "reasoning_effort": "none" }));
    for seed in 0..8 {
        body["tools"][0]["function"]["strict"] = (seed % 2 == 0).into();
        let choice = answer(server.client, &with(&body, json!({ "seed": seed, "temperature": 3, "min_p": 0 })));
        assert_eq!(choice["finish_reason"], "tool_calls", "{choice}");
        validator.check(arguments(&choice)[0], "".as_ref()).unwrap_or_else(|error| panic!("{error}: {choice}"));
    }
    body["tools"][0]["function"]["strict"] = true.into();
    body["tools"][0]["function"]["parameters"]["properties"]["short"]["not"] = json!({ "const": "a" });
    server.client.post_to(CHAT, &body).refuses(400, &["strict", "\"not\""]);
}

#[test]
fn only_a_strict_tool_is_refused_for_a_pattern_that_no_grammar_can_follow() {
    for template in [TURNS, XML_CALLS] {
        let home = Home::new();
        home.write("tiny/chat_template.jinja", template);
        let server = home.serve("");
        for pattern in [r"^(?!\.)\w+$", r"\bword\b", r"(a)\1", "(?<=a)b", "(^a|b)+c"] {
            let text = json!({ "type": "string", "pattern": pattern });
            let by_name = json!({ "type": "object", "patternProperties": { pattern: text } });
            let mut tool = tool(json!({ "properties": { "pattern": text, "more": by_name } }));
            let body =
                |tool: &Value| with(&request(), json!({ "tools": [tool], "tool_choice": "required", "max_tokens": 1 }));
            server.client.call(CHAT, &body(&tool));
            tool["function"]["strict"] = true.into();
            server.client.post_to(CHAT, &body(&tool)).refuses(400, &[]);
        }
    }
}

#[test]
fn what_other_servers_accept_reaches_the_template_in_a_form_that_it_knows() {
    let home = Home::new();
    home.write("tiny/chat_template.jinja", XML_CALLS);
    let server = home.serve("");
    let user = json!({ "role": "user", "content": "Go." });
    let both = json!({ "role": "assistant", "content": "A", "reasoning": "B", "reasoning_content": " B\n" });
    let developer = |text| json!({ "role": "developer", "content": text });
    for (fields, expected) in [
        (json!({}), "Effort: xhigh"),
        (json!({ "reasoning_effort": "minimal" }), "Effort: low"),
        (json!({ "reasoning_effort": "high" }), "Effort: xhigh"),
        (json!({ "reasoning": { "effort": "medium", "summary": "auto" } }), "Effort: medium"),
        (json!({ "reasoning": { "enabled": false } }), "<think>\n\n</think>"),
        (json!({ "reasoning_effort": "none" }), "<think>\n\n</think>"),
        (json!({ "chat_template_kwargs": { "reasoning_effort": "minimal" } }), "Effort: low"),
        (json!({ "chat_template_kwargs": { "signature": "Bye", "unused": 1 } }), "Bye<|im_end|>"),
        (json!({ "messages": [user, both, user] }), "<think>\nB\n</think>"),
        (json!({ "messages": [user, { "role": "tool", "content": null }] }), "tool\n<|im_end|>"),
        (json!({ "messages": [developer("A"), developer("B"), user] }), "A\n\nB<|im_end|>"),
        (json!({ "messages": [user, developer("A")] }), "Go.<|im_end|>\n<|im_start|>user\n<system>\nA"),
    ] {
        let body = with(&with(&request(), json!({ "max_tokens": 1 })), fields);
        let prompt = server.client.call("/apply-template", &body)["prompt"].take();
        assert!(prompt.as_str().unwrap().contains(expected), "{body}: {prompt}");
        server.client.call(CHAT, &body);
    }
    let cut_emoji = r#"{"messages": [{"role": "user", "content": "a\ud83d b\ud83d\ude00"}]}"#;
    let prompt = server.client.send("POST", "/apply-template", &[], cut_emoji).json()["prompt"].take();
    assert!(prompt.as_str().unwrap().contains("a\u{FFFD} b😀"), "{prompt}");
}

#[test]
fn the_command_line_keeps_reasoning_out_of_its_results() {
    let home = reciting(XML_CALLS, "Let me see.\n</think>\n\nForty-two.");
    let outcome = home.run("run -m tiny -t 1 --temperature 0", &["Why?"]);
    assert_eq!((outcome.succeeds(), outcome.stderr.contains("Let me see.")), ("Forty-two.\n", true));
    assert_eq!(home.pipe("One\nTwo\n", "chat -m tiny -t 1 --temperature 0", &[]).succeeds(), "Forty-two.\n".repeat(2));
}
