//! From logits to a reply: sampling, constraints and stop rules.

mod constraint;
mod decoding;
mod options;
mod sampling;

pub(crate) use constraint::Constraints;
pub use constraint::{Grammar, LazyGrammar, ReplyWatcher, Trigger};
pub(crate) use decoding::Output;
pub(crate) use options::Options;
pub use sampling::Sampling;
