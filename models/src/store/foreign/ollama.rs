//! Ollama's folder: `manifests/HOST/NAMESPACE/MODEL/TAG` lists a model's layers, which are in `blobs/`.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::found::{Found, files_within};
use crate::{
    checkpoint::file::read_json,
    store::{location, name::without_host},
};

/// Where a model is under both, Ollama reads the first.
const MANIFEST_FOLDERS: [&str; 2] = ["manifests-v2", "manifests"];
const PUBLIC_HOSTS: [&str; 2] = ["registry.ollama.ai", "ollama.com"];
/// That of the service that Ollama's installer sets up on Linux.
const SERVICE_FOLDER: &str = "/usr/share/ollama/.ollama/models";

#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Layer>>,
    /// In place of layers: a manifest for each of Ollama's engines.
    #[serde(default)]
    manifests: Vec<Manifest>,
    /// Or the blob that holds the manifest.
    digest: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

pub(super) fn models() -> Vec<Found> {
    let folders = match location::folder("OLLAMA_MODELS") {
        Some(folder) => vec![folder],
        None => {
            env::home_dir().map(|home| home.join(".ollama/models")).into_iter().chain([SERVICE_FOLDER.into()]).collect()
        }
    };
    models_in(&folders)
}

/// The name of the model whose weights are in this blob.
pub(in crate::store) fn name_of_blob(blob: &Path) -> Option<String> {
    let models = models_in(&[blob.parent()?.parent()?.to_owned()]);
    models.into_iter().find(|model| model.path().is_ok_and(|path| path == blob)).map(|model| model.name)
}

fn models_in(folders: &[PathBuf]) -> Vec<Found> {
    let mut models: Vec<Found> = Vec::new();
    for (folder, manifests) in
        folders.iter().flat_map(|folder| MANIFEST_FOLDERS.map(|name| (folder, folder.join(name))))
    {
        for path in files_within(&manifests, 4) {
            let [host, namespace, model, tag] = path.split('/').collect::<Vec<_>>()[..] else { continue };
            let full = format!("{}/{namespace}/{model}", host.replace("%3A", ":"));
            let short = match namespace {
                _ if !PUBLIC_HOSTS.contains(&host) => full.clone(),
                "library" => model.to_owned(),
                _ => format!("{namespace}/{model}"),
            };
            let name = format!("{short}:{tag}");
            if tag.starts_with('.') || models.iter().any(|earlier| earlier.name == name) {
                continue;
            }
            let mut aliases = vec![format!("{full}:{tag}")];
            aliases.extend([short, full.clone()].into_iter().filter(|_| tag == "latest"));
            // A tag on the hub is the last word of a file's name.
            let origin = without_host(&full).map(|id| (id.to_owned(), format!("{tag}.gguf")));
            let blobs = folder.join("blobs");
            let manifest = read_json(&manifests.join(&path)).map_err(|_| "Ollama's manifest of it cannot be read");
            let gguf = manifest.and_then(|manifest| weights(manifest, &blobs)).map(|blob| (blobs, blob));
            models.push(Found { program: "Ollama", name, aliases, origin, gguf: gguf.map_err(str::to_owned) });
        }
    }
    models
}

/// The name of the blob that holds the GGUF.
fn weights(mut manifest: Manifest, blobs: &Path) -> Result<String, &'static str> {
    if manifest.manifests.is_empty() {
        return weights_among(manifest.layers.unwrap_or_default(), blobs);
    }
    let stored = |digest: String| read_json::<Manifest>(&blobs.join(blob_name(&digest)?)).ok()?.layers;
    let layers = manifest.manifests.drain(..).filter_map(|one| one.layers.or_else(|| stored(one.digest?)));
    layers.map(|layers| weights_among(layers, blobs)).reduce(Result::or).unwrap_or(Err(NOT_HERE))
}

const NOT_HERE: &str = "Ollama has not downloaded its weights: run `ollama pull` again";

fn weights_among(layers: Vec<Layer>, blobs: &Path) -> Result<String, &'static str> {
    let of_kind = |kind: &'static str| {
        layers.iter().filter(move |layer| layer.media_type.strip_prefix("application/vnd.ollama.image.") == Some(kind))
    };
    // The weights alone would answer as another model does.
    if of_kind("adapter").next().is_some() {
        return Err("it has a LoRA adapter, which is not supported");
    }
    match of_kind("model").collect::<Vec<_>>()[..] {
        [layer] => blob_name(&layer.digest).filter(|name| blobs.join(name).exists()).ok_or(NOT_HERE),
        [] => Err("Ollama has no GGUF file of it, as with a cloud or MLX model"),
        _ => Err("Ollama keeps it in several files, which is not supported"),
    }
}

fn blob_name(digest: &str) -> Option<String> {
    let hash = digest.strip_prefix("sha256")?.strip_prefix([':', '-'])?;
    hash.bytes().all(|digit| digit.is_ascii_hexdigit()).then(|| format!("sha256-{hash}"))
}
