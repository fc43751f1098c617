//! Copying a model out of its folder, as real files.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use crate::error::{Error, InFile, Result};

/// Copies the first file of each pair to the second, or nothing if a different file is in any of those places.
pub(super) fn copy(files: impl Iterator<Item = (PathBuf, PathBuf)>) -> Result<()> {
    let mut missing = Vec::new();
    for (from, to) in files {
        if to.symlink_metadata().is_err() {
            missing.push((from, to));
        } else if digest(&from).in_file(&from)? != digest(&to).in_file(&to)? {
            return Err(Error::file(&to, "a different file is already there: choose an empty folder"));
        }
    }
    for (from, to) in missing {
        copy_whole(&from, &to).in_file(&to)?;
    }
    Ok(())
}

fn digest(path: &Path) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize())
}

/// Syncs the file before renaming it, since a removable disk may be unplugged right afterwards.
fn copy_whole(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    let partial = to.with_added_extension("incomplete");
    let mut file = File::create(&partial)?;
    io::copy(&mut File::open(from)?, &mut file)?;
    file.sync_all()?;
    fs::rename(partial, to)
}
