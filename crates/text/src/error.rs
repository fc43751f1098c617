//! What can go wrong with text.

/// Why a tokenizer, a chat template, a file or a secret rule could not be loaded or used. Each message is one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The tokenizer's description is damaged.
    #[error("the tokenizer is invalid: {0}")]
    InvalidTokenizer(String),
    /// The tokenizer is of a kind whose ids skipfill cannot reproduce.
    #[error("the tokenizer is not supported: {0}")]
    UnsupportedTokenizer(String),
    /// The tokenizer failed on a text.
    #[error("the text cannot be tokenized: {0}")]
    Encode(String),
    /// The chat template does not compile.
    #[error("the chat template is invalid: {0}")]
    InvalidTemplate(String),
    /// The chat template refused the messages, or failed on them.
    #[error("the chat template cannot render these messages: {0}")]
    Render(String),
    /// A file is binary, or in an encoding that it does not declare.
    #[error("it is not text: {0}")]
    NotText(String),
    /// A line of secret rules is not a rule.
    #[error("the secret rule on line {line} is invalid: {problem}")]
    InvalidSecretRule {
        /// Its line, from 1.
        line: usize,
        /// What is wrong with it.
        problem: String,
    },
}

/// One short line for a message that quotes a file or a server, whose text may be endless or hold terminal escapes.
pub fn one_line(message: impl ToString) -> String {
    const MAX_CHARACTERS: usize = 500;
    let start: String = message.to_string().chars().take(MAX_CHARACTERS).collect();
    let words = start.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
