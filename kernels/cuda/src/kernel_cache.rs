//! Cubins and passed self-checks, kept on disk between runs.
//!
//! A file appears whole or not at all, and starts with a hash of its name and contents. A damaged one is remade.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use tempfile::NamedTempFile;

/// Reads the file `name` in `folder`. If it is missing or damaged, calls `make` and stores the result there.
pub fn get_or_make<E>(
    folder: Option<&Path>,
    name: &str,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let Some(folder) = folder else { return make() };
    let stored = fs::read(folder.join(name)).unwrap_or_default();
    if let Some((_, contents)) = stored.split_first_chunk().filter(|(hash, rest)| checksum(name, rest) == **hash) {
        return Ok(contents.to_vec());
    }
    let contents = make()?;
    if let Err(error) = write(folder, name, &contents) {
        tracing::warn!("cannot write to {}, so CUDA will start slowly again: {error}", folder.display());
    }
    Ok(contents)
}

fn checksum(name: &str, contents: &[u8]) -> [u8; 32] {
    blake3::Hasher::new().update(name.as_bytes()).update(contents).finalize().into()
}

fn write(folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    // The files are code, so nobody else may write there.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&checksum(name, contents))?;
    file.write_all(contents)?;
    file.persist(folder.join(name))?;
    Ok(())
}
