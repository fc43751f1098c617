//! Reading a model's name.

use std::path::Path;

use crate::{
    catalog,
    checkpoint::{folder::stays_inside, gguf::is_gguf_name},
    error::{Error, Result},
};

/// A model on the hub.
#[derive(Clone, Debug)]
pub(super) struct HubName {
    /// As the user wrote it, for messages.
    pub given: String,
    /// `owner/name`.
    pub repository: String,
    /// What follows a colon: the quantization or the name of a GGUF file.
    pub gguf: Option<String>,
}

impl HubName {
    pub fn parse(given: &str) -> Result<Self> {
        let name = without_host(given).unwrap_or(given);
        let (id, gguf) = name.split_once(':').map_or((name, None), |(id, gguf)| (id, Some(gguf)));
        let entry = catalog::find(id);
        let repository = entry.map_or(id, |entry| entry.repository);
        if !is_repository_id(repository) || gguf == Some("") {
            // Ollama puts a colon where the catalog has a dash.
            let suggestion = catalog::suggest(&name.replace(':', "-")).or_else(|| catalog::suggest(id));
            return Err(Error::UnknownName { name: given.to_owned(), suggestion });
        }
        // After the host, this is Ollama's word for no choice.
        let gguf = gguf.filter(|&choice| choice != "latest" || name == given).or(entry.and_then(|entry| entry.gguf));
        Ok(Self { given: given.to_owned(), repository: repository.to_owned(), gguf: gguf.map(str::to_owned) })
    }
}

/// The rest of a name that starts with the hub's host, as Ollama's names and a browser's addresses do.
pub(super) fn without_host(name: &str) -> Option<&str> {
    let name = name.strip_prefix("https://").unwrap_or(name);
    ["hf.co/", "huggingface.co/"].into_iter().find_map(|host| name.strip_prefix(host))
}

/// The hub's rules. They also keep the id's folder inside the cache, and apart from every other id's.
fn is_repository_id(id: &str) -> bool {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let is_part = |part: &str| {
        let letters_fit = part.chars().all(|letter| is_word(letter) || ".-".contains(letter));
        letters_fit && part.starts_with(is_word) && part.ends_with(is_word) && part.len() <= 96
    };
    id.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name)) && !id.contains("--")
}

/// Whether a name that does not exist on disk was surely meant as a path, and so must not be sent to the hub.
pub(super) fn can_only_be_path(path: &Path) -> bool {
    let name = path.to_string_lossy();
    let name = without_host(&name).unwrap_or(&name);
    let (id, has_choice) = name.split_once(':').map_or((name, false), |(id, _)| (id, true));
    let is_file_name = is_gguf_name(path) && !has_choice;
    !name.is_empty() && (!stays_inside(name) || is_file_name || id.contains(['/', '\\']) && !is_repository_id(id))
}
