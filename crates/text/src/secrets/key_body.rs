//! A private key whose first line is cut off, as by `tail`, is known only by its last.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::found::Secret;
use super::words::pattern;

static LAST_LINE: LazyLock<Regex> = LazyLock::new(|| pattern("-----END[ A-Z0-9]*PRIVATE KEY"));
/// All lines of the body but its last have at least so many characters of base64.
const LINE_BYTES: usize = 64;

/// The start of the first such body. Its lines may have anything in front of them.
pub(super) fn find(text: &[u8]) -> Option<Secret<'static>> {
    let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let line_start = |end: usize| memchr::memrchr(b'\n', &text[..end]).map_or(0, |newline| newline + 1);
    LAST_LINE.find_iter(text).find_map(|last_line| {
        let (mut next_line, mut start) = (line_start(last_line.start()), None);
        for lines_seen in 0.. {
            let end = text[..next_line].trim_ascii_end().len();
            let length = text[..end].iter().rev().take_while(is_base64).count();
            if length >= LINE_BYTES {
                start = Some(end - length);
            } else if lines_seen > 0 {
                break;
            }
            next_line = line_start(end);
        }
        Some(Secret { start: start?, rule: "private-key" })
    })
}
