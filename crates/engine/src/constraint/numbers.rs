//! Keeps a schema's numbers within what llguidance can take. It negates bounds as 64-bit integers, and on the lowest
//! of those it recurses until the process ends.

use serde_json::{Deserializer, Value};

use super::grammar::refusal;
use crate::Error;

/// Schemas made from a 64-bit type have its whole range as bounds. What lies within a narrower one is valid under them.
const WIDEST_BOUND: f64 = ((1_u64 << 53) - 1) as f64;
const EMBEDDED: &str = "%json";

/// The schema with its bounds narrowed, or a refusal of a number that cannot be.
pub(super) fn in_schema(schema: &Value) -> Result<Value, Error> {
    let mut schema = schema.clone();
    narrow(&mut schema, false).map(|()| schema)
}

/// The same for each schema that a Lark grammar embeds.
pub(super) fn in_lark(mut text: &str) -> Result<String, Error> {
    let mut narrowed = String::new();
    while let Some((before, rest)) = text.split_once(EMBEDDED) {
        narrowed.extend([before, EMBEDDED]);
        text = rest;
        let mut values = Deserializer::from_str(rest).into_iter::<Value>();
        if let Some(Ok(schema)) = values.next() {
            let (written, new) = (&rest[..values.byte_offset()], in_schema(&schema)?);
            narrowed += &if new == schema { written.to_owned() } else { format!(" {new}") };
            text = &rest[written.len()..];
        }
    }
    Ok(narrowed + text)
}

/// A literal is data, in which `minimum` is a key like any other.
fn narrow(value: &mut Value, is_literal: bool) -> Result<(), Error> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| narrow(item, is_literal)),
        Value::Object(entries) => entries.iter_mut().try_for_each(|(key, value)| {
            let sign = match key.as_str() {
                "minimum" | "exclusiveMinimum" if !is_literal => -1.0,
                "maximum" | "exclusiveMaximum" if !is_literal => 1.0,
                _ => 0.0,
            };
            if value.as_f64().is_some_and(|bound| sign * bound > WIDEST_BOUND) {
                *value = (sign * WIDEST_BOUND).into();
            }
            narrow(value, is_literal || key == "const" || key == "enum")
        }),
        _ if value.as_f64().is_some_and(|number| number <= i64::MIN as f64) => {
            Err(refusal(format!("the number {value} is too far below zero")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn wide_bounds_are_narrowed_and_the_lowest_integer_is_refused() {
        let wide = json!({ "items": { "minimum": i64::MIN, "maximum": i64::MAX }, "const": { "maximum": i64::MAX } });
        let mut expected = wide.clone();
        expected["items"] = json!({ "minimum": -WIDEST_BOUND, "maximum": WIDEST_BOUND });
        let lark = |schema: &Value| format!("start: \"%json\" a b\na: %json {schema}\nb: %json {{ }}\n");
        assert_eq!((in_schema(&wide).unwrap(), in_lark(&lark(&wide)).unwrap()), (expected.clone(), lark(&expected)));
        for fatal in [json!({ "enum": [i64::MIN] }), json!({ "minimum": -1e30, "maximum": -1e19 })] {
            assert!(in_schema(&fatal).is_err() && in_lark(&lark(&fatal)).is_err());
        }
    }
}
