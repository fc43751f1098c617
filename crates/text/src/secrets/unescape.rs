//! Agents send a file's text inside JSON strings, often several deep, or inside XML, and a command's output with its
//! colours.

use memchr::memchr3;

const ESCAPE: u8 = 0x1b;
const ENTITIES: [(&str, char); 8] = [
    ("&quot;", '"'),
    ("&#34;", '"'),
    ("&apos;", '\''),
    ("&#39;", '\''),
    ("&#x27;", '\''),
    ("&lt;", '<'),
    ("&gt;", '>'),
    ("&amp;", '&'),
];

/// A text with its escapes resolved and its colour codes removed.
pub(super) struct Unescaped {
    pub text: Vec<u8>,
    /// Where each stretch that is the same in both texts begins.
    stretches: Vec<Stretch>,
}

#[derive(Clone, Copy, Default)]
struct Stretch {
    unescaped: usize,
    original: usize,
}

impl Unescaped {
    pub fn new(original: &[u8]) -> Self {
        let (mut text, mut stretches) = (Vec::with_capacity(original.len()), vec![Stretch::default()]);
        let mut rest = original;
        while let Some(start) = memchr3(b'\\', b'&', ESCAPE, rest) {
            let (character, length) = escape(&rest[start..]);
            let end = start + length;
            let Some(character) = character else {
                text.extend_from_slice(&rest[..end]);
                rest = &rest[end..];
                continue;
            };
            text.extend_from_slice(&rest[..start]);
            rest = &rest[end..];
            match colour_code(rest).filter(|_| character == char::from(ESCAPE)) {
                Some(length) => rest = &rest[length..],
                None => text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
            stretches.push(Stretch { unescaped: text.len(), original: original.len() - rest.len() });
        }
        text.extend_from_slice(rest);
        Self { text, stretches }
    }

    pub fn differs(&self) -> bool {
        self.stretches.len() > 1
    }

    /// Where the byte at `offset` came from.
    pub fn to_original(&self, offset: usize) -> usize {
        let stretch = self.stretches[self.stretches.partition_point(|stretch| stretch.unescaped <= offset) - 1];
        stretch.original + offset - stretch.unescaped
    }

    /// Where the original's byte at `offset` went.
    pub fn to_unescaped(&self, offset: usize) -> usize {
        let next = self.stretches.partition_point(|stretch| stretch.original <= offset);
        let (stretch, next) = (self.stretches[next - 1], self.stretches.get(next));
        (stretch.unescaped + offset - stretch.original).min(next.map_or(self.text.len(), |next| next.unescaped))
    }
}

/// The character that the start of `text` stands for, if any, and how many bytes that takes. Each level of JSON doubles
/// the backslashes, so any number of them counts as one.
fn escape(text: &[u8]) -> (Option<char>, usize) {
    let backslashes = text.iter().take_while(|&&byte| byte == b'\\').count();
    let unicode = |digits: &[u8]| {
        let code =
            digits.get(..4)?.iter().try_fold(0, |code, &digit| Some(code * 16 + char::from(digit).to_digit(16)?));
        Some(char::from_u32(code?).unwrap_or(char::REPLACEMENT_CHARACTER))
    };
    match text[backslashes..] {
        [ESCAPE, ..] if backslashes == 0 => (Some(ESCAPE.into()), 1),
        _ if backslashes == 0 => match ENTITIES.iter().find(|(name, _)| text.starts_with(name.as_bytes())) {
            Some(&(name, character)) => (Some(character), name.len()),
            None => (None, 1),
        },
        [b'n', ..] => (Some('\n'), backslashes + 1),
        [b'r', ..] => (Some('\r'), backslashes + 1),
        [b't', ..] => (Some('\t'), backslashes + 1),
        [byte @ (b'"' | b'\'' | b'/'), ..] => (Some(byte.into()), backslashes + 1),
        [b'u', ref digits @ ..] if let Some(character) = unicode(digits) => (Some(character), backslashes + 5),
        _ => (None, backslashes),
    }
}

/// The length of the `[01;31m` or `[K` that `text` begins with.
fn colour_code(text: &[u8]) -> Option<usize> {
    let numbers = text.strip_prefix(b"[")?.iter().take_while(|&&byte| byte.is_ascii_digit() || byte == b';').count();
    matches!(text.get(numbers + 1), Some(b'm' | b'K')).then_some(numbers + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_of_any_depth_are_resolved_and_offsets_map_both_ways() {
        let original = b"a\\nb\\\\\\\"c\\u2192d\x1b[1;31me\\u001b[Kf\\qg\\u12";
        let unescaped = Unescaped::new(original);
        assert_eq!(unescaped.text, "a\nb\"c\u{2192}def\\qg\\u12".as_bytes());
        for letter in *b"acdefg" {
            let offset = unescaped.text.iter().position(|&byte| byte == letter).unwrap();
            assert_eq!(original[unescaped.to_original(offset)], letter);
            assert_eq!(unescaped.to_unescaped(unescaped.to_original(offset)), offset);
        }
        assert!((0..=original.len()).map(|offset| unescaped.to_unescaped(offset)).is_sorted());
    }
}
