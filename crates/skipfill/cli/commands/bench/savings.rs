//! `skipfill bench savings`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use skipfill_bench::savings::{self, Settings, Workload};

use super::compare::CompareFlags;
use super::count;

const EXAMPLES: &str = "\
Examples:
  skipfill bench savings --model synthetic:0.5b --html savings.html
  skipfill bench savings --workload typing --trace rustcode.json.gz --skip 4000 --block-size 16,32,128";

/// Time your own files' requests with the cache off and on, and check that the answers are identical
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Savings {
    /// Which workloads to run
    #[arg(long = "workload", value_name = "NAMES", value_delimiter = ',', default_values_t = Workload::ALL)]
    workloads: Vec<Workload>,
    /// The folder whose source files are typed in and asked about
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// Replay this editing trace, a .json or .json.gz file [default: typing is simulated]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Requests to leave out at the trace's start
    #[arg(long, value_name = "N", requires = "trace", default_value_t = 0)]
    skip: usize,
    /// Requests in the typing workload
    #[arg(long, value_name = "N", value_parser = count(100_000), default_value_t = Settings::default().keystrokes)]
    keystrokes: usize,
    /// Run with each of these block sizes, such as 16,32,128 [default: 32]
    #[arg(long = "block-size", value_name = "TOKENS", value_delimiter = ',')]
    block_sizes: Vec<usize>,
    #[command(flatten)]
    compare: CompareFlags,
}

impl Savings {
    pub fn run(self) -> Result<()> {
        let Self { workloads, repo, trace, skip, keystrokes, block_sizes, compare } = self;
        let settings = Settings { workloads, repo, trace, skip, keystrokes, block_sizes };
        compare.run(|subject, peers, progress| savings::run(subject, peers, &settings, progress))
    }
}
