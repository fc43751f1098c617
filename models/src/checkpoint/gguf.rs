//! A GGUF, whole or split, read as llama.cpp reads it.

use std::path::{Path, PathBuf};

use super::{Tensors, file::OpenFile, gguf_config, gguf_header::GgufHeader, tensor::Encoding};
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

/// The name that the file gives its model.
pub(crate) fn model_name(path: &Path) -> Option<String> {
    GgufHeader::read(OpenFile::open(path).ok()?).ok()?.metadata.optional("general.name").ok()?
}

pub(super) fn read(path: &Path, open: &dyn Fn(&Path) -> Result<OpenFile>) -> Result<(Config, Tensors)> {
    let mut header = GgufHeader::read(open(path)?)?;
    let architecture = header.metadata.required::<String>("general.architecture").in_file(path)?;
    let architecture: Architecture = architecture.parse().in_file(path)?;
    let mut tensors = Tensors::new();
    header.add_tensors_to(&mut tensors)?;

    let count = header.metadata.optional("split.count").in_file(path)?.unwrap_or(1);
    let parts = parts(path);
    if count > 1 && count != parts.len() {
        return Err(Error::file(path, format!("it is one of {count} parts, which must keep their original names")));
    }
    for part in parts.iter().take(count).skip(1) {
        GgufHeader::read(open(part)?)?.add_tensors_to(&mut tensors)?;
    }

    // Llama 3's scaling comes as a divisor for each frequency.
    let divisors = tensors.remove("rope_freqs.weight").filter(|divisors| !divisors.file.is_partial);
    let config = gguf_config::read(architecture, &mut header.metadata, &mut tensors, divisors).in_file(path)?;
    if architecture == Architecture::Llama {
        config.shape.check().in_file(path)?;
        let encoding = Encoding::InterleavedHeads { head_width: config.shape.attention().head_width };
        let rotated = tensors.iter_mut().filter(|(name, _)| name.contains(".attn_q.") || name.contains(".attn_k."));
        rotated.for_each(|(_, tensor)| tensor.encoding = encoding);
    }
    Ok((config, tensors))
}
