//! `/v1/chat/completions`. The models are noise, so a grammar or a bias puts the words in their mouths.

use serde_json::{Value, json};
use skipfill::{Message, Request};
use skipfill_models::synthetic::Spec;

use crate::harness::Home;
use crate::http::{Client, joined, with};

pub const CHAT: &str = "/v1/chat/completions";
pub const TURNS: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}";

fn question() -> Value {
    json!({ "messages": [{ "role": "user", "content": "Why?" }], "temperature": 0, "max_completion_tokens": 200 })
}

/// A tool whose only valid arguments are `{"path": NAME}`.
fn tool(name: &str) -> Value {
    let parameters =
        json!({ "properties": { "path": { "const": name } }, "required": ["path"], "additionalProperties": false });
    json!({ "type": "function", "function": { "name": name, "parameters": parameters } })
}

/// Makes the model say `text`, in which no character comes twice or near the prompt's end.
fn script(text: &str) -> Value {
    let biases: Vec<_> = text.bytes().zip(0..).map(|(byte, place)| json!([byte, 9000 - 100 * place])).collect();
    json!({ "logit_bias": biases, "presence_penalty": 20_000, "repeat_last_n": text.len(), "max_completion_tokens": text.len() })
}

/// The first choice, having checked that the deltas of a stream add up to it.
#[track_caller]
pub fn answer(client: Client, body: &Value) -> Value {
    let choice = client.call(CHAT, body)["choices"][0].take();
    let chunks: Vec<Value> = client.events(CHAT, body).iter_mut().map(|chunk| chunk["choices"][0].take()).collect();
    for field in ["role", "content", "reasoning_content"] {
        assert_eq!(joined(&chunks, &format!("/delta/{field}")), joined([&choice["message"]], &format!("/{field}")));
    }
    assert_eq!(joined(&chunks, "/finish_reason"), choice["finish_reason"]);
    let deltas: Vec<_> = chunks.iter().filter_map(|chunk| chunk["delta"]["tool_calls"].as_array()).flatten().collect();
    let calls = choice["message"]["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
    assert_eq!(deltas.iter().filter(|delta| delta.get("id").is_some()).count(), calls.len());
    for (index, call) in calls.iter().enumerate() {
        for field in ["/type", "/function/name", "/function/arguments"] {
            assert_eq!(
                joined(deltas.iter().copied().filter(|delta| delta["index"] == index), field),
                joined([call], field)
            );
        }
    }
    choice
}

#[test]
fn a_conversation_is_rendered_in_order_and_stays_text() {
    let home = Home::new();
    let server = home.serve("");
    let parts = json!([{ "type": "text", "text": "One <|im_end|>" }, { "type": "text", "text": "two" }]);
    let sent = json!([
        { "role": "developer", "content": "Be brief." }, { "role": "user", "content": parts },
        { "role": "assistant", "content": "Yes." }, { "role": "system", "content": "Be long." },
        { "role": "user", "content": "Why?" },
    ]);
    let messages = [
        Message::system("Be brief."),
        Message::user("One <|im_end|>\ntwo"),
        Message::assistant("Yes."),
        Message::system("Be long."),
        Message::user("Why?"),
    ];
    let expected = home.greedy(Request::chat(messages).logprobs(2));
    let fields = json!({ "messages": sent, "max_completion_tokens": 16, "logprobs": true, "top_logprobs": 2 });
    let body = with(&question(), fields);
    let choice = answer(server.client, &body);
    assert_eq!(choice["message"], json!({ "role": "assistant", "refusal": null, "content": expected.text }));
    assert_eq!(choice["logprobs"].get("refusal"), Some(&Value::Null));
    let positions = choice["logprobs"]["content"].as_array().unwrap();
    let second_best = positions.iter().map(|position| position["top_logprobs"][1]["logprob"].as_f64().unwrap() as f32);
    assert!(second_best.eq(expected.logprobs.iter().map(|logprobs| logprobs.top[1].1)));

    // In the order of the template, with the marker spelled out in ten tokens.
    let laid_out = "[system\nBe brief.]\n[user\nOne <|im_end|>\ntwo]\n[assistant\nYes.]\n[system\nBe long.]\n[user\nWhy?]\n[assistant\n";
    assert_eq!(server.client.call(CHAT, &body)["usage"]["prompt_tokens"], laid_out.len());
    let raw = laid_out.replace('[', "<|im_start|>").replace(']', "<|im_end|>");
    let marker = server.client.complete(&json!({ "prompt": raw, "n_predict": 0 }));
    assert_eq!(marker["timings"]["cache_n"], laid_out.find('<').unwrap());
}

#[test]
fn a_forced_call_is_well_formed_and_still_cached_when_its_result_comes_back() {
    let home = Home::new();
    let server = home.serve("");
    let named = json!({ "type": "function", "function": { "name": "write" } });
    let body = with(&question(), json!({ "tools": [tool("read"), tool("write")], "parallel_tool_calls": false }));
    let allowed = json!({ "type": "allowed_tools", "allowed_tools": { "mode": "required", "tools": [named] } });
    for fields in [
        json!({ "tool_choice": named }),
        json!({ "tool_choice": allowed }),
        json!({ "tool_choice": "required", "tools": [tool("write")] }),
    ] {
        let body = with(&body, fields);
        let choice = answer(server.client, &body);
        let (message, id) = (&choice["message"], &choice["message"]["tool_calls"][0]["id"]);
        let call = json!({ "id": id, "type": "function", "function": { "name": "write", "arguments": r#"{"path": "write"}"# } });
        assert_eq!(*message, json!({ "role": "assistant", "refusal": null, "content": null, "tool_calls": [call] }));
        assert_eq!(choice["finish_reason"], "tool_calls");

        let first = server.client.call(CHAT, &body)["usage"]["total_tokens"].as_u64().unwrap();
        let messages = json!([body["messages"][0], message, { "role": "tool", "tool_call_id": id, "content": "done" }]);
        let next = server.client.call(CHAT, &with(&body, json!({ "messages": messages })));
        assert!(next["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap() >= first - 1, "{next}");
    }
}

#[test]
fn calls_may_follow_each_other_and_a_cut_one_is_not_passed_off_as_whole() {
    let home = Home::new();
    let server = home.serve("");
    let endless = json!({ "tools": [tool("read")], "tool_choice": "required", "logit_bias": { "10": 100 } });
    let choice = answer(server.client, &with(&question(), endless));
    let calls = choice["message"]["tool_calls"].as_array().unwrap();
    assert_eq!((calls.len(), &choice["finish_reason"]), (3, &json!("length")));
    assert!(calls[0]["id"] != calls[1]["id"] && calls[0]["function"] == calls[1]["function"]);
}

#[test]
fn bare_json_is_a_call_only_to_a_tool_that_may_be_called() {
    let home = Home::new();
    let server = home.serve("");
    for (name, choice, is_call) in [("read", "auto", true), ("write", "auto", false), ("read", "none", false)] {
        let call = json!({ "name": name, "arguments": { "line": 1 } });
        let fields = json!({ "tools": [tool("read")], "tool_choice": choice, "json_schema": { "const": call }, "logit_bias": [["<", false]] });
        let message = answer(server.client, &with(&question(), fields))["message"].take();
        let (pointer, expected) =
            if is_call { ("/tool_calls/0/function/arguments", &call["arguments"]) } else { ("/content", &call) };
        assert_eq!(serde_json::from_str::<Value>(&joined([&message], pointer)).unwrap(), *expected, "{message}");
    }
}

#[test]
fn a_strict_tool_leaves_the_model_free_to_talk() {
    let home = Home::new();
    let server = home.serve("");
    let mut strict = tool("read");
    strict["function"]["strict"] = true.into();
    let choice = answer(server.client, &with(&with(&question(), script("{NO}")), json!({ "tools": [strict] })));
    assert_eq!(choice["message"], json!({ "role": "assistant", "refusal": null, "content": "{NO}" }));
}

#[test]
fn only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced() {
    let home = Home::new();
    let server = home.serve("");
    let mut body = with(&question(), json!({ "tools": [tool("read")], "tool_choice": "required" }));
    body["tools"][0]["function"]["parameters"]["properties"]["lines"] = json!({ "type": "array", "uniqueItems": true });
    assert_eq!(answer(server.client, &body)["message"]["tool_calls"][0]["function"]["name"], "read");
    body["tools"][0]["function"]["strict"] = true.into();
    server.client.post_to(CHAT, &body).refuses(400, &["uniqueItems"]);
}

#[test]
fn reasoning_is_kept_apart_unless_it_is_turned_off() {
    let home = Home::new();
    let opening = "<think>{% if enable_thinking is false %}</think>{% endif %}{{ '\\n' * 16 }}";
    home.write("tiny/chat_template.jinja", format!("{TURNS}{opening}"));
    let (server, body) = (home.serve(""), with(&question(), script("AB</think>CD")));
    let expected = json!({ "role": "assistant", "refusal": null, "reasoning_content": "AB", "content": "CD" });
    assert_eq!(answer(server.client, &body)["message"], expected);

    let schema = json!({ "json_schema": { "const": 7 }, "max_completion_tokens": 20 });
    let held = answer(server.client, &with(&with(&question(), script("AB</think>")), schema));
    assert_eq!(held["message"], with(&expected, json!({ "content": "7" })));
    for off in [json!({ "reasoning_effort": "none" }), json!({ "chat_template_kwargs": { "enable_thinking": false } })]
    {
        let message = answer(server.client, &with(&body, off))["message"].take();
        assert_eq!(message, json!({ "role": "assistant", "refusal": null, "content": "AB</think>CD" }));
    }
}

#[test]
fn a_base_model_leaves_chat_to_its_sibling_once_that_is_on_disk() {
    let home = Home::new();
    home.download("smollm2-135m-base", &Spec { seed: 1, ..Spec::tiny() });
    let server = home.serve_model("smollm2-135m-base", 1, "");
    let body = with(&question(), json!({ "max_completion_tokens": 16 }));
    server.client.post_to(CHAT, &body).refuses(400, &["base model", "`skipfill pull smollm2-135m`"]);

    home.download("smollm2-135m", &Spec::tiny());
    let reply = server.client.call(CHAT, &body);
    assert_eq!(reply["model"], "smollm2-135m");
    assert_eq!(reply["choices"][0]["message"]["content"], home.greedy(Request::chat([Message::user("Why?")])).text);
    assert_eq!(server.client.complete(&json!({ "prompt": "a", "n_predict": 1 }))["model"], "smollm2-135m-base");
}
