use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::ApproximateTokEnv;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use skipfill_text::CallFormat;

use super::after_head;
use crate::chat::tool::Tool;

/// Whether the grammar masks no byte of `text`, and is satisfied by it.
fn allows(schema: &Value, format: CallFormat, text: &str) -> bool {
    let lark = after_head(&Tool::new("note", "", schema.clone()), format).unwrap();
    let mut factory = ParserFactory::new_simple(&ApproximateTokEnv::single_byte_env()).unwrap();
    let parser = factory.quiet().create_parser(TopLevelGrammar::from_lark(lark.clone()));
    let mut matcher = Matcher::new(Ok(parser.unwrap_or_else(|error| panic!("{error}\n{lark}"))));
    for byte in text.bytes().map(u32::from) {
        if !matcher.compute_mask().unwrap().is_allowed(byte) {
            return false;
        }
        matcher.consume_token(byte).unwrap();
    }
    matcher.is_accepting().unwrap()
}

/// In `text`, `<a>` stands for `<parameter=a>`, and `</>` for `</parameter>`.
fn xml(schema: &Value, text: &str) -> bool {
    let text = ["a", "b", "c"].iter().fold(text.replace("</>", "</parameter>"), |text, key| {
        text.replace(&format!("<{key}>"), &format!("<parameter={key}>"))
    });
    allows(schema, CallFormat::Xml, &format!("\n{text}\n</function>\n</tool_call>"))
}

fn json(schema: &Value, text: &str) -> bool {
    allows(schema, CallFormat::TaggedJson, &format!(", \"arguments\": {text}}}"))
}

/// Requires `a` under `schema`, and the integer `b`.
fn closed(schema: &Value) -> Value {
    let properties = json!({ "a": schema, "b": { "type": "integer" } });
    json!({ "properties": properties, "required": ["a", "b"], "additionalProperties": false })
}

#[test]
fn an_xml_string_ends_where_the_parser_ends_it() {
    let schema = closed(&json!({ "type": "string" }));
    for value in ["\none\n</>\n", "\none\n</>\nmore text\n</>\n", "\n</>\n", "</>", "\none</>\n", "\n<i>é</i></> \n\n"]
    {
        assert!(xml(&schema, &format!("<a>{value}<b>\n2\n</>")), "{value:?}");
        assert!(xml(&schema, &format!("<b>2</><a>{value}")), "{value:?}");
        assert!(!xml(&schema, &format!("<a>{value}<b>\ntwo\n</>")), "{value:?}");
    }
}

#[test]
fn xml_may_lack_a_closing_tag_or_hold_json() {
    let schema = closed(&json!({ "type": "string" }));
    for text in ["<a>\none\n<b>\n2\n</>", "<b>\n2\n<a>\none", "<a>\none\n</>\n<b>\n2", r#"{"b": 2, "a": ""}"#] {
        assert!(xml(&schema, text), "{text:?}");
    }
}

#[test]
fn xml_values_of_a_few_kinds_are_held_and_may_be_pythons_words() {
    let optional = json!({ "anyOf": [{ "enum": ["fast", "", 5] }, { "type": "null" }] });
    for (schema, valid, invalid) in [
        (json!({ "type": "boolean" }), &["True", "False", "true"][..], "None"),
        (json!({ "type": ["integer", "null"] }), &["None", "null", " 7 "], "True"),
        (optional, &["fast", "", "5", "None", "null"], "fast "),
    ] {
        let allows = |value| xml(&closed(&schema), &format!("<a>\n{value}\n</>\n<b>\n2\n</>"));
        for value in valid {
            assert!(allows(*value), "{value:?}");
        }
        assert!(!allows(invalid), "{invalid:?}");
    }
}

#[test]
fn a_required_argument_is_asked_for_except_after_xml_text() {
    let schema = closed(&json!({ "type": "string" }));
    assert!(!xml(&schema, "") && !xml(&schema, "<b>\n2\n</>") && !json(&schema, r#"{"a": ""}"#));
    assert!(xml(&schema, "<a>\none\n</>"));
}

#[test]
fn keys_may_come_in_any_order_at_any_depth() {
    let (inner, value) = (closed(&json!({ "type": "string" })), r#"{"b": 2, "a": "x"}"#);
    for (schema, value) in [
        (inner.clone(), value.to_owned()),
        (json!({ "type": "array", "items": inner }), format!("[{value}]")),
        (json!({ "const": { "a": "x", "b": 2 } }), value.to_owned()),
    ] {
        assert!(json(&closed(&schema), &format!(r#"{{"b": 1, "a": {value}}}"#)), "{schema}");
        assert!(xml(&closed(&schema), &format!("<b>\n1\n</>\n<a>\n{value}\n</>")), "{schema}");
    }
    assert!(!json(&closed(&json!({ "type": "object" })), r#"{"b": 1, "a": []}"#));
    let either = json!({ "anyOf": [inner, { "required": ["c"] }] });
    assert!(json(&either, value) && xml(&either, "<b>\n2\n</>\n<a>\nx\n</>"));
}

#[test]
fn unlisted_keys_are_allowed_unless_the_schema_forbids_them() {
    for (others, is_allowed) in [
        (json!({}), true),
        (json!({ "additionalProperties": true }), true),
        (json!({ "additionalProperties": { "type": "boolean" } }), true),
        (json!({ "additionalProperties": false, "patternProperties": { "^c": {} } }), true),
        (json!({ "additionalProperties": { "type": "integer" } }), false),
        (json!({ "additionalProperties": false }), false),
    ] {
        let mut schema = others;
        schema["properties"] = json!({ "a": { "type": "string" }, "b": { "type": "integer" } });
        assert_eq!(json(&schema, r#"{"b": 2, "c": true, "a": "x"}"#), is_allowed, "{schema}");
        assert_eq!(xml(&schema, "<b>\n2\n</>\n<c>\ntrue\n</>\n<a>\nx\n</>"), is_allowed, "{schema}");
        assert!(!json(&schema, r#"{"b": true}"#) && !xml(&schema, "<b>\ntrue\n</>"), "{schema}");
    }
}

#[test]
fn a_tool_without_parameters_takes_none() {
    assert!(xml(&Value::Null, "") && json(&Value::Null, "{}") && !json(&Value::Null, r#"{"a": 1}"#));
}

#[test]
fn a_format_is_passed_over() {
    let schema = closed(&json!({ "type": "string", "format": "uri" }));
    assert!(xml(&schema, "<a>\nhttps://x.org/p#page=2\n</>\n<b>\n2\n</>"));
    assert!(json(&schema, r#"{"a": "not a URI", "b": 2}"#));
}
