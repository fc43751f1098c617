//! One module for each command.

mod batch;
mod bench;
mod cache;
mod chat;
mod complete;
mod completions;
mod context;
mod doctor;
mod launch;
mod lsp;
mod man;
mod metrics;
mod models;
mod pull;
mod run;
mod serve;
mod warm;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    Run(run::Run),
    Chat(chat::Chat),
    Serve(serve::Serve),
    Launch(launch::Launch),
    Lsp(lsp::Lsp),
    Complete(complete::Complete),
    Warm(warm::Warm),
    Batch(batch::Batch),
    Context(context::Context),
    Pull(pull::Pull),
    Models(models::Models),
    Cache(cache::Cache),
    Metrics(metrics::Metrics),
    Doctor(doctor::Doctor),
    Bench(bench::Bench),
    Completions(completions::Completions),
    Man(man::Man),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Run(command) => command.run(),
            Self::Chat(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Launch(command) => command.run(),
            Self::Lsp(command) => command.run(),
            Self::Complete(command) => command.run(),
            Self::Warm(command) => command.run(),
            Self::Batch(command) => command.run(),
            Self::Context(command) => command.run(),
            Self::Pull(command) => command.run(),
            Self::Models(command) => command.run(),
            Self::Cache(command) => command.run(),
            Self::Metrics(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}
