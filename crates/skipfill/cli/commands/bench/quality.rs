//! `skipfill bench quality`

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use skipfill::{Repo, catalog};
use skipfill_bench::quality;

use crate::flags::{ModelFlags, RepoFlags, in_current_folder};
use crate::{model, output, progress, shutdown};

const EXAMPLES: &str = "\
Examples:
  skipfill bench quality -m smollm2-135m --repo . --masks 20";

/// Score both layouts' suggestions on masked lines of a repository
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args(in_current_folder))]
pub struct Quality {
    /// How many lines to mask
    #[arg(long, value_name = "N", default_value = "200")]
    masks: NonZeroUsize,
    /// The same seed draws the same masks
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print JSON, with every mask and its suggestions
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    repo: RepoFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Quality {
    pub fn run(self) -> Result<()> {
        let repo = self.repo.index(Repo::open)?;
        let completer = self.repo.completer(model::load(&self.model, catalog::DEFAULT_BASE)?, repo);
        shutdown::close_on_signal()?;
        let bar = progress::count("masks", self.masks.get());
        let report = quality::run(&completer, self.masks.get(), self.seed, move |done, total| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        })?;
        output::print(&if self.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() })
    }
}
