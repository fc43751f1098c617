//! llama.cpp's folder: `OWNER_NAME_FILE.gguf`, and `manifest=OWNER=NAME=TAG.json` for one that was chosen by its tag.
//!
//! Its newer versions use the Hugging Face cache.

use super::found::{Found, files_within};
use crate::store::{location, selection::ggufs};

pub(super) fn models() -> Vec<Found> {
    let folder = location::folder("LLAMA_CACHE").or_else(|| Some(dirs::cache_dir()?.join("llama.cpp")));
    let Some(folder) = folder else { return Vec::new() };
    let listing = files_within(&folder, 1);
    // An underscore may be part of any name, so only a manifest tells where the repository's ends.
    let repository = |file: &String| {
        let ["manifest", owner, name, _] = file.split('=').collect::<Vec<_>>()[..] else { return None };
        Some(format!("{owner}/{name}"))
    };
    let repositories: Vec<_> = listing.iter().filter_map(repository).collect();
    let found = |stored: String| {
        let within = |id: &String| Some((id.clone(), stored.strip_prefix(&(id.replace('/', "_") + "_"))?.to_owned()));
        let origin = repositories.iter().filter_map(within).max_by_key(|(id, _)| id.len());
        let name = origin.as_ref().map_or(stored.clone(), |(id, file)| format!("{id}:{file}"));
        Found { program: "llama.cpp", name, aliases: vec![stored.clone()], origin, gguf: Ok((folder.clone(), stored)) }
    };
    ggufs(&listing).into_iter().map(found).collect()
}
