//! What is left out of the index, and why.

/// A file or folder that never serves as context. Ignored ones are not listed, since they are never visited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// Relative to the repository's root.
    pub path: String,
    /// Why it is left out.
    pub reason: SkipReason,
}

/// Why a file or folder is left out. Each displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SkipReason {
    /// Its name or its text marks it as holding credentials.
    #[error("it holds credentials or a private key")]
    Private,
    /// Its name starts with a dot.
    #[error("it is hidden")]
    Hidden,
    /// It is a `node_modules` folder.
    #[error("it holds installed packages")]
    Installed,
    /// It is binary, or in an encoding that it does not declare.
    #[error("{0}")]
    NotText(String),
    /// Most of it is in very long lines.
    #[error("it is minified")]
    Minified,
    /// It is over the size limit.
    #[error("it is larger than {} KiB", super::folder::MAX_FILE_BYTES / 1024)]
    Huge,
    /// Its language's grammar makes no sense of it, or it is a manifest that is not valid TOML or JSON.
    #[error("it cannot be parsed")]
    Unparsable,
    /// It is a symbolic link to something in the repository, which counts under its own name.
    #[error("it is a symbolic link to another path in the repository")]
    Link,
    /// It is a symbolic link that leads out of the repository.
    #[error("it is a symbolic link that leads out of the repository")]
    LinkOutside,
    /// It is a symbolic link to itself or to a folder that holds it.
    #[error("it is a symbolic link that forms a loop")]
    LinkLoop,
    /// It is a pipe, a socket or a device.
    #[error("it is not a regular file")]
    Special,
    /// Its name could not stand on one line of a prompt.
    #[error("its name is not UTF-8, or holds control characters")]
    OddName,
    /// It appeared when the index was full.
    #[error("the index already holds {} files", super::folder::MAX_FILES)]
    IndexFull,
    /// The system refused to read it.
    #[error("it cannot be read: {0}")]
    Unreadable(String),
}

impl From<std::io::Error> for SkipReason {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}
