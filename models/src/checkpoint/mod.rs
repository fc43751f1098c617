//! A model on disk: a folder of safetensors, or a GGUF.

mod codebooks;
mod config_json;
mod convert;
mod experts;
pub(crate) mod file;
pub(crate) mod folder;
pub(crate) mod gguf;
mod gguf_config;
mod gguf_header;
mod gguf_metadata;
mod loader;
mod noise;
#[cfg(feature = "hub")]
pub(crate) mod preview;
mod rope;
mod stored;
mod tensor;
mod text;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use file::OpenFile;
pub(crate) use loader::Loader;
use skipfill_backend::{AttentionSpec, Backend, Shape, WeightFormat};
use tensor::{Encoding, Tensor};
pub use text::ModelText;

use crate::{
    Decoder,
    architecture::Config,
    available_memory,
    error::{Error, InFile, Result},
    parameters::ParameterRole,
};

type Tensors = BTreeMap<String, Tensor>;

/// A checkpoint whose headers have been read and checked, and whose weights have not been loaded.
#[derive(Debug)]
pub struct Checkpoint {
    source: CheckpointSource,
    config: Config,
    /// Exactly the model's [parameters](Config::parameters), by their GGUF names.
    tensors: Tensors,
    /// `None` keeps each matrix as it is stored.
    weights: Option<WeightFormat>,
}

#[derive(Debug)]
enum CheckpointSource {
    Folder(PathBuf),
    /// The first file, if it is split.
    Gguf(PathBuf),
    /// The name of a synthetic model.
    Noise(PathBuf),
}

impl Checkpoint {
    /// Opens a folder of safetensors, a GGUF file, any part of a split one, a folder that holds one GGUF, or a
    /// [synthetic](crate::synthetic) model's name.
    ///
    /// Matrices will be loaded as `weights`. Without it, safetensors become Q8_0 and a GGUF keeps its own formats.
    pub fn open(path: &Path, weights: Option<WeightFormat>) -> Result<Self> {
        let source = CheckpointSource::find(path)?;
        let (config, tensors, weights) = match &source {
            CheckpointSource::Noise(name) => return noise::open(name, weights),
            CheckpointSource::Folder(path) => {
                let (config, stored) = folder::read(path)?;
                let tensors = take_parameters(&config, stored, &source).in_file(path)?;
                (config, tensors, weights.or(Some(WeightFormat::Q8_0)))
            }
            CheckpointSource::Gguf(path) => {
                let (config, stored) = gguf::read(path, &OpenFile::open)?;
                let tensors = take_parameters(&config, stored, &source).in_file(path)?;
                (config, tensors, weights)
            }
        };
        Ok(Self { source, config, tensors, weights })
    }

    /// The sizes to build a backend for.
    pub fn shape(&self) -> &Shape {
        &self.config.shape
    }

    /// The most tokens that the model was made for.
    pub fn context_length(&self) -> usize {
        self.config.context_length
    }

    /// The size of the weights once they are loaded.
    pub fn weight_bytes(&self) -> u64 {
        self.tensors.values().map(|tensor| self.loaded_bytes(tensor)).sum()
    }

    /// The same for a backend that packs a matrix of some format, rows and columns into `packed` bytes.
    pub fn packed_bytes(&self, packed: fn(WeightFormat, usize, usize) -> usize) -> u64 {
        let bytes = |tensor: &Tensor| match tensor.dimensions[..] {
            [rows, columns] => packed(self.loaded_format(tensor), rows, columns) as u64,
            _ => self.loaded_bytes(tensor),
        };
        self.tensors.values().map(bytes).sum()
    }

    /// The least memory that the model runs in: its weights, and for a hybrid the state that a step reads and the one
    /// that it writes.
    pub fn least_bytes(&self) -> u64 {
        self.weight_bytes() + 2 * self.shape().state_bytes() as u64
    }

    /// The part of the weights that a step of one token reads: all but an embedding that is not the head too, and the
    /// experts that the token does not choose.
    pub fn step_bytes(&self) -> u64 {
        let looked_up = if self.config.tied { 0 } else { self.loaded_bytes(&self.tensors["token_embd.weight"]) };
        self.weight_bytes() - looked_up - self.expert_bytes() + self.chosen_expert_bytes()
    }

    /// The part of that which is the token's chosen experts. A dense model has none.
    pub fn chosen_expert_bytes(&self) -> u64 {
        self.shape().experts().map_or(0, |spec| self.expert_bytes() / spec.count as u64 * spec.used as u64)
    }

    fn expert_bytes(&self) -> u64 {
        let experts = self.tensors.iter().filter(|(name, _)| name.ends_with("_exps.weight"));
        experts.map(|(_, tensor)| self.loaded_bytes(tensor)).sum()
    }

    /// Reads the tokenizer, the chat template and the end tokens. It may run on another thread beside
    /// [`load`](Self::load).
    pub fn load_text(&self) -> Result<ModelText> {
        match &self.source {
            CheckpointSource::Folder(path) => text::from_folder(path),
            CheckpointSource::Gguf(path) => text::from_gguf(OpenFile::open(path)?),
            CheckpointSource::Noise(name) => noise::text(name, self.shape().vocabulary),
        }
    }

    /// Loads the weights into a backend that was built for [`shape`](Self::shape), if the model fits in RAM.
    /// `progress` gets the bytes done and the total, in order, from any thread.
    pub fn load<B: Backend>(&self, backend: B, progress: &(dyn Fn(u64, u64) + Sync)) -> Result<Decoder<B>> {
        self.load_within(available_memory(), backend, progress)
    }

    /// The same for a backend that keeps weights in memory of its own, such as a GPU's, with `available` bytes free.
    pub fn load_within<B: Backend>(
        &self,
        available: u64,
        backend: B,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Decoder<B>> {
        let needed = self.least_bytes();
        if needed > available {
            return Err(Error::TooBig { needed, available });
        }
        Decoder::load(Loader::new(self, backend, progress), &self.config)
    }

    fn loaded_bytes(&self, tensor: &Tensor) -> u64 {
        self.loaded_format(tensor).row_bytes(tensor.values()) as u64
    }

    fn loaded_format(&self, tensor: &Tensor) -> WeightFormat {
        match (&tensor.dimensions[..], self.weights.filter(|_| !tensor.keeps_format)) {
            (&[_, columns], Some(wanted)) => convert::fitting_format(wanted, columns),
            ([_, _], None) => tensor.stored.backend_format(),
            _ => WeightFormat::F32,
        }
    }
}

impl CheckpointSource {
    fn find(path: &Path) -> Result<Self> {
        if crate::synthetic::is_name(path) {
            return Ok(Self::Noise(path.to_owned()));
        }
        if !path.metadata().in_file(path)?.is_dir() {
            return Ok(Self::Gguf(gguf::first_part(path)));
        }
        let entries = path.read_dir().in_file(path)?.flatten().map(|entry| entry.path());
        let ggufs: Vec<_> =
            entries.filter(|file| gguf::is_model_name(file) && gguf::first_part(file) == *file).collect();
        match &ggufs[..] {
            _ if folder::has_weights(path) => Ok(Self::Folder(path.to_owned())),
            [only] => Ok(Self::Gguf(only.clone())),
            [] => Err(Error::file(path, "the folder has no model.safetensors, index of shards or GGUF file")),
            _ => Err(Error::file(path, format!("the folder has {} GGUF files: name one of them", ggufs.len()))),
        }
    }
}

/// Matches a checkpoint's tensors with the model's parameters. An extra tensor is refused, since ignoring it could
/// silently change the model's results.
fn take_parameters(
    config: &Config,
    mut stored: Tensors,
    source: &CheckpointSource,
) -> std::result::Result<Tensors, String> {
    let shape = &config.shape;
    shape.check().map_err(|error| error.to_string())?;
    let is_positive = |value: &f32| value.is_finite() && *value > 0.0;
    let AttentionSpec { rope_frequencies, rope_scale, .. } = shape.attention();
    if config.context_length == 0 || !rope_frequencies.iter().chain([rope_scale, &shape.norm_epsilon]).all(is_positive)
    {
        return Err("its context length, norm epsilon and rope settings must all be positive".to_owned());
    }
    let (mut tensors, is_folder) = (Tensors::new(), matches!(source, CheckpointSource::Folder(_)));
    for parameter in config.parameters() {
        let (name, expected) = if is_folder {
            (&parameter.hub_name, parameter.hub_dimensions())
        } else {
            (&parameter.gguf_name, parameter.dimensions)
        };
        let mut tensor = match (parameter.role, &expected[..]) {
            (ParameterRole::Experts, &[count, rows, columns]) => {
                experts::take_stacked(&mut stored, name, [count, rows, columns])?
            }
            // `llama-quantize` drops the axis of length 1.
            (ParameterRole::OutputGate, [1, row @ ..])
                if stored.get(name).is_some_and(|gate| gate.dimensions == row) =>
            {
                take(&mut stored, name, row)?
            }
            _ => take(&mut stored, name, &expected)?,
        };
        match parameter.role {
            ParameterRole::Taps => {
                (tensor.encoding, tensor.dimensions) = (Encoding::TapsByChannel, vec![tensor.values()])
            }
            ParameterRole::OutputGate => tensor.dimensions = vec![tensor.values()],
            ParameterRole::Router => tensor.keeps_format = true,
            // A GGUF's converter has decoded these two.
            ParameterRole::ZeroCenteredNorm if is_folder => tensor.encoding = Encoding::LessOne,
            ParameterRole::DecayRates if is_folder => tensor.encoding = Encoding::LogOfNegative,
            _ => {}
        }
        tensors.insert(parameter.gguf_name, tensor);
    }
    match stored.keys().next() {
        Some(name) => Err(format!("the tensor {name} is not supported in this {} model", config.architecture.name())),
        None => Ok(tensors),
    }
}

fn take(stored: &mut Tensors, name: &str, expected: &[usize]) -> std::result::Result<Tensor, String> {
    let tensor = stored.remove(name).ok_or_else(|| format!("the tensor {name} is missing"))?;
    if tensor.dimensions != expected {
        let found = tensor.dimensions;
        return Err(format!("the tensor {name} is {found:?}, where the configuration makes it {expected:?}"));
    }
    Ok(tensor)
}
