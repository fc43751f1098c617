//! One repository's folder in the Hugging Face cache.
//!
//! `blobs/` holds the contents, `snapshots/COMMIT/` a link to one for each file, and `refs/main` names a commit.

use std::{
    cmp::Reverse,
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::{
    name::HubName,
    partial::{PartialDownload, PartialDownloads},
    selection::{Listing, ModelFiles, choose_gguf, ggufs, wants_safetensors},
    shared_blobs,
    stored::{Partial, Stored},
};
use crate::{
    Checkpoint, catalog,
    checkpoint::folder::read_config,
    error::{Error, InFile, Result},
};

pub(super) struct CachedRepository {
    id: String,
    pub cache: PathBuf,
    pub folder: PathBuf,
}

impl CachedRepository {
    pub fn new(cache: &Path, id: &str) -> Self {
        Self { id: id.to_owned(), cache: cache.to_owned(), folder: cache.join(folder_name(id)) }
    }

    pub fn all(cache: &Path) -> Result<impl Iterator<Item = Self>> {
        let entries = match cache.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            entries => Some(entries.in_file(cache)?),
        };
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| Self::at(&cache.join(name))))
    }

    /// The repository that has this folder, going by its name.
    pub fn at(folder: &Path) -> Option<Self> {
        let id = folder.file_name()?.to_str()?.strip_prefix("models--")?.replace("--", "/");
        Some(Self::new(folder.parent()?, &id))
    }

    /// The name of one of its GGUFs, or else of its safetensors.
    pub fn model_name(&self, gguf: Option<&str>) -> String {
        let hub_name = gguf.map_or_else(|| self.id.clone(), |file| format!("{}:{file}", self.id));
        catalog::find(&hub_name).map_or(hub_name, |entry| entry.name.to_owned())
    }

    /// The model's files, if all of them are here.
    pub fn find(&self, name: &HubName) -> Result<Option<ModelFiles>> {
        for snapshot in self.snapshots() {
            let listing = listing(&snapshot);
            let model = if wants_safetensors(name, &listing) {
                Some(ModelFiles::safetensors(&snapshot, &listing)?)
            } else {
                choose_gguf(name, &listing)?.map(|file| ModelFiles::gguf(&snapshot, &file))
            };
            if model.as_ref().is_some_and(|model| model.bytes_if_whole().is_some()) {
                return Ok(model);
            }
        }
        Ok(None)
    }

    /// Every model here that would load.
    pub fn models(&self) -> Vec<Stored> {
        let mut models: Vec<Stored> = Vec::new();
        for snapshot in self.snapshots() {
            let listing = listing(&snapshot);
            let safetensors = ModelFiles::safetensors(&snapshot, &listing).map(|model| (self.model_name(None), model));
            let gguf = |file: String| (self.model_name(Some(&file)), ModelFiles::gguf(&snapshot, &file));
            for (name, model) in safetensors.into_iter().chain(ggufs(&listing).into_iter().map(gguf)) {
                if let Some(bytes) = model.bytes_if_whole()
                    && models.iter().all(|newer| newer.name != name)
                    && Checkpoint::open(&model.path(), None).is_ok()
                {
                    models.push(Stored { name, path: model.path(), bytes });
                }
            }
        }
        models
    }

    /// The downloads that have stopped or are running, less any that another tool has finished.
    pub fn partial_models(&self) -> Vec<Partial> {
        let describe = |download: &PartialDownload| Partial {
            name: self.model_name(download.gguf()),
            bytes: download.files.iter().map(|file| file.bytes_in(&self.folder)).sum(),
            total: download.files.iter().map(|file| file.size).sum(),
        };
        let is_whole = |name: &str| matches!(HubName::parse(name).and_then(|name| self.find(&name)), Ok(Some(_)));
        PartialDownloads::read(&self.folder).iter().map(describe).filter(|model| !is_whole(&model.name)).collect()
    }

    /// Forgets a partial download, and deletes its blobs, except those that a snapshot or another download uses.
    pub fn discard(&self, download: &PartialDownload) -> Result<()> {
        let mut downloads = PartialDownloads::read(&self.folder);
        downloads.forget(download)?;
        let linked = files_under(&self.folder.join("snapshots")).filter_map(|link| blob_name(link.path()));
        let awaited = downloads.iter().flat_map(|other| &other.files).map(|file| OsString::from(&file.blob));
        let used: HashSet<_> = linked.chain(awaited).collect();
        let unused = download.files.iter().filter(|file| !used.contains(OsStr::new(&file.blob)));
        let paths = unused.flat_map(|file| [file.whole_path(&self.folder), file.partial_path(&self.folder)]);
        paths.filter(|path| path.exists()).try_for_each(|path| fs::remove_file(&path).in_file(&path))
    }

    /// Deletes the model from every snapshot. Returns the bytes freed, or `None` if nothing of it was here.
    pub fn remove(&self, name: &HubName) -> Result<Option<u64>> {
        if !self.folder.exists() {
            return Ok(None);
        }
        let _lock = self.lock()?;
        let (bytes_before, shared) = (stored_bytes(&self.folder), shared_blobs::used_by(&self.folder, &self.cache));
        let downloads = PartialDownloads::read(&self.folder);
        let gguf = self.gguf_to_remove(name, &downloads)?;
        let is_meant =
            |download: &&PartialDownload| download.gguf() == gguf.as_deref() && (gguf.is_some() || name.gguf.is_none());
        let (partial, other_downloads): (Vec<_>, Vec<_>) = downloads.iter().partition(is_meant);
        let files = self.files_to_remove(name, gguf.as_deref())?;
        let (links, others): (Vec<_>, Vec<_>) =
            files_under(&self.folder.join("snapshots")).map(DirEntry::into_path).partition(|file| files.contains(file));
        let had_files = !links.is_empty() || !shared.is_empty();
        if others.is_empty() && other_downloads.is_empty() {
            // What an interrupted download left in `blobs` goes too.
            fs::remove_dir_all(&self.folder).in_file(&self.folder)?;
        } else if links.is_empty() && partial.is_empty() {
            return Ok(None);
        } else {
            let blobs = |links: &[PathBuf]| links.iter().filter_map(|link| blob_name(link)).collect::<HashSet<_>>();
            let unused = &blobs(&links) - &blobs(&others);
            let unused = unused.iter().map(|blob| self.folder.join("blobs").join(blob)).filter(|blob| blob.exists());
            links.into_iter().chain(unused).try_for_each(|file| fs::remove_file(&file).in_file(&file))?;
            partial.into_iter().try_for_each(|download| self.discard(download))?;
        }
        let shared_bytes = shared.iter().filter_map(|file| shared_blobs::remove_if_unused(file, &self.cache).ok());
        let freed = bytes_before.saturating_sub(stored_bytes(&self.folder)) + shared_bytes.sum::<u64>();
        Ok((had_files || freed > 0).then_some(freed))
    }

    /// Waits until no other skipfill is changing this repository. The lock ends with the file, or the process.
    pub fn lock(&self) -> Result<File> {
        self.lock_named("skipfill")
    }

    /// With a blob's name, this is the lock that other tools hold while they download it.
    pub fn lock_named(&self, name: &str) -> Result<File> {
        let folder = self.cache.join(".locks").join(folder_name(&self.id));
        let lock = || {
            fs::create_dir_all(&folder)?;
            let file = File::create(folder.join(format!("{name}.lock")))?;
            file.lock().map(|()| file)
        };
        lock().map_err(|error| Error::file(&self.cache, format!("cannot write to the model cache: {error}")))
    }

    /// The name of the GGUF that is kept in this blob.
    pub fn name_of_blob(&self, blob: &OsStr) -> Option<String> {
        self.snapshots().into_iter().find_map(|snapshot| {
            let is_link = |file: &String| blob_name(&snapshot.join(file)).is_some_and(|name| name == blob);
            ggufs(&listing(&snapshot)).into_iter().find(is_link).map(|file| self.model_name(Some(&file)))
        })
    }

    fn gguf_to_remove(&self, name: &HubName, downloads: &PartialDownloads) -> Result<Option<String>> {
        let mut everything: Listing = self.snapshots().iter().flat_map(|snapshot| listing(snapshot)).collect();
        everything.extend(downloads.iter().flat_map(|download| &download.files).map(|file| file.name.clone()));
        if wants_safetensors(name, &everything) { Ok(None) } else { choose_gguf(name, &everything) }
    }

    fn files_to_remove(&self, name: &HubName, gguf: Option<&str>) -> Result<HashSet<PathBuf>> {
        let mut files = HashSet::new();
        for snapshot in self.snapshots() {
            let model = match gguf {
                Some(file) => ModelFiles::gguf(&snapshot, file),
                // Another tool must have downloaded a model that skipfill cannot run.
                None if name.gguf.is_some() || read_config(&snapshot).is_err() => continue,
                None => ModelFiles::safetensors(&snapshot, &listing(&snapshot))?,
            };
            files.extend(model.paths());
        }
        Ok(files)
    }

    /// `main` first, then the newest. A model may be in an older one, since any download moves `main`.
    fn snapshots(&self) -> Vec<PathBuf> {
        let main = fs::read_to_string(self.folder.join("refs/main")).unwrap_or_default();
        let mut snapshots: Vec<_> = self.folder.join("snapshots").read_dir().into_iter().flatten().flatten().collect();
        snapshots.sort_by_cached_key(|entry| {
            Reverse((entry.file_name() == main.trim(), entry.metadata().and_then(|metadata| metadata.modified()).ok()))
        });
        snapshots.iter().map(|entry| entry.path()).collect()
    }
}

fn folder_name(id: &str) -> String {
    format!("models--{}", id.replace('/', "--"))
}

/// Files and links. A link to a folder is not followed, as it may lead to the user's own files.
fn files_under(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    WalkDir::new(folder).min_depth(1).into_iter().flatten().filter(|entry| !entry.file_type().is_dir())
}

fn listing(snapshot: &Path) -> Listing {
    let name = |entry: DirEntry| Some(entry.path().strip_prefix(snapshot).ok()?.to_str()?.replace('\\', "/"));
    files_under(snapshot).filter(|entry| entry.path().exists()).filter_map(name).collect()
}

fn blob_name(link: &Path) -> Option<OsString> {
    Some(fs::read_link(link).ok()?.file_name()?.to_owned())
}

fn stored_bytes(folder: &Path) -> u64 {
    let files = files_under(folder).filter(|entry| entry.file_type().is_file());
    files.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}
