//! LM Studio's folder: `PUBLISHER/MODEL/FILE.gguf`, as on the hub.

use std::{env, fs, path::PathBuf};

use serde::Deserialize;

use super::found::{Found, files_within};
use crate::{
    checkpoint::file::read_json,
    store::{location, selection::ggufs},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    downloads_folder: PathBuf,
}

pub(super) fn models() -> Vec<Found> {
    let Some(home) = home() else { return Vec::new() };
    let settings = read_json::<Settings>(&home.join("settings.json"));
    let folder = settings.map_or(home.join("models"), |settings| settings.downloads_folder);
    let found = |path: String| {
        let [publisher, model, file] = path.splitn(3, '/').collect::<Vec<_>>()[..] else { return None };
        let (id, file) = (format!("{publisher}/{model}"), file.to_owned());
        let (name, gguf) = (format!("{id}:{file}"), Ok((folder.join(&id), file.clone())));
        Some(Found { program: "LM Studio", name, aliases: vec![path], origin: Some((id, file)), gguf })
    };
    // A split GGUF may be in a folder of its own.
    ggufs(&files_within(&folder, 4)).into_iter().filter_map(found).collect()
}

fn home() -> Option<PathBuf> {
    location::folder("LMSTUDIO_HOME").or_else(|| {
        let user = env::home_dir()?;
        let named = fs::read_to_string(user.join(".lmstudio-home-pointer")).ok().map(|path| path.trim().into());
        let older = || Some(user.join(".cache/lm-studio")).filter(|folder| folder.exists());
        Some(named.or_else(older).unwrap_or(user.join(".lmstudio")))
    })
}
