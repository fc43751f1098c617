//! Models in the folders of Ollama, LM Studio and llama.cpp. Nothing there is ever written.

mod found;
mod llama_cpp;
mod lm_studio;
pub(super) mod ollama;

pub(super) use found::Found;

use super::{
    name::{HubName, without_host},
    selection::choose_gguf,
    stored::{Foreign, Stored},
};
use crate::{Checkpoint, catalog};

const PROGRAMS: [fn() -> Vec<Found>; 3] = [ollama::models, lm_studio::models, llama_cpp::models];

/// The model that a name means, if one of those programs has it.
pub(super) fn find(name: &str) -> Option<Found> {
    // A request may load a model of the catalog, so such a name must never lead here.
    if catalog::find(without_host(name).unwrap_or(name)).is_some() {
        return None;
    }
    let is_called = |model: &Found| model.names().any(|known| known.eq_ignore_ascii_case(name));
    PROGRAMS.into_iter().find_map(|models| {
        let mut models = models();
        let index = models.iter().position(is_called).or_else(|| chosen(&models, &HubName::parse(name).ok()?))?;
        Some(models.swap_remove(index))
    })
}

/// Which of a program's models a hub id means.
fn chosen(models: &[Found], name: &HubName) -> Option<usize> {
    let file = |model: &Found| {
        let (repository, file) = model.origin.as_ref()?;
        repository.eq_ignore_ascii_case(&name.repository).then(|| file.clone())
    };
    let chosen = choose_gguf(name, &models.iter().filter_map(file).collect()).ok()??;
    models.iter().position(|model| file(model).as_ref() == Some(&chosen))
}

/// Those that would load.
pub(super) fn list() -> Vec<Foreign> {
    let describe = |found: Found| {
        let files = found.files().ok()?;
        let (path, bytes) = (files.path(), files.bytes_if_whole()?);
        Checkpoint::open(&path, None).ok()?;
        Some(Foreign { program: found.program, model: Stored { name: found.name, path, bytes } })
    };
    PROGRAMS.into_iter().flat_map(|models| models()).filter_map(describe).collect()
}
