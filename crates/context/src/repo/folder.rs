//! The repository on disk. Every read goes through here, so nothing outside the folder is ever opened.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::{DirEntry, IncrementalIgnore, WalkBuilder};
use skipfill_text::decode_file;

use super::buffers::Buffers;
use super::{SkipReason, paths};
use crate::private::{holds_private_key, is_private};

pub(super) const MAX_FILES: usize = 100_000;
pub(super) const MAX_FILE_BYTES: u64 = 512 * 1024;

/// Nobody writes code in lines this long.
const MINIFIED_LINE_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub(super) struct Folder {
    /// Has no symbolic link in it.
    pub root: PathBuf,
    /// They are read in the place of their files.
    pub unsaved: Arc<Buffers>,
}

/// What a walk finds at a path.
pub(super) enum Found {
    File,
    Folder,
    Skipped(SkipReason),
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let root = path.canonicalize()?;
        fs::read_dir(&root)?;
        Ok(Self { root, unsaved: Arc::default() })
    }

    pub fn name(&self) -> &str {
        self.root.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// `path`, absolute or relative to the root, as a path inside the repository, going by its spelling alone.
    pub fn spelled(&self, path: &Path) -> Option<String> {
        let relative = if path.is_absolute() { path.strip_prefix(&self.root).ok()? } else { path };
        paths::join("", &relative.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
    }

    /// Where `path` leads once links are followed, if that is inside the repository. It need not exist yet.
    pub fn resolved(&self, path: &Path) -> Option<String> {
        let path = self.root.join(path);
        let existing = path.ancestors().find(|ancestor| ancestor.exists())?;
        self.spelled(&existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
    }

    pub fn read(&self, path: &str) -> Result<String, SkipReason> {
        let bytes = match self.unsaved.text(path) {
            Some(text) if text.len() as u64 > MAX_FILE_BYTES => return Err(SkipReason::Huge),
            Some(text) => text.into_bytes(),
            None => self.read_saved(path)?,
        };
        let text = decode_file(&bytes).map_err(|error| SkipReason::NotText(error.to_string()))?;
        if holds_private_key(&text) {
            return Err(SkipReason::Private);
        }
        let in_long_lines: usize = text.lines().map(str::len).filter(|&bytes| bytes > MINIFIED_LINE_BYTES).sum();
        if in_long_lines * 2 > text.len() {
            return Err(SkipReason::Minified);
        }
        Ok(text)
    }

    /// Whether the file on disk has this text, whatever its encoding and line ends.
    pub fn has_saved(&self, path: &str, text: &str) -> bool {
        let saved = self.read_saved(path).ok().and_then(|bytes| decode_file(&bytes).ok());
        saved.is_some_and(|saved| decode_file(text.as_bytes()).is_ok_and(|text| text == saved))
    }

    fn read_saved(&self, path: &str) -> Result<Vec<u8>, SkipReason> {
        let file = self.root.join(path);
        // A link or a pipe may have taken the file's place since the walk.
        if file.canonicalize()? != file {
            return Err(self.link_reason(&file));
        }
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(SkipReason::Special);
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(SkipReason::Huge);
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
        fs::File::open(file)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Everything at or under `scopes` that is not ignored, each folder before what it holds.
    ///
    /// The walk always comes down from the root, so that the same rules apply as in the first one.
    pub fn walk(&self, scopes: &BTreeSet<String>) -> impl Iterator<Item = (String, Found)> {
        let on_the_way: BTreeSet<String> =
            scopes.iter().flat_map(|scope| paths::ancestors(scope)).map(str::to_owned).collect();
        let (folder, wanted) = (self.clone(), scopes.clone());
        let (sender, refused) = std::sync::mpsc::channel();
        let mut builder = self.walker();
        builder.filter_entry(move |entry| {
            let path = folder.spelled(entry.path()).unwrap_or_default();
            if !is_within(&path, &wanted) && !on_the_way.contains(&path) {
                return false;
            }
            // Refusing here, and not afterwards, keeps the walk out of a refused folder.
            folder.refusal(entry).map(|reason| sender.send((path, Found::Skipped(reason)))).is_none()
        });
        let visited = builder.build().filter_map(|entry| match entry {
            Ok(entry) => {
                let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
                Some((self.spelled(entry.path())?, if is_folder { Found::Folder } else { Found::File }))
            }
            Err(ignore::Error::WithPath { path, err }) => {
                Some((self.spelled(&path)?, Found::Skipped(SkipReason::Unreadable(err.io_error()?.kind().to_string()))))
            }
            Err(_) => None,
        });
        visited.chain(std::iter::from_fn(move || refused.try_recv().ok())).filter(|(path, _)| is_within(path, scopes))
    }

    /// The ignore files' verdict on single paths. It reads each ignore file once.
    pub fn ignore_rules(&self) -> IncrementalIgnore {
        self.walker().build_matchers().swap_remove(0)
    }

    fn walker(&self) -> WalkBuilder {
        // In a checkout, git's own rule holds: ignore files count up to the checkout's top, and no higher. Outside one
        // they count from the root down, so that a `.gitignore` in the home folder does not hide a project.
        let is_checkout = self.root.ancestors().any(|folder| folder.join(".git").exists());
        let mut builder = WalkBuilder::new(&self.root);
        builder.hidden(false).require_git(is_checkout).parents(is_checkout).current_dir(&self.root);
        builder
    }

    fn refusal(&self, entry: &DirEntry) -> Option<SkipReason> {
        let Some(name) = entry.file_name().to_str().filter(|name| !name.contains(char::is_control)) else {
            return Some(SkipReason::OddName);
        };
        let kind = entry.file_type()?;
        match name {
            _ if !kind.is_dir() && is_private(name) => Some(SkipReason::Private),
            _ if name.starts_with('.') => Some(SkipReason::Hidden),
            _ if kind.is_symlink() => Some(self.link_reason(entry.path())),
            "node_modules" => Some(SkipReason::Installed),
            _ if !kind.is_dir() && !kind.is_file() => Some(SkipReason::Special),
            _ => None,
        }
    }

    fn link_reason(&self, link: &Path) -> SkipReason {
        match link.canonicalize() {
            Ok(target) if !target.starts_with(&self.root) => SkipReason::LinkOutside,
            Ok(target) if link.starts_with(&target) => SkipReason::LinkLoop,
            Ok(_) => SkipReason::Link,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => error.into(),
            Err(error) if error.kind() == ErrorKind::NotADirectory => error.into(),
            // The kind for a loop has no stable name.
            Err(_) => SkipReason::LinkLoop,
        }
    }
}

fn is_within(path: &str, scopes: &BTreeSet<String>) -> bool {
    scopes.contains(path) || paths::ancestors(path).any(|folder| scopes.contains(folder))
}
