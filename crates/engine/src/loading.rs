//! Puts a model on a device, with a cache and a context that fit the memory there.

#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused, reason = "the GPU's settings have no reader"))]

use std::path::PathBuf;

use bytesize::ByteSize;
use skipfill_backend::{Capacity, Device as _, Unavailable};
use skipfill_cache::WORKING_STATES;
use skipfill_cpu::KernelSet;
#[cfg(feature = "cuda")]
use skipfill_cuda::{Cuda, Gpu, Matrix};
use skipfill_models::{Checkpoint, Model, available_memory};

use crate::device::{Device, Hardware};
use crate::error::Error;
use crate::runtime::Runtime;
use crate::scheduler::{ExpertCosts, MAX_GPU_STEP_ROWS, MAX_WANTED_ROWS};

const DEFAULT_BLOCK_SIZE: usize = 32;
const MAX_DEFAULT_RAM_CACHE: u64 = 4_000_000_000;
/// The default RAM cache grows to hold a context this long and these snapshots, which is what a coding agent needs.
const AMPLE_CONTEXT: usize = 32_768;
const AMPLE_SNAPSHOTS: usize = 8;
/// The index goes through all snapshots for each lookup. Only a tiny model's would be more.
const MAX_SNAPSHOTS: u64 = 1024;
/// State slots that a GPU has beyond its cache, so that a step can take snapshots for RAM even if blocks fill that cache.
const GPU_STEP_SNAPSHOTS: u64 = 2;
/// A GPU that leaves room for fewer tokens than this does not hold the model.
const LEAST_GPU_CONTEXT: usize = 4096;
/// The driver rounds each allocation up, and needs memory of its own for graphs. So one part in this many stays free.
const HEADROOM_SHARE: u64 = 16;
const MAX_HEADROOM: u64 = 512 << 20;

pub(crate) struct LoadSettings {
    pub device: Device,
    pub kernels: Option<KernelSet>,
    pub block_size: usize,
    pub cache_gpu: Option<u64>,
    pub context: Option<usize>,
    pub on_progress: Box<dyn Fn(u64, u64) + Send + Sync>,
}

impl Default for LoadSettings {
    fn default() -> Self {
        let (device, kernels, cache_gpu, context) = Default::default();
        let (block_size, on_progress) = (DEFAULT_BLOCK_SIZE, Box::new(|_, _| {}));
        Self { device, kernels, block_size, cache_gpu, context, on_progress }
    }
}

/// A model that has reserved its capacity.
pub(crate) struct Loaded {
    pub model: Box<dyn Model>,
    pub hardware: Hardware,
    pub capacity: Capacity,
    pub context: usize,
    pub weight_bytes: u64,
    pub experts: ExpertCosts,
    /// The runtime's RAM budget.
    pub ram_bytes: u64,
}

impl LoadSettings {
    pub fn load(
        &self,
        checkpoint: &Checkpoint,
        runtime: &Runtime,
        kernels: impl FnOnce() -> Option<PathBuf>,
    ) -> Result<Loaded, Error> {
        let ordinal = match self.device {
            Device::Cuda(ordinal) => ordinal,
            Device::Auto if self.kernels.is_none() => None,
            Device::Auto | Device::Cpu => return self.on_cpu(checkpoint, runtime, None),
        };
        #[cfg(feature = "cuda")]
        let loaded = Gpu::open(ordinal, kernels().as_deref())
            .map_err(Error::NoGpu)
            .and_then(|gpu| self.on_gpu(checkpoint, runtime, &gpu).map_err(blame_gpu));
        #[cfg(not(feature = "cuda"))]
        let loaded = Err(Unavailable::new("this build has no CUDA", "turn on skipfill's `cuda` feature").into());
        match loaded {
            Err(Error::NoGpu(problem)) if self.device == Device::Auto => {
                self.on_cpu(checkpoint, runtime, Some(problem))
            }
            loaded => loaded,
        }
    }

    fn on_cpu(
        &self,
        checkpoint: &Checkpoint,
        runtime: &Runtime,
        why_no_gpu: Option<Unavailable>,
    ) -> Result<Loaded, Error> {
        let backend = runtime.pool().backend(self.kernels, checkpoint.shape().clone())?;
        let block_bytes = backend.block_bytes(self.block_size) as u64;
        let working_bytes = (WORKING_STATES * backend.state_bytes()) as u64;
        let ample_context = self.context.unwrap_or(AMPLE_CONTEXT).min(checkpoint.context_length());
        let ample_bytes = ample_context.div_ceil(self.block_size) as u64 * block_bytes
            + (AMPLE_SNAPSHOTS * backend.state_bytes()) as u64;
        let ram_bytes = ram_bytes(runtime, checkpoint.weight_bytes() + working_bytes, [block_bytes, ample_bytes])?;
        let blocks = whole_blocks("RAM", ram_bytes, block_bytes)?;
        let context = self.context_within(checkpoint, "RAM", blocks)?;
        let experts = ExpertCosts::of(checkpoint);
        let capacity = self.capacity(checkpoint, blocks, ram_bytes, experts.max_cpu_step_rows());
        let mut model = Box::new(checkpoint.load(backend, &self.on_progress)?);
        model.device().reserve(capacity).map_err(|error| match error {
            skipfill_backend::Error::OutOfMemory { .. } => {
                Error::InvalidSetting(format!("{error}; set a smaller RAM cache"))
            }
            error => error.into(),
        })?;
        if runtime.cache_ram().is_none() && ram_bytes < ample_bytes.min(MAX_DEFAULT_RAM_CACHE) {
            let [bytes, ample] = [ram_bytes, ample_bytes].map(|bytes| ByteSize(bytes).display().si());
            tracing::warn!(
                "the RAM cache is only {bytes}, and a context of {ample_context} tokens wants {ample}: \
                 set a larger one with --cache-ram, or choose a smaller model"
            );
        }
        let hardware = Hardware { gpu: None, why_no_gpu };
        Ok(Loaded { model, hardware, capacity, context, weight_bytes: checkpoint.weight_bytes(), experts, ram_bytes })
    }

    #[cfg(feature = "cuda")]
    fn on_gpu(&self, checkpoint: &Checkpoint, runtime: &Runtime, gpu: &Gpu) -> Result<Loaded, Error> {
        let backend = gpu.backend(checkpoint.shape().clone())?;
        let block_bytes = backend.block_bytes(self.block_size) as u64;
        let bytes = self.gpu_bytes(checkpoint, gpu, block_bytes)?;
        // Snapshots get up to half, but nothing that the context needs.
        let context_bytes =
            self.context.unwrap_or(checkpoint.context_length()).div_ceil(self.block_size) as u64 * block_bytes;
        let state_bytes = backend.state_bytes() as u64;
        let snapshots =
            bytes.saturating_sub(context_bytes).min(bytes / 2).checked_div(state_bytes).unwrap_or(0).min(MAX_SNAPSHOTS);
        let blocks = whole_blocks("GPU", bytes - snapshots * state_bytes, block_bytes)?;
        let context = self.context_within(checkpoint, "GPU", blocks)?;
        let ram_bytes = ram_bytes(runtime, 0, [block_bytes; 2])?;
        let capacity =
            self.capacity(checkpoint, blocks, (snapshots + GPU_STEP_SNAPSHOTS) * state_bytes, MAX_GPU_STEP_ROWS);
        // The weights are known to fit as the GPU packs them, which may be smaller than they are in the file.
        let mut model = Box::new(checkpoint.load_within(u64::MAX, backend, &self.on_progress)?);
        model.device().reserve(capacity)?;
        let hardware = Hardware { gpu: Some(gpu.info().clone()), why_no_gpu: None };
        let experts = ExpertCosts::of(checkpoint);
        Ok(Loaded { model, hardware, capacity, context, weight_bytes: checkpoint.weight_bytes(), experts, ram_bytes })
    }

    fn capacity(&self, checkpoint: &Checkpoint, blocks: usize, snapshot_bytes: u64, rows: usize) -> Capacity {
        let snapshots = snapshot_bytes.checked_div(checkpoint.shape().state_bytes() as u64);
        let states = snapshots.map_or(0, |snapshots| snapshots.min(MAX_SNAPSHOTS) as usize + WORKING_STATES);
        Capacity { blocks, block_size: self.block_size, states, rows, wanted_rows: MAX_WANTED_ROWS }
    }

    #[cfg(feature = "cuda")]
    fn gpu_bytes(&self, checkpoint: &Checkpoint, gpu: &Gpu, block_bytes: u64) -> Result<u64, Error> {
        let free = gpu.free_memory()?;
        // Attention's buffer grows with the cache, so it is counted for the largest.
        let most_blocks = self.cache_gpu.unwrap_or(free).min(free) / block_bytes;
        let step_bytes = GPU_STEP_SNAPSHOTS * checkpoint.shape().state_bytes() as u64;
        let reserved = Cuda::reserved_bytes(
            checkpoint.shape(),
            &self.capacity(checkpoint, most_blocks as usize, step_bytes, MAX_GPU_STEP_ROWS),
        );
        let activations = reserved as u64 - most_blocks * block_bytes;
        let headroom = (free / HEADROOM_SHARE).min(MAX_HEADROOM);
        let model = checkpoint.packed_bytes(Matrix::packed_bytes) + activations + headroom;

        let least_tokens = self.context.unwrap_or(LEAST_GPU_CONTEXT).min(checkpoint.context_length());
        let least = least_tokens.div_ceil(self.block_size) as u64 * block_bytes;
        gpu.require_memory(model + self.cache_gpu.unwrap_or(least).min(least))?;
        let spare = free.saturating_sub(model);
        within("GPU", self.cache_gpu.unwrap_or((spare / 2).max(least)), spare)
    }

    fn context_within(&self, checkpoint: &Checkpoint, tier: &str, blocks: usize) -> Result<usize, Error> {
        let (model, cache) = (checkpoint.context_length(), blocks * self.block_size);
        let problem = match self.context {
            Some(asked) if asked > model => format!("a context of {asked} tokens is more than the model's {model}"),
            Some(asked) if asked > cache => {
                format!("a context of {asked} tokens needs a larger {tier} cache: this one holds {cache}")
            }
            asked => return Ok(asked.unwrap_or(model.min(cache))),
        };
        Err(Error::InvalidSetting(problem))
    }
}

/// Tells the GPU's own trouble, which the CPU would not have, from a wrong setting or a damaged file.
fn blame_gpu(error: Error) -> Error {
    use skipfill_backend::Error::{Device, OutOfMemory, Read, Unsupported};
    let cause = match &error {
        Error::Backend(cause) => cause,
        Error::Model(skipfill_models::Error::Backend(cause)) => cause,
        _ => return error,
    };
    let remedy = match cause {
        OutOfMemory { .. } => "use a smaller model or GPU cache, or stop other programs on the GPU",
        Unsupported(_) => "use the CPU",
        Device(_) => "check that `nvidia-smi` lists the GPU as healthy",
        Read(_) => return error,
    };
    Error::NoGpu(Unavailable { reason: format!("the GPU cannot take the model: {cause}"), remedy: remedy.to_owned() })
}

/// The runtime's RAM budget, if what is still unused of it fits beside these weights.
fn ram_bytes(runtime: &Runtime, weight_bytes: u64, [block_bytes, ample_bytes]: [u64; 2]) -> Result<u64, Error> {
    let spare = available_memory().saturating_sub(weight_bytes);
    let bytes = runtime.cache_ram().unwrap_or(default_ram_bytes(spare, ample_bytes).max(block_bytes));
    // With nothing to spare it is the model that is too big, and loading it says so.
    if spare == 0 { Ok(bytes) } else { within("RAM", bytes, spare + runtime.ram().used_bytes) }
}

/// A quarter of what the weights leave, or up to half where a large model would otherwise get a short context.
fn default_ram_bytes(spare: u64, ample_bytes: u64) -> u64 {
    ample_bytes.clamp(spare / 4, spare / 2).min(MAX_DEFAULT_RAM_CACHE)
}

fn within(tier: &str, bytes: u64, spare: u64) -> Result<u64, Error> {
    if bytes <= spare {
        return Ok(bytes);
    }
    let [bytes, spare] = [bytes, spare].map(|bytes| ByteSize(bytes).display().si());
    let problem = format!("a {tier} cache of {bytes} is more than the {spare} that the weights leave available");
    Err(Error::InvalidSetting(problem))
}

fn whole_blocks(tier: &str, bytes: u64, block_bytes: u64) -> Result<usize, Error> {
    if bytes >= block_bytes {
        return Ok((bytes / block_bytes) as usize);
    }
    let [bytes, block] = [bytes, block_bytes].map(|bytes| ByteSize(bytes).display().si());
    Err(Error::InvalidSetting(format!("a {tier} cache of {bytes} is smaller than one block, which takes {block}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_ram_cache_takes_more_than_a_quarter_only_for_an_ample_context() {
        const MB: u64 = 1_000_000;
        let sizes = [(8000, 400), (8000, 3200), (4000, 3200), (40_000, 400), (40_000, 9000)];
        assert_eq!(
            sizes.map(|(spare, ample)| default_ram_bytes(spare * MB, ample * MB) / MB),
            [2000, 3200, 2000, 4000, 4000]
        );
    }
}
