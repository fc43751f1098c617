//! Chat, in no protocol's words. A front end translates its request into a [`ChatRequest`], and translates the
//! [`ChatEvent`]s that come back.

mod event;
mod grammar;
mod next_turn;
mod parser;
mod request;
mod stream;
mod tool;

pub use self::event::{AssistantTurn, ChatEvent, FinishReason, ToolCall};
pub(crate) use self::grammar::json_answer;
pub use self::parser::ReplyParser;
pub use self::request::{ChatRequest, PreparedChat};
pub use self::stream::{ChatReply, ChatStream};
pub use self::tool::{Tool, ToolChoice};
