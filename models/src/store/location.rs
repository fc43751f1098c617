//! Where the Hugging Face cache is, by huggingface_hub's rules.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::error::{Error, Result};

pub(super) fn cache_folder() -> Result<PathBuf> {
    folder("HF_HUB_CACHE")
        .or_else(|| folder("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(home_folder()?.join("hub")))
        .ok_or_else(|| Error::file(Path::new("~"), "there is no home folder to keep models in: set HF_HOME"))
}

/// It holds the cache, and the token of `hf auth login`.
pub(super) fn home_folder() -> Option<PathBuf> {
    let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    folder("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// A leading `~` is expanded, since a Dockerfile or a service file leaves it in.
pub(super) fn folder(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}
