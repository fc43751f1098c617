//! Grammars, as users give them and as llguidance takes them.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use serde_json::{Value, json};

use super::numbers;
use crate::error::{Error, grammar_error};

/// Bounds the compiler's time and the depth of its recursion.
pub(super) const MAX_BYTES: usize = 256_000;
/// Enough to indent, while a model that is lost cannot fill its reply with blanks.
const JSON_WHITE_SPACE: &str = r"[ \t]{1,2}|\n{1,2}[ \t]{0,40}";

/// The form that a reply must have. It is compiled when its request starts, and a faulty one is a bad request.
#[derive(Clone, Debug, PartialEq)]
pub struct Grammar(Arc<Source>);

#[derive(Debug, PartialEq)]
enum Source {
    JsonSchema(Value),
    Lark(String),
}

impl Grammar {
    /// JSON that is valid under `schema`. A keyword that cannot be enforced is refused, never ignored.
    /// Bounds wider than 53 bits are narrowed to that.
    pub fn json_schema(schema: Value) -> Self {
        Self(Arc::new(Source::JsonSchema(schema)))
    }

    /// Text that matches the rule `start` of a grammar in llguidance's dialect of Lark, where `%json {…}` embeds a
    /// schema. The literal `"<tool_call>"` matches that added token, and `<|im_start|>` unquoted a control token.
    pub fn lark(text: impl Into<String>) -> Self {
        Self(Arc::new(Source::Lark(text.into())))
    }

    /// Refuses one that is too large, without reading it to its end.
    pub(crate) fn check_size(&self) -> Result<(), Error> {
        let fits = self.size() <= MAX_BYTES;
        if fits { Ok(()) } else { Err(grammar_error(format!("it is too long, as the limit is {MAX_BYTES} bytes"))) }
    }

    /// Its length as text, or any length past the limit.
    pub(super) fn size(&self) -> usize {
        match &*self.0 {
            Source::Lark(text) => text.len(),
            Source::JsonSchema(schema) => json_size(schema),
        }
    }

    /// Covers its text, and so the order of a schema's properties.
    pub(super) fn digest(&self) -> blake3::Hash {
        match &*self.0 {
            Source::Lark(text) => blake3::Hasher::new().update(b"lark ").update(text.as_bytes()).finalize(),
            Source::JsonSchema(schema) => blake3::hash(schema.to_string().as_bytes()),
        }
    }

    pub(super) fn to_llguidance(&self) -> Result<TopLevelGrammar, Error> {
        Ok(match &*self.0 {
            Source::Lark(text) => TopLevelGrammar::from_lark(numbers::in_lark(text)?),
            Source::JsonSchema(schema) => {
                let mut schema = if schema == true { json!({}) } else { numbers::in_schema(schema)? };
                let options = schema.as_object_mut().map(|keywords| keywords.entry("x-guidance").or_insert(json!({})));
                if let Some(Value::Object(options)) = options
                    && !options.contains_key("whitespace_flexible")
                {
                    options.entry("whitespace_pattern").or_insert(JSON_WHITE_SPACE.into());
                }
                TopLevelGrammar::from_json_schema(schema)
            }
        })
    }
}

/// Escapes do not count, since finding them would take a pass over a string of any length.
fn json_size(value: &Value) -> usize {
    let add = |sum: usize, size: usize| Some(sum + size + 1).filter(|&sum| sum <= MAX_BYTES);
    let size = match value {
        Value::Array(items) => items.iter().map(json_size).try_fold(1, add),
        Value::Object(entries) => entries.iter().map(|(key, item)| key.len() + 3 + json_size(item)).try_fold(1, add),
        Value::String(text) => Some(text.len() + 2),
        scalar => Some(scalar.to_string().len()),
    };
    size.unwrap_or(MAX_BYTES + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_is_measured_as_its_text_up_to_the_limit() {
        let schema = json!({ "enum": ["é", -1.5, null, { "key": [true] }], "type": "string" });
        assert_eq!(json_size(&schema), schema.to_string().len());
        assert_eq!(json_size(&json!({ "enum": vec![0; MAX_BYTES] })), MAX_BYTES + 1);
    }
}
