//! `skipfill serve`

use std::ffi::OsStr;
use std::net::{AddrParseError, IpAddr, Ipv4Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use skipfill::server::{Loader, PinnedModel, Served, Server, termination};
use skipfill::{Caller, Completer, Engine, EngineBuilder, Error, Repo, Runtime, catalog};
use skipfill_models::available_memory;

use crate::flags::{AccessFlags, GuessFlags, ModelFlags, RepoFlags, several_models, warn_unless_it_fills_middle};
use crate::own_server::OwnServer;
use crate::{model, output};

pub const DEFAULT_PORT: u16 = 8012;

const EXAMPLES: &str = "\
Examples:
  skipfill serve --model smollm2-135m --port 8012 --threads 2
  skipfill serve --model qwen2.5-coder-1.5b-base --model ./chat.gguf --cache-ram 4GB
  curl localhost:8012/completion -d '{\"prompt\": \"def fibonacci(n):\", \"n_predict\": 32}'";

/// Serve llama.cpp's and OpenAI's HTTP protocols to editors and other programs
#[derive(Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Server", mut_args(several_models))]
pub struct Serve {
    /// The address to listen on; any but a loopback address needs --api-key
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = parse_host)]
    host: IpAddr,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// What requests and replies call the model; repeat it for each --model [default: its name]
    #[arg(short, long, value_name = "NAME")]
    alias: Vec<String>,
    /// The most replies that may be running or waiting for one model; further requests are refused
    #[arg(long, value_name = "N", default_value = "256")]
    queue: NonZeroUsize,
    #[command(flatten)]
    guessing: GuessFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    repo: RepoFlags,
    #[command(flatten)]
    model: ModelFlags,
}

/// Loads every model of the server with the same flags.
struct Models {
    flags: ModelFlags,
    runtime: Runtime,
    queue: usize,
    guess_share: f64,
    repo_flags: RepoFlags,
    repo: Option<Arc<Repo>>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let (access, sources) = (self.access.access(self.model.namespace())?, self.model.names(catalog::DEFAULT_BASE));
        ensure!(
            self.alias.len() <= sources.len(),
            "there are more of --alias than of --model: give one for each at most"
        );
        let server = Server::bind((self.host, self.port).into(), access.clone())?;
        let repo = self.repo.index(Repo::watch)?.map(Arc::new);
        let models = Models {
            runtime: self.model.runtime()?,
            flags: self.model,
            queue: self.queue.get(),
            guess_share: self.guessing.guess_share,
            repo_flags: self.repo,
            repo,
        };

        let (mut pinned, mut aliases) = (Vec::<PinnedModel>::new(), self.alias.into_iter());
        for source in sources {
            let engine = model::build(&models.flags, || models.builder(&source))?;
            let name = aliases.next().unwrap_or_else(|| engine.model_name().to_owned());
            let is_new = pinned.iter().all(|other| other.name != name);
            ensure!(is_new, "two models are called {name}: give each --model an --alias of its own");
            pinned.push(PinnedModel { name, source, completer: models.completer(engine)? });
        }
        // Other commands have no key to send.
        let record = access
            .keys
            .is_empty()
            .then(|| OwnServer::new(&server, &pinned, models.flags.storage()).publish(server.address().port()));
        if let Some(Err(error)) = &record {
            output::note(format_args!("warning: other skipfill commands will not find this server: {error}"));
        }
        let served = Served::several(pinned, Some(Box::new(models)));

        start_completing(&served.default_completer(), access.repo_readers())?;
        for (key, number) in access.keys.iter().zip(1..) {
            output::note(format_args!("key {number} has the namespace {}", key.namespace()));
        }
        output::note(format_args!("listening on http://{}", server.address()));
        let stop = async {
            termination().await;
            // While this server has the port, the record cannot be that of the next one.
            drop(record);
        };
        Ok(server.run(served, stop)?)
    }
}

/// Says what suggestions will see, and keeps the repository's context cached for those who may read it.
fn start_completing(completer: &Completer, readers: Vec<Caller>) -> Result<()> {
    warn_unless_it_fills_middle(completer);
    if let Some(repo) = completer.repo() {
        output::note(format_args!("{} files indexed in {}", repo.file_count(), repo.root().display()));
        repo.watch_error().inspect(|error| output::note(format_args!("warning: some edits go unnoticed: {error}")));
        completer.keep_warm(readers)?;
    }
    Ok(())
}

impl Models {
    fn completer(&self, engine: Engine) -> Result<Completer, Error> {
        let completer = self.repo_flags.sharing(engine, self.repo.clone());
        completer.guess_when_idle(self.guess_share)?;
        Ok(completer)
    }

    fn builder(&self, source: &OsStr) -> Result<EngineBuilder> {
        Ok(self.flags.builder(source, &self.runtime)?.queue_limit(self.queue))
    }

    /// The flags were good at the start, but a file that one of them names may have changed since.
    fn builder_while_serving(&self, source: &OsStr) -> Result<EngineBuilder, Error> {
        self.builder(source).map_err(|error| Error::InvalidSetting(error.to_string()))
    }
}

impl Loader for Models {
    fn weight_bytes(&self, source: &OsStr) -> Result<u64, Error> {
        self.builder_while_serving(source)?.weight_bytes()
    }

    fn spare_bytes(&self) -> u64 {
        let ram = self.runtime.ram();
        available_memory().saturating_sub(ram.capacity_bytes.saturating_sub(ram.used_bytes))
    }

    fn load(&self, source: &OsStr) -> Result<Completer, Error> {
        let engine = self.builder_while_serving(source)?.build()?;
        model::announce(&engine);
        self.completer(engine)
    }
}

fn parse_host(host: &str) -> Result<IpAddr, AddrParseError> {
    if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse() }
}
