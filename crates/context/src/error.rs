//! The errors of assembly and of templates.

/// Why a prompt could not be assembled. Each message is one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The cursor is not at a place in its file.
    #[error("{0}")]
    Cursor(String),
    /// What the request itself sends does not fit.
    #[error("the prompt needs {prompt} tokens, and the context holds {context}")]
    TooLong {
        /// Tokens in the shortest prompt that could be made.
        prompt: usize,
        /// The most that the model takes.
        context: usize,
    },
    /// No template has this name.
    #[error("there is no template named {name:?}; the choices are {}, or the path of a .toml file", known.join(", "))]
    UnknownTemplate {
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
    /// A template cannot be read, is invalid, or does not suit its input.
    #[error("template {template}: {problem}")]
    Template {
        /// Its name or path.
        template: String,
        /// What is wrong.
        problem: String,
    },
    /// The tokenizer failed.
    #[error(transparent)]
    Text(#[from] skipfill_text::Error),
}
