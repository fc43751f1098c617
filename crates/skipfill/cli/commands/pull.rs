//! `skipfill pull`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use skipfill::Device;

use crate::{model, output};

const EXAMPLES: &str = "\
Examples:
  skipfill pull smollm2-135m
  skipfill pull HuggingFaceTB/SmolLM2-135M-Instruct --to ./smol";

/// Download a model or resume its download, and print its path
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Pull {
    /// A name from `skipfill models`, or a hub id: owner/name, or owner/name:Q4_K_M for one of its GGUF files
    model: String,
    /// Also copy it into this folder, to carry to a machine with no network
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Download it even if it would not fit this machine's memory, as --to does
    #[arg(long)]
    any_size: bool,
}

impl Pull {
    pub fn run(self) -> Result<()> {
        let path = if self.any_size || self.to.is_some() {
            model::pull(&self.model, self.to.as_deref())?
        } else {
            model::pull_to_run(&self.model, Device::Auto, None)?
        };
        output::print(&format!("{}\n", path.display()))
    }
}
