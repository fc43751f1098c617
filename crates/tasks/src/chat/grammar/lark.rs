//! Terms of llguidance's dialect of Lark.

use serde_json::{Value, json};

use crate::schema::OPTIONS;

/// A JSON string is a Lark string too.
pub(super) fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

/// JSON under `schema`, spaced as templates space it. With free white space, a small model may write nothing else.
pub(super) fn json(mut schema: Value) -> String {
    let options = schema.as_object_mut().map(|schema| schema.entry(OPTIONS).or_insert(json!({})));
    if let Some(options) = options.filter(|options| options.is_object()) {
        options["whitespace_flexible"] = false.into();
        (options["item_separator"], options["key_separator"]) = (", ".into(), ": ".into());
    }
    format!("%json {schema}")
}
