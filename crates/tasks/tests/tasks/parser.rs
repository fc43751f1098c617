use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use skipfill_engine::Finish;
use skipfill_tasks::{ChatEvent, ReplyParser, Tool};
use skipfill_text::Reasoning;

use self::Part::{Arguments, Call, Content, Thought};

const CALL: &str = r#"{"name": "read", "arguments": {"path": "a}\"</tool_call>", "lines": [1, {}]}}"#;
const ARGUMENTS: &str = r#"{"path": "a}\"</tool_call>", "lines": [1, {}]}"#;

/// Neighbouring events of one kind, joined.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Thought(String),
    Content(String),
    Call(String),
    Arguments(String),
}

pub fn parser(reasoning: Reasoning) -> ReplyParser {
    let properties = json!({
        "path": { "type": "string" },
        "line": { "type": "integer" },
        "all": { "type": "boolean" },
        "lines": { "type": "array" },
        "note": { "anyOf": [{ "$ref": "#/$defs/text" }, { "type": "null" }] },
        "mode": { "enum": ["1", 2] },
        "cycle": { "$ref": "#/properties/cycle" },
    });
    let schema = json!({ "properties": properties, "$defs": { "text": { "type": "string" } } });
    ReplyParser::new(reasoning, [Tool::new("read", "", schema), Tool::new("read_all", "", json!({ "type": "object" }))])
}

fn parse_pieces<'a>(reasoning: Reasoning, pieces: impl Iterator<Item = &'a str>, finish: &Finish) -> Vec<Part> {
    let mut parser = parser(reasoning);
    let events: Vec<ChatEvent> = pieces.flat_map(|piece| parser.push(piece)).collect();
    let mut joined = Vec::new();
    for event in events.into_iter().chain(parser.finish(finish).0) {
        match (joined.last_mut(), event) {
            (Some(Thought(text)), ChatEvent::Reasoning(more))
            | (Some(Content(text)), ChatEvent::Content(more))
            | (Some(Arguments(text)), ChatEvent::Arguments { json: more, .. }) => *text += &more,
            (_, ChatEvent::Reasoning(text)) => joined.push(Thought(text)),
            (_, ChatEvent::Content(text)) => joined.push(Content(text)),
            (_, ChatEvent::Call { name, .. }) => joined.push(Call(name)),
            (_, ChatEvent::Arguments { json, .. }) => joined.push(Arguments(json)),
        }
    }
    joined
}

/// The parts of a text, which must be the same when it comes a character at a time.
#[track_caller]
pub fn parse_until(finish: &Finish, reasoning: Reasoning, text: &str) -> Vec<Part> {
    let whole = parse_pieces(reasoning, [text].into_iter(), finish);
    assert_eq!(parse_pieces(reasoning, text.split_inclusive(|_| true), finish), whole, "{text:?}");
    whole
}

#[track_caller]
pub fn parse(reasoning: Reasoning, text: &str) -> Vec<Part> {
    parse_until(&Finish::End, reasoning, text)
}

pub fn call(name: &str, arguments: &str) -> Vec<Part> {
    vec![Call(name.into()), Arguments(arguments.into())]
}

/// Checks texts of up to a dozen of these words.
pub fn assert_cutting_changes_nothing(words: Vec<&'static str>) {
    let config = Config { cases: 1500, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() };
    proptest!(config, |(words in prop::collection::vec(prop::sample::select(words), 0..12))| {
        for reasoning in [Reasoning::Absent, Reasoning::Possible, Reasoning::Begun] {
            for finish in [&Finish::End, &Finish::Length] {
                let by_word = parse_pieces(reasoning, words.iter().copied(), finish);
                prop_assert_eq!(by_word, parse_until(finish, reasoning, &words.concat()));
            }
        }
    });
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
    let list = parse(Reasoning::Absent, &format!("```json\n[{CALL}, {CALL}]\n```"));
    assert_eq!(list, [call("read", ARGUMENTS), call("read", ARGUMENTS)].concat());
    let tagged = parse(Reasoning::Absent, &format!("<tool_call>{CALL}</tool_call>\nDone."));
    assert_eq!(tagged, [call("read", ARGUMENTS), vec![Content("Done.".into())]].concat());
}

#[test]
fn a_call_may_be_written_loosely() {
    for (text, arguments) in [
        (r#"{"arguments": {"a": 1}, "name": "read_all"}"#, r#"{"a": 1}"#),
        (r#"{"type": "function", "name": "read_all", "parameters": {"a": 1}}"#, r#"{"a": 1}"#),
        (r#"{"name": "read_all", "arguments": "{\"a\": 1}"}"#, r#"{"a": 1}"#),
        (r#"<tool_call>{"name": "read_all"}"#, "{}"),
        ("{\n  \"name\" : \"read_all\",\n  \"parameters\" : { },\n  \"id\": 1\n}", "{ }"),
        (r#"<tool_call>{"name": "read_all", "arguments": {}</tool_call>"#, "{}"),
        (r#"<tool_call>{"name": "read_all", "arguments": {"cut"#, r#"{"cut"#),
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
fn a_call_that_is_only_shown_is_content() {
    for form in [
        "```json\n{\"name\": \"read\"}\n```",
        "{\"name\": \"read\", \"arguments\": null}",
        "{\"name\": \"read\", \"arguments\": \"the path\"}",
        "{\"name\": \"read_all\", \"parameters\": {\"type\": \"object\"}}",
        "{\"name\": \"read\", \"description\": \"Reads\", \"parameters\": {}}",
        "{\"name\": \"read\", \"arguments\": {\"path\": \"a",
        "@\nShall I?",
        "I would send:\n```json\n@\n```\n\nShall I?",
        "[@, @]\n@ Shall I?",
        "```xml\n<tool_call>\n@\n</tool_call>\n```\nShall I?",
        "1. Send:\n   ```\n   assistant: <tool_call>@</tool_call>\n   ```\n",
        "Write `<tool_call>@</tool_call>` for that.",
        "Write `assistant: <tool_call>@</tool_call>` for that.",
        "~~~\n<tool_call>@</tool_call>\n~~~\nShall I?",
        "````md\n```\n<tool_call>@</tool_call>\n```\n````\nShall I?",
        "```md\n```xml\n<tool_call>@</tool_call>\n```\n```\nShall I?",
        "- ```\n  <tool_call>@</tool_call>\n  ```\nShall I?",
        "Like so: ```xml\n<tool_call>@</tool_call>\n```\nShall I?",
        "> <tool_call>@</tool_call>\n\nShall I?",
    ] {
        let text = form.replace('@', CALL);
        assert_eq!(parse(Reasoning::Absent, &text), [Content(text.clone())]);
    }
    // The question may have been about to come.
    assert_eq!(parse_until(&Finish::Length, Reasoning::Absent, CALL), [Content(CALL.into())]);
    for shown in [CALL.to_owned(), format!("```\n{CALL}\n```"), "```rust\nf()\n```".to_owned()] {
        let expected = [vec![Content(shown.clone())], call("read", ARGUMENTS)].concat();
        assert_eq!(parse(Reasoning::Absent, &format!("{shown}\n<tool_call>{CALL}</tool_call>")), expected);
    }
}

#[test]
fn a_call_counts_once_the_quotation_before_it_has_ended() {
    for before in [
        "Run `ls`",
        "```py\nx = 1```\n",
        "~~~\n```\n~~~\n",
        "```a``` b",
        "> a\n\n",
        "a ` b\n",
        "~/a > b",
        "```\na\n```",
    ] {
        let expected =
            [vec![Content(before.trim_end().into())], call("read", ARGUMENTS), vec![Content("Done.".into())]];
        assert_eq!(parse(Reasoning::Absent, &format!("{before}<tool_call>{CALL}</tool_call>Done.")), expected.concat());
    }
}

#[test]
fn damage_stays_in_its_own_call() {
    for damaged in [r#"{"a": "a 5" nail"}"#, r#"{"a": "open}"#, r#"{"a": "b\"}"#, r#"{"a": [1, 2}"#, "{'a': \"\n\"}"] {
        for end in ["}</tool_call>", "}\n</tool_call>\n", "}\n"] {
            let text = format!(r#"<tool_call>{{"name": "read_all", "arguments": {damaged}{end}"#);
            let expected = [call("read_all", damaged), call("read", ARGUMENTS)].concat();
            assert_eq!(parse(Reasoning::Absent, &format!("{text}<tool_call>{CALL}</tool_call>")), expected, "{text}");
            if end.contains('<') {
                assert_eq!(parse(Reasoning::Absent, &text), call("read_all", damaged), "{text}");
            }
        }
    }
    let nameless = "<tool_call>{\"name\": \"re</tool_call>";
    let expected = [vec![Content(nameless.into())], call("read", ARGUMENTS)].concat();
    assert_eq!(parse(Reasoning::Absent, &format!("{nameless}\n<tool_call>{CALL}</tool_call>")), expected);
}

#[test]
fn doubled_braces_are_read_as_single_ones() {
    for form in ["<tool_call>\n@\n</tool_call>", "```json\n@\n```", "@"] {
        for text in [
            r#"{{"name": "read", "arguments": {"a": {"b": "{{}}"}}}}"#,
            r#"{{"name": "read", "arguments": {"a": {"b": "{{}}"}}}"#,
            r#"{{"name": "read", "arguments": {{"a": {{"b": "{{}}"}}}}}}"#,
            r#"{{"arguments": {"a": {"b": "{{}}"}}, "name": "read"}}"#,
        ] {
            let text = form.replace('@', text);
            assert_eq!(parse(Reasoning::Absent, &text), call("read", r#"{"a": {"b": "{{}}"}}"#), "{text}");
        }
    }
}

#[test]
fn a_call_ends_reasoning_that_is_never_closed() {
    for form in ["<tool_call>\n@\n</tool_call>\n", "@"] {
        let text = format!("So.\n{}", form.replace('@', CALL));
        let expected = [vec![Thought("So.".into())], call("read", ARGUMENTS)].concat();
        assert_eq!(parse(Reasoning::Begun, &text), expected);
        assert_eq!(parse(Reasoning::Possible, &format!("<think>\n{text}")), expected);
        let thought = [Thought(text.trim_end().into())];
        assert_eq!(parse(Reasoning::Begun, &format!("{text}</think>")), thought);
        assert_eq!(parse_until(&Finish::Length, Reasoning::Begun, &text), thought);
    }
}

#[test]
fn a_call_in_tags_is_streamed() {
    let events = parser(Reasoning::Absent).push(r#"<tool_call>{"name": "read", "arguments": {"path": "a"#);
    let (name, json) = ("read".into(), r#"{"path": "a"#.into());
    assert_eq!(events, [ChatEvent::Call { index: 0, name }, ChatEvent::Arguments { index: 0, json }]);
}

#[test]
fn other_json_is_not_held_back() {
    let mut parser = parser(Reasoning::Absent);
    assert_eq!(parser.push("{\"rows\": [1,"), [ChatEvent::Content("{\"rows\": [1,".into())]);
}

#[test]
fn text_that_is_held_for_long_comes_out_whole() {
    let arguments = format!(r#"{{"text":"{}"}}"#, "word".repeat(2_000));
    let late_name = format!(r#"{{"arguments": {arguments}, "name": "read"}}"#);
    assert_eq!(parse(Reasoning::Absent, &late_name), call("read", &arguments));
    for unfinished in [" ", "\n{\"name\":"] {
        let text = format!("a{}", unfinished.repeat(300));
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
        "`",
        "~~~",
        ">",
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
        "<tool_call>{\"name\": \"read\", \"arguments\": {",
    ];
    assert_cutting_changes_nothing(words);
}
