//! The `skipfill` command line: a thin program over the library.

mod answer;
mod child;
mod commands;
mod flags;
mod globs;
mod input;
mod lines;
mod llama_flags;
mod model;
mod output;
mod own_server;
mod progress;
mod repetition;
mod report;
mod settings;
mod shutdown;
mod template;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::settings::Settings;

const EXAMPLES: &str = "\
A flag under a heading such as Model or Cache can also be set by a variable (SKIPFILL_CACHE_RAM for --cache-ram), or by \
a key (cache-ram) in skipfill/config.toml in the user's configuration folder. SKIPFILL_CONFIG names another file.

Examples:
  skipfill run --model smollm2-135m --file README.md \"What is this project for?\"
  skipfill chat --model smollm2-135m
  skipfill serve --model ./some.gguf --port 8012 --threads 2";

/// Runs language models on your machine, and never computes the same prompt prefix twice.
#[derive(Parser)]
#[command(name = "skipfill", version, after_help = EXAMPLES, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let mut settings = Settings::default();
    output::show_warnings();
    let outcome =
        settings.parse(Arguments::command()).and_then(|matches| Arguments::from_arg_matches(&matches)?.command.run());
    shutdown::close();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants, as after `| head`.
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(ref error) if let Some(child::Failed(code)) = error.downcast_ref() => ExitCode::from(*code),
        Err(error) => {
            output::error(settings.explain(error));
            ExitCode::FAILURE
        }
    }
}
