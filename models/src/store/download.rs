//! Getting a model from the hub into the cache.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use skipfill_backend::WeightFormat;

use super::{
    hub::{Hub, failure},
    name::HubName,
    partial::{HubFile, PartialDownload, PartialDownloads},
    repository::CachedRepository,
    selection::{Listing, ModelFiles, choose_gguf, ggufs, must_choose, wants_safetensors},
    transfer::{Transfer, hub_file, is_git_hash},
};
use crate::{
    checkpoint::{
        folder::{CONFIG, SHARD_INDEX, stays_inside},
        preview::{self, PartialGguf},
    },
    error::{Error, InFile, Result},
};

/// What is read of a GGUF at first. It is multiplied by four until it holds the header.
const FIRST_HEADER_BYTES: u64 = 256_000;

/// The memory that a model must fit in to be worth downloading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    /// The most that its [least bytes](crate::Checkpoint::least_bytes) may be.
    pub bytes: u64,
    /// The format that it will be loaded in, as for [`Checkpoint::open`](crate::Checkpoint::open).
    pub weights: Option<WeightFormat>,
}

impl MemoryLimit {
    /// Any model fits.
    pub const NONE: Self = Self { bytes: u64::MAX, weights: None };

    fn check(self, needed: u64) -> Result<()> {
        if needed <= self.bytes { Ok(()) } else { Err(Error::TooBig { needed, available: self.bytes }) }
    }
}

pub(super) fn download(
    repository: &CachedRepository,
    name: &HubName,
    limit: MemoryLimit,
    progress: &dyn Fn(u64, u64),
) -> Result<ModelFiles> {
    let hub = Hub::new(name)?;
    let _lock = repository.lock()?;
    if let Some(model) = repository.find(name)? {
        return Ok(model);
    }
    let remote = Remote::open(hub, repository)?;
    let model = remote.choose_files(limit)?;
    let files = model.names.iter().map(|file| remote.file(file).cloned()).collect::<Result<_>>()?;
    let download = PartialDownload { files };
    remote.admit(&download, limit)?;
    remote.fetch(&download.files, progress)?;
    download.files.iter().try_for_each(|file| remote.link(file))?;
    // Other tools find a snapshot by this file.
    let references = repository.folder.join("refs");
    fs::create_dir_all(&references)
        .and_then(|()| fs::write(references.join("main"), &remote.commit))
        .in_file(&references)?;
    repository.discard(&download)?;
    Ok(model)
}

/// A repository on the hub at one commit, so that all files belong together even if it changes meanwhile.
struct Remote<'a> {
    hub: Hub<'a>,
    repository: &'a CachedRepository,
    commit: String,
    snapshot: PathBuf,
    files: BTreeMap<String, HubFile>,
}

impl<'a> Remote<'a> {
    fn open(hub: Hub<'a>, repository: &'a CachedRepository) -> Result<Self> {
        let commit = hub.commit()?.filter(|commit| is_git_hash(commit));
        let commit = commit.ok_or_else(|| failure(hub.name, "the hub named no commit"))?;
        let entries = hub.tree(&commit)?.into_iter().filter(|entry| entry.kind == "file" && stays_inside(&entry.path));
        let files = entries.map(|entry| (entry.path.clone(), hub_file(entry, &commit))).collect();
        Ok(Self { hub, repository, snapshot: repository.folder.join("snapshots").join(&commit), commit, files })
    }

    fn choose_files(&self, limit: MemoryLimit) -> Result<ModelFiles> {
        let name = self.hub.name;
        let listing: Listing = self.files.keys().cloned().collect();
        if wants_safetensors(name, &listing) {
            // A model that cannot run is refused before its weights are downloaded.
            self.fetch_now(CONFIG)?;
            limit.check(preview::folder_bytes(&self.snapshot, limit.weights).map_err(|error| self.refusal(error))?)?;
            if listing.contains(SHARD_INDEX) {
                self.fetch_now(SHARD_INDEX)?;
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

    /// Notes that the download has begun, and frees what was kept of a version that the hub no longer has. Returns
    /// whether it had begun before.
    fn record(&self, download: &PartialDownload) -> Result<bool> {
        self.create_folders()?;
        let mut downloads = PartialDownloads::read(&self.repository.folder);
        let was_known = downloads.iter().any(|other| other == download);
        downloads.add(download)?;
        let mut outdated = downloads.iter().filter(|other| other.gguf() == download.gguf() && *other != download);
        outdated.try_for_each(|other| self.repository.discard(other)).map(|()| was_known)
    }

    /// Records the download, or refuses it: a GGUF that would not load, or any model that the disk has no room for.
    fn admit(&self, download: &PartialDownload, limit: MemoryLimit) -> Result<()> {
        let was_known = self.record(download)?;
        let had_bytes = self.bytes_here(&download.files) > 0;
        let needed = match download.gguf() {
            Some(_) => preview::gguf_bytes(&self.read_headers(&download.files)?, limit.weights),
            None => Ok(0),
        };
        if needed.is_err() && was_known {
            // What was kept of it may be damaged, as after a power cut.
            self.repository.discard(download)?;
            return self.admit(download, limit);
        }
        let needed = needed.map_err(|error| self.refusal(error));
        let fits = needed.and_then(|needed| limit.check(needed)).and_then(|()| self.check_disk(&download.files));
        match fits {
            // Room can be made, so what an earlier try brought is kept.
            Err(_) if was_known => {}
            // Those bytes may be another tool's.
            Err(_) if had_bytes => PartialDownloads::read(&self.repository.folder).forget(download)?,
            Err(_) => self.repository.discard(download)?,
            Ok(()) => {}
        }
        fits
    }

    /// The bytes read stay, as the start of the download.
    fn read_headers(&self, files: &[HubFile]) -> Result<Vec<PartialGguf>> {
        let read = |file: &HubFile| -> Result<PartialGguf> {
            let mut length = FIRST_HEADER_BYTES;
            loop {
                self.transfer(file).begin(length.min(file.size))?;
                let start = file.path(&self.repository.folder);
                let part = PartialGguf { name: file.name.clone().into(), length: file.size, start };
                if length >= file.size || part.has_header().map_err(|error| self.refusal(error))? {
                    return Ok(part);
                }
                length *= 4;
            }
        };
        files.iter().map(read).collect()
    }

    fn check_disk(&self, files: &[HubFile]) -> Result<()> {
        let needed = total_size(files) - self.bytes_here(files);
        match fs4::available_space(&self.repository.folder) {
            Ok(free) if free < needed => {
                let [needed, free] = [needed, free].map(|bytes| ByteSize(bytes).display().si());
                let cache = self.repository.cache.display();
                let problem =
                    format!("it needs {needed} more of disk and {cache} has {free}: make room or set HF_HOME");
                Err(failure(self.hub.name, problem))
            }
            // Some network disks do not say.
            _ => Ok(()),
        }
    }

    fn fetch(&self, files: &[HubFile], progress: &dyn Fn(u64, u64)) -> Result<()> {
        let total = total_size(files);
        progress(self.bytes_here(files), total);
        for file in files {
            let others = self.bytes_here(files).saturating_sub(file.bytes_in(&self.repository.folder));
            let fetched = self.transfer(file).finish(&|bytes| progress(others + bytes, total));
            fetched.map_err(|error| match error {
                Error::Download { problem, .. } if file.bytes_in(&self.repository.folder) > 0 => {
                    let [kept, total] = [self.bytes_here(files), total].map(|bytes| ByteSize(bytes).display().si());
                    failure(self.hub.name, format!("{problem}; the next try resumes at {kept} of {total}"))
                }
                error => error,
            })?;
        }
        progress(total, total);
        Ok(())
    }

    /// Gets a small file that says which others to get.
    fn fetch_now(&self, name: &str) -> Result<()> {
        let file = self.file(name)?;
        self.create_folders()?;
        self.transfer(file).finish(&|_| {})?;
        self.link(file)
    }

    /// Puts a whole blob into the snapshot.
    fn link(&self, file: &HubFile) -> Result<()> {
        let path = self.snapshot.join(&file.name);
        let link = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.snapshot))?;
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path)?;
            }
            let up = "../".repeat(Path::new(&file.name).components().count() + 1);
            link_blob(&file.whole_path(Path::new(&up)), &path)
        };
        link().in_file(&path)
    }

    /// Other tools take a repository without `snapshots/` for a damaged one.
    fn create_folders(&self) -> Result<()> {
        let folders = ["blobs", "snapshots"].map(|name| self.repository.folder.join(name));
        folders.iter().try_for_each(|folder| fs::create_dir_all(folder).in_file(folder))
    }

    fn file(&self, name: &str) -> Result<&HubFile> {
        self.files.get(name).ok_or_else(|| failure(self.hub.name, format!("the repository has no {name}")))
    }

    fn transfer<'b>(&'b self, file: &'b HubFile) -> Transfer<'b> {
        Transfer { hub: &self.hub, repository: self.repository, commit: &self.commit, file }
    }

    fn bytes_here(&self, files: &[HubFile]) -> u64 {
        files.iter().map(|file| file.bytes_in(&self.repository.folder)).sum()
    }

    /// Names the model in place of a file in the cache.
    fn refusal(&self, error: Error) -> Error {
        match error {
            Error::File { problem, .. } => failure(self.hub.name, problem),
            error => error,
        }
    }
}

fn total_size(files: &[HubFile]) -> u64 {
    files.iter().map(|file| file.size).fold(0, u64::saturating_add)
}

#[cfg(unix)]
fn link_blob(relative: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(relative, link)
}

/// Windows lets few users make symbolic links.
#[cfg(not(unix))]
fn link_blob(relative: &Path, link: &Path) -> io::Result<()> {
    let blob = link.with_file_name("").join(relative);
    fs::hard_link(&blob, link).or_else(|_| fs::copy(&blob, link).map(drop))
}
