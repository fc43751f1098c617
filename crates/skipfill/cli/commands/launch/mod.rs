//! `skipfill launch`

mod agent;

use std::future::pending;
use std::net::Ipv4Addr;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Result, anyhow};
use clap::Args;
use skipfill::server::{Access, Served, Server};
use skipfill::{Completer, Engine, catalog};
use tempfile::NamedTempFile;

use self::agent::{Agent, Endpoint, Setup};
use super::serve::DEFAULT_PORT;
use crate::flags::ModelFlags;
use crate::own_server::OwnServer;
use crate::{child, model, output};

const EXAMPLES: &str = "\
Examples:
  skipfill launch claude --model qwen3.6-35b-a3b
  skipfill launch codex --model ./some.gguf -- exec \"Fix the failing test.\"
  skipfill launch opencode --model ./some.gguf --print";

/// An agent's tools and instructions take up to 15,000 tokens, and a quarter of the context is kept for the reply.
const LEAST_USEFUL_CONTEXT: usize = 32_768;

/// Start a coding agent on a local model
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Launch {
    /// The agent, which must be installed
    agent: Agent,
    /// Print the agent's settings as shell commands, and start nothing
    #[arg(long)]
    print: bool,
    /// Arguments for the agent
    #[arg(last = true)]
    arguments: Vec<String>,
    #[command(flatten)]
    model: ModelFlags,
}

impl Launch {
    pub fn run(self) -> Result<()> {
        let name = self.agent.program();
        if self.print {
            let setup = self.setup(|_| {
                output::note("no server of yours has this model: start `skipfill serve` with the same --model first");
                Ok(format!("http://{}:{DEFAULT_PORT}", Ipv4Addr::LOCALHOST))
            })?;
            return output::print(&as_shell_commands(name, &setup)?);
        }
        // Before the model, so that a missing agent costs no download.
        let program = which::which(name).map_err(|_| {
            anyhow!("{name} is not on the PATH: install it with `npm install --global {}`", self.agent.npm_package())
        })?;
        let setup = self.setup(serve_in_background)?;
        let mut command = Command::new(program);
        command.args(setup.arguments).envs(setup.variables);
        let file = NamedTempFile::new()?;
        if let Some((variable, text)) = setup.file {
            fs::write(&file, text)?;
            command.env(variable, file.path());
        }
        // The agent draws on the whole terminal.
        output::holding_warnings(|| child::run(&mut command))
    }

    /// If no server of the user's has the model, it is loaded, and `serve` gives its URL.
    fn setup(&self, serve: impl FnOnce(&Engine) -> Result<String>) -> Result<Setup> {
        let wanted = self.model.name(catalog::DEFAULT_INSTRUCT);
        let endpoint = if let Some((server, model)) = OwnServer::find(&self.model.storage(), |model| model.is(wanted)) {
            output::note(format_args!("{} on your server at {}, context {}", model.name, server.url, model.context));
            Endpoint { url: server.url, model: model.name, context: model.context }
        } else {
            let engine = model::load(&self.model, catalog::DEFAULT_INSTRUCT)?;
            Endpoint { url: serve(&engine)?, model: engine.model_name().to_owned(), context: engine.context_length() }
        };
        if endpoint.context < LEAST_USEFUL_CONTEXT {
            output::note(format_args!(
                "warning: an agent needs a context of {LEAST_USEFUL_CONTEXT} tokens or more: raise --context or --cache-ram"
            ));
        }
        let mut setup = self.agent.setup(&endpoint)?;
        setup.arguments.extend(self.arguments.iter().cloned());
        Ok(setup)
    }
}

/// The server ends with the agent, so it leaves no record by which another command could come to depend on it.
fn serve_in_background(engine: &Engine) -> Result<String> {
    let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), Access::default())?;
    let (url, served) =
        (format!("http://{}", server.address()), Served::new(Completer::new(engine.clone()), engine.model_name()));
    output::note(format_args!("listening on {url}"));
    thread::Builder::new().spawn(|| server.run(served, pending()).map_err(output::error))?;
    Ok(url)
}

fn as_shell_commands(program: &str, setup: &Setup) -> Result<String> {
    let mut script = String::new();
    for (name, value) in &setup.variables {
        script += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    if let Some((name, text)) = &setup.file {
        script += &format!("export {name}=\"$(mktemp)\"\nprintf %s {} > \"${name}\"\n", shlex::try_quote(text)?);
    }
    Ok(script + &shlex::try_join([program].into_iter().chain(setup.arguments.iter().map(String::as_str)))? + "\n")
}
