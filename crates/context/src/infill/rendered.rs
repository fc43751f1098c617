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
    /// Whether the prompt asks to fill in the middle, even if it cannot be taken apart.
    pub fn asks_for_middle(prompt: &str) -> bool {
        prompt.ends_with(MIDDLE)
    }

    /// `None` if the prompt has another format, or if marker text in it leaves the cursor's place in doubt.
    pub fn parse(prompt: &'a str) -> Option<Self> {
        let body = prompt.strip_suffix(MIDDLE)?;
        let cursor_start = body.match_indices(PREFIX).map(|(at, _)| at).find(|&at| may_precede_cursor(&body[..at]));
        let (head, window) = match cursor_start {
            Some(at) => (&body[..at], &body[at + PREFIX.len()..]),
            None if body.contains(PREFIX) => return None,
            None => ("", without_clipped_marker(body)),
        };
        let (before, after) = window.split_once(SUFFIX).filter(|(_, after)| !after.contains(SUFFIX))?;
        let starts: Vec<usize> = headings(head).chain([head.len()]).collect();
        if starts[0] > 0 && !is_repository_line(&head[..starts[0]]) {
            return None;
        }
        let mut chunks: Vec<File> = starts.windows(2).map(|ends| file(&head[ends[0] + FILE.len()..ends[1]])).collect();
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

/// Whether `head` ends where the cursor's file can begin. A prefix marker anywhere else is some file's text.
fn may_precede_cursor(head: &str) -> bool {
    // Looking no further back than this keeps a prompt full of markers from taking quadratic time.
    const LONGEST_LINE: usize = 8192;
    let tail = &head[head.floor_char_boundary(head.len().saturating_sub(LONGEST_LINE))..];
    let line = tail.split_inclusive('\n').next_back().unwrap_or_default();
    let is_heading = line == FILE || line.ends_with('\n') && headings(line).next().is_some();
    head.is_empty() || is_heading || line.len() == head.len() && is_repository_line(line)
}

/// Where the files begin. Within a line, a separator is a file's own text unless only a path follows it.
fn headings(text: &str) -> impl Iterator<Item = usize> {
    let is_in_path = |letter: char| letter.is_alphanumeric() || "./\\:_-@+ ".contains(letter);
    text.match_indices(FILE).map(|(at, _)| at).filter(move |&at| {
        at == 0
            || text[..at].ends_with('\n')
            || text[at + FILE.len()..].trim_start_matches(is_in_path).starts_with('\n')
    })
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
