//! The files that huggingface_hub keeps once for the whole cache, in its `blobs/`.
//!
//! A repository's blob is then a link to one of them. `NAME.refs` lists such links, and `NAME.lock` guards both.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// The shared files that a repository's folder links to.
pub(super) fn used_by(repository: &Path, cache: &Path) -> Vec<PathBuf> {
    let Ok(shared) = cache.canonicalize().map(|cache| cache.join("blobs")) else { return Vec::new() };
    let blobs = repository.join("blobs").read_dir().into_iter().flatten().flatten();
    blobs.filter_map(|blob| blob.path().canonicalize().ok()).filter(|file| file.starts_with(&shared)).collect()
}

/// Deletes a shared file if nothing links to it, and returns the bytes freed. In any doubt it fails, and keeps the file.
pub(super) fn remove_if_unused(file: &Path, cache: &Path) -> io::Result<u64> {
    let lock = File::options().append(true).create(true).open(file.with_added_extension("lock"))?;
    lock.lock()?;
    let links = file.with_added_extension("refs");
    for link in fs::read_to_string(&links)?.lines() {
        match cache.join(link).canonicalize() {
            Ok(target) if target == file => return Ok(0),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    let bytes = file.metadata()?.len();
    fs::remove_file(file)?;
    fs::remove_file(links)?;
    Ok(bytes)
}
