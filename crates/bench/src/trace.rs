//! Recorded typing, in the format of <https://github.com/josephg/editing-traces>.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use flate2::read::GzDecoder;
use serde::Deserialize;
use skipfill_text::decode_file;

/// Unpacked, this holds over a million keystrokes.
const MAX_BYTES: u64 = 100_000_000;
/// What llama.vim sends above the cursor's line, and below it.
const LINES_ABOVE: usize = 256;
const LINES_BELOW: usize = 64;

/// The text around a cursor, as an editor sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// Up to 256 lines, and the cursor's line so far.
    pub before: String,
    /// The rest of that line, and up to 64 more.
    pub after: String,
}

impl Window {
    pub(crate) fn around(text: &[char], cursor: usize) -> Self {
        let start = (0..cursor).rev().filter(|&at| text[at] == '\n').nth(LINES_ABOVE).map_or(0, |at| at + 1);
        let end = (cursor..text.len()).filter(|&at| text[at] == '\n').nth(LINES_BELOW).unwrap_or(text.len());
        Self { before: text[start..cursor].iter().collect(), after: text[cursor..end].iter().chain(&['\n']).collect() }
    }
}

/// The edits that made a document.
#[derive(Debug, Deserialize)]
pub struct Trace {
    #[serde(default, rename = "startContent")]
    start: String,
    #[serde(rename = "txns")]
    edits: Vec<Edit>,
}

#[derive(Debug, Deserialize)]
struct Edit {
    time: String,
    /// Position and count deleted, in characters, and the text inserted.
    patches: Vec<(usize, usize, String)>,
}

impl Trace {
    /// Reads a `.json` or a `.json.gz` file.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let file = File::open(path)?;
            let is_packed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
            let source: Box<dyn Read> = if is_packed { Box::new(GzDecoder::new(file)) } else { Box::new(file) };
            let mut bytes = Vec::new();
            let length = source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(length as u64 <= MAX_BYTES, "it is over the limit of {} MB", MAX_BYTES / 1_000_000);
            let trace: Self = serde_json::from_str(&decode_file(&bytes)?)?;
            trace.check()?;
            Ok(trace)
        };
        read().map_err(|error: anyhow::Error| anyhow!("cannot read the trace {}: {error}", path.display()))
    }

    fn check(&self) -> Result<()> {
        let mut length = self.start.chars().count();
        for (at, deleted, inserted) in self.edits.iter().flat_map(|edit| &edit.patches) {
            ensure!(at.saturating_add(*deleted) <= length, "an edit at {at} reaches past the document's end");
            length = length - deleted + inserted.chars().count();
        }
        Ok(())
    }

    /// One request at the last edit of each recorded time, but for the first `skip`.
    pub fn windows(&self, skip: usize) -> impl Iterator<Item = Window> {
        let (mut text, mut cursor) = (Vec::from_iter(self.start.chars()), 0);
        let moments = self.edits.chunk_by(|left, right| left.time == right.time);
        moments.enumerate().filter_map(move |(index, edits)| {
            for (at, deleted, inserted) in edits.iter().flat_map(|edit| &edit.patches) {
                text.splice(*at..at + deleted, inserted.chars());
                cursor = at + inserted.chars().count();
            }
            (index >= skip).then(|| Window::around(&text, cursor))
        })
    }
}
