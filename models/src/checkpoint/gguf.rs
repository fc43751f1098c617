//! A GGUF, whole or split, read as llama.cpp reads it.

use std::path::{Path, PathBuf};

use skipfill_backend::Shape;

use super::{
    Tensors,
    gguf_header::{Header, Metadata},
    rope,
};
use crate::{
    architecture::{Architecture, Config},
    error::{Error, InFile, Result},
};

/// The name of one part of a split GGUF: `STEM-00002-of-00003.gguf`.
pub(crate) struct SplitName<'a> {
    pub stem: &'a str,
    count: usize,
}

impl<'a> SplitName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (start, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, index) = start.rsplit_once('-')?;
        let number = |digits: &str| digits.parse::<usize>().ok().filter(|&number| digits.len() == 5 && number > 0);
        number(index).and(number(count)).map(|count| Self { stem, count })
    }

    pub fn parts(&self) -> impl Iterator<Item = String> {
        (1..=self.count).map(|index| format!("{}-{index:05}-of-{:05}.gguf", self.stem, self.count))
    }
}

pub(crate) fn is_gguf_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// Not what is found beside models: a vision projector, a quantizer's importance matrix, or the `._NAME` that macOS
/// puts on a foreign disk.
pub(crate) fn is_model_name(path: &Path) -> bool {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_matrix = name.starts_with("imatrix") || name.ends_with(".imatrix");
    is_gguf_name(path) && !name.starts_with("._") && !name.contains("mmproj") && !is_matrix
}

/// Every file of the GGUF that `path` belongs to, going by its name.
fn parts(path: &Path) -> Vec<PathBuf> {
    match path.file_name().and_then(|name| SplitName::parse(name.to_str()?)) {
        Some(split) => split.parts().map(|name| path.with_file_name(name)).collect(),
        None => vec![path.to_owned()],
    }
}

/// The file that holds the metadata.
pub(super) fn first_part(path: &Path) -> PathBuf {
    parts(path).swap_remove(0)
}

pub(super) fn read(path: &Path) -> Result<(Config, Tensors)> {
    let mut header = Header::read(path)?;
    let architecture = header.metadata.required::<String>("general.architecture").in_file(path)?;
    let architecture = architecture.parse().in_file(path)?;
    let mut tensors = Tensors::new();
    header.add_tensors_to(&mut tensors)?;

    let count = header.metadata.optional("split.count").in_file(path)?.unwrap_or(1);
    let parts = parts(path);
    if count > 1 && count != parts.len() {
        return Err(Error::file(path, format!("it is one of {count} parts, which must keep their original names")));
    }
    for part in parts.iter().take(count).skip(1) {
        Header::read(part)?.add_tensors_to(&mut tensors)?;
    }

    let mut config = read_config(architecture, &mut header.metadata, &tensors).in_file(path)?;
    let frequencies = &mut config.shape.rope_frequencies;
    // Llama 3's scaling comes as a divisor for each frequency.
    if let Some(divisors) = tensors.remove("rope_freqs.weight") {
        if divisors.dimensions != [frequencies.len()] {
            return Err(Error::file(path, "the tensor rope_freqs.weight is not half a head long"));
        }
        frequencies.iter_mut().zip(divisors.read_vector()?).for_each(|(frequency, divisor)| *frequency /= divisor);
    }
    if architecture == Architecture::Llama {
        let rotated = tensors.iter_mut().filter(|(name, _)| name.contains(".attn_q.") || name.contains(".attn_k."));
        rotated.for_each(|(_, tensor)| tensor.interleaved_heads = Some(config.shape.head_width));
    }
    Ok((config, tensors))
}

fn read_config(
    architecture: Architecture,
    metadata: &mut Metadata,
    tensors: &Tensors,
) -> std::result::Result<Config, String> {
    let key = |name: &str| format!("{}.{name}", architecture.name());
    let context_length = metadata.required(&key("context_length"))?;
    let width: usize = metadata.required(&key("embedding_length"))?;
    let heads = metadata.required(&key("attention.head_count"))?;
    let head_width = metadata.optional(&key("attention.key_length"))?.or(width.checked_div(heads)).unwrap_or(0);
    if let Some(feature) = unsupported_feature(metadata, &key, context_length, head_width)? {
        return Err(format!("{feature} is not supported"));
    }
    let embedding = tensors.get("token_embd.weight").ok_or("the tensor token_embd.weight is missing")?;
    let rope_base = metadata.optional(&key("rope.freq_base"))?.unwrap_or(10_000.0);
    let shape = Shape {
        layers: metadata.required(&key("block_count"))?,
        width,
        feed_forward_width: metadata.required(&key("feed_forward_length"))?,
        heads,
        kv_heads: metadata.optional(&key("attention.head_count_kv"))?.unwrap_or(heads),
        head_width,
        vocabulary: embedding.dimensions.first().copied().unwrap_or(0),
        norm_epsilon: metadata.required(&key("attention.layer_norm_rms_epsilon"))?,
        rope_frequencies: rope::frequencies(rope_base, head_width),
    };
    Ok(Config {
        architecture,
        shape,
        context_length,
        qkv_biases: architecture == Architecture::Qwen2 || tensors.contains_key("blk.0.attn_q.bias"),
        output_bias: tensors.contains_key("blk.0.attn_output.bias"),
        tied: !tensors.contains_key("output.weight"),
    })
}

fn unsupported_feature(
    metadata: &mut Metadata,
    key: &dyn Fn(&str) -> String,
    context_length: usize,
    head_width: usize,
) -> std::result::Result<Option<String>, String> {
    // A factor with no type means linear scaling, and a factor of 0 means none.
    let scaling = metadata.optional(&key("rope.scaling.type"))?.unwrap_or("linear".to_owned());
    let factor = metadata.optional(&key("rope.scaling.factor"))?.or(metadata.optional(&key("rope.scale_linear"))?);
    let is_scaled = scaling != "none" && (scaling != "linear" || ![0.0, 1.0].contains(&factor.unwrap_or(1.0)));
    let window = metadata.optional(&key("attention.sliding_window"))?.unwrap_or(0);
    Ok(Some(if is_scaled {
        format!("the rope type {scaling}")
    } else if metadata.optional(&key("rope.scaling.attn_factor"))?.unwrap_or(1.0) != 1.0 {
        "rope.scaling.attn_factor".to_owned()
    } else if metadata.optional(&key("rope.dimension_count"))?.unwrap_or(head_width) != head_width {
        "a rope over part of each head (rope.dimension_count)".to_owned()
    } else if metadata.optional(&key("expert_count"))?.unwrap_or(0) > 0 {
        "a mixture of experts".to_owned()
    } else if (1..context_length).contains(&window) {
        "a sliding window".to_owned()
    } else if metadata.optional(&key("attention.causal"))? == Some(false) {
        "attention that is not causal".to_owned()
    } else {
        return Ok(None);
    }))
}
