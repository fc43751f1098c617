//! Once a model has named a tool of its own accord, its arguments follow the schema. Nothing else is held.

use serde_json::{Value, json};
use skipfill::tasks::Validator;

use crate::harness::Home;
use crate::openai_chat::{CHAT, TURNS};

const XML_CALLS: &str = include_str!("../../crates/text/tests/templates/xml_calls.jinja");
const ONE_BARE_CALL: &str = include_str!("../../crates/text/tests/templates/one_bare_call.jinja");

fn request(schema: &Value) -> Value {
    let tool = json!({ "type": "function", "function": { "name": "note", "parameters": schema } });
    let messages = json!([{ "role": "user", "content": "Go." }]);
    json!({ "messages": messages, "tools": [tool], "reasoning_effort": "none", "temperature": 0, "max_tokens": 400 })
}

fn text_and_line() -> Value {
    let properties =
        json!({ "text": { "type": "string" }, "line": { "type": "integer" }, "tags": { "type": "array" } });
    json!({ "properties": properties, "required": ["text"] })
}

fn message(template: &str, text: &str, body: &Value) -> Value {
    let home = Home::reciting(text);
    home.write("tiny/chat_template.jinja", template);
    home.serve("").client.call(CHAT, body)["choices"][0]["message"].take()
}

fn arguments(message: &Value) -> &str {
    message["tool_calls"][0]["function"]["arguments"].as_str().unwrap_or_else(|| panic!("{message}"))
}

#[test]
fn whatever_a_model_writes_after_the_name_follows_the_schema() {
    let properties = json!({
        "mode": { "enum": ["fast", 5] },
        "count": { "type": "integer", "minimum": 1, "maximum": 99 },
        "pair": { "type": "array", "items": { "$ref": "#/$defs/bit" }, "minItems": 2, "maxItems": 2 },
        "flag": { "type": "boolean" },
    });
    let schema = json!({
        "properties": properties, "required": ["count", "pair"], "additionalProperties": false,
        "$defs": { "bit": { "enum": [0, "1"] } },
    });
    for (template, head) in [
        (TURNS, "Well.\n<tool_call>\n{\"name\": \"note\""),
        (TURNS, "<tools>{{\"name\": \"note\", \"arg"),
        (ONE_BARE_CALL, "{\"name\": \"note\", \"parameters\":"),
        (XML_CALLS, "Well.\n<tool_call>\n<function=note>"),
        (XML_CALLS, "<function=note>\n<par"),
    ] {
        let home = Home::reciting(head);
        home.write("tiny/chat_template.jinja", template);
        home.write("schema.json", schema.to_string());
        let (server, validator) = (home.serve(""), Validator::json_schema(&home.path("schema.json")).unwrap());
        // Where the grammar refuses the reciter's end token, all that it allows is equally likely.
        for seed in 0..4 {
            let mut body = request(&schema);
            (body["temperature"], body["seed"], body["top_k"]) = (1.into(), seed.into(), 0.into());
            let text = server.client.call(CHAT, &body)["choices"][0]["message"].to_string();
            let message: Value = serde_json::from_str(&text).unwrap();
            // A bare call counts only if it ends the reply, and the reciter starts again.
            let json = match template {
                ONE_BARE_CALL => message["content"].as_str().unwrap().strip_prefix(head).unwrap(),
                _ => arguments(&message),
            };
            let first = serde_json::Deserializer::from_str(json).into_iter::<Value>().next().unwrap();
            let first = first.unwrap_or_else(|error| panic!("{error}: {text}")).to_string();
            validator.check(&first, "".as_ref()).unwrap_or_else(|error| panic!("{error}: {text}"));
        }
    }
}

#[test]
fn a_valid_call_is_left_as_it_is_in_any_order_and_spacing() {
    for written in [r#"{"line":8,"tags":[1,{"a":2}],"text":"é"}"#, "{\n  \"tags\": [\n    1\n  ],\n  \"text\": \"\"\n}"]
    {
        let text = format!("<tool_call>\n{{\"name\":\"note\",\"arguments\":{written}}}\n</tool_call>");
        assert_eq!(arguments(&message(TURNS, &text, &request(&text_and_line()))), written);
    }
    let text = "<tool_call>\n<function=note>\n<parameter=tags>\n[1,2]\n</parameter>\n<parameter=line>\n8\n</parameter>\n\
        <parameter=text>\n<b>\n</parameter>\n</function>\n</tool_call>";
    let message = message(XML_CALLS, text, &request(&text_and_line()));
    assert_eq!(arguments(&message), r#"{"tags": [1,2], "line": 8, "text": "<b>"}"#);
}

#[test]
fn a_call_that_lacks_a_closing_tag_still_ends() {
    let text = "<tool_call>\n<function=note>\n<parameter=text>\na\n</function>\n</tool_call>";
    assert_eq!(arguments(&message(XML_CALLS, text, &request(&text_and_line()))), r#"{"text": "a"}"#);
}

#[test]
fn text_that_only_shows_a_call_or_names_no_declared_tool_is_free() {
    for (template, text) in [
        (TURNS, "Use `<tool_call>{\"name\": \"note\"}` for that."),
        (TURNS, "```\n<tool_call>\n{\"name\": \"note\", ...}\n```\nSee?"),
        (TURNS, "<tool_call>\n{\"name\": \"notes\", 7}"),
        (ONE_BARE_CALL, "{\"name\": \"note\", \"description\": \"Takes one\"}"),
        (XML_CALLS, "<function=note> opens a call."),
    ] {
        assert_eq!(message(template, text, &request(&text_and_line()))["content"], text);
    }
    let mut body = request(&text_and_line());
    body["reasoning_effort"] = "low".into();
    let message = message(XML_CALLS, "Try <tool_call><function=note> later.</think>No.", &body);
    assert_eq!(message["content"], "No.");
}

#[test]
fn a_schema_that_does_not_compile_leaves_the_call_free() {
    let schema = json!({ "properties": { "text": { "$ref": "#/nowhere" } } });
    let text = "<tool_call>\n{\"name\": \"note\", \"arguments\": {\"other\": 1}}\n</tool_call>";
    assert_eq!(arguments(&message(TURNS, text, &request(&schema))), r#"{"other": 1}"#);
}

#[test]
fn a_call_is_held_beside_a_strict_tool_too() {
    let schema =
        json!({ "properties": { "line": { "const": 3 } }, "required": ["line"], "additionalProperties": false });
    let mut body = request(&schema);
    let strict = json!({ "type": "function", "function": { "name": "other", "strict": true } });
    body["tools"].as_array_mut().unwrap().push(strict);
    let message = message(XML_CALLS, "<tool_call>\n<function=note>", &body);
    assert_eq!(serde_json::from_str::<Value>(arguments(&message)).unwrap(), json!({ "line": 3 }));
}
