//! What reports call a model. Caches name their files by hash, which tells a reader nothing.

use std::{ffi::OsStr, path::Path};

use skipfill_text::one_line;

use super::{foreign::ollama, repository::CachedRepository};
use crate::{checkpoint::gguf, error::Error};

/// A model's name, or the last part of its path: the rest would tell a client about the user's folders. For a path that
/// ends in a hash, it is the name that its cache has for it.
pub fn display_name(name: &OsStr) -> String {
    let path = Path::new(name);
    name_behind_hash(path)
        .unwrap_or_else(|| path.file_name().filter(|_| path.exists()).unwrap_or(name).display().to_string())
}

/// Names the model in an error that is about a blob.
pub fn with_model_name(error: Error) -> Error {
    match error {
        Error::File { path, problem } if is_blob(&path) => {
            Error::File { path: name_behind_hash(&path).map_or(path, Into::into), problem }
        }
        error => error,
    }
}

pub(super) fn is_blob(path: &Path) -> bool {
    ends_in_hash(path) && path.is_file()
}

fn ends_in_hash(path: &Path) -> bool {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default().trim_start_matches("sha256-");
    name.len() >= 40 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn name_behind_hash(path: &Path) -> Option<String> {
    let path = std::path::absolute(path).ok().filter(|path| ends_in_hash(path) && path.exists())?;
    let name = match CachedRepository::at(path.parent()?.parent().unwrap_or(&path)) {
        Some(repository) if path.is_dir() => Some(repository.model_name(None)),
        Some(repository) => repository.name_of_blob(path.file_name()?),
        None => ollama::name_of_blob(&path),
    };
    name.or_else(|| gguf::model_name(&path).filter(|name| !name.is_empty())).map(one_line)
}
