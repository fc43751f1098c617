//! A file's bytes to text.

use std::io::{self, Read};

use crate::Error;

/// Several times what the longest context holds.
pub const MAX_FILE_BYTES: u64 = 16_000_000;

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark. The mark is dropped and CRLF becomes LF, so a
/// file gives the same tokens however it was saved.
pub fn decode_file(bytes: &[u8]) -> Result<String, Error> {
    Ok(decode_file_with_line_ends(bytes)?.replace("\r\n", "\n"))
}

/// As [`decode_file`], but CRLF stays, for a caller that writes text to go into the file.
pub fn decode_file_with_line_ends(bytes: &[u8]) -> Result<String, Error> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(Error::NotText("it holds NUL bytes (binary, or UTF-16 without a byte order mark)".to_owned()));
    }
    if malformed {
        return Err(Error::NotText(format!("its bytes are not valid {}; save it as UTF-8", encoding.name())));
    }
    Ok(text.into_owned())
}

/// All of `source`, unless it has more than [`MAX_FILE_BYTES`].
pub fn read_file(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MB", MAX_FILE_BYTES / 1_000_000)));
    }
    Ok(bytes)
}
