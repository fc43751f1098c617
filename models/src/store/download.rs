//! Getting a model from the hub into the cache.

use std::{collections::BTreeMap, fs, path::PathBuf};

use hf_hub::{HFError, repository::RepoTreeEntry};

use super::{
    hub::{Hub, failure},
    name::HubName,
    repository::CachedRepository,
    selection::{Listing, ModelFiles, choose_gguf, ggufs, must_choose, wants_safetensors},
};
use crate::{
    checkpoint::folder::{CONFIG, SHARD_INDEX, read_config, stays_inside},
    error::{Error, InFile, Result},
};

pub(super) fn download(
    repository: &CachedRepository,
    name: &HubName,
    progress: &dyn Fn(u64, u64),
) -> Result<ModelFiles> {
    let hub = Hub::new(&repository.cache, name)?;
    // hf-hub has its own locks, but gives up on them after ten seconds.
    let _lock = repository.lock()?;
    if let Some(model) = repository.find(name)? {
        return Ok(model);
    }
    let remote = Remote::open(hub, repository)?;
    let model = remote.choose_files()?;
    let total = model.names.iter().map(|file| remote.size(file)).sum::<Result<u64>>()?;
    let mut done = 0;
    for file in &model.names {
        let size = remote.size(file)?;
        remote.fetch(file, &|bytes| progress(done + bytes.min(size), total))?;
        done += size;
        progress(done, total);
    }
    // Other tools find a snapshot by this file.
    let references = repository.folder.join("refs");
    fs::create_dir_all(&references)
        .and_then(|()| fs::write(references.join("main"), &remote.commit))
        .in_file(&references)?;
    Ok(model)
}

/// A repository on the hub at one commit, so that all files belong together even if it changes meanwhile.
struct Remote<'a> {
    hub: Hub<'a>,
    commit: String,
    snapshot: PathBuf,
    sizes: BTreeMap<String, u64>,
}

impl<'a> Remote<'a> {
    fn open(hub: Hub<'a>, repository: &CachedRepository) -> Result<Self> {
        let commit = hub.ask(&|_| {}, |repository, _| repository.info().send())?.sha;
        let is_hash = |commit: &String| commit.len() == 40 && commit.bytes().all(|digit| digit.is_ascii_hexdigit());
        let commit = commit.filter(is_hash).ok_or_else(|| failure(hub.name, "the hub named no commit"))?;
        let revision = commit.clone();
        let tree =
            hub.ask(&|_| {}, |repository, _| repository.list_tree().revision(revision).recursive(true).send())?;
        let files = tree.into_iter().filter_map(|entry| match entry {
            RepoTreeEntry::File { path, size, .. } if stays_inside(&path) => Some((path, size)),
            _ => None,
        });
        Ok(Self { hub, snapshot: repository.folder.join("snapshots").join(&commit), commit, sizes: files.collect() })
    }

    fn choose_files(&self) -> Result<ModelFiles> {
        let name = self.hub.name;
        let listing: Listing = self.sizes.keys().cloned().collect();
        if wants_safetensors(name, &listing) {
            // A model that cannot run is refused before its weights are downloaded.
            self.fetch(CONFIG, &|_| {})?;
            read_config(&self.snapshot).map_err(|error| match error {
                Error::File { problem, .. } => failure(name, problem),
                error => error,
            })?;
            if listing.contains(SHARD_INDEX) {
                self.fetch(SHARD_INDEX, &|_| {})?;
            }
            return ModelFiles::safetensors(&self.snapshot, &listing);
        }
        match (choose_gguf(name, &listing)?, ggufs(&listing)) {
            (Some(file), _) => Ok(ModelFiles::gguf(&self.snapshot, &file)),
            (None, all) if !all.is_empty() => Err(must_choose(name, "no GGUF fits", &all)),
            (None, _) if name.gguf.is_some() => Err(failure(name, "the repository has no GGUF file")),
            (None, _) => Err(failure(name, "the repository has neither model.safetensors nor a GGUF file")),
        }
    }

    fn size(&self, file: &str) -> Result<u64> {
        self.sizes.get(file).copied().ok_or_else(|| failure(self.hub.name, format!("the repository has no {file}")))
    }

    fn fetch(&self, file: &str, progress: &dyn Fn(u64)) -> Result<()> {
        let expected = self.size(file)?;
        let (file, commit) = (file.to_owned(), self.commit.clone());
        self.hub.ask(progress, move |repository, reporter| {
            let link = repository.download_file().filename(&file).revision(commit).progress(reporter).send()?;
            // hf-hub stores whatever body it is sent, an error page included.
            let size = link.metadata()?.len();
            if size == expected {
                return Ok(());
            }
            let blob = fs::read_link(&link).ok().map(|target| link.with_file_name("").join(target));
            let blob = blob.filter(|blob| blob.parent().is_some_and(|folder| folder.ends_with("blobs")));
            blob.into_iter().chain([link]).try_for_each(fs::remove_file)?;
            Err(HFError::Other(format!("{file} came with {size} bytes in place of {expected}: try again")))
        })
    }
}
