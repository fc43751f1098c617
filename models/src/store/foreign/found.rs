//! What a look through another program's folder finds.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::{
    error::{Error, Result},
    store::selection::{Listing, ModelFiles},
};

pub(in crate::store) struct Found {
    pub program: &'static str,
    pub name: String,
    /// Other names that its program has for it.
    pub aliases: Vec<String>,
    /// The hub's repository that it is from, and its file there.
    pub origin: Option<(String, String)>,
    /// The folder and name of its GGUF, or why it has none to run.
    pub gguf: std::result::Result<(PathBuf, String), String>,
}

impl Found {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.aliases)
    }

    pub fn files(&self) -> Result<ModelFiles> {
        let (folder, file) = self.gguf.as_ref().map_err(|problem| Error::file(Path::new(&self.name), problem))?;
        Ok(ModelFiles::gguf(folder, file))
    }

    pub fn path(&self) -> Result<PathBuf> {
        self.files().map(|files| files.path())
    }
}

/// The files down to some depth. Links are followed, since people move models to other disks.
pub(super) fn files_within(folder: &Path, depth: usize) -> Listing {
    let entries = WalkDir::new(folder).max_depth(depth).follow_links(true).into_iter().flatten();
    let name = |path: &Path| Some(path.strip_prefix(folder).ok()?.to_str()?.replace('\\', "/"));
    entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| name(entry.path())).collect()
}
