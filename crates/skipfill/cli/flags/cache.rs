//! The flags that say what is cached, where and for whom. Unlike the library, the program uses the disk unless told
//! not to.

use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use clap::Args;
use serde::{Deserialize, Serialize};
use skipfill::{EngineBuilder, SecretRules, disk};

use super::Set;
use super::shared::SharedFlags;
use crate::input;

#[derive(Args)]
#[command(next_help_heading = "Cache")]
pub struct CacheFlags {
    /// Tokens in a cache block, a multiple of 16 [default: 32]
    #[arg(long, value_name = "TOKENS")]
    block_size: Option<usize>,
    /// Memory on the GPU for the cache, such as 20GB [default: half of what the model leaves free]
    #[arg(long, value_name = "SIZE")]
    cache_gpu: Option<ByteSize>,
    /// RAM for the cache of all models together, such as 4GB [default: a quarter to half of what is available, 4GB at most]
    #[arg(long, value_name = "SIZE")]
    pub cache_ram: Option<ByteSize>,
    /// The cache's folder, which is as sensitive as the prompts [default: skipfill in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that folder may hold [default: 10GB]
    #[arg(long, value_name = "SIZE")]
    cache_disk: Option<ByteSize>,
    /// Neither read nor write that folder
    #[arg(long)]
    no_disk_cache: bool,
    /// Compute every answer, even to a request that is repeated exactly
    #[arg(long)]
    no_answer_cache: bool,
    /// Keep blocks, answers and metrics apart from those of other names
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// More rules for what must stay off the disk, besides skipfill/secret-rules in the user's configuration folder
    #[arg(long, value_name = "FILE")]
    secret_rules: Option<PathBuf>,
    /// How long to wait for a process that computes the same prompt, or a shared cache, to make progress [default: 500]
    #[arg(long, value_name = "MS")]
    max_wait_ms: Option<u64>,
    #[command(flatten)]
    shared: SharedFlags,
}

/// The flags that decide where a prompt's text may be stored.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    cache_dir: Option<PathBuf>,
    no_disk_cache: bool,
    namespace: Option<String>,
    secret_rules: Option<PathBuf>,
    shared_cache: Option<String>,
}

impl CacheFlags {
    pub fn storage(&self) -> Storage {
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(|path| path::absolute(path).unwrap_or(path.clone()));
        Storage {
            cache_dir: absolute(&self.cache_dir),
            no_disk_cache: self.no_disk_cache,
            namespace: self.namespace.clone(),
            secret_rules: absolute(&self.secret_rules),
            shared_cache: self.shared.shared_cache.clone(),
        }
    }

    pub fn apply(&self, builder: EngineBuilder) -> Result<EngineBuilder> {
        let folder = self.cache_dir.clone().or_else(disk::default_folder).filter(|_| !self.no_disk_cache);
        Ok(builder
            .set(self.block_size, EngineBuilder::block_size)
            .set(self.cache_gpu.map(|size| size.as_u64()), EngineBuilder::cache_gpu)
            .set(folder, EngineBuilder::cache_dir)
            .set(self.cache_disk.map(|size| size.as_u64()), EngineBuilder::cache_disk)
            .set(self.namespace.clone(), EngineBuilder::namespace)
            .set(self.max_wait_ms.map(Duration::from_millis), EngineBuilder::max_wait)
            .set(self.shared.open()?, EngineBuilder::shared_cache)
            .answer_cache(!self.no_answer_cache)
            .secret_rules(self.secret_rules()?))
    }

    /// Rules that cannot be read are an error, since going on without them would write what they protect.
    fn secret_rules(&self) -> Result<SecretRules> {
        let users_own = dirs::config_dir().map(|folder| folder.join("skipfill/secret-rules"));
        let mut rules = SecretRules::default();
        for path in users_own.iter().filter(|path| path.symlink_metadata().is_ok()).chain(&self.secret_rules) {
            rules.extend(&input::list(path)?).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        }
        Ok(rules)
    }
}
