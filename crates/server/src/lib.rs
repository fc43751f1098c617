//! The HTTP server of skipfill.
//!
//! A request moves one way, and only steps 4 and 7 know its protocol:
//!
//! 1. `listener` takes its connection.
//! 2. `router` admits it, by `guard`, `cors` and `access`.
//! 3. `incoming` receives its body, and `served` gives it the model that it asks for.
//! 4. `llama`, `openai`, `responses` or `anthropic` reads its `fields` into a prompt and `options`.
//! 5. `start` hands those to the engine, and gets a `choice` for each reply.
//! 6. `respond` runs the choices to their ends, where `monitor` counts them and `warm_ups` prepares a chat's next turn.
//! 7. The protocol writes their JSON, or `failure` writes the error's.

mod access;
mod anthropic;
mod choice;
mod conversation;
mod cors;
mod editor;
mod failure;
mod fields;
mod guard;
mod incoming;
mod listener;
mod llama;
mod monitor;
mod openai;
mod options;
mod prompt;
mod proof;
mod report;
mod respond;
mod responses;
mod router;
mod runtime;
mod served;
mod stamp;
mod start;
mod warm_ups;

pub use crate::access::{Access, ApiKey};
pub use crate::cors::{AllowedOrigin, InvalidOrigin};
pub use crate::listener::{Error, Server, termination};
pub use crate::proof::OwnerToken;
pub use crate::served::{Loader, PinnedModel, Served};

/// The base path under which rendered prompts are laid out to stay cached.
const EDITOR: &str = "/editor";
/// Room for a million tokens, as text or as ids.
const MAX_BODY_BYTES: usize = 8 << 20;
