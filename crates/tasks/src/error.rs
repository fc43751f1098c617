use std::path::PathBuf;

/// Why a task failed. Each displays as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The engine refused or failed the request. Every prompt that is too long ends here.
    #[error(transparent)]
    Engine(#[from] skipfill_engine::Error),
    /// A cursor or a template does not suit its text.
    #[error(transparent)]
    Context(skipfill_context::Error),
    /// A field of a chat's request does not fit the others, or the model.
    #[error("\"{field}\" {problem}")]
    InvalidChat {
        /// Its name in OpenAI's protocol.
        field: &'static str,
        /// The rest of a sentence that starts with the field.
        problem: String,
    },
    /// A file was to be warmed, and there is no repository that the caller may see.
    #[error("there is no repository to choose a file's context from")]
    NoRepository,
    /// A file was to be warmed that the repository's index does not hold.
    #[error("{} is not among the repository's indexed files", .0.display())]
    NotIndexed(PathBuf),
    /// A file could not be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        /// `read` or `write`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// A validator could not be made or started.
    #[error("{0}")]
    Validator(String),
    /// An answer did not pass a validator.
    #[error("the answer was rejected: {0}")]
    Rejected(String),
    /// The engine's timeout ended an answer that is of use only when whole.
    #[error("the answer was not complete within the timeout")]
    TimedOut,
    /// A reply ended before the model had finished reasoning.
    #[error("the reply ended while the model was still reasoning: allow it more tokens")]
    OnlyReasoning,
}

impl Error {
    /// Whether the request is at fault, rather than the engine or the system.
    pub fn is_bad_request(&self) -> bool {
        match self {
            Self::Engine(error) => error.is_bad_request(),
            error => {
                matches!(error, Self::Context(_) | Self::InvalidChat { .. } | Self::NoRepository | Self::NotIndexed(_))
            }
        }
    }

    pub(crate) fn file(action: &'static str, path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::File { action, path: path.into(), cause: cause.to_string() }
    }
}

impl From<skipfill_context::Error> for Error {
    fn from(error: skipfill_context::Error) -> Self {
        match error {
            skipfill_context::Error::TooLong { prompt, context } => {
                skipfill_engine::Error::PromptTooLong { prompt, context }.into()
            }
            error => Self::Context(error),
        }
    }
}

impl From<skipfill_text::Error> for Error {
    fn from(error: skipfill_text::Error) -> Self {
        Self::Engine(error.into())
    }
}
