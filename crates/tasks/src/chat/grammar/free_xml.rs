//! `<parameter=KEY>` elements in every form that the parser reads. A string has no escapes, so only the tag after its
//! `</parameter>` shows that it has ended.

use serde_json::Value;

use super::any_order::{Member, Syntax};
use super::lark::{self, Style, literal};
use crate::schema::{JsonType, Keywords, alternatives, listed_values, standalone};

/// `LAST_TEXT` also matches where a closing tag may have been left out. The parser decides that, so the grammar ends.
pub(super) const TERMINALS: &str = r#"ANY: /(?s:.*)/
GAP: /[ \t\r\n]{1,8}/
BLANKS: /[ \t]{1,8}/
END_CALL: "</function>" | "</tool_call>"
NEXT_PARAMETER: "\n"? "</parameter>" GAP? "<parameter=" | "\n<parameter="
END_PARAMETERS: "\n"? ("</parameter>" GAP? END_CALL | "</function>" GAP? "</tool_call>")
TEXT_AND_NEXT: ANY "</parameter>" /\s*/ "<parameter="
LAST_TEXT: (ANY END_CALL) | ((ANY "\n<parameter=") & ~TEXT_AND_NEXT)
text_and_next[lazy]: TEXT_AND_NEXT
last_text[lazy]: LAST_TEXT
"#;

pub(super) const XML: Syntax = Syntax {
    start: r#""<parameter=""#,
    separator: "NEXT_PARAMETER",
    end: "END_PARAMETERS",
    no_arguments: "END_CALL",
    any_key: r"/[^>\n]*>/",
    key: |key| literal(&format!("{key}>")),
    member,
};

fn member(name: &str, key: &str, root: &Keywords, schema: &Value) -> (Member, String) {
    let head = name.to_uppercase();
    let choices = alternatives(root, schema.as_object().unwrap_or(&Keywords::new()));
    let types: Vec<_> = choices.iter().flat_map(JsonType::allowed_by).collect();
    if !types.contains(&JsonType::String) {
        let json = lark::json(standalone(root, schema.clone()), Style::Free);
        let words = [Value::Bool(true), Value::Bool(false), Value::Null];
        let words = words.iter().filter(|word| types.contains(&JsonType::of(word))).filter_map(in_python);
        let or_words: String = words.flat_map(|word| [" | ", word]).collect();
        let term = format!("{head} ({name}{or_words}) BLANKS?");
        return (Member::Plain(term), format!("{head}: {key} GAP?\n{name}: {json}\n"));
    }
    if let Some(values) = choices.iter().map(spellings).collect::<Option<Vec<_>>>() {
        let definition = format!("{head}: {key} \"\\n\"? ({})\n", values.concat().join(" | "));
        return (Member::Plain(head), definition);
    }
    let text = Member::Text { with_separator: format!("{head} text_and_next"), with_end: format!("{head} last_text") };
    (text, format!("{head}: {key}\n"))
}

/// A literal for each way to write a value of `schema`, if it has only a few scalar values.
fn spellings(schema: &Keywords) -> Option<Vec<String>> {
    let is_null = JsonType::allowed_by(schema) == [JsonType::Null];
    let mut literals = Vec::new();
    for value in listed_values(schema).or(is_null.then_some(&[Value::Null][..]))? {
        literals.push(match value {
            Value::Array(_) | Value::Object(_) => return None,
            Value::String(text) => literal(text),
            scalar => literal(&scalar.to_string()),
        });
        literals.extend(in_python(value).map(str::to_owned));
    }
    Some(literals)
}

/// The literal for Python's word.
fn in_python(value: &Value) -> Option<&'static str> {
    match value {
        Value::Bool(true) => Some(r#""True""#),
        Value::Bool(false) => Some(r#""False""#),
        Value::Null => Some(r#""None""#),
        _ => None,
    }
}
