//! The text of an open buffer, and positions in it.

use std::ops;

use crate::protocol::{Change, Encoding, Position};

pub(crate) struct Document {
    text: String,
    /// So a keystroke does not count the lines above it.
    line_starts: Vec<usize>,
    /// A CR alone ends lines only in a text without LF. Elsewhere Neovim and Helix count it as a character.
    line_end: char,
    encoding: Encoding,
}

impl Document {
    pub fn new(text: String, encoding: Encoding) -> Self {
        let line_end = if !text.contains('\n') && text.contains('\r') { '\r' } else { '\n' };
        let line_starts = [0].into_iter().chain(text.match_indices(line_end).map(|(at, _)| at + 1)).collect();
        Self { text, line_starts, line_end, encoding }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Gives the bytes that the new text takes.
    pub fn apply(&mut self, Change { range, text }: Change) -> ops::Range<usize> {
        let Some(range) = range else {
            *self = Self::new(text, self.encoding);
            return 0..self.text.len();
        };
        let (start, end) = (self.offset(range.start), self.offset(range.end));
        let (start, end) = (start.min(end), start.max(end));
        self.text.replace_range(start..end, &text);
        let [first, last] = [start, end].map(|offset| self.line_at(offset) + 1);
        for line_start in &mut self.line_starts[last..] {
            *line_start = *line_start - (end - start) + text.len();
        }
        self.line_starts.splice(first..last, text.match_indices(self.line_end).map(|(at, _)| start + at + 1));
        start..start + text.len()
    }

    /// The lines that come within `reach` bytes of `offset`.
    pub fn lines_around(&self, offset: usize, reach: usize) -> ops::Range<usize> {
        let end = self.line_starts.get(self.line_at(offset + reach) + 1).copied().unwrap_or(self.text.len());
        self.line_starts[self.line_at(offset.saturating_sub(reach))]..end
    }

    /// The byte at a position. One past the end of its line or of the text is at that end, and one inside a character
    /// is at its start.
    pub fn offset(&self, Position { line, character }: Position) -> usize {
        let Some(&start) = self.line_starts.get(line) else { return self.text.len() };
        let row = match self.line_starts.get(line + 1) {
            Some(&next) => self.text[start..next - 1].strip_suffix('\r').unwrap_or(&self.text[start..next - 1]),
            None => &self.text[start..],
        };
        let column = match self.encoding {
            Encoding::Utf8 => row.floor_char_boundary(character),
            Encoding::Utf16 => {
                let mut units = 0;
                let is_past = |letter: char| {
                    units += letter.len_utf16();
                    units > character
                };
                row.find(is_past).unwrap_or(row.len())
            }
        };
        start + column
    }

    pub fn position(&self, offset: usize) -> Position {
        let line = self.line_at(offset);
        let before = &self.text[self.line_starts[line]..offset];
        let character = match self.encoding {
            Encoding::Utf8 => before.len(),
            Encoding::Utf16 => before.encode_utf16().count(),
        };
        Position { line, character }
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset) - 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::protocol::Range;

    fn offset(text: &str, encoding: Encoding, line: usize, character: usize) -> usize {
        Document::new(text.to_owned(), encoding).offset(Position { line, character })
    }

    #[test]
    fn a_position_that_is_not_in_the_text_moves_to_the_nearest_before_it() {
        assert_eq!(
            [0, 1, 2, 3, 4, 99].map(|column| offset("é😀a\r\nb", Encoding::Utf16, 0, column)),
            [0, 2, 2, 6, 7, 7]
        );
        assert_eq!([1, 2, 5, 6, 99].map(|column| offset("é😀a\r\nb", Encoding::Utf8, 0, column)), [0, 2, 2, 6, 7]);
        assert_eq!(offset("a\nb", Encoding::Utf8, usize::MAX, 0), 3);
    }

    #[test]
    fn a_lone_cr_ends_lines_only_in_a_text_without_lf() {
        assert_eq!(["a\rb\rc", "a\rb\nc"].map(|text| offset(text, Encoding::Utf8, 1, 0)), [2, 4]);
    }

    fn pieces() -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(select(vec!["a", "é", "語", "😀", "\n", "\r\n"]), 0..8)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn edits_by_position_give_the_editors_text(
            mut text in pieces(),
            edits in prop::collection::vec((any::<[Index; 2]>(), pieces()), 1..12),
            encoding in select(vec![Encoding::Utf8, Encoding::Utf16]),
        ) {
            let mut document = Document::new(text.concat(), encoding);
            for (ends, inserted) in edits {
                let mut ends = ends.map(|end| end.index(text.len() + 1));
                ends.sort_unstable();
                let [start, end] = ends.map(|end| {
                    let before = text[..end].concat();
                    let row = before.rsplit('\n').next().unwrap();
                    let character = if let Encoding::Utf8 = encoding { row.len() } else { row.encode_utf16().count() };
                    let position = Position { line: before.matches('\n').count(), character };
                    assert_eq!(document.position(before.len()), position);
                    position
                });
                document.apply(Change { range: Some(Range { start, end }), text: inserted.concat() });
                text.splice(ends[0]..ends[1], inserted);
                prop_assert_eq!(document.text(), text.concat());
            }
        }
    }
}
