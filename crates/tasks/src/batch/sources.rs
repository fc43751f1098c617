//! The files that a list of files and folders stands for.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use skipfill_context::repo::{RepoError, SkipReason};

use super::files::prompt_path;
use crate::Repo;

/// Files to work through.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Each file once: in the order given, and a folder's by path.
    pub files: Vec<PathBuf>,
    /// What the folders hold besides, other than hidden and ignored files.
    pub skipped: Vec<(PathBuf, SkipReason)>,
}

impl Sources {
    /// A folder stands for the files that would be indexed if it were a repository, of which those that `is_wanted`
    /// count. Any other path is taken as it is, and fails only when it is read.
    pub fn gather(paths: &[PathBuf], is_wanted: impl Fn(&Path) -> bool) -> Result<Self, RepoError> {
        let mut sources = Self::default();
        for path in paths {
            if !path.is_dir() {
                sources.files.push(prompt_path(path));
                continue;
            }
            let (folder, within) = (Repo::open(path)?, |file: &str| prompt_path(&path.join(file)));
            sources.files.extend(folder.files().iter().map(|file| within(file)).filter(|file| is_wanted(file)));
            let skipped = folder.skipped().into_iter().filter(|skipped| skipped.reason != SkipReason::Hidden);
            sources.skipped.extend(skipped.map(|skipped| (within(&skipped.path), skipped.reason)));
        }
        let mut seen = HashSet::new();
        sources.files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
        Ok(sources)
    }
}
