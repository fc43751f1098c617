//! Tells one editor's requests from another's, though the protocol names no client.

use xxhash_rust::xxh3::xxh3_64;

use super::lines::Lines;

/// What a request gives away about the editor that sent it.
pub(super) enum Sender {
    /// When it picked each chunk. Another editor that picks the same chunk does so at another time.
    Timed(Vec<u64>),
    /// The text around its cursor, if it gives no times.
    Untimed { window: u64, lines: Lines },
}

impl Sender {
    pub fn new(chunk_times: &[&str], before: &str, after: &str) -> Self {
        if chunk_times.is_empty() {
            let window = [before, after].concat();
            return Self::Untimed { window: xxh3_64(window.as_bytes()), lines: Lines::of(&window) };
        }
        let mut times: Vec<u64> = chunk_times.iter().map(|time| xxh3_64(time.as_bytes())).collect();
        times.sort_unstable();
        Self::Timed(times)
    }

    pub fn may_be(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Timed(times), Self::Timed(others)) => times.iter().any(|time| others.binary_search(time).is_ok()),
            // A short text may have no line that `Lines` counts.
            (Self::Untimed { window, lines }, Self::Untimed { window: other_window, lines: other_lines }) => {
                window == other_window || lines.resembles(other_lines)
            }
            _ => false,
        }
    }
}
