//! Where each entry lies. Its path also says whether it is soft-deleted, so that no index has to remember that.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::error::{Result, unless_gone};
use super::{Time, folder};
use crate::Key;

pub const NAMESPACES: &str = "namespaces";

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The KV cache of a run of tokens.
    Block,
    /// A finished reply.
    Answer,
    /// The metrics of some requests.
    Metrics,
    /// The state of a model's recurrent layers at one position.
    Snapshot,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Block, Self::Answer, Self::Metrics, Self::Snapshot];

    pub(super) fn folder(self) -> &'static str {
        ["blocks", "answers", "metrics", "snapshots"][self as usize]
    }

    /// The key of an entry of this kind that holds `tokens` and follows `parent`. Only two kinds have a parent.
    pub(super) fn key(self, parent: Key, tokens: &[u32]) -> Option<Key> {
        match self {
            Self::Block => Some(parent.child(tokens)),
            Self::Snapshot => Some(parent.snapshot(tokens)),
            Self::Answer | Self::Metrics => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The name of its namespace's folder.
    pub space: String,
    pub kind: Kind,
    pub key: Key,
    /// When it was soft-deleted, or 0.
    pub deleted: Time,
}

impl Address {
    pub fn new(namespace: &str, kind: Kind, key: Key) -> Self {
        Self { space: space(namespace), kind, key, deleted: 0 }
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(NAMESPACES).join(&self.space).join(self.kind.folder()).join(self.file_name())
    }

    fn file_name(&self) -> String {
        if self.deleted == 0 { hex(&self.key) } else { format!("{}.deleted-{}", hex(&self.key), self.deleted) }
    }

    /// `None` for a file that we did not name.
    fn parse(space: &str, kind: Kind, file_name: &str) -> Option<Self> {
        let (key, deleted) = file_name.split_once(".deleted-").unwrap_or((file_name, "0"));
        let address = Self { space: space.to_owned(), kind, key: from_hex(key)?, deleted: deleted.parse().ok()? };
        (address.deleted >= 0 && address.file_name() == file_name).then_some(address)
    }
}

/// A hash, so that any name is safe on any file system.
pub fn space(namespace: &str) -> String {
    blake3::hash(namespace.as_bytes()).to_hex()[..32].to_owned()
}

/// Visits every entry of these kinds, in all namespaces.
pub fn walk(folder: &Path, kinds: &[Kind], mut visit: impl FnMut(Address) -> Result<()>) -> Result<()> {
    for path in folder::list(&folder.join(NAMESPACES))? {
        let Some(space) = path.file_name().and_then(|name| name.to_str()).filter(|_| path.is_dir()) else { continue };
        for &kind in kinds {
            for file in unless_gone(fs::read_dir(path.join(kind.folder())))?.into_iter().flatten() {
                if let Some(address) = address_of(&file?, space, kind)? {
                    visit(address)?;
                }
            }
        }
    }
    Ok(())
}

/// The keys of one namespace's files of a kind, less those that are soft-deleted.
pub fn live_keys(folder: &Path, namespace: &str, kind: Kind) -> io::Result<HashSet<Key>> {
    let paths = folder::list(&folder.join(NAMESPACES).join(space(namespace)).join(kind.folder()))?;
    Ok(paths.iter().filter_map(|path| from_hex(path.file_name()?.to_str()?)).collect())
}

fn address_of(file: &fs::DirEntry, space: &str, kind: Kind) -> io::Result<Option<Address>> {
    let is_file = unless_gone(file.file_type())?.is_some_and(|file_type| file_type.is_file());
    Ok(Address::parse(space, kind, &file.file_name().to_string_lossy()).filter(|_| is_file))
}

pub fn hex(key: &Key) -> String {
    blake3::Hash::from_bytes(*key.as_bytes()).to_string()
}

pub fn from_hex(text: &str) -> Option<Key> {
    blake3::Hash::from_hex(text).ok().map(|hash| Key::from_bytes(hash.into()))
}
