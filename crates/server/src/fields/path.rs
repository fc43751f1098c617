//! The files that a request names.

use std::path::Path;

use serde::Deserialize;

/// Each name may cost system calls, and an editor's ring holds 16.
pub(crate) const MAX_FILES: usize = 1024;
/// Linux takes no longer path.
const MAX_PATH_BYTES: usize = 4096;
/// Each folder on the way is looked up by its whole path.
const MAX_PATH_COMPONENTS: usize = 64;

/// A path that a file could have.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct SentPath(pub String);

impl TryFrom<String> for SentPath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        if path.len() > MAX_PATH_BYTES || Path::new(&path).components().count() > MAX_PATH_COMPONENTS {
            return Err(format!("a path may have {MAX_PATH_BYTES} bytes and {MAX_PATH_COMPONENTS} components at most"));
        }
        Ok(Self(path))
    }
}
