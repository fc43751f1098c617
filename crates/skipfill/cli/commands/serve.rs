//! `skipfill serve`

use std::net::{AddrParseError, IpAddr, Ipv4Addr};
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use skipfill::catalog::{self, Kind};
use skipfill::server::{Served, Server, termination};
use skipfill::{Engine, ModelError, Repo};

use crate::flags::{AccessFlags, ModelFlags, RepoFlags};
use crate::{model, output};

const EXAMPLES: &str = "\
Examples:
  skipfill serve --model smollm2-135m --port 8012 --threads 2
  curl localhost:8012/completion -d '{\"prompt\": \"def fibonacci(n):\", \"n_predict\": 32}'";

/// Serve llama.cpp's and OpenAI's HTTP protocols to editors and other programs
#[derive(Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Server")]
pub struct Serve {
    /// The address to listen on; any but a loopback address needs --api-key
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = parse_host)]
    host: IpAddr,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8012)]
    port: u16,
    /// What replies call the model [default: its name]
    #[arg(short, long, value_name = "NAME")]
    alias: Option<String>,
    /// The most replies that may be running or waiting; further requests are refused
    #[arg(long, value_name = "N", default_value = "256")]
    queue: NonZeroUsize,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    repo: RepoFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let (access, queue) = (self.access.access(self.model.namespace())?, self.queue.get());
        let server = Server::bind((self.host, self.port).into(), access.clone())?;
        let repo = self.repo.index(Repo::watch)?;
        let engine = model::load_with(&self.model, catalog::DEFAULT_BASE, |builder| builder.queue_limit(queue))?;
        let name = self.alias.as_deref().unwrap_or(engine.model_name());
        let completer = self.repo.completer(engine.clone(), repo);
        if let Some(repo) = completer.repo() {
            output::note(format_args!("{} files indexed in {}", repo.file_count(), repo.root().display()));
            repo.watch_error().inspect(|error| output::note(format_args!("warning: some edits go unnoticed: {error}")));
            completer.keep_warm(access.repo_readers())?;
        }
        let mut served = Served::new(completer, name);
        if let Some(sibling) = instruct_sibling(&self.model) {
            served =
                served.chat_with(move || load_sibling(&self.model, sibling, queue).map_err(|error| error.to_string()));
        }
        for (key, number) in access.keys.iter().zip(1..) {
            output::note(format_args!("key {number} has the namespace {}", key.namespace()));
        }
        output::note(format_args!("listening on http://{}", server.address()));
        Ok(server.run(served, termination())?)
    }
}

/// The model that chats in the place of one of the catalog's base models.
fn instruct_sibling(flags: &ModelFlags) -> Option<&'static str> {
    let name = flags.name(catalog::DEFAULT_BASE).to_str().filter(|name| !Path::new(name).exists())?;
    catalog::find(name).filter(|entry| entry.kind() == Kind::Base).map(|entry| entry.sibling(Kind::Instruct).name)
}

/// A client's request never starts a download. The server closes the engine when it drops it.
fn load_sibling(flags: &ModelFlags, name: &str, queue: usize) -> Result<Engine> {
    match flags.builder(name.as_ref())?.queue_limit(queue).build() {
        Err(skipfill::Error::Model(ModelError::NotDownloaded { .. })) => {
            bail!("this is a base model, which cannot chat: run `skipfill pull {name}`, then ask again")
        }
        built => Ok(built?),
    }
}

fn parse_host(host: &str) -> Result<IpAddr, AddrParseError> {
    if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse() }
}
