//! The flags that name a store which a team shares.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use skipfill::shared::{self, Access, Store, TeamKey};

use crate::input;

const KEY_VARIABLE: &str = "SKIPFILL_SHARED_KEY";

#[derive(Args)]
#[command(next_help_heading = "Shared cache")]
pub struct SharedFlags {
    /// Share blocks and answers through s3://BUCKET/PREFIX, with the AWS_* variables, or file:///FOLDER
    #[arg(long, value_name = "URL")]
    pub shared_cache: Option<String>,
    /// The file with the team's key of 64 hex digits [default: the key in SKIPFILL_SHARED_KEY]
    #[arg(long, value_name = "FILE", requires = "shared_cache")]
    shared_cache_key_file: Option<PathBuf>,
    /// Upload nothing
    #[arg(long, requires = "shared_cache")]
    shared_cache_read_only: bool,
    /// With no keys in the AWS_* variables, ask the cloud for this machine's role, as at its instance metadata address
    #[arg(long, requires = "shared_cache")]
    shared_cache_cloud_role: bool,
}

impl SharedFlags {
    pub fn open(&self) -> Result<Option<Store>> {
        let Some(url) = &self.shared_cache else { return Ok(None) };
        let access = Access { read_only: self.shared_cache_read_only, cloud_role: self.shared_cache_cloud_role };
        Store::open(url, self.team_key()?, access).map(Some).map_err(|error| match error {
            shared::Error::NoCredentials => anyhow!("{error}, or --shared-cache-cloud-role"),
            _ => error.into(),
        })
    }

    fn team_key(&self) -> Result<TeamKey> {
        let (source, text) = match &self.shared_cache_key_file {
            Some(path) => (path.display().to_string(), input::text(path)?),
            None => {
                let advice = format!("--shared-cache needs a team key, in {KEY_VARIABLE} or --shared-cache-key-file");
                (KEY_VARIABLE.to_owned(), env::var_os(KEY_VARIABLE).context(advice)?.to_string_lossy().into_owned())
            }
        };
        text.parse().map_err(|error| anyhow!("{source}: {error}"))
    }
}
