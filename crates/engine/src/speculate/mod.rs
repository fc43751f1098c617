//! Drafts for speculative decoding. A draft is accepted only where it equals the token that would have been drawn, so
//! a proposer shapes nothing but the time.

mod prompt_lookup;
mod proposer;

pub(crate) use prompt_lookup::PromptLookup;
pub(crate) use proposer::{Guess, Proposer};
