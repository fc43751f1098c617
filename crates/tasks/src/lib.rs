//! What users ask of a model, for the library, the server and the command line alike.
//!
//! - [`ChatRequest`] asks for an assistant's turn, with its reasoning and tool calls.
//! - [`Completer`] fills in the middle at a cursor, and warms the cache for files that are about to be edited.
//! - [`Question`] puts a template to the model, and keeps a manifest with the answer.
//! - [`Batch`] does so for each of many files, and a [`Validator`] checks the answers.

mod batch;
mod chat;
mod complete;
mod error;
mod question;
mod schema;
mod usage;
mod validate;

#[cfg(feature = "repo")]
pub use skipfill_context::repo::Repo;
pub use skipfill_context::{Cursor, Editor, Ending, File, Layout, Rendered, Stops};

#[cfg(feature = "repo")]
pub use crate::batch::Sources;
pub use crate::batch::{Answered, Batch, OutputFolder, prompt_path};
pub use crate::chat::{
    AssistantTurn, ChatEvent, ChatReply, ChatRequest, ChatStream, FinishReason, PreparedChat, ReplyParser, Tool,
    ToolCall, ToolChoice,
};
pub use crate::complete::{Caller, Completer, Completion, Fill, Prepared, Workspace};
pub use crate::error::Error;
pub use crate::question::{Question, template_sampling};
pub use crate::usage::{Usage, coldest};
pub use crate::validate::Validator;
