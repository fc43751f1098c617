//! The language server of skipfill, on stdin and stdout.
//!
//! One thread runs the `session` and owns all state:
//!
//! 1. `protocol` reads the editor's messages, which keep each `document` up to date.
//! 2. `workspace` makes a `query` of a cursor: the text around it, and the other files that its folder's index chose.
//! 3. The `model` answers, in this process or as a `remote` server.
//! 4. `items` writes the suggestion in the form that the editor asked for.
//!
//! Indexing, loading and generating run elsewhere, and come back as an `event`. So the editor is always heard.

mod client;
mod document;
mod event;
mod items;
mod model;
mod protocol;
mod query;
mod remote;
mod session;
mod workspace;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lsp_server::{Connection, ErrorCode, ProtocolError, Response};

use crate::client::Client;
pub use crate::event::Progress;
pub use crate::model::Model;
use crate::protocol::Initialize;
pub use crate::remote::Remote;
use crate::session::Session;

/// How long prompts and suggestions may be.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most tokens of other files in a prompt, estimated from their bytes.
    pub repo_tokens: usize,
    /// The most tokens in a suggestion.
    pub suggestion_tokens: NonZeroUsize,
}

/// Why the language server ended early. No message quotes the editor, which may keep them in a log on disk.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What came on stdin was not a session of the protocol.
    #[error("stdin does not follow the Language Server Protocol; this command is for an editor to start")]
    Protocol,
    /// The editor ended the session without asking the server to shut down.
    #[error("the editor left without a shutdown request")]
    NoShutdown,
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
}

impl From<ProtocolError> for Error {
    fn from(_: ProtocolError) -> Self {
        Self::Protocol
    }
}

/// Serves an editor until it leaves.
///
/// `connect` finds or loads the model on a thread of its own, and its error is shown in the editor. It is called again
/// if it gave a [guarded](Remote::guarded) server that has since ended.
pub fn serve(
    limits: Limits,
    connect: impl Fn(&Progress) -> Result<Model, String> + Send + Sync + 'static,
) -> Result<(), Error> {
    let (connection, threads) = Connection::stdio();
    let (id, params) = connection.initialize_start()?;
    let outcome = match serde_json::from_value::<Initialize>(params) {
        Ok(initialize) => {
            let client = Client::new(connection.sender.clone(), &initialize);
            connection.initialize_finish(id, client.greeting())?;
            Session::start(client, &initialize.folders(), limits, Arc::new(connect))?.run(&connection.receiver)
        }
        Err(error) => {
            _ = connection
                .sender
                .send(Response::new_err(id, ErrorCode::InvalidParams as i32, error.to_string()).into());
            return Err(Error::Protocol);
        }
    };
    drop(connection);
    threads.join().map_err(|_| Error::Protocol)?;
    outcome
}
