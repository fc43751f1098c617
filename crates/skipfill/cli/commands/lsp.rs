//! `skipfill lsp`

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use skipfill::{Completer, catalog};
use skipfill_lsp::{Limits, Model, Progress, Remote};

use crate::flags::{GuessFlags, ModelFlags, warn_unless_it_fills_middle};
use crate::own_server::{self, OwnServer, ServedModel};
use crate::{model, shutdown};

const EXAMPLES: &str = "\
Examples:
  skipfill lsp
  skipfill lsp --model ./some.gguf
  skipfill lsp --server http://build-box:8012";

/// Suggest code in any editor, as a language server on stdin and stdout
///
/// It uses your own running `skipfill serve` if that has the model, and otherwise loads the model itself. Suggestions
/// see other files of the editor's workspace, unsaved changes included.
#[derive(Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Language server")]
pub struct Lsp {
    /// Send the text to this server, and load no model
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// That server's API key
    #[arg(long, value_name = "KEY", requires = "server")]
    server_key: Option<String>,
    /// The most tokens in a suggestion
    #[arg(long, value_name = "TOKENS", default_value = "64")]
    suggestion_tokens: NonZeroUsize,
    /// The most tokens of other files in a prompt, at an estimated four bytes each
    #[arg(long, value_name = "TOKENS", default_value_t = 1024)]
    repo_tokens: usize,
    /// Accepted because some editors add it; there is no other transport
    #[arg(long, hide = true, help_heading = None)]
    stdio: bool,
    #[command(flatten)]
    guessing: GuessFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Lsp {
    pub fn run(self) -> Result<()> {
        shutdown::close_on_signal()?;
        let limits = Limits { repo_tokens: self.repo_tokens, suggestion_tokens: self.suggestion_tokens };
        Ok(skipfill_lsp::serve(limits, move |progress| self.connect(progress))?)
    }

    fn connect(&self, progress: &Progress) -> Result<Model, String> {
        let wanted = self.model.given_name();
        if let Some(url) = &self.server {
            let model = wanted.map(|name| name.display().to_string());
            return Remote::new(url, self.server_key.clone(), model).map(Model::Remote);
        }
        let is_suitable = |model: &ServedModel| wanted.map_or(model.fills_middle, |name| model.is(name));
        if let Some((server, model)) = OwnServer::find(&self.model.storage(), is_suitable) {
            let (remote, agent) = (Remote::new(&server.url, None, Some(model.name))?, own_server::agent());
            return Ok(Model::Remote(remote.guarded(move || server.proves_itself(&agent))));
        }
        let engine =
            model::load_with_progress(&self.model, catalog::DEFAULT_BASE, &|stage| Box::new(progress.stage(stage)));
        let completer = Completer::new(engine.map_err(|error| error.to_string())?);
        completer.guess_when_idle(self.guessing.guess_share).map_err(|error| error.to_string())?;
        warn_unless_it_fills_middle(&completer);
        Ok(Model::Local(completer))
    }
}
