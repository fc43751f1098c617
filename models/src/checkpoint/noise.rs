//! The checkpoints named `synthetic:SIZE`, which are made as they are read and never touch the disk.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::Path,
    sync::Arc,
};

use skipfill_backend::{WeightFormat, conformance::Noise};
use skipfill_text::{ChatTemplate, Tokenizer};

use super::{
    Checkpoint, CheckpointSource, ModelText, Tensors, config_json, convert::fitting_format, file::OpenFile,
    tensor::Tensor,
};
use crate::{
    error::{InFile, Result},
    parameters::ParameterRole,
    synthetic::{self, Spec},
};

/// Weights repeat after this many blocks. It is a large prime, so no two rows within that many are equal.
const PERIOD: usize = 160_001;

/// Matrices are noise in the format that they load as, so nothing is quantized.
pub(super) fn open(name: &Path, weights: Option<WeightFormat>) -> Result<Checkpoint> {
    let config = config_json::parse(&Spec::named(name).in_file(name)?.config()).in_file(name)?;
    let endless = |bytes| Arc::new(OpenFile::endless(name, bytes));
    let floats = |role| {
        let (mean, spread) = synthetic::vector_range(role);
        endless(bytemuck::cast_slice(&Noise(0).floats(PERIOD, mean, spread.min(0.5))).to_vec())
    };
    let (mut vectors, mut matrices, mut tensors) = (HashMap::new(), HashMap::new(), Tensors::new());
    for (index, mut parameter) in config.parameters().into_iter().enumerate() {
        let (file, format) = match (parameter.role, &parameter.dimensions[..]) {
            (ParameterRole::Matrix | ParameterRole::Experts | ParameterRole::Router, &[ref rows @ .., columns]) => {
                let is_router = parameter.role == ParameterRole::Router;
                let format = fitting_format(
                    if is_router { WeightFormat::F32 } else { weights.unwrap_or(WeightFormat::Q8_0) },
                    columns,
                );
                parameter.dimensions = vec![rows.iter().product(), columns];
                if let Entry::Vacant(entry) = matrices.entry((format, columns)) {
                    let rows = (PERIOD * format.block_values()).div_ceil(columns);
                    let mut bytes = Noise(columns as u64).matrix(format, rows, columns).bytes;
                    bytes.truncate(PERIOD * format.block_bytes());
                    entry.insert(endless(bytes));
                }
                (&matrices[&(format, columns)], format)
            }
            (role, dimensions) => {
                parameter.dimensions = vec![dimensions.iter().product()];
                (&*vectors.entry(role).or_insert_with(|| floats(role)), WeightFormat::F32)
            }
        };
        let offset = (index * format.block_bytes()) as u64;
        tensors.insert(parameter.gguf_name, Tensor::new(file, offset, format.into(), &parameter.dimensions)?);
    }
    Ok(Checkpoint { source: CheckpointSource::Noise(name.to_owned()), config, tensors, weights: None })
}

pub(super) fn text(name: &Path, vocabulary: usize) -> Result<ModelText> {
    let tokenizer = Tokenizer::from_json(&synthetic::full_tokenizer(vocabulary).to_string()).in_file(name)?;
    let template = ChatTemplate::new(synthetic::CHAT_ML.to_owned(), None, None).in_file(name)?;
    Ok(ModelText::new(tokenizer, Some(template), Vec::new()))
}
