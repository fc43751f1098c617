//! From a model's name to its files: finding, downloading, listing and removing.
//!
//! A name is a path, a [catalog](crate::catalog) name, a hub id (`owner/name`), or a hub id with a choice among its
//! GGUF files (`owner/name:Q4_K_M`, `owner/name:file.gguf`). Downloads live in the Hugging Face cache, in the layout
//! that other tools share. Only `pull` uses the network.

#[cfg(feature = "hub")]
mod download;
#[cfg(feature = "hub")]
mod export;
#[cfg(feature = "hub")]
mod hub;
mod location;
mod name;
mod repository;
mod selection;
mod shared_blobs;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use location::cache_folder;
use name::HubName;
use repository::CachedRepository;

use crate::error::{Error, Result};

/// A downloaded model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// A name that [`locate`] and [`remove`] take: the catalog's, if it has one.
    pub name: String,
    /// Its folder, or its GGUF file.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
}

/// The path of a model that is on disk, for [`Checkpoint::open`](crate::Checkpoint::open).
///
/// A path that exists comes before a catalog name or hub id of the same spelling.
/// [`Error::NotDownloaded`] means that `pull` is worth trying.
pub fn locate(name: impl AsRef<OsStr>) -> Result<PathBuf> {
    let path = Path::new(name.as_ref());
    if crate::synthetic::is_name(path) {
        return Ok(path.to_owned());
    }
    let Err(missing) = path.metadata() else { return Ok(path.to_owned()) };
    let Some(name) = path.to_str().filter(|_| !name::can_only_be_path(path)) else {
        return Err(Error::file(path, missing));
    };
    let hub_name = HubName::parse(name)?;
    let found = CachedRepository::new(&cache_folder()?, &hub_name.repository).find(&hub_name)?;
    found.map(|model| model.path()).ok_or_else(|| Error::NotDownloaded { name: name.to_owned() })
}

/// Downloads a model, unless it is on disk already, and returns its path. `progress` gets bytes done and the total.
///
/// With `to`, it also copies the model's files into that folder, for a machine with no network, and returns the path
/// of the copy. No file there is overwritten.
#[cfg(feature = "hub")]
pub fn pull(name: &str, to: Option<&Path>, progress: &dyn Fn(u64, u64)) -> Result<PathBuf> {
    let hub_name = HubName::parse(name)?;
    let repository = CachedRepository::new(&cache_folder()?, &hub_name.repository);
    let model = match repository.find(&hub_name)? {
        Some(model) => model,
        None => download::download(&repository, &hub_name, progress)?,
    };
    Ok(match to {
        Some(folder) => export::copy(&model, folder)?.path(),
        None => model.path(),
    })
}

/// The models in the cache that skipfill can load, whichever tool downloaded them, by name.
pub fn list() -> Result<Vec<Stored>> {
    let mut models: Vec<_> = CachedRepository::all(&cache_folder()?)?.flat_map(|one| one.models()).collect();
    models.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(models)
}

/// Deletes a downloaded model, whole or not, and returns the bytes freed.
///
/// It deletes nothing outside the cache, and of its repository's files only those that `pull` would get.
pub fn remove(name: &str) -> Result<u64> {
    let cache = cache_folder()?;
    let freed = HubName::parse(name).and_then(|name| CachedRepository::new(&cache, &name.repository).remove(&name));
    let refuse = |problem: &str| Err(Error::NotRemoved { name: name.to_owned(), problem: problem.to_owned() });
    match freed {
        Ok(Some(bytes)) => Ok(bytes),
        Ok(None) | Err(Error::UnknownName { .. }) if Path::new(name).exists() => {
            refuse("it is a path, and only downloaded models are removed")
        }
        Ok(None) => refuse("no such model is downloaded"),
        Err(error) => Err(error),
    }
}
