//! The record of a repository's unfinished downloads. Their blobs are named by hash, and do not say whose they are.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    checkpoint::{file::read_json, gguf::is_gguf_name},
    error::{InFile, Result},
};

const RECORD: &str = "skipfill-downloads.json";

/// A file of a repository on the hub.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct HubFile {
    pub name: String,
    pub size: u64,
    /// Its name in `blobs/`, which changes with its content. So two versions are never joined.
    pub blob: String,
}

impl HubFile {
    pub fn whole_path(&self, repository: &Path) -> PathBuf {
        repository.join("blobs").join(&self.blob)
    }

    /// Other tools use the same name, so a download that one of them began is resumed too.
    pub fn partial_path(&self, repository: &Path) -> PathBuf {
        self.whole_path(repository).with_added_extension("incomplete")
    }

    /// Where the bytes are that have arrived.
    pub fn path(&self, repository: &Path) -> PathBuf {
        Some(self.whole_path(repository)).filter(|path| path.exists()).unwrap_or_else(|| self.partial_path(repository))
    }

    pub fn bytes_in(&self, repository: &Path) -> u64 {
        self.path(repository).metadata().map_or(0, |metadata| metadata.len().min(self.size))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct PartialDownload {
    pub files: Vec<HubFile>,
}

impl PartialDownload {
    /// The GGUF's first file, or `None` for safetensors.
    pub fn gguf(&self) -> Option<&str> {
        self.files.first().map(|file| &*file.name).filter(|name| is_gguf_name(Path::new(name)))
    }
}

/// It is changed only under the repository's lock.
pub(super) struct PartialDownloads {
    path: PathBuf,
    downloads: Vec<PartialDownload>,
}

impl PartialDownloads {
    /// A damaged record counts as empty. The downloads still resume, since that needs only their blobs.
    pub fn read(repository: &Path) -> Self {
        let path = repository.join(RECORD);
        let mut downloads: Vec<PartialDownload> = read_json(&path).unwrap_or_default();
        // These names say what to delete, so none may lead out of `blobs/`.
        let is_hash = |name: &str| !name.is_empty() && name.bytes().all(|letter| letter.is_ascii_alphanumeric());
        downloads.retain(|download| download.files.iter().all(|file| is_hash(&file.blob)));
        Self { path, downloads }
    }

    pub fn iter(&self) -> impl Iterator<Item = &PartialDownload> {
        self.downloads.iter()
    }

    #[cfg(feature = "hub")]
    pub fn add(&mut self, download: &PartialDownload) -> Result<()> {
        if !self.downloads.contains(download) {
            self.downloads.push(download.clone());
        }
        self.write()
    }

    pub fn forget(&mut self, download: &PartialDownload) -> Result<()> {
        self.downloads.retain(|other| other != download);
        self.write()
    }

    fn write(&self) -> Result<()> {
        if self.downloads.is_empty() {
            return fs::remove_file(&self.path).in_file(&self.path);
        }
        let draft = self.path.with_added_extension("new");
        let json = serde_json::to_vec(&self.downloads).in_file(&draft)?;
        fs::write(&draft, json).and_then(|()| fs::rename(&draft, &self.path)).in_file(&self.path)
    }
}
