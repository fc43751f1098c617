//! Measures JSON before it is parsed.

use skipfill_text::JsonNesting;

use crate::failure::Failure;

/// In one field. A few bytes of JSON may become hundreds once they are parsed.
const MAX_VALUES: usize = 1 << 18;

/// Refuses a field whose JSON `texts` hold too many values together.
pub(crate) fn limit_values<'a>(name: &'static str, texts: impl Iterator<Item = &'a str>) -> Result<(), Failure> {
    // With commas as opening brackets and no closing ones, the depth at the end counts the values.
    let flatten = |byte| match byte {
        b',' => b'[',
        b']' | b'}' => b' ',
        byte => byte,
    };
    let count = |json: &str| {
        // Marks in strings make this count too high, but it is many times faster and nearly always settles it.
        let (marks, mut nesting) = (memchr::memchr3_iter(b',', b'[', b'{', json.as_bytes()), JsonNesting::default());
        match marks.count() {
            marks if marks <= MAX_VALUES => marks,
            _ => json.bytes().fold(0, |_, byte| nesting.push(flatten(byte))),
        }
    };
    if texts.map(count).sum::<usize>() > MAX_VALUES {
        return Err(Failure::field(name, format!("holds more than {MAX_VALUES} JSON values")));
    }
    Ok(())
}
