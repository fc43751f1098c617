//! From a model's name to its files: finding, downloading, listing and removing.
//!
//! A name is a path, a [catalog](crate::catalog) name, a hub id (`owner/name`), a hub id with a choice among its GGUF
//! files (`owner/name:Q4_K_M`, `owner/name:file.gguf`), or the name of a model that Ollama, LM Studio or llama.cpp has.
//! Downloads live in the Hugging Face cache, in the layout that other tools share. Only `pull` uses the network.

#[cfg(feature = "hub")]
mod download;
#[cfg(feature = "hub")]
mod export;
mod foreign;
#[cfg(feature = "hub")]
mod hub;
mod location;
mod name;
mod naming;
mod partial;
mod repository;
mod selection;
mod shared_blobs;
mod stored;
#[cfg(feature = "hub")]
mod transfer;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

#[cfg(feature = "hub")]
pub use download::MemoryLimit;
use location::cache_folder;
use name::HubName;
pub use naming::{display_name, with_model_name};
use repository::CachedRepository;
use selection::ModelFiles;
pub use stored::{Foreign, Partial, Stored};

use crate::error::{Error, Result};

/// The path of a model that is on disk, for [`Checkpoint::open`](crate::Checkpoint::open).
///
/// Of several with the same spelling, a path that exists comes first, then a download, then another program's model.
/// [`Error::NotDownloaded`] means that `pull` is worth trying.
pub fn locate(name: impl AsRef<OsStr>) -> Result<PathBuf> {
    let path = Path::new(name.as_ref());
    if crate::synthetic::is_name(path) {
        return Ok(path.to_owned());
    }
    let Err(missing) = path.metadata() else { return Ok(path.to_owned()) };
    let Some(name) = path.to_str() else { return Err(Error::file(path, missing)) };
    let is_path = name::can_only_be_path(path);
    if !is_path && let Some(model) = find_downloaded(name)? {
        return Ok(model.path());
    }
    match foreign::find(name) {
        Some(model) => model.path(),
        None if is_path => Err(Error::file(path, missing)),
        None => HubName::parse(name).and(Err(Error::NotDownloaded { name: name.to_owned() })),
    }
}

fn find_downloaded(name: &str) -> Result<Option<ModelFiles>> {
    let Ok(name) = HubName::parse(name) else { return Ok(None) };
    CachedRepository::new(&cache_folder()?, &name.repository).find(&name)
}

/// Downloads a model, unless it is on disk already, and returns its path. `progress` gets bytes done and the total.
/// A download that has stopped, for whatever reason, goes on from there.
///
/// With `to`, it also copies the model's files into that folder, for a machine with no network, and returns the path
/// of the copy. No file there is overwritten.
#[cfg(feature = "hub")]
pub fn pull(name: &str, to: Option<&Path>, progress: &dyn Fn(u64, u64)) -> Result<PathBuf> {
    pull_within(MemoryLimit::NONE, name, to, progress)
}

/// The same, but a model over the limit gives [`Error::TooBig`] before its weights are downloaded.
#[cfg(feature = "hub")]
pub fn pull_within(limit: MemoryLimit, name: &str, to: Option<&Path>, progress: &dyn Fn(u64, u64)) -> Result<PathBuf> {
    let model = if let Some(model) = find_downloaded(name)? {
        model
    } else if let Some(model) = foreign::find(name) {
        model.files()?
    } else {
        let name = HubName::parse(name)?;
        download::download(&CachedRepository::new(&cache_folder()?, &name.repository), &name, limit, progress)?
    };
    let Some(folder) = to else { return Ok(model.path()) };
    let names = match &model.names[..] {
        [only] if naming::is_blob(&model.folder.join(only)) => vec![name.replace(['/', ':'], "-") + ".gguf"],
        names => names.to_vec(),
    };
    let copy = ModelFiles { folder: folder.to_owned(), names };
    export::copy(model.paths().zip(copy.paths()))?;
    Ok(copy.path())
}

/// The models in the cache that skipfill can load, whichever tool downloaded them, by name.
pub fn list() -> Result<Vec<Stored>> {
    let mut models: Vec<_> = CachedRepository::all(&cache_folder()?)?.flat_map(|one| one.models()).collect();
    models.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(models)
}

/// The downloads that have not finished, by name.
pub fn list_partial() -> Result<Vec<Partial>> {
    let mut models: Vec<_> = CachedRepository::all(&cache_folder()?)?.flat_map(|one| one.partial_models()).collect();
    models.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(models)
}

/// The models of Ollama, LM Studio and llama.cpp that skipfill can load, in that order.
pub fn list_foreign() -> Vec<Foreign> {
    foreign::list()
}

/// Deletes a downloaded model, whole or not, and returns the bytes freed.
///
/// It deletes nothing outside the cache, and of its repository's files only those that `pull` would get.
pub fn remove(name: &str) -> Result<u64> {
    let cache = cache_folder()?;
    let freed = HubName::parse(name).and_then(|name| CachedRepository::new(&cache, &name.repository).remove(&name));
    let refuse = |problem: &str| Err(Error::NotRemoved { name: name.to_owned(), problem: problem.to_owned() });
    if matches!(freed, Ok(None) | Err(Error::UnknownName { .. }))
        && let Some(model) = foreign::find(name)
    {
        return refuse(&format!("it is in {0}'s folder, which skipfill only reads: remove it with {0}", model.program));
    }
    match freed {
        Ok(Some(bytes)) => Ok(bytes),
        Ok(None) | Err(Error::UnknownName { .. }) if Path::new(name).exists() => {
            refuse("it is a path, and only downloaded models are removed")
        }
        Ok(None) => refuse("no such model is downloaded"),
        Err(error) => Err(error),
    }
}
