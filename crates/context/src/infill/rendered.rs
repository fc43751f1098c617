//! Takes apart a prompt that an editor has rendered in Qwen's fill-in-the-middle format.

use crate::{Cursor, File};

const PREFIX: &str = "<|fim_prefix|>";
const SUFFIX: &str = "<|fim_suffix|>";
const MIDDLE: &str = "<|fim_middle|>";
const REPOSITORY: &str = "<|repo_name|>";
const FILE: &str = "<|file_sep|>";

/// The parts of a prompt that an editor rendered itself, as Continue, Zed and Tabby do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendered<'a> {
    /// The prompt's prefix and suffix.
    pub cursor: Cursor<'a>,
    /// The heading of the cursor's file. Continue shortens it, so it may not be a path.
    pub name: Option<&'a str>,
    /// The other files, by path. Continue shuffles them for each request, so their order is not kept.
    pub chunks: Vec<File<'a>>,
}

impl<'a> Rendered<'a> {
    /// `None` if the prompt has another format, or if marker text in it leaves the cursor's place in doubt.
    pub fn parse(prompt: &'a str) -> Option<Self> {
        let (start, after) = prompt.strip_suffix(MIDDLE)?.split_once(SUFFIX)?;
        if after.contains(SUFFIX) {
            return None;
        }
        let (head, before) = start.split_once(PREFIX).unwrap_or_else(|| ("", without_clipped_marker(start)));
        let mut sections = head.split(FILE);
        if sections.next().is_some_and(|opening| !opening.is_empty() && !is_repository_line(opening)) {
            return None;
        }
        let mut chunks: Vec<File> = sections.map(file).collect();
        let name = match chunks.pop() {
            Some(current) if current.text.is_empty() => Some(current.path).filter(|name| !name.is_empty()),
            Some(_) => return None,
            None => None,
        };
        // Continue sends the lines that were just edited as a chunk, which would change with every keystroke.
        chunks.retain(|chunk| Some(chunk.path) != name);
        chunks.sort_unstable_by_key(|chunk| (chunk.path, chunk.text));
        // Of two cuts of one text, the longer is enough.
        chunks.dedup_by(|longer, kept| {
            let is_same = longer.path == kept.path && longer.text.starts_with(kept.text.trim_end());
            kept.text = if is_same { longer.text } else { kept.text };
            is_same
        });
        Some(Self { cursor: Cursor::between(before, after), name, chunks })
    }
}

/// Tabby keeps only the last 1,536 bytes of its prompt, which can cut off all or part of the first marker.
fn without_clipped_marker(text: &str) -> &str {
    (1..PREFIX.len() - 1).find_map(|cut| text.strip_prefix(&PREFIX[cut..])).unwrap_or(text)
}

fn is_repository_line(text: &str) -> bool {
    text.starts_with(REPOSITORY) && text.lines().count() == 1
}

fn file(section: &str) -> File<'_> {
    let (path, text) = section.split_once('\n').unwrap_or((section, ""));
    File { path: path.trim_end(), text }
}
