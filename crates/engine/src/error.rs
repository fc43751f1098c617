//! What can go wrong.

use std::sync::Arc;

/// Why an engine could not be built, or a request was refused or failed. Each displays as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The prompt holds nothing.
    #[error("the prompt is empty")]
    EmptyPrompt,
    /// The prompt holds an id that the model lacks.
    #[error("token id {id} is outside the model's vocabulary of {vocabulary}")]
    UnknownToken {
        /// The first such id.
        id: u32,
        /// How many ids the model has.
        vocabulary: usize,
    },
    /// The prompt has more tokens than the context.
    #[error("the prompt has {prompt} tokens, but the context holds {context}")]
    PromptTooLong {
        /// Tokens in the prompt.
        prompt: usize,
        /// Tokens in the context.
        context: usize,
    },
    /// The prompt's text is so long that no tokenization of it could fit the context.
    #[error("the prompt has at least {prompt} tokens ({bytes} bytes), but the context holds {context}")]
    TextTooLong {
        /// Bytes in the text.
        bytes: usize,
        /// The fewest tokens that so many bytes could be.
        prompt: usize,
        /// Tokens in the context.
        context: usize,
    },
    /// A chat was asked of a model that has no chat template.
    #[error("the model has no chat template, so it can only continue raw text")]
    NoChatTemplate,
    /// The tokenizer or the chat template refused the prompt.
    #[error(transparent)]
    Text(#[from] skipfill_text::Error),
    /// A setting of the request is out of range.
    #[error("{0}")]
    InvalidRequest(String),
    /// The grammar is faulty or too large, or has become too costly to follow.
    #[error("cannot use the grammar: {0}")]
    Grammar(String),
    /// The engine holds as many requests as [its limit](crate::EngineBuilder::queue_limit) allows.
    #[error("the engine is busy with {limit} requests, which is its limit")]
    Busy {
        /// That limit.
        limit: usize,
    },
    /// A setting of the engine is out of range.
    #[error("{0}")]
    InvalidSetting(String),
    /// The model could not be found or loaded.
    #[error(transparent)]
    Model(#[from] skipfill_models::Error),
    /// A GPU was asked for by name, and cannot be used.
    #[error(transparent)]
    NoGpu(#[from] skipfill_backend::Unavailable),
    /// The device failed. Every request of the failed step gets the same error.
    #[error(transparent)]
    Backend(#[from] Arc<skipfill_backend::Error>),
    /// The model computed an infinity or a NaN for this request.
    #[error("the model computed a value that is not finite; its weights may be damaged")]
    NotFinite,
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// The engine has met an internal error, and takes no more requests.
    #[error("the engine has stopped after an internal error")]
    Stopped,
    /// [`Engine::close`](crate::Engine::close) was called before the request had ended.
    #[error("the engine is closed")]
    Closed,
    /// The reply was asked of a generation that has already yielded its error.
    #[error("the request has already failed")]
    AlreadyFailed,
}

impl Error {
    /// Whether the request is at fault, rather than the engine.
    pub fn is_bad_request(&self) -> bool {
        matches!(
            self,
            Self::EmptyPrompt
                | Self::UnknownToken { .. }
                | Self::PromptTooLong { .. }
                | Self::TextTooLong { .. }
                | Self::NoChatTemplate
                | Self::Text(_)
                | Self::InvalidRequest(_)
                | Self::Grammar(_)
        )
    }
}

impl From<skipfill_backend::Error> for Error {
    fn from(error: skipfill_backend::Error) -> Self {
        Self::Backend(Arc::new(error))
    }
}

pub(crate) fn grammar_error(cause: impl std::fmt::Display) -> Error {
    // Further lines quote the grammar, or hold a backtrace.
    let cause = cause.to_string();
    Error::Grammar(cause.lines().next().unwrap_or_default().chars().take(300).collect())
}
