//! What the store's listings say about a model.

use std::path::PathBuf;

/// A model on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// A name that [`locate`](super::locate) and [`remove`](super::remove) take: the catalog's, if it has one.
    pub name: String,
    /// Its folder, or its GGUF file.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
}

/// A download that has not finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partial {
    /// A name that `pull` takes to resume it, and [`remove`](super::remove) to give it up.
    pub name: String,
    /// What has arrived.
    pub bytes: u64,
    /// The size of its files when they are whole.
    pub total: u64,
}

/// A model in another program's folder, which skipfill only reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreign {
    /// `Ollama`, `LM Studio` or `llama.cpp`.
    pub program: &'static str,
    /// Its name, place and size.
    pub model: Stored,
}
