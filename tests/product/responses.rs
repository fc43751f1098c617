//! `/v1/responses`.

use serde_json::{Value, json};

use crate::anthropic::{TURN, chat_tool, noise, schema};
use crate::http::{Client, joined, with};
use crate::openai_chat::{CHAT, TURNS};
use crate::prompt_probe::assert_same_prompt;
use crate::tool_calls::{XML_CALLS, reciting};

const RESPONSES: &str = "/v1/responses";

fn tool(name: &str) -> Value {
    json!({ "type": "function", "name": name, "description": "Notes.", "strict": false, "parameters": schema() })
}

fn go() -> Value {
    json!({ "role": "user", "content": "Go." })
}

fn request() -> Value {
    json!({ "input": "Go.", "tools": [tool("note")], "temperature": 0, "max_output_tokens": 200 })
}

fn without_ids(output: &Value) -> Value {
    let mut output = output.clone();
    for item in output.as_array_mut().unwrap() {
        item.as_object_mut().unwrap().retain(|key, _| !key.ends_with("id"));
    }
    output
}

/// The response that ends a stream, having checked that the events add up to it, and that it is the same unstreamed.
#[track_caller]
fn answer(client: Client, body: &Value) -> Value {
    let (whole, events) = (client.call(RESPONSES, body), client.named_events(RESPONSES, body));
    assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));
    assert_eq!([&events[0]["type"], &events[1]["type"]], ["response.created", "response.in_progress"]);
    let last = events.last().unwrap();
    assert_eq!(last["type"], format!("response.{}", whole["status"].as_str().unwrap()));
    let response = last["response"].clone();
    assert_eq!(without_ids(&response["output"]), without_ids(&whole["output"]));
    for (index, item) in response["output"].as_array().unwrap().iter().enumerate() {
        let own: Vec<&Value> = events.iter().filter(|event| event["output_index"] == index).collect();
        assert_eq!([&own[0]["type"], &own[0]["item"]["status"]], ["response.output_item.added", "in_progress"]);
        assert_eq!(own.last().unwrap()["item"], *item);
        assert!(own[1..own.len() - 1].iter().all(|event| event["item_id"] == item["id"]));
        let text = ["/content/0/text", "/arguments", "/input"].map(|pointer| joined([item], pointer)).concat();
        assert_eq!(joined(own, "/delta"), text);
    }
    let usage = &response["usage"];
    assert_eq!(usage["input_tokens_details"]["cached_tokens"], usage["input_tokens"].as_u64().unwrap() - 1);
    response
}

/// What the template finds under `expression`, as its refusal quotes it.
fn shown(body: &Value, expression: &str) -> String {
    let home = noise();
    let template = format!("{{% if show %}}{{{{ raise_exception({expression}) }}}}{{% endif %}}{XML_CALLS}");
    home.write("tiny/chat_template.jinja", template);
    let body = with(body, json!({ "chat_template_kwargs": { "show": true } }));
    joined([&home.serve("").client.post_to(RESPONSES, &body).refuses(400, &[])], "/message")
}

#[test]
fn a_turn_has_items_of_reasoning_text_and_calls_and_can_be_sent_back() {
    let home = reciting(XML_CALLS, TURN);
    let server = home.serve("");
    let response = answer(server.client, &request());
    let (thought, said) = (
        json!({ "type": "reasoning_text", "text": "Hm." }),
        json!({ "type": "output_text", "text": "I will.", "annotations": [] }),
    );
    let expected = json!([
        { "type": "reasoning", "summary": [], "content": [thought], "status": "completed" },
        { "type": "message", "role": "assistant", "content": [said], "status": "completed" },
        { "type": "function_call", "name": "note", "arguments": "{\"line\": 8}", "status": "completed" },
    ]);
    assert_eq!(without_ids(&response["output"]), expected);
    // The reciter's tokens have four bytes here.
    assert_eq!(response["usage"]["output_tokens_details"]["reasoning_tokens"], "Hm.\n</think>\n\n".len().div_ceil(4));

    let chat = json!({ "messages": [go()], "tools": [chat_tool("note")], "temperature": 0 });
    let said = server.client.call(CHAT, &chat)["choices"][0]["message"].take();
    let chat = with(&chat, json!({ "messages": [go(), said, { "role": "tool", "content": "Done." }] }));
    let output = &response["output"];
    let result = json!({ "type": "function_call_output", "call_id": output[2]["call_id"], "output": "Done." });
    let input = json!([go(), output[0], output[1], output[2], result]);
    assert_same_prompt(server.client, RESPONSES, &with(&request(), json!({ "input": input })), &chat);

    let cut = answer(server.client, &with(&request(), json!({ "max_output_tokens": 5 })));
    assert_eq!(
        [&cut["status"], &cut["output"][0]["status"], &cut["output"][1]["status"]],
        ["incomplete", "completed", "incomplete"]
    );
    assert_eq!(cut["incomplete_details"]["reason"], "max_output_tokens");
}

#[test]
fn a_tool_in_a_namespace_is_called_with_its_namespace() {
    let home = reciting(TURNS, r#"<tool_call>{"name": "pad__note", "arguments": {"line": 8}}</tool_call>"#);
    let server = home.serve("");
    let pad = json!({ "type": "namespace", "name": "pad", "description": "A pad.", "tools": [tool("note")] });
    let body = with(&request(), json!({ "tools": [pad] }));
    let call = answer(server.client, &body)["output"][0].take();
    assert_eq!([&call["type"], &call["namespace"], &call["name"]], ["function_call", "pad", "note"]);

    let mut flat = chat_tool("pad__note");
    flat["function"]["description"] = "A pad.\n\nNotes.".into();
    let calls = json!([{ "function": { "name": "pad__note", "arguments": call["arguments"] } }]);
    let chat = json!({ "messages": [go(), { "role": "assistant", "tool_calls": calls }], "tools": [flat] });
    assert_same_prompt(server.client, RESPONSES, &with(&body, json!({ "input": [go(), call] })), &chat);
    server
        .client
        .post_to(RESPONSES, &with(&body, json!({ "tools": [pad, tool("pad__note")] })))
        .refuses(400, &["two tools"]);
}

#[test]
fn a_custom_tool_gets_plain_text() {
    let home = reciting(TURNS, r#"<tool_call>{"name": "patch", "arguments": {"input": "*** \"a\"\n+b"}}</tool_call>"#);
    let server = home.serve("");
    let format = json!({ "type": "grammar", "syntax": "lark", "definition": "start: /.+/" });
    let body = with(&request(), json!({ "tools": [{ "type": "custom", "name": "patch", "format": format }] }));
    let call = answer(server.client, &body)["output"][0].take();
    assert_eq!([&call["type"], &call["name"], &call["input"]], ["custom_tool_call", "patch", "*** \"a\"\n+b"]);

    let result = json!({ "type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done." });
    let body = with(&body, json!({ "input": [go(), call, result] }));
    assert!(shown(&body, "tools[0].function.parameters.properties.input.description[-11:]").contains("start: /.+/"));
    assert!(
        shown(&body, "messages[1].tool_calls[0].function.arguments.input[-2:] ~ messages[2].content")
            .contains("+bDone.")
    );
}

#[test]
fn a_search_loads_tools_where_it_stands() {
    let home = noise();
    let server = home.serve("");
    let search =
        json!({ "type": "tool_search", "execution": "client", "description": "Notes.", "parameters": schema() });
    let forced = json!({ "tools": [search], "tool_choice": "required", "parallel_tool_calls": false, "reasoning": { "effort": "none" } });
    let body = with(&request(), forced);
    let call = answer(server.client, &body)["output"][0].take();
    assert_eq!([&call["type"], &call["arguments"]], [&json!("tool_search_call"), &json!({ "line": 8 })]);

    let found = json!({ "type": "tool_search_output", "call_id": call["call_id"], "tools": [tool("rare")] });
    let body =
        with(&body, json!({ "input": [go(), call, found], "tool_choice": { "type": "function", "name": "rare" } }));
    assert_eq!(answer(server.client, &body)["output"][0]["name"], "rare");
    let calls = json!([{ "function": { "name": "tool_search", "arguments": { "line": 8 } } }]);
    let result =
        json!({ "role": "tool", "content": format!("You can now call this function:\n{}", chat_tool("rare")) });
    let messages = json!([go(), { "role": "assistant", "tool_calls": calls }, result]);
    let chat = json!({ "messages": messages, "tools": [chat_tool("tool_search")], "reasoning_effort": "none" });
    assert_same_prompt(server.client, RESPONSES, &body, &chat);
}

#[test]
fn structured_output_follows_its_schema() {
    let home = noise();
    let format = json!({ "type": "json_schema", "name": "note", "strict": true, "schema": schema() });
    let body =
        with(&request(), json!({ "tools": [], "text": { "format": format }, "reasoning": { "effort": "none" } }));
    let said = joined([&answer(home.serve("").client, &body)], "/output/0/content/0/text");
    assert_eq!(serde_json::from_str::<Value>(&said).unwrap(), json!({ "line": 8 }));
}

#[test]
fn ids_keys_and_hosted_tools_stay_out_of_the_prompt() {
    let home = noise();
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut server = home.serve("");
    let parts = |role, text| json!({ "type": "message", "id": "msg_1", "role": role, "content": [{ "type": "input_text", "text": text }] });
    let system = |text| json!({ "role": "system", "content": text });
    let chat = json!({ "messages": [system("A"), system("B"), go(), system("C")], "tools": [chat_tool("note")] });
    let input = json!([parts("developer", "B"), parts("user", "Go."), parts("developer", "C")]);
    for key in ["one", "another"] {
        let body = json!({
            "instructions": "A", "input": input, "tools": [{ "type": "web_search" }, tool("note")], "prompt_cache_key": key,
            "store": false, "include": ["reasoning.encrypted_content"], "metadata": { "a": key }, "text": { "verbosity": "low" },
        });
        assert_same_prompt(server.client, RESPONSES, &body, &chat);
    }
    #[cfg(unix)]
    {
        server.signal("TERM");
        assert_eq!(server.wait().1.matches("\"web_search\" cannot run here").count(), 1);
    }
}

#[test]
fn what_cannot_be_served_is_refused_before_the_stream() {
    let home = noise();
    let server = home.serve("");
    let body = with(&request(), json!({ "stream": true }));
    let long = with(&body, json!({ "input": "a".repeat(3000) }));
    assert_eq!(server.client.post_to(RESPONSES, &long).refuses(400, &["2048"])["code"], "context_length_exceeded");
    let image = json!([{ "type": "input_image", "image_url": "data:," }]);
    for (field, value, cause) in [
        ("previous_response_id", json!("resp_1"), "not supported"),
        ("background", json!(true), "not supported"),
        ("input", json!(7), "a string or a list"),
        ("input", json!([]), "at least one"),
        ("input", json!([7]), "[0]"),
        ("input", json!([{ "type": "item_reference", "id": "a" }]), "stores no items"),
        (
            "input",
            json!([go(), { "type": "function_call", "name": "note", "arguments": "" }]),
            "[1]: missing field `call_id`",
        ),
        ("input", json!([{ "role": "user", "content": image }]), "input_image"),
        ("tools", json!([7]), "needs a \"type\""),
        ("tool_choice", json!({ "type": "web_search" }), "must be"),
    ] {
        assert_eq!(
            server.client.post_to(RESPONSES, &with(&body, json!({ field: value }))).refuses(400, &[cause])["param"],
            field
        );
    }
    let input = json!([go(), { "type": "function_call_output", "call_id": "a", "output": image }]);
    assert!(
        shown(&with(&body, json!({ "input": input })), "messages[1].content").contains("(input_image) is left out")
    );
}
