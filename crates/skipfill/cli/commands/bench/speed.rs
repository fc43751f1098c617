//! `skipfill bench speed`

use anyhow::Result;
use clap::Args;
use skipfill_bench::speed::{self, Settings};

use super::compare::CompareFlags;
use super::{MOST_TOKENS, count};

const EXAMPLES: &str = "\
Examples:
  skipfill bench speed --model synthetic:0.5b
  skipfill bench speed --model ./some.gguf --against http://127.0.0.1:8080 --html speed.html";

/// Time prefill and decode through HTTP, beside the machine's limit and other servers
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Speed {
    /// A row for each of these prompt lengths, with nothing cached
    #[arg(long, value_name = "TOKENS", value_delimiter = ',', value_parser = count(MOST_TOKENS))]
    #[arg(default_values_t = Settings::default().prefill)]
    prefill: Vec<usize>,
    /// Tokens that are cached under the two deep rows
    #[arg(long, value_name = "TOKENS", value_parser = count(MOST_TOKENS), default_value_t = Settings::default().depth)]
    depth: usize,
    /// New tokens on top of those
    #[arg(long, value_name = "TOKENS", value_parser = count(MOST_TOKENS))]
    #[arg(default_value_t = Settings::default().extension)]
    extension: usize,
    /// Tokens that each request of the decode rows generates
    #[arg(long, value_name = "TOKENS", value_parser = count(MOST_TOKENS), default_value_t = Settings::default().decode)]
    decode: usize,
    /// Requests at once in the last row
    #[arg(long, value_name = "N", value_parser = count(256), default_value_t = Settings::default().streams)]
    streams: usize,
    /// Timings of each row on each server
    #[arg(long, value_name = "N", value_parser = count(1000), default_value_t = Settings::default().rounds)]
    rounds: usize,
    #[command(flatten)]
    compare: CompareFlags,
}

impl Speed {
    pub fn run(self) -> Result<()> {
        let Self { prefill, depth, extension, decode, streams, rounds, compare } = self;
        let settings = Settings { prefill, depth, extension, decode, streams, rounds };
        compare.run(|subject, peers, progress| speed::run(subject, peers, &settings, progress))
    }
}
