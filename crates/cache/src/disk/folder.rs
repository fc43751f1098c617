//! Recognizes a folder as ours, and keeps all in it private.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::error::{Fault, Result, unless_gone};
use super::to_time;

pub const FORMAT: u64 = 1;
const FORMAT_FILE: &str = "skipfill-format";
const TAG_FILE: &str = "CACHEDIR.TAG";
const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# skipfill's cache. Backups can leave it out.\n";
/// What the system itself puts into an empty folder.
const LITTER: [&str; 4] = ["lost+found", ".DS_Store", "desktop.ini", "Thumbs.db"];

/// Creates the folder or mends its two marks. Either mark proves that it is ours, so losing one loses nothing.
pub fn prepare(folder: &Path) -> Result<()> {
    create(folder)?;
    // Listed first: another process that is setting the folder up writes the format before all else.
    let is_empty = list(folder)?.iter().all(|path| LITTER.iter().any(|name| path.ends_with(name)));
    let (format, tag) = (read_mark(&folder.join(FORMAT_FILE))?, read_mark(&folder.join(TAG_FILE))?);
    let has_tag = tag.as_deref() == Some(TAG);
    if !is_empty && format.is_none() && !has_tag {
        return Err(Fault::NotOurs);
    }
    let version = format.and_then(|text| text.trim().parse().ok());
    if let Some(newer) = version.filter(|&version| version > FORMAT) {
        return Err(Fault::NewerFormat(newer));
    }
    #[cfg(unix)]
    make_private(folder)?;
    if version != Some(FORMAT) {
        write_mark(&folder.join(FORMAT_FILE), &format!("{FORMAT}\n"))?;
    }
    if !has_tag {
        write_mark(&folder.join(TAG_FILE), TAG)?;
    }
    Ok(())
}

fn read_mark(path: &Path) -> io::Result<Option<String>> {
    let Some(file) = unless_gone(File::open(path))? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(1024).read_to_end(&mut bytes)?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

fn write_mark(path: &Path, text: &str) -> io::Result<()> {
    private().create(true).truncate(true).open(path)?.write_all(text.as_bytes())
}

#[cfg(unix)]
fn make_private(folder: &Path) -> Result<()> {
    let metadata = fs::metadata(folder)?;
    if metadata.uid() != nix::unistd::geteuid().as_raw() {
        return Err(Fault::OtherOwner);
    }
    if metadata.mode() & 0o077 != 0 {
        fs::set_permissions(folder, fs::Permissions::from_mode(metadata.mode() & 0o700))?;
    }
    Ok(())
}

/// Creates a folder and its parents for this user alone.
pub fn create(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(folder)
}

/// Options to write a file that this user alone may read.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    options.mode(0o600);
    options.write(true);
    options
}

/// What a small folder holds, sorted. A missing folder holds nothing.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = unless_gone(fs::read_dir(folder))?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// A name that no process has used, and that sorts after earlier ones.
pub fn unique_name() -> String {
    format!("{:016x}{:016x}", to_time(SystemTime::now()), RandomState::new().hash_one(std::process::id()))
}
