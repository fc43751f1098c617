//! transformers' `tojson` filter, which is Python's `json.dumps`. Jinja's own escapes HTML, and models were not
//! trained on that.

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, State};
use serde_json::Value;

use super::sentinels::{GUARD, TAG};
use crate::sandbox::BYTES_PER_FUEL;

pub(super) fn tojson(state: &State, value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let invalid = |detail: String| Error::new(ErrorKind::InvalidOperation, format!("tojson: {detail}"));
    let indent = options.get::<Option<u8>>("indent")?.map(usize::from);
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(separators) => separators.try_into().map_err(|_| invalid("separators must be a pair".to_owned()))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned),
    };
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    let sort_keys = options.get::<Option<bool>>("sort_keys")? == Some(true);
    options.assert_all_used()?;

    let mut value = serde_json::to_value(value).map_err(|error| invalid(error.to_string()))?;
    if let Some(indent) = indent {
        // Deep data is mostly indentation, which must be paid for before it is written.
        state.consume_fuel((indent * indentations(&value, 0) / BYTES_PER_FUEL) as u64)?;
    }
    if sort_keys {
        value.sort_all_objects();
    }
    Ok(Writer { indent, comma: &comma, colon: &colon, ensure_ascii, text: String::new() }.finish(&value))
}

/// The sum of the depths of the lines that `value` is written in.
fn indentations(value: &Value, depth: usize) -> usize {
    let items = value.as_array().into_iter().flatten();
    let inner = items.chain(value.as_object().into_iter().flat_map(|entries| entries.values()));
    2 * depth + inner.map(|item| indentations(item, depth + 1)).sum::<usize>()
}

/// The filter with no options.
pub(super) fn dumps(value: &Value) -> String {
    Writer { indent: None, comma: ", ", colon: ": ", ensure_ascii: false, text: String::new() }.finish(value)
}

struct Writer<'a> {
    indent: Option<usize>,
    comma: &'a str,
    colon: &'a str,
    ensure_ascii: bool,
    text: String,
}

impl Writer<'_> {
    fn finish(mut self, value: &Value) -> String {
        self.value(value, 0);
        self.text
    }

    fn value(&mut self, value: &Value, depth: usize) {
        match value {
            Value::Array(items) => self.enclose('[', items.iter().map(|item| (None, item)), ']', depth),
            Value::Object(entries) => {
                self.enclose('{', entries.iter().map(|(key, item)| (Some(key), item)), '}', depth)
            }
            Value::String(text) => self.string(text),
            Value::Number(number) if number.is_f64() => self.text.extend(number.as_f64().map(float)),
            _ => self.text += &value.to_string(),
        }
    }

    fn enclose<'v>(
        &mut self,
        open: char,
        items: impl ExactSizeIterator<Item = (Option<&'v String>, &'v Value)>,
        close: char,
        depth: usize,
    ) {
        let count = items.len();
        self.text.push(open);
        for (index, (key, item)) in items.enumerate() {
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.string(key);
                self.text += self.colon;
            }
            self.value(item, depth + 1);
            if index + 1 < count { self.text += self.comma } else { self.new_line(depth) }
        }
        self.text.push(close);
    }

    fn new_line(&mut self, depth: usize) {
        self.text.extend(self.indent.map(|width| format!("\n{}", " ".repeat(width * depth))));
    }

    fn string(&mut self, text: &str) {
        for character in Value::from(text).to_string().chars() {
            // Escaped, a guard or a tag would not be found again.
            if !self.ensure_ascii || character <= '~' || [GUARD, TAG].contains(&character) {
                self.text.push(character);
            } else {
                self.text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
        }
    }
}

/// Python turns to an exponent where Rust's `Debug` does, but gives it a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
