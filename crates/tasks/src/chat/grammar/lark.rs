//! Terms of llguidance's dialect of Lark.

use serde_json::{Value, json};

use crate::schema::{OPTIONS, loosen};

/// Enough white space to indent. With no limit, a small model may write nothing else.
pub(super) const SPACE: &str = r"[ \t]{1,2}|\n{1,2}[ \t]{0,40}";

/// How closely a grammar prescribes what the schema leaves open.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// The schema's order, spaced as templates space it.
    Template,
    /// The model's own order and spacing. An object is held only to its type, and `format` is passed over.
    Free,
}

/// A JSON string is a Lark string too.
pub(super) fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

/// JSON under `schema`.
pub(super) fn json(mut schema: Value, style: Style) -> String {
    if style == Style::Free {
        loosen(&mut schema);
    }
    let options = schema.as_object_mut().map(|schema| schema.entry(OPTIONS).or_insert(json!({})));
    match options.filter(|options| options.is_object()) {
        Some(options) if style == Style::Free => options["whitespace_pattern"] = SPACE.into(),
        Some(options) => {
            options["whitespace_flexible"] = false.into();
            (options["item_separator"], options["key_separator"]) = (", ".into(), ": ".into());
        }
        None => {}
    }
    format!("%json {schema}")
}
