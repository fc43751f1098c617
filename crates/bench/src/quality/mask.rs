//! Picks parts of real lines to hide.

use std::collections::BTreeMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Shorter lines are mostly punctuation, and longer ones data.
const LINE_BYTES: Range<usize> = 12..160;
const COMMENT_STARTS: [&str; 5] = ["//", "/*", "* ", "# ", "\"\"\""];
const MAX_TYPED_LINES: u64 = 8;

/// A hidden part of a line. Offsets are bytes in its file's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mask {
    pub path: String,
    pub hidden: Range<usize>,
    /// The text from here to the mask counts as just typed.
    pub typed_from: usize,
}

/// Up to `count` masks, sorted by path and offset. Each distinct line of code in `files` is as likely as any other.
pub(super) fn draw(files: impl Iterator<Item = (String, String)>, count: usize, seed: u64) -> Vec<Mask> {
    let mut lowest = BTreeMap::new();
    for (path, text) in files {
        let mut start = 0;
        for line in text.split_inclusive('\n') {
            let code = line.trim();
            if LINE_BYTES.contains(&code.len()) && !COMMENT_STARTS.iter().any(|comment| code.starts_with(comment)) {
                let (draw, from) =
                    (xxh3_64_with_seed(code.as_bytes(), seed), start + line.len() - line.trim_start().len());
                if lowest.len() < count || lowest.last_key_value().is_some_and(|(&highest, _)| draw < highest) {
                    lowest.entry(draw).or_insert_with(|| Mask::new(&path, &text, from..from + code.len(), draw));
                }
                if lowest.len() > count {
                    lowest.pop_last();
                }
            }
            start += line.len();
        }
    }
    let mut masks: Vec<Mask> = lowest.into_values().collect();
    masks.sort_by_key(|mask| (mask.path.clone(), mask.hidden.start));
    masks
}

impl Mask {
    /// Hides `code` from any of its characters on, since people pause inside words too: to its end, or for half of the
    /// masks that begin inside brackets to the closing one, as an editor that pairs them would leave it.
    fn new(path: &str, text: &str, code: Range<usize>, draw: u64) -> Self {
        let choose = |question: u64, among: u64| (xxh3_64_with_seed(&draw.to_le_bytes(), question) % among) as usize;
        let start = text.floor_char_boundary(code.start + choose(0, code.len() as u64));
        let closer = closing_bracket(&text[start..code.end]).filter(|&at| at > 0 && choose(1, 2) == 0);
        let line_starts = text[..start].rmatch_indices('\n').map(|(at, _)| at + 1);
        let typed_from = line_starts.chain([0]).take(1 + choose(2, MAX_TYPED_LINES + 1)).last().unwrap_or(0);
        Self { path: path.to_owned(), hidden: start..closer.map_or(code.end, |at| start + at), typed_from }
    }
}

/// The offset of the first closing bracket whose opening bracket is not in `text`.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.bytes().position(|byte| {
        depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
        depth < 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_are_repeatable_parts_of_distinct_lines_of_code() {
        let line =
            |number| format!("    let é{number} = call(inner({number}), other);\n// a comment on {number}\n}}\n");
        let text: String = (0..200).chain(0..200).map(line).collect();
        let drawn = |count, seed| draw([("a.rs".to_owned(), text.clone())].into_iter(), count, seed);
        assert_eq!((drawn(50, 0).len(), drawn(500, 0).len(), drawn(0, 0).len()), (50, 200, 0));
        assert_eq!(drawn(50, 0), drawn(50, 0));
        assert_ne!(drawn(50, 0), drawn(50, 1));

        let mut follows = std::collections::BTreeSet::new();
        for Mask { hidden, typed_from, .. } in drawn(200, 0) {
            let (before, after) = (&text[..hidden.start], &text[hidden.end..]);
            assert!(!hidden.is_empty() && !text[hidden.clone()].contains('\n'));
            assert!(before.rsplit('\n').next().unwrap().starts_with("    "));
            assert!(
                before[typed_from..].matches('\n').count() <= 8
                    && (typed_from == 0 || text[..typed_from].ends_with('\n'))
            );
            follows.insert(after.lines().next().unwrap());
        }
        assert_eq!(Vec::from_iter(follows), ["", "), other);", ");"]);
    }
}
