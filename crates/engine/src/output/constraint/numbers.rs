//! Keeps a schema's numbers within what llguidance can take. It negates bounds as 64-bit integers, and on the lowest
//! of those it recurses until the process ends. And it may visit every remainder of a `multipleOf` before its own
//! limits apply.

use serde_json::{Deserializer, Value};

use crate::error::{Error, grammar_error};

/// Schemas made from a 64-bit type have its whole range as bounds. What lies within a narrower one is valid under them.
const WIDEST_BOUND: f64 = ((1_u64 << 53) - 1) as f64;
/// So many remainders take under a second.
const MAX_REMAINDERS: u64 = 100_000;
const EMBEDDED: &str = "%json";

/// The schema with its bounds narrowed, or a refusal of a number that cannot be.
pub(super) fn in_schema(schema: &Value) -> Result<Value, Error> {
    if remainders(schema) > MAX_REMAINDERS {
        return Err(grammar_error(format!(
            "the digits of its multipleOf values have no common multiple up to {MAX_REMAINDERS}"
        )));
    }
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
            Err(grammar_error(format!("the number {value} is too far below zero")))
        }
        _ => Ok(()),
    }
}

/// The least common multiple of every `multipleOf` without its decimal point, since `allOf` and `$ref` can join any.
fn remainders(value: &Value) -> u64 {
    let own = value["multipleOf"].as_f64().map(|step| step.abs().to_string().replace('.', "").parse());
    let items = value.as_array().into_iter().flatten();
    let inner = items.chain(value.as_object().into_iter().flat_map(|entries| entries.values())).map(remainders);
    inner.fold(own.map_or(1, |digits| digits.unwrap_or(u64::MAX)).max(1), |multiple, next| {
        let (mut divisor, mut rest) = (multiple, next);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        (multiple / divisor).saturating_mul(next)
    })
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

    #[test]
    fn steps_with_too_many_remainders_are_refused_alone_or_together() {
        let is_taken = |steps: &[f64]| {
            let parts: Value = steps.iter().map(|step| json!({ "multipleOf": step })).collect();
            in_schema(&json!({ "allOf": parts })).is_ok()
        };
        let steps: [&[f64]; 5] = [&[1e-9, 0.25, 1000.0, 64.0], &[0.0], &[1e9], &[1e300], &[997.0, 9.91]];
        assert_eq!(steps.map(is_taken), [true, true, false, false, false]);
    }
}
