//! `/v1/messages`.

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;

use crate::harness::Home;
use crate::http::{Client, joined, with};
use crate::openai_chat::CHAT;
use crate::prompt_probe::assert_same_prompt;
use crate::tool_calls::{XML_CALLS, reciting};

const MESSAGES: &str = "/v1/messages";
const COUNT: &str = "/v1/messages/count_tokens";
pub const TURN: &str = "Hm.\n</think>\n\nI will.<tool_call>\n<function=note>\n<parameter=line>\n8\n</parameter>\n</function>\n</tool_call>";

pub fn schema() -> Value {
    json!({ "type": "object", "properties": { "line": { "const": 8 } }, "required": ["line"], "additionalProperties": false })
}

/// `tool` as a chat declares it.
pub fn chat_tool(name: &str) -> Value {
    json!({ "type": "function", "function": { "name": name, "description": "Notes.", "parameters": schema() } })
}

/// A model of noise, under a template that shows everything.
pub fn noise() -> Home {
    let home = Home::with(&Spec { context_length: 2048, layers: 1, ..Spec::tiny() });
    home.write("tiny/chat_template.jinja", XML_CALLS);
    home
}

fn tool(name: &str) -> Value {
    json!({ "name": name, "description": "Notes.", "input_schema": schema() })
}

fn user(content: impl Into<Value>) -> Value {
    json!({ "role": "user", "content": content.into() })
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn request() -> Value {
    let thinking = json!({ "type": "adaptive" });
    json!({ "messages": [user("Go.")], "tools": [tool("note")], "thinking": thinking, "temperature": 0, "max_tokens": 200 })
}

/// A turn with one call, whose result is `content`, and further blocks after it. Then the same as a chat.
fn with_result(content: Value, after: &[Value], result: &str) -> (Value, Value) {
    let call = json!({ "type": "tool_use", "id": "a", "name": "note", "input": { "line": 8 } });
    let blocks = [&[json!({ "type": "tool_result", "tool_use_id": "a", "content": content })], after].concat();
    let messages = json!([user("Go."), { "role": "assistant", "content": [call] }, user(blocks)]);
    let calls = json!([{ "id": "b", "function": { "name": "note", "arguments": "{\"line\": 8}" } }]);
    let chat =
        json!([user("Go."), { "role": "assistant", "tool_calls": calls }, { "role": "tool", "content": result }]);
    (with(&request(), json!({ "messages": messages })), json!({ "messages": chat, "tools": [chat_tool("note")] }))
}

/// The message, having checked that a stream's events are in order and add up to it.
#[track_caller]
fn answer(client: Client, body: &Value) -> Value {
    let (message, events) = (client.call(MESSAGES, body), client.named_events(MESSAGES, body));
    let mut expected = vec!["message_start"];
    for (index, block) in message["content"].as_array().unwrap().iter().enumerate() {
        expected.extend(["content_block_start", "content_block_delta", "content_block_stop"]);
        let own: Vec<&Value> = events.iter().filter(|event| event["index"] == index).collect();
        assert_eq!(
            [&own[0]["content_block"]["type"], &own[0]["content_block"]["name"]],
            [&block["type"], &block["name"]]
        );
        for key in ["text", "thinking"] {
            assert_eq!(joined(own.clone(), &format!("/delta/{key}")), block[key].as_str().unwrap_or_default());
        }
        assert_eq!(serde_json::from_str(&joined(own, "/delta/partial_json")).unwrap_or(Value::Null), block["input"]);
    }
    expected.extend(["message_delta", "message_stop"]);
    let mut types: Vec<&str> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    types.dedup();
    assert_eq!(types, expected);
    let last = &events[events.len() - 2];
    assert_eq!(
        last["delta"],
        json!({ "stop_reason": message["stop_reason"], "stop_sequence": message["stop_sequence"] })
    );
    let prompt = client.call(COUNT, body)["input_tokens"].as_u64().unwrap();
    for usage in [&events[0]["message"]["usage"], &last["usage"]] {
        assert_eq!([&usage["input_tokens"], &usage["cache_read_input_tokens"]], [1, prompt - 1]);
    }
    message
}

#[test]
fn a_turn_has_blocks_of_thinking_text_and_calls_and_can_be_sent_back() {
    let home = reciting(XML_CALLS, TURN);
    let server = home.serve("");
    let message = answer(server.client, &request());
    let id = &message["content"][2]["id"];
    let call = json!({ "type": "tool_use", "id": id, "name": "note", "input": { "line": 8 } });
    assert_eq!(
        message["content"],
        json!([{ "type": "thinking", "thinking": "Hm.", "signature": "" }, text("I will."), call])
    );
    assert_eq!([&message["stop_reason"], &message["role"], &message["model"]], ["tool_use", "assistant", "tiny"]);

    let chat = json!({ "messages": [user("Go.")], "tools": [chat_tool("note")], "temperature": 0 });
    let said = server.client.call(CHAT, &chat)["choices"][0]["message"].take();
    let chat = with(&chat, json!({ "messages": [user("Go."), said, { "role": "tool", "content": "Error:\nFull." }] }));
    let result = json!([{ "type": "tool_result", "tool_use_id": id, "content": "Full.", "is_error": true }]);
    let messages = json!([user("Go."), { "role": "assistant", "content": message["content"] }, user(result)]);
    assert_same_prompt(server.client, MESSAGES, &with(&request(), json!({ "messages": messages })), &chat);
}

#[test]
fn a_reply_says_why_it_ended() {
    let home = reciting(XML_CALLS, "One. Two, and then a third.");
    let server = home.serve("");
    for (fields, reason, sequence, said) in [
        (json!({}), "end_turn", None, "One. Two, and then a third."),
        (json!({ "stop_sequences": [","] }), "stop_sequence", Some(","), "One. Two"),
        (json!({ "max_tokens": 1 }), "max_tokens", None, "One."),
    ] {
        let message = answer(server.client, &with(&with(&request(), json!({ "thinking": null })), fields));
        assert_eq!((&message["stop_reason"], message["stop_sequence"].as_str()), (&json!(reason), sequence));
        assert_eq!(message["content"], json!([text(said)]));
    }
}

#[test]
fn a_call_that_is_cut_short_does_not_pass_for_a_whole_one() {
    let home = reciting(XML_CALLS, TURN);
    let server = home.serve("");
    let whole = server.client.call(MESSAGES, &request())["usage"]["output_tokens"].as_u64().unwrap();
    let message = server.client.call(MESSAGES, &with(&request(), json!({ "max_tokens": whole - 4 })));
    assert_eq!(message["stop_reason"], "max_tokens");
    assert!(message["content"][2]["input"]["INVALID_JSON"].is_string(), "{message}");
}

#[test]
fn a_schema_or_a_tool_choice_holds_the_reply() {
    let home = noise();
    let server = home.serve("");
    let body = with(&request(), json!({ "thinking": { "type": "disabled" } }));
    let format = json!({ "tools": [], "output_config": { "format": { "type": "json_schema", "schema": schema() } } });
    let said = joined([&answer(server.client, &with(&body, format))], "/content/0/text");
    assert_eq!(serde_json::from_str::<Value>(&said).unwrap(), json!({ "line": 8 }));
    for choice in
        [json!({ "type": "any", "disable_parallel_tool_use": true }), json!({ "type": "tool", "name": "note" })]
    {
        let message = answer(server.client, &with(&body, json!({ "tool_choice": choice })));
        assert_eq!(
            (message["content"].as_array().unwrap().len(), &message["content"][0]["input"]["line"]),
            (1, &json!(8))
        );
    }
}

#[test]
fn thinking_is_off_unless_it_is_asked_for() {
    let home = noise();
    let server = home.serve("");
    for (fields, effort) in [
        (json!({}), "none"),
        (json!({ "thinking": { "type": "disabled" }, "output_config": { "effort": "high" } }), "none"),
        (json!({ "thinking": { "type": "adaptive" }, "output_config": { "effort": "low" } }), "low"),
        (json!({ "thinking": { "type": "enabled", "budget_tokens": 1024 } }), "xhigh"),
    ] {
        let body = json!({ "messages": [user("Go.")] });
        assert_same_prompt(
            server.client,
            MESSAGES,
            &with(&body, fields),
            &with(&body, json!({ "reasoning_effort": effort })),
        );
    }
}

#[test]
fn the_billing_header_ids_and_metadata_stay_out_and_a_string_is_one_block() {
    let home = noise();
    let server = home.serve("");
    let system = |content| json!({ "role": "system", "content": content });
    let chat = json!({ "messages": [system(json!("Be brief.")), user("Go."), system(json!("Now."))], "tools": [chat_tool("note")] });
    let (header, mark) = ("x-anthropic-billing-header: cch=1f;", json!({ "cache_control": { "type": "ephemeral" } }));
    let marked = |content| json!([with(&text(content), mark.clone())]);
    for fields in [
        json!({ "system": "Be brief.", "messages": [user("Go."), system(json!("Now."))] }),
        json!({ "system": format!("{header}\nBe brief."), "messages": [user("Go."), system(marked("Now."))] }),
        json!({
            "system": [text(header), marked("Be brief.")[0]], "messages": [user(marked("Go.")), system(marked("Now."))],
            "tools": [with(&tool("note"), mark.clone())], "metadata": { "user_id": "7" }, "context_management": { "edits": [] },
        }),
    ] {
        assert_same_prompt(server.client, "/v1/messages?beta=true", &with(&request(), fields), &chat);
    }
}

#[test]
fn a_deferred_tool_is_described_where_it_is_found_and_can_be_called() {
    let home = noise();
    let server = home.serve("");
    let described = format!("You can now call this function:\n{}", chat_tool("rare"));
    let (body, chat) = with_result(json!([{ "type": "tool_reference", "tool_name": "rare" }]), &[], &described);
    let deferred = with(&tool("rare"), json!({ "defer_loading": true }));
    let body = with(&body, json!({ "tools": [deferred, tool("note")] }));
    assert_same_prompt(server.client, MESSAGES, &body, &chat);
    let forced = json!({ "thinking": null, "tool_choice": { "type": "tool", "name": "rare" } });
    assert_eq!(answer(server.client, &with(&body, forced))["content"][0]["name"], "rare");

    // With only a hosted search, nothing could ever find it.
    let tools = json!([deferred, { "type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex" }]);
    let chat = json!({ "messages": [user("Go.")], "tools": [chat_tool("rare")] });
    assert_same_prompt(server.client, MESSAGES, &with(&request(), json!({ "tools": tools })), &chat);
}

#[test]
fn a_reminder_after_a_result_starts_no_new_turn() {
    let home = noise();
    let reminder = "<system-reminder>Hurry.</system-reminder>";
    let (body, chat) = with_result(json!("Done."), &[text(reminder)], &format!("Done.\n{reminder}"));
    assert_same_prompt(home.serve("").client, MESSAGES, &body, &chat);
}

#[test]
fn only_an_image_that_the_user_has_just_attached_is_refused() {
    let home = noise();
    let server = home.serve("");
    let image = json!([{ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AAAA" } }]);
    let note = "[An attachment (image) is left out here: you can read only text.]";
    let (body, chat) = with_result(image.clone(), &[], note);
    assert_same_prompt(server.client, MESSAGES, &body, &chat);

    let later = |first| json!({ "messages": [user(first), { "role": "assistant", "content": "Yes." }, user("Go.")], "tools": [] });
    assert_same_prompt(server.client, MESSAGES, &with(&request(), later(image.clone())), &later(json!(note)));
    server
        .client
        .post_to(MESSAGES, &json!({ "messages": [user(image)] }))
        .refuses(400, &["Could not process image", "only text"]);

    // A chat's result cannot hold an image, so agents send one right after it.
    let mut chat = with(&chat, json!({ "max_tokens": 1 }));
    chat["messages"]
        .as_array_mut()
        .unwrap()
        .push(user(json!([{ "type": "image_url", "image_url": { "url": "data:," } }])));
    assert!(joined([&server.client.call("/apply-template", &chat)], "/prompt").contains("(image_url) is left out"));
}

#[test]
fn errors_have_anthropics_form_and_an_overflow_comes_before_the_stream() {
    let home = noise();
    let server = home.serve("--api-key key");
    assert_eq!(server.client.post_to(MESSAGES, &request()).refuses(401, &[])["type"], "authentication_error");
    let client = server.client.with_key("key");
    let long = with(&request(), json!({ "messages": [user("a".repeat(3000))], "stream": true }));
    let overflow = format!("prompt is too long: {} tokens > 2048 maximum", client.call(COUNT, &long)["input_tokens"]);
    assert_eq!(
        client.post_to(MESSAGES, &long).refuses(400, &[]),
        json!({ "type": "invalid_request_error", "message": overflow })
    );
    for (fields, cause) in [
        (json!({ "messages": [], "system": "Hi." }), "at least one message"),
        (json!({ "messages": [user(json!([]))] }), "needs some content"),
        (json!({ "messages": [user(7)] }), "[0]: the content must be"),
        (json!({ "messages": [user(json!([7]))] }), "needs a \"type\""),
        (json!({ "messages": [user(json!([{ "type": "tool_result" }]))] }), "tool_use_id"),
        (json!({ "messages": [user("Go."), { "role": "assistant", "content": "{" }] }), "must end with the user's"),
        (json!({ "tools": [{ "name": "a", "input_schema": 7 }] }), "input_schema"),
        (json!({ "tool_choice": { "type": "tool", "name": "other" } }), "\"other\""),
        (json!({ "system": 7 }), "\"system\""),
        (json!({ "n": 2 }), "must be 1"),
    ] {
        assert_eq!(
            client.post_to(MESSAGES, &with(&request(), fields)).refuses(400, &[cause])["type"],
            "invalid_request_error"
        );
    }
}
