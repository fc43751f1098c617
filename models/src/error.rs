//! What can go wrong with a model, one line each.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use skipfill_text::one_line;

/// Why a model could not be found, downloaded or loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file is missing, damaged, or describes a model that is not supported.
    // An index of shards chooses the path, so it too may hold terminal escapes.
    #[error("{}: {problem}", path.to_string_lossy().replace(char::is_control, " "))]
    File {
        /// The file or folder at fault.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The model would not fit in memory.
    #[error(
        "the model needs {} of memory and {} is available: choose a smaller model or weight format",
        ByteSize(*needed).display().si(),
        ByteSize(*available).display().si()
    )]
    TooBig {
        /// Its [least bytes](crate::Checkpoint::least_bytes).
        needed: u64,
        /// Bytes free where the backend keeps weights.
        available: u64,
    },
    /// The name is no path, catalog name, hub id or model of another program.
    #[error("{name:?} is neither a name from `skipfill models` nor a hub id such as owner/name{}", hint(*suggestion))]
    UnknownName {
        /// The name as given.
        name: String,
        /// A catalog name that is spelt nearly the same.
        suggestion: Option<&'static str>,
    },
    /// The name is valid, but the model is not on disk, or only part of it is.
    #[error("{name} is not downloaded: `skipfill pull {name}` gets it")]
    NotDownloaded {
        /// The name as given.
        name: String,
    },
    /// The hub could not be reached, or did not give the model.
    #[error("cannot download {name}: {problem}")]
    Download {
        /// The name as given.
        name: String,
        /// What went wrong.
        problem: String,
    },
    /// The name is valid, but does not settle on one of its repository's files.
    #[error("{name}: {problem}")]
    Choice {
        /// The name as given.
        name: String,
        /// What there is to choose from.
        problem: String,
    },
    /// There is nothing that may be removed.
    #[error("cannot remove {name}: {problem}")]
    NotRemoved {
        /// The name as given.
        name: String,
        /// Why not.
        problem: String,
    },
    /// The backend refused the weights.
    #[error(transparent)]
    Backend(#[from] skipfill_backend::Error),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

fn hint(suggestion: Option<&str>) -> String {
    suggestion.map(|name| format!(": did you mean {name}?")).unwrap_or_default()
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.to_owned(), problem: one_line(problem) }
    }
}

/// Names the file that an error is about.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> InFile<T> for std::result::Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|problem| Error::file(path, problem))
    }
}
