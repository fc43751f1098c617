//! Text on its way into and out of a model.
//!
//! - [`Tokenizer`] turns text into token ids, and knows each token's bytes.
//! - [`decode_file`] turns a file's bytes into text.
//! - [`ChatTemplate`] turns [`Message`]s into a [`Prompt`]: ids, with a labelled [`Span`] for each message.
//! - [`Detokenizer`] turns generated tokens into text, and ends it by the [`StopRules`].
//! - [`ReasoningSplitter`] tells a model's reasoning from its answer.
//! - [`SandboxedTemplate`] runs any Jinja template within bounds on memory, time and stack.
//! - [`SecretRules`] find keys and passwords, and [`Place`] says where in a prompt a token stands.
//!
//! A user's text stays text: `<|im_end|>` in a message becomes ordinary tokens. Only a raw prompt and a
//! template's own text can hold markers.

mod chat;
mod detokenizer;
mod divergence;
mod error;
mod file;
mod json;
mod message;
mod place;
mod prompt;
mod reasoning;
mod sandbox;
mod secrets;
mod stream;
mod tokenizer;

pub use crate::chat::{CallFormat, Capabilities, Chat, ChatTemplate};
pub use crate::detokenizer::{Detokenizer, Stop, StopRules};
pub use crate::error::{Error, one_line};
pub use crate::file::{MAX_FILE_BYTES, decode_file, decode_file_with_line_ends, read_file};
pub use crate::json::{JsonNesting, replace_lone_surrogates};
pub use crate::message::{Message, Role};
pub use crate::place::Place;
pub use crate::prompt::{Boundary, Label, Prompt, PromptKind, Span};
pub use crate::reasoning::{Effort, Reasoning, ReasoningSplitter, Sections};
pub use crate::sandbox::{SandboxedTemplate, TemplateError};
pub use crate::secrets::{Secret, SecretMatch, SecretRules};
pub use crate::stream::TextStream;
pub use crate::tokenizer::{GgufVocabulary, Tokenizer};
