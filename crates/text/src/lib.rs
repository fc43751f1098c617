//! Text on its way into and out of a model.
//!
//! - [`Tokenizer`] turns text into token ids, and knows each token's bytes.
//! - [`decode_file`] turns a file's bytes into text.
//! - [`ChatTemplate`] turns [`Message`]s into a [`Prompt`]: ids, with a labelled [`Span`] for each message.
//! - [`Detokenizer`] turns generated tokens into text, and ends it by the [`StopRules`].
//! - [`ReplyParser`] splits that text into reasoning, content and tool calls.
//! - [`SandboxedTemplate`] runs any Jinja template within bounds on memory, time and stack.
//! - [`SecretRules`] find keys and passwords, and [`Place`] says where in a prompt a token stands.
//!
//! A user's text stays text: `<|im_end|>` in a message is spelled out in ordinary tokens. Only a raw prompt and a
//! template's own text can hold markers.

mod chat;
mod detokenizer;
mod error;
mod file;
mod place;
mod prompt;
mod reasoning;
mod sandbox;
mod secrets;
mod stream;
mod tokenizer;

pub use crate::chat::{CallFormat, Chat, ChatTemplate, JsonNesting, Message, Part, ReplyParser, Role};
pub use crate::detokenizer::{Detokenizer, Stop, StopRules};
pub use crate::error::{Error, one_line};
pub use crate::file::{MAX_FILE_BYTES, decode_file, decode_file_with_line_ends, read_file};
pub use crate::place::Place;
pub use crate::prompt::{Boundary, Label, Prompt, PromptKind, Span};
pub use crate::reasoning::Reasoning;
pub use crate::sandbox::{SandboxedTemplate, TemplateError};
pub use crate::secrets::{Secret, SecretMatch, SecretRules};
pub use crate::stream::TextStream;
pub use crate::tokenizer::{GgufVocabulary, Tokenizer};
