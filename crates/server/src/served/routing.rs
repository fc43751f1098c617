//! From a request's route and `model` field to a model. The name is only ever compared, never opened.

use std::sync::Arc;

use skipfill_models::catalog::{self, Entry, Kind};

use super::model::{Model, Origin};

/// What a route needs of a model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Continue,
    Infill,
    Chat,
}

pub(super) enum Target {
    Listed(Arc<Model>),
    /// A catalog model that the request names, and that is not loaded.
    Named(&'static Entry),
    /// The instruct model that chats in the place of a pinned base model, and that is not loaded.
    ChatSibling(&'static Entry),
}

/// With `can_load`, a chat for one of the catalog's base models goes to its instruct sibling.
pub(super) fn route(models: &[Arc<Model>], name: Option<&str>, task: Task, can_load: bool) -> Target {
    let listed = |entry| models.iter().find(|model| model.entry == Some(entry)).cloned().map(Target::Listed);
    let by_name = models.iter().find(|model| Some(&*model.name) == name);
    let by_source = || models.iter().find(|model| name.is_some_and(|name| model.source == name));
    let target = match (by_name.or_else(by_source), name.and_then(catalog::find)) {
        (Some(model), _) => Target::Listed(model.clone()),
        (None, Some(entry)) => listed(entry).unwrap_or(Target::Named(entry)),
        (None, None) => Target::Listed(default_for(models, task).clone()),
    };
    let (entry, is_pinned) = match &target {
        Target::Listed(model) => (model.entry, model.origin == Origin::Pinned),
        Target::Named(entry) | Target::ChatSibling(entry) => (Some(*entry), false),
    };
    match entry.filter(|entry| can_load && task == Task::Chat && entry.kind() == Kind::Base) {
        Some(base) => {
            let sibling = base.sibling(Kind::Instruct);
            listed(sibling).unwrap_or(if is_pinned { Target::ChatSibling(sibling) } else { Target::Named(sibling) })
        }
        None => target,
    }
}

/// The pinned model that suits the task best, and of equals the first. So loading on demand never changes a default.
pub(super) fn default_for(models: &[Arc<Model>], task: Task) -> &Arc<Model> {
    let unsuitability = |model: &&Arc<Model>| {
        let (is_base, is_instruct) = (kind(model) == Some(Kind::Base), kind(model) == Some(Kind::Instruct));
        match task {
            Task::Continue => (false, !is_base, is_instruct),
            Task::Infill => (!model.completer.fills_middle(), !is_base, is_instruct),
            // A base model of the catalog can still chat, through its sibling.
            Task::Chat if is_base => (true, model.entry.is_none(), !model.engine.has_chat_template()),
            Task::Chat => (false, !is_instruct, false),
        }
    };
    models.iter().filter(|model| model.origin == Origin::Pinned).min_by_key(unsuitability).expect("one is pinned")
}

/// Many base models carry a chat template too, so for a file only its name can tell.
fn kind(model: &Model) -> Option<Kind> {
    if let Some(entry) = model.entry {
        return Some(entry.kind());
    }
    let names = [&model.name, model.engine.model_name()];
    let mut words = names.into_iter().flat_map(|name| name.split(|letter: char| !letter.is_ascii_alphabetic()));
    let named = words.find_map(|word| match word {
        _ if word.eq_ignore_ascii_case("base") => Some(Kind::Base),
        _ if word.eq_ignore_ascii_case("instruct") || word.eq_ignore_ascii_case("chat") => Some(Kind::Instruct),
        _ => None,
    });
    if model.engine.has_chat_template() { named } else { Some(Kind::Base) }
}
