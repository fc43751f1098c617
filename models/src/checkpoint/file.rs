//! Opening and reading a checkpoint's files.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use skipfill_text::decode_file_with_line_ends;

use crate::error::{Error, InFile, Result};

/// The most bytes in a configuration, an index or a template. Real ones stay near a megabyte.
pub(super) const SETTINGS_LIMIT: u64 = 16_000_000;

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// A file that any number of threads read by position.
#[derive(Debug)]
pub(super) struct OpenFile {
    pub path: PathBuf,
    pub length: u64,
    /// Whether only its header is sure to be here, since it is being downloaded.
    pub is_partial: bool,
    content: FileContent,
}

#[derive(Debug)]
enum FileContent {
    Disk(File),
    /// These bytes, again and again.
    Endless(Vec<u8>),
}

impl OpenFile {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = path.metadata().in_file(path)?;
        // Opening a pipe would wait for ever.
        if !metadata.is_file() {
            return Err(Error::file(path, "not a regular file"));
        }
        let content = FileContent::Disk(File::open(path).in_file(path)?);
        let file = Self { path: path.to_owned(), length: metadata.len(), is_partial: false, content };
        if file.starts_with(LFS_POINTER) {
            return Err(Error::file(path, "a Git LFS pointer, not the file itself: run `git lfs pull` in its folder"));
        }
        Ok(file)
    }

    /// A file called `name` that will have `length` bytes, the first of which are in `start`.
    #[cfg(feature = "hub")]
    pub fn partial(name: &Path, length: u64, start: &Path) -> Result<Self> {
        Ok(Self { path: name.to_owned(), length, is_partial: true, ..Self::open(start)? })
    }

    pub fn endless(name: &Path, period: Vec<u8>) -> Self {
        Self { path: name.to_owned(), length: u64::MAX, is_partial: false, content: FileContent::Endless(period) }
    }

    pub fn starts_with(&self, expected: &[u8]) -> bool {
        let mut start = vec![0; expected.len()];
        self.read_exact_at(0, &mut start).is_ok() && start == expected
    }

    pub fn reader_at(&self, position: u64) -> impl Read {
        PositionedReader { content: &self.content, position }
    }

    pub fn read_exact_at(&self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.reader_at(position).read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the file is truncated"),
            _ => error,
        })
    }

    /// Refuses a file that ends before `end`.
    pub fn check_reaches(&self, end: u64) -> Result<()> {
        if end <= self.length {
            return Ok(());
        }
        let problem = format!("the file is truncated: it has {} bytes and its header needs {end}", self.length);
        Err(Error::file(&self.path, problem))
    }
}

struct PositionedReader<'a> {
    content: &'a FileContent,
    position: u64,
}

impl Read for PositionedReader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = match self.content {
            #[cfg(unix)]
            FileContent::Disk(file) => std::os::unix::fs::FileExt::read_at(file, bytes, self.position)?,
            #[cfg(windows)]
            FileContent::Disk(file) => std::os::windows::fs::FileExt::seek_read(file, bytes, self.position)?,
            FileContent::Endless(period) => (&period[(self.position % period.len() as u64) as usize..]).read(bytes)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

/// A whole text file of at most `limit` bytes.
pub(super) fn read_text(path: &Path, limit: u64) -> Result<String> {
    let file = OpenFile::open(path)?;
    if file.length > limit {
        return Err(Error::file(path, format!("its {} bytes are over the limit of {limit}", file.length)));
    }
    let mut bytes = vec![0; file.length as usize];
    file.read_exact_at(0, &mut bytes).in_file(path)?;
    decode_file_with_line_ends(&bytes).in_file(path)
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path, SETTINGS_LIMIT)?).in_file(path)
}

/// Whether an optional file is there. A link to nothing counts, so that reading it fails rather than being skipped.
pub(super) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
