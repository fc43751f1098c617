//! Calls in Qwen3.5's XML.

use skipfill_engine::Finish;
use skipfill_tasks::AssistantTurn;
use skipfill_text::Reasoning::Absent;

use crate::parser::Part::Content;
use crate::parser::{assert_cutting_changes_nothing, call, parse, parse_until, parser};

fn written(parameters: &[(&str, &str)]) -> String {
    let elements = parameters.iter().map(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n"));
    format!("<tool_call>\n<function=read>\n{}</function>\n</tool_call>", elements.collect::<String>())
}

#[test]
fn the_schema_gives_each_value_its_type() {
    for (key, value, json) in [
        ("path", "7", r#""7""#),
        ("path", "null", r#""null""#),
        ("path", r#"{"a": "b"}"#, r#""{\"a\": \"b\"}""#),
        ("path", "", r#""""#),
        ("path", "\n  é\\\r\n", r#""\n  é\\\r\n""#),
        (
            "path",
            "<a></parameter> b\n</function>\n<parameter=other>",
            r#""<a></parameter> b\n</function>\n<parameter=other>""#,
        ),
        ("line", " 12345678901234567890123 ", "12345678901234567890123"),
        ("line", "7th", r#""7th""#),
        ("all", "True", "true"),
        ("all", "false", "false"),
        ("lines", r#"[1, {"a": null}]"#, r#"[1, {"a": null}]"#),
        ("note", "None", "null"),
        ("note", "nullable", r#""nullable""#),
        ("note", "7", r#""7""#),
        ("mode", "1", r#""1""#),
        ("mode", "2", "2"),
        ("cycle", "1", "1"),
        ("undeclared", "[1]", "[1]"),
        ("undeclared", "text", r#""text""#),
    ] {
        assert_eq!(parse(Absent, &written(&[(key, value)])), call("read", &format!(r#"{{"{key}": {json}}}"#)));
    }
    assert_eq!(parse(Absent, &written(&[])), call("read", "{}"));
}

#[test]
fn a_missing_tag_harms_neither_its_call_nor_the_next() {
    let whole = written(&[("path", "a"), ("line", "1")]);
    let expected = call("read", r#"{"path": "a", "line": 1}"#);
    for tag in ["", "<tool_call>", "</parameter>\n", "</function>\n", "</tool_call>", "</parameter>\n</function>\n"] {
        let text = whole.replace(tag, "");
        assert_eq!(parse(Absent, &text), expected, "{text}");
        let both = [vec![Content("So.".into())], expected.clone(), expected.clone()].concat();
        assert_eq!(parse(Absent, &format!("So.\n\n{text}\n{whole}")), both, "{text}");
    }
    assert_eq!(parse(Absent, r#"<function=read>{"path": "a", "line": 1}</function>"#), expected);
}

#[test]
fn a_string_is_streamed_and_one_that_is_cut_short_is_not_passed_off_as_whole() {
    for key in ["path", "note"] {
        let (start, json) =
            (format!("<tool_call>\n<function=read>\n<parameter={key}>\nsrc"), format!(r#"{{"{key}": "src"#));
        assert_eq!(AssistantTurn::from_iter(parser(Absent).push(&start)).calls[0].arguments, json);
        assert_eq!(parse(Absent, &start), call("read", &json));
        let more_may_follow = parse_until(&Finish::Length, Absent, &format!("{start}\n</parameter>\n"));
        assert_eq!(more_may_follow, call("read", &format!("{json}\"")));
    }
}

#[test]
fn xml_that_is_no_call_is_content() {
    let quoted = format!("```\n{}\n```\nShall I?", written(&[("path", "a")]));
    for text in ["<function=read> opens a call.", "<tool_call>\n<function=write>\n</function>\n</tool_call>", &quoted] {
        assert_eq!(parse(Absent, text), [Content(text.into())]);
    }
}

#[test]
fn the_events_do_not_depend_on_the_cutting() {
    let tags = ["<tool_call>", "</tool_call>", "<function=read>", "</function>", "</parameter>", "</think>", "```"];
    let parameters = ["<function=read><parameter=path>", "<parameter=note>", "<parameter=line>", "<parameter="];
    assert_cutting_changes_nothing([&tags[..], &parameters, &["\n", " ", "null", "7", "é\"", "{", "}", "<"]].concat());
}
