//! A batch's input files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use skipfill_text::{decode_file, read_file};

use crate::Error;

/// A path as a template's prompt writes it, so that `./a` and `a` share their stored answer.
pub fn prompt_path(path: &Path) -> PathBuf {
    path.components().filter(|component| *component != Component::CurDir).collect()
}

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = fs::File::open(path).and_then(read_file).map_err(|error| Error::file("read", path, error))?;
    decode_file(&bytes).map_err(|error| Error::file("read", path, error))
}
