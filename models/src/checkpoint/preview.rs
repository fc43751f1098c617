//! Judging a model before its weights are downloaded.

use std::path::{Path, PathBuf};

use skipfill_backend::WeightFormat;

use super::{
    Checkpoint, CheckpointSource, convert, file::OpenFile, folder, gguf, gguf_header::GgufHeader, take_parameters, text,
};
use crate::error::{Error, InFile, Result};

/// One file of a GGUF, as far as it has arrived.
pub(crate) struct PartialGguf {
    pub name: PathBuf,
    /// The length of the whole file.
    pub length: u64,
    /// Where its first bytes are.
    pub start: PathBuf,
}

impl PartialGguf {
    /// Whether there is enough of it to judge it by.
    pub fn has_header(&self) -> Result<bool> {
        Ok(!GgufHeader::is_cut_short(&self.open()?))
    }

    fn open(&self) -> Result<OpenFile> {
        OpenFile::partial(&self.name, self.length, &self.start)
    }
}

/// The [least bytes](Checkpoint::least_bytes) of the GGUF in these files, or why it would not load.
pub(crate) fn gguf_bytes(parts: &[PartialGguf], weights: Option<WeightFormat>) -> Result<u64> {
    let open = |name: &Path| {
        parts.iter().find(|part| part.name == name).ok_or_else(|| Error::file(name, "it is missing"))?.open()
    };
    let first = &parts[0].name;
    let (source, (config, stored)) = (CheckpointSource::Gguf(first.clone()), gguf::read(first, &open)?);
    let tensors = take_parameters(&config, stored, &source).in_file(first)?;
    text::from_gguf(open(first)?)?;
    Ok(Checkpoint { source, config, tensors, weights }.least_bytes())
}

/// The same for safetensors, from the folder's `config.json` alone. It leaves out the vectors, which are small.
pub(crate) fn folder_bytes(path: &Path, weights: Option<WeightFormat>) -> Result<u64> {
    let config = folder::read_config(path)?;
    config.shape.check().in_file(path)?;
    let bytes = |dimensions: &[usize]| match *dimensions {
        [ref rows @ .., columns] if !rows.is_empty() && columns.is_multiple_of(32) => {
            let format = convert::fitting_format(weights.unwrap_or(WeightFormat::Q8_0), columns);
            rows.iter().fold(format.row_bytes(columns) as u64, |bytes, &count| bytes.saturating_mul(count as u64))
        }
        _ => 0,
    };
    let matrices = config.parameters().into_iter().map(|parameter| bytes(&parameter.dimensions));
    Ok(matrices.fold(2 * config.shape.state_bytes() as u64, u64::saturating_add))
}
