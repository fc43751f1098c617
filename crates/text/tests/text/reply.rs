use proptest::prelude::*;
use skipfill_text::Part::{Arguments, Call, Content, Reasoning as Thought};
use skipfill_text::{Part, Reasoning, ReplyParser};

use crate::fixtures::seeded;

const CALL: &str = r#"{"name": "read", "arguments": {"path": "a}\"</tool_call>", "lines": [1, {}]}}"#;
const ARGUMENTS: &str = r#"{"path": "a}\"</tool_call>", "lines": [1, {}]}"#;

fn parse_pieces<'a>(reasoning: Reasoning, pieces: impl Iterator<Item = &'a str>) -> Vec<Part> {
    let mut parser = ReplyParser::new(reasoning, vec!["read".to_owned(), "read_all".to_owned()]);
    let parts: Vec<Part> = pieces.flat_map(|piece| parser.push(piece)).collect();
    let mut joined = Vec::new();
    for part in parts.into_iter().chain(parser.finish()) {
        match (joined.last_mut(), part) {
            (Some(Thought(text)), Thought(more))
            | (Some(Content(text)), Content(more))
            | (Some(Arguments(text)), Arguments(more)) => *text += &more,
            (_, part) => joined.push(part),
        }
    }
    joined
}

/// The parts of a text, which must be the same when it comes a character at a time.
#[track_caller]
fn parse(reasoning: Reasoning, text: &str) -> Vec<Part> {
    let whole = parse_pieces(reasoning, [text].into_iter());
    assert_eq!(parse_pieces(reasoning, text.split_inclusive(|_| true)), whole, "{text:?}");
    whole
}

fn call(name: &str, arguments: &str) -> Vec<Part> {
    vec![Call(name.into()), Arguments(arguments.into())]
}

#[test]
fn a_declared_tool_is_called_in_tags_in_a_fence_or_bare() {
    for form in [
        "<tool_call>\n@\n</tool_call>",
        "<tool_call>@",
        "<tools>\n@\n</tools>\n",
        "```json\n@\n```",
        "```\n@\n```\n",
        "```xml\n<function_call>@</function_call>\n```",
        "[@]",
        "@\n",
    ] {
        let (text, expected) = (form.replace('@', CALL), call("read", ARGUMENTS));
        assert_eq!(parse(Reasoning::Absent, &format!(" {text}")), expected, "{form}");
        assert_eq!(parse(Reasoning::Absent, &format!("{text}\n{text}")), [&expected[..], &expected].concat(), "{form}");
        let expected = [vec![Content("First é.".into())], expected].concat();
        assert_eq!(parse(Reasoning::Absent, &format!("First é.\n\n{text}")), expected, "{form}");
    }
    let list = parse(Reasoning::Absent, &format!("```json\n[{CALL}, {CALL}]\n```\nDone."));
    assert_eq!(list, [call("read", ARGUMENTS), call("read", ARGUMENTS), vec![Content("Done.".into())]].concat());
}

#[test]
fn a_call_may_be_written_loosely() {
    for (text, arguments) in [
        (r#"{"arguments": {"a": 1}, "name": "read_all"}"#, r#"{"a":1}"#),
        (r#"{"type": "function", "name": "read_all", "parameters": {"a": 1}}"#, r#"{"a":1}"#),
        (r#"{"name": "read_all", "arguments": "{\"a\": 1}"}"#, r#"{"a": 1}"#),
        (r#"{"name": "read_all"}"#, "{}"),
        ("{\n  \"name\" : \"read_all\",\n  \"parameters\" : { },\n  \"id\": 1\n}", "{ }"),
        (r#"<tool_call>{"name": "read_all", "arguments": {}</tool_call>"#, "{}"),
        (r#"{"name": "read_all", "arguments": {"cut"#, r#"{"cut"#),
    ] {
        assert_eq!(parse(Reasoning::Absent, text), call("read_all", arguments), "{text}");
    }
}

#[test]
fn anything_else_is_content_to_the_byte() {
    for text in [
        "<tool_call>\n{\"name\": \"write\", \"arguments\": {}}\n</tool_call>",
        "```json\n{\"name\": \"read\", \"age\": 3}\n```\n",
        "Send {\"name\": \"read\", \"arguments\": {}} to it.",
        "  if a < b {\n[1]\n```rust\n{}\n``` \n\n",
        "<tool_call>\n{\"name\": \"re",
        "<think>not a reasoning model</think>",
    ] {
        assert_eq!(parse(Reasoning::Absent, text), [Content(text.into())]);
    }
}

#[test]
fn other_json_is_not_held_back() {
    let mut parser = ReplyParser::new(Reasoning::Absent, vec!["read".to_owned()]);
    assert_eq!(parser.push("{\"rows\": [1,"), [Content("{\"rows\": [1,".into())]);
}

#[test]
fn text_that_is_held_for_long_comes_out_whole() {
    let arguments = format!(r#"{{"text":"{}"}}"#, "word".repeat(10_000));
    let late_name = format!(r#"{{"arguments": {arguments}, "name": "read"}}"#);
    assert_eq!(parse(Reasoning::Absent, &late_name), call("read", &arguments));
    for unfinished in [" ", "\n{\"name\":"] {
        let text = format!("a{}", unfinished.repeat(1_000));
        assert_eq!(parse(Reasoning::Absent, &text), [Content(text.clone())]);
    }
}

#[test]
fn reasoning_is_kept_apart_and_calls_nothing() {
    let expected = [Thought(format!("a <\n{CALL}")), Content("Yes. <think>".into())];
    let rest = format!("\na <\n{CALL}\n</think>\n\nYes. <think>");
    assert_eq!(parse(Reasoning::Possible, &format!("\n<think>{rest}")), expected);
    assert_eq!(parse(Reasoning::Begun, &rest), expected);
    assert_eq!(parse(Reasoning::Possible, &format!("<think>\n\n</think>\n\n{CALL}")), call("read", ARGUMENTS));
    assert_eq!(parse(Reasoning::Possible, "<think>cut </thi"), [Thought("cut </thi".into())]);
    assert_eq!(parse(Reasoning::Possible, " <thin"), [Content(" <thin".into())]);
}

#[test]
fn the_parts_do_not_depend_on_the_cutting() {
    let words = vec![
        CALL,
        "<tool_call>",
        "</tool_call>",
        "<think>",
        "</think>",
        "```",
        "json",
        "{",
        "}",
        "[",
        "]",
        ",",
        "\"",
        "\n",
        " ",
        "é",
        "<",
        "{\"name\": \"read\"",
        ", \"arguments\": {",
    ];
    proptest!(seeded(3000), |(words in prop::collection::vec(prop::sample::select(words), 0..10))| {
        for reasoning in [Reasoning::Absent, Reasoning::Possible, Reasoning::Begun] {
            prop_assert_eq!(parse_pieces(reasoning, words.iter().copied()), parse(reasoning, &words.concat()));
        }
    });
}
