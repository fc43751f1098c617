//! Finds a template by name or path. The current folder is never searched: a repository could plant instructions.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};

use skipfill_text::read_file;

use super::{Template, invalid};
use crate::Error;

const BUILT_IN: [(&str, &str); 3] = [
    ("docstring", include_str!("../../templates/docstring.toml")),
    ("explain", include_str!("../../templates/explain.toml")),
    ("review", include_str!("../../templates/review.toml")),
];
const EXTENSION: &str = ".toml";

impl Template {
    /// Where the user keeps templates: `skipfill/templates` in the platform's configuration folder.
    pub fn user_folder() -> Option<PathBuf> {
        dirs::config_dir().map(|folder| folder.join("skipfill").join("templates"))
    }

    /// Loads a template. A `name` with a slash or ending in `.toml` is a path. Any other is looked for in `folder`,
    /// normally [`user_folder`](Self::user_folder), and then among the built-in ones.
    pub fn find(name: &str, folder: Option<&Path>) -> Result<Self, Error> {
        if name.contains(path::is_separator) || name.ends_with(EXTENSION) {
            return Self::read(Path::new(name));
        }
        // A broken link counts as there: to fall back on the built-in one would hide it.
        let own = folder.map(|folder| folder.join(format!("{name}{EXTENSION}")));
        if let Some(path) = own.filter(|path| path.symlink_metadata().is_ok()) {
            return Self::read(&path);
        }
        match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some((name, text)) => Self::parse(name, text.as_bytes()),
            None => Err(Error::UnknownTemplate { name: name.to_owned(), known: names(folder) }),
        }
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let bytes = File::open(path).and_then(read_file).map_err(|error| error.to_string());
        let template = bytes.and_then(|bytes| Self::from_bytes(&name, &bytes));
        template.map_err(|problem| invalid(&path.to_string_lossy(), problem))
    }
}

fn names(folder: Option<&Path>) -> Vec<String> {
    let entries = folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let own = entries.filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(EXTENSION)?.to_owned()));
    own.chain(BUILT_IN.map(|(name, _)| name.to_owned())).collect::<BTreeSet<_>>().into_iter().collect()
}
