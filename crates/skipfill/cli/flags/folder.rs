//! The flags of the commands that open the cache folder with no model.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use skipfill::disk::{self, Store};

use crate::report::Shown;

/// Which folder a command is about, and how it answers.
#[derive(Args)]
pub struct FolderFlags {
    /// The cache folder [default: skipfill in the user's cache folder]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Cache")]
    cache_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

/// Narrows a command to one namespace.
#[derive(Args)]
pub struct Scope {
    /// Only this namespace; "" is the default one [default: all]
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl FolderFlags {
    /// No command writes an entry, so the cap never applies.
    pub fn open(&self) -> Result<Store> {
        let folder = self.cache_dir.clone().or_else(disk::default_folder);
        Ok(Store::open(&folder.context("there is no home folder: pass --cache-dir")?, disk::DEFAULT_CAP)?)
    }

    pub fn print(&self, shown: Shown) -> Result<()> {
        shown.print(self.json)
    }
}
