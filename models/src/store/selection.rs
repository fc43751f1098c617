//! Which of a repository's files make up a model. The same rules serve the hub's listing and the cache's.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use skipfill_text::one_line;

use super::name::HubName;
use crate::{
    checkpoint::{
        folder::*,
        gguf::{SplitName, is_gguf_name, is_model_name},
    },
    error::{Error, Result},
};

/// Names of files, relative to their repository, with `/` between folders.
pub(super) type Listing = BTreeSet<String>;

/// The quantizations to take when a name gives none.
const PREFERRED_GGUFS: [&str; 2] = ["Q8_0", "Q4_K_M"];

/// A model's files in one folder.
pub(super) struct ModelFiles {
    pub folder: PathBuf,
    /// In the order to write them: optional files first, then required ones. So an interrupted download or copy always
    /// lacks a required file, and is not taken for a whole model.
    pub names: Vec<String>,
}

impl ModelFiles {
    /// The files of the model in safetensors. If `listing` has an index of shards, `folder` must have it too.
    pub fn safetensors(folder: &Path, listing: &Listing) -> Result<Self> {
        let optional = [SHARD_INDEX, GENERATION_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE];
        // A tool that needs no chat template leaves a snapshot without the first of these.
        let needed = [TOKENIZER_CONFIG, CONFIG, TOKENIZER];
        let small = optional.into_iter().filter(|name| listing.contains(*name)).chain(needed);
        let weights = if listing.contains(WEIGHTS) { [WEIGHTS.to_owned()].into() } else { weight_files(folder)? };
        Ok(Self { folder: folder.to_owned(), names: small.map(str::to_owned).chain(weights).collect() })
    }

    /// All parts of the GGUF that the file `name` belongs to.
    pub fn gguf(folder: &Path, name: &str) -> Self {
        let names = SplitName::parse(name).map_or(vec![name.to_owned()], |split| split.parts().collect());
        Self { folder: folder.to_owned(), names }
    }

    /// What [`Checkpoint::open`](crate::Checkpoint::open) takes.
    pub fn path(&self) -> PathBuf {
        let first = self.folder.join(&self.names[0]);
        // Ollama's one file has no extension.
        if is_gguf_name(&first) || self.names.len() == 1 { first } else { self.folder.clone() }
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.names.iter().map(|name| self.folder.join(name))
    }

    /// The size of the files, or `None` if one is missing.
    pub fn bytes_if_whole(&self) -> Option<u64> {
        self.paths().map(|path| Some(path.metadata().ok()?.len())).sum()
    }
}

/// Whether a name means the repository's safetensors rather than a GGUF.
pub(super) fn wants_safetensors(name: &HubName, listing: &Listing) -> bool {
    name.gguf.is_none() && (listing.contains(WEIGHTS) || listing.contains(SHARD_INDEX))
}

/// The first file of each GGUF.
pub(super) fn ggufs(listing: &Listing) -> BTreeSet<String> {
    let files = listing.iter().filter(|file| is_model_name(Path::new(file)));
    files.filter_map(|file| SplitName::parse(file).map_or(Some(file.clone()), |split| split.parts().next())).collect()
}

/// The GGUF that a name means, or `None` if the listing has no such file.
pub(super) fn choose_gguf(name: &HubName, listing: &Listing) -> Result<Option<String>> {
    let all = Vec::from_iter(ggufs(listing));
    let matching = |choice: &str| all.iter().filter(|file| matches(file, choice)).collect::<Vec<_>>();
    let mut chosen = match &name.gguf {
        Some(choice) => matching(choice),
        None => {
            PREFERRED_GGUFS.map(matching).into_iter().find(|files| !files.is_empty()).unwrap_or(all.iter().collect())
        }
    };
    // Some repositories have the same model both whole and split.
    let whole = chosen.clone();
    chosen.retain(|file| !whole.iter().any(|other| other != file && other.strip_suffix(".gguf") == Some(stem(file))));
    match chosen[..] {
        [] => Ok(None),
        [file] => Ok(Some(file.clone())),
        _ => Err(must_choose(name, "more than one GGUF fits", chosen)),
    }
}

pub(super) fn must_choose<'a>(name: &HubName, reason: &str, files: impl IntoIterator<Item = &'a String>) -> Error {
    let files = files.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let problem = one_line(format!("{reason}; choose with {}:FILE among {files}", name.repository));
    Error::Choice { name: name.given.clone(), problem }
}

fn stem(file: &str) -> &str {
    SplitName::parse(file).map_or(&file[..file.len() - ".gguf".len()], |split| split.stem)
}

/// Whether `choice` is the file's name or its last words, so that `F16` is not found in `BF16`.
fn matches(file: &str, choice: &str) -> bool {
    let choice = choice.to_lowercase();
    let ends_with_choice = |text: &str| {
        text.to_lowercase()
            .strip_suffix(&choice)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with(['-', '.', '_', '/']))
    };
    if is_gguf_name(Path::new(&choice)) { file.to_lowercase() == choice } else { ends_with_choice(stem(file)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_picks_one_gguf() {
        let files = [
            "m-bf16.gguf",
            "m-f16.gguf",
            "mmproj-f16.gguf",
            "m-q4_k_m.gguf",
            "m-q4_k_m-00001-of-00002.gguf",
            "m-q4_k_m-00002-of-00002.gguf",
            "big/m.Q8_0-00001-of-00002.gguf",
            "big/m.Q8_0-00002-of-00002.gguf",
            "a-q4_0.gguf",
            "b-q4_0.gguf",
        ];
        let choose = |name| choose_gguf(&HubName::parse(name).unwrap(), &files.map(str::to_owned).into());
        for (name, expected) in [
            ("a/b", Some("big/m.Q8_0-00001-of-00002.gguf")),
            ("a/b:F16", Some("m-f16.gguf")),
            ("a/b:Q4_K_M", Some("m-q4_k_m.gguf")),
            ("a/b:a-q4_0.gguf", Some("a-q4_0.gguf")),
            ("a/b:Q4_K", None),
        ] {
            assert_eq!(choose(name).unwrap().as_deref(), expected, "{name}");
        }
        assert!(choose("a/b:q4_0").unwrap_err().to_string().ends_with("among a-q4_0.gguf, b-q4_0.gguf"));
    }
}
