//! The state of an editor.

use std::path::PathBuf;

/// What the editor has besides the current file. Paths are absolute, or relative to the repository's root; those that
/// are ignored, private or outside it are passed over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Editor {
    /// The open files, in any order.
    pub open: Vec<PathBuf>,
    /// The recently edited files, the latest first.
    pub edited: Vec<PathBuf>,
}
