//! Typing that is made up from a repository's files.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::Source;
use crate::Window;

/// Lines that are typed in one file before the next is opened.
const LINES_PER_FILE: usize = 8;
/// How far the cursor moves between two of them, at most.
const JUMP_LINES: usize = 30;
/// Characters between two requests, at most.
const BURST: usize = 12;

/// Deletes a line and types it again in bursts, then moves to a line nearby, and in time to another file. Equal
/// sources give equal typing. Each source must have a line that is not blank.
pub(super) fn simulate(sources: &[Source], requests: usize) -> Vec<Window> {
    let (mut random, mut windows) = (StdRng::seed_from_u64(0), Vec::new());
    while let Some(source) = sources.choose(&mut random).filter(|_| windows.len() < requests) {
        let lines: Vec<&str> = source.text.split('\n').collect();
        let written: Vec<usize> = (0..lines.len()).filter(|&line| !lines[line].trim().is_empty()).collect();
        let mut line_index = random.random_range(written.len() / 2..written.len());
        for _ in 0..LINES_PER_FILE {
            let (above, line) = (&lines[..written[line_index]], lines[written[line_index]]);
            let start: usize = above.iter().map(|line| line.chars().count() + 1).sum();
            let end = start + line.chars().count();
            let mut cursor = end - line.trim_start().chars().count();
            while cursor < end {
                cursor = end.min(cursor + random.random_range(1..=BURST));
                let mut text: Vec<char> = source.text.chars().collect();
                text.drain(cursor..end);
                windows.push(Window::around(&text, cursor));
            }
            line_index = random
                .random_range(line_index.saturating_sub(JUMP_LINES)..written.len().min(line_index + JUMP_LINES + 1));
        }
    }
    windows.truncate(requests);
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_window_is_the_file_without_the_rest_of_one_line() {
        let text = "fn größe() {\n\n    let größe = \"ein längerer Text, der geschrieben wird\";\n}";
        let windows = simulate(&[Source { path: "a.rs".to_owned(), text: text.to_owned() }], 100);
        assert_eq!(windows.len(), 100);
        for Window { before, after } in &windows {
            let rest = text.strip_prefix(before).unwrap();
            assert_eq!(format!("{}\n", &rest[rest.find('\n').unwrap_or(rest.len())..]), *after);
        }
        assert!(windows.iter().any(|window| !text[window.before.len()..].starts_with('\n')));
    }
}
