//! Looks at JSON text without parsing it.

use std::borrow::Cow;

/// Follows how deeply JSON is nested, a byte at a time. Brackets inside strings do not count.
#[derive(Clone, Copy, Debug, Default)]
pub struct JsonNesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl JsonNesting {
    /// The deepest JSON that a request may hold. Templates and schemas are walked by recursion.
    pub const MAX_DEPTH: usize = 64;

    /// Takes the next byte, and returns how many brackets are open after it.
    #[inline]
    pub fn push(&mut self, byte: u8) -> usize {
        match (self.is_in_string, byte) {
            (true, _) if self.is_escaped => self.is_escaped = false,
            (true, b'\\') => self.is_escaped = true,
            (_, b'"') => self.is_in_string = !self.is_in_string,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.depth
    }

    /// Whether the next byte is inside a string.
    pub fn is_in_string(&self) -> bool {
        self.is_in_string
    }

    /// Whether `json` is nested deeper than [`MAX_DEPTH`](Self::MAX_DEPTH).
    pub fn is_too_deep(json: &str) -> bool {
        // Counting brackets is many times faster than following them, and nearly always settles it.
        let brackets = || memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(Self::MAX_DEPTH);
        let mut nesting = Self::default();
        !json.starts_with('"') && brackets().is_some() && json.bytes().any(|byte| nesting.push(byte) > Self::MAX_DEPTH)
    }
}

/// Replaces each escape of half a surrogate pair, such as `\ud83d`, with `\ufffd`. JavaScript writes one when it cuts
/// a string in the middle of an emoji, and a Rust string cannot hold it.
pub fn replace_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    const ESCAPE_BYTES: usize = r"\u0000".len();
    let code_unit = |at: usize| {
        let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut repaired, mut next_escape) = (Cow::from(json), 0);
    for at in memchr::memchr_iter(b'\\', json) {
        if at < next_escape {
            continue;
        }
        // The second backslash of `\\` begins no escape.
        next_escape = at + 2;
        match code_unit(at) {
            Some(0xD800..0xDC00) if matches!(code_unit(at + ESCAPE_BYTES), Some(0xDC00..0xE000)) => {
                next_escape = at + 2 * ESCAPE_BYTES;
            }
            Some(0xD800..0xE000) => repaired.to_mut()[at..at + ESCAPE_BYTES].copy_from_slice(br"\ufffd"),
            _ => {}
        }
    }
    repaired
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_a_pair_is_replaced() {
        for (json, expected) in [
            (r#""a\ud83d""#, "a\u{FFFD}"),
            (r#""\uDE00\ud83d\ud83d\ude00\ud83d\n""#, "\u{FFFD}\u{FFFD}😀\u{FFFD}\n"),
            (r#""\\ud83d\\\ud83d\u00e9""#, "\\ud83d\\\u{FFFD}é"),
        ] {
            assert_eq!(serde_json::from_slice::<String>(&replace_lone_surrogates(json.as_bytes())).unwrap(), expected);
        }
    }
}
