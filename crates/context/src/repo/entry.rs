//! One file in the index.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::folder::Folder;
use super::syntax::Syntax;
use super::{SkipReason, features};

/// The coarsest clock that a file system stamps files with.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// What the index keeps of a file. The text stays on disk.
pub(super) struct Entry {
    pub path: String,
    pub stamp: Stamp,
    pub content_hash: u64,
    pub lines: Box<[u32]>,
    pub terms: Box<[u32]>,
    /// Parsing is a hundred times slower than hashing, so it waits until the file is a candidate.
    pub syntax: OnceLock<Result<Box<Syntax>, SkipReason>>,
    /// A manifest's contents, once an import has needed them.
    pub settings: OnceLock<Box<Value>>,
}

impl Entry {
    pub fn read(folder: &Folder, path: &str, stamp: Stamp) -> Result<Self, SkipReason> {
        let text = folder.read(path)?;
        Ok(Self {
            path: path.to_owned(),
            stamp,
            content_hash: xxh3_64(text.as_bytes()),
            lines: features::line_hashes(text.lines()).into(),
            terms: features::terms(&text).into(),
            syntax: OnceLock::new(),
            settings: OnceLock::new(),
        })
    }
}

/// Tells that a file is unchanged without reading it.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub modified: SystemTime,
    bytes: u64,
    /// Whether the file was so old that a later write could not get the same time. Unsaved text never is.
    is_settled: bool,
}

impl Stamp {
    pub fn of(folder: &Folder, path: &str) -> std::io::Result<Self> {
        let metadata = folder.root.join(path).symlink_metadata()?;
        let modified = metadata.modified()?;
        let is_settled = modified.elapsed().is_ok_and(|age| age > CLOCK_STEP) && !folder.unsaved.contains(path);
        Ok(Self { modified, bytes: metadata.len(), is_settled })
    }

    pub fn still_holds(self, now: Self) -> bool {
        self.is_settled && now.is_settled && (self.modified, self.bytes) == (now.modified, now.bytes)
    }
}
