//! A folder as transformers saves it: `config.json` and safetensors.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path},
    sync::Arc,
};

use safetensors::{Dtype, tensor::Metadata};
use serde::Deserialize;
use skipfill_backend::WeightFormat;

use super::{
    Tensors, config_json,
    file::{OpenFile, SETTINGS_LIMIT, is_present, read_json},
    tensor::Tensor,
};
use crate::{
    architecture::{Architecture, Config},
    error::{Error, InFile, Result},
};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const SHARD_INDEX: &str = "model.safetensors.index.json";
/// How the names of the decoder's tensors start, in place of `model.`, in a model that also reads images.
pub(crate) const LANGUAGE_MODEL: &str = "model.language_model.";

pub(super) fn has_weights(folder: &Path) -> bool {
    is_present(&folder.join(WEIGHTS)) || is_present(&folder.join(SHARD_INDEX))
}

/// The names of the folder's safetensors. As in transformers, a single file comes before an index of shards.
pub(crate) fn weight_files(folder: &Path) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct ShardIndex {
        weight_map: BTreeMap<String, String>,
    }
    let path = folder.join(SHARD_INDEX);
    if is_present(&folder.join(WEIGHTS)) || !is_present(&path) {
        return Ok([WEIGHTS.to_owned()].into());
    }
    let shards: BTreeSet<_> = read_json::<ShardIndex>(&path)?.weight_map.into_values().collect();
    match shards.iter().find(|shard| !stays_inside(shard)) {
        Some(shard) => Err(Error::file(&path, format!("the shard {shard} is outside the folder"))),
        None => Ok(shards),
    }
}

/// Whether a name from a stranger's file or server can be joined to a folder without leading out of it.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

/// The folder's `config.json`, if it describes a supported model.
pub(crate) fn read_config(folder: &Path) -> Result<Config> {
    let path = folder.join(CONFIG);
    config_json::parse(&read_json(&path)?).in_file(&path)
}

pub(super) fn read(folder: &Path) -> Result<(Config, Tensors)> {
    let mut config = read_config(folder)?;
    let mut tensors = Tensors::new();
    for name in weight_files(folder)? {
        read_safetensors(&folder.join(name), config.architecture, &mut tensors)?;
    }
    config.tied = config.tied && tie(&mut tensors)?;
    Ok((config, tensors))
}

/// A tied matrix may be saved under either name, or both. But a fine-tune that trained the head often leaves the
/// setting as it was, so, as in transformers, two that differ stay apart.
fn tie(tensors: &mut Tensors) -> Result<bool> {
    const EMBEDDING: &str = "model.embed_tokens.weight";
    const HEAD: &str = "lm_head.weight";
    if let (Some(embedding), Some(head)) = (tensors.get(EMBEDDING), tensors.get(HEAD))
        && !embedding.has_same_bytes(head)?
    {
        return Ok(false);
    }
    if let Some(head) = tensors.remove(HEAD) {
        tensors.entry(EMBEDDING.to_owned()).or_insert(head);
    }
    Ok(true)
}

/// A tensor's name as a model of text alone would have it, or `None` if the decoder has no use for the tensor.
fn decoder_name(name: &str, architecture: Architecture) -> Option<String> {
    // The vision encoder, and the layer that drafts tokens (multi-token prediction).
    let is_extra = ["model.visual.", "visual.", "mtp."].iter().any(|start| name.starts_with(start));
    // Old checkpoints hold rope's frequencies, and transformers computes them afresh.
    if name.ends_with("rotary_emb.inv_freq") || (architecture.is_hybrid() && is_extra) {
        return None;
    }
    Some(name.strip_prefix(LANGUAGE_MODEL).map_or_else(|| name.to_owned(), |rest| format!("model.{rest}")))
}

fn read_safetensors(path: &Path, architecture: Architecture, tensors: &mut Tensors) -> Result<()> {
    let file = Arc::new(OpenFile::open(path)?);
    let mut length = [0; 8];
    file.read_exact_at(0, &mut length).in_file(path)?;
    let length = u64::from_le_bytes(length);
    if length > SETTINGS_LIMIT {
        return Err(Error::file(path, format!("not a safetensors file: its header would be {length} bytes")));
    }
    let mut header = vec![0; length as usize];
    file.read_exact_at(8, &mut header).in_file(path)?;
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|error| Error::file(path, format!("its header is damaged: {error}")))?;
    for (name, info) in header.tensors().into_iter().collect::<BTreeMap<_, _>>() {
        let Some(name) = decoder_name(&name, architecture) else { continue };
        let format = match info.dtype {
            Dtype::F32 => WeightFormat::F32,
            Dtype::F16 => WeightFormat::F16,
            Dtype::BF16 => WeightFormat::BF16,
            other => return Err(Error::file(path, format!("the tensor {name} is {other}, which is not supported"))),
        };
        let tensor =
            Tensor::new(&file, (8 + length).saturating_add(info.data_offsets.0 as u64), format.into(), &info.shape)?;
        tensor.add_to(tensors, name)?;
    }
    Ok(())
}
