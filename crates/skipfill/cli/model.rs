//! From the flags to a running engine, with the download and the progress that the library leaves to its caller.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use skipfill::store::{self, MemoryLimit};
use skipfill::{Device, Engine, EngineBuilder, ModelError, WeightFormat};
use skipfill_models::available_memory;

use crate::flags::ModelFlags;
use crate::{output, progress, shutdown};

/// Loads the flags' model, or else `default`, downloading it first if it is not on disk.
pub fn load(flags: &ModelFlags, default: &str) -> Result<Engine> {
    let runtime = flags.runtime()?;
    let engine = build(flags, || flags.builder(flags.name(default), &runtime))?;
    shutdown::register(&engine);
    Ok(engine)
}

/// Builds an engine with progress, and says what it runs on.
pub fn build(flags: &ModelFlags, builder: impl Fn() -> Result<EngineBuilder>) -> Result<Engine> {
    let builder = || builder().map(|builder| builder.on_progress(progress::bytes("loading")));
    // Trying first means that a wrong setting is reported before a long download, not after it.
    let engine = match builder()?.build() {
        Err(skipfill::Error::Model(ModelError::NotDownloaded { name })) => {
            pull_to_run(&name, flags.compute.device, flags.compute.weights)?;
            builder()?.build()
        }
        built => built,
    }?;
    announce(&engine);
    Ok(engine)
}

pub fn announce(engine: &Engine) {
    let why = engine.why_no_gpu().map(|problem| format!(" ({})", problem.reason)).unwrap_or_default();
    output::note(format_args!(
        "{} on {}, context {}{why}",
        engine.model_name(),
        engine.description(),
        engine.context_length()
    ));
}

/// Downloads a model of any size.
pub fn pull(name: &str, to: Option<&Path>) -> Result<PathBuf> {
    download(MemoryLimit::NONE, name, to).map_err(advise)
}

/// Downloads a model only if it would fit this machine's RAM or GPU.
pub fn pull_to_run(name: &str, device: Device, weights: Option<WeightFormat>) -> Result<PathBuf> {
    let within = |bytes| download(MemoryLimit { bytes, weights }, name, None);
    let pulled = within(available_memory()).or_else(|error| match error {
        // Opening a GPU takes seconds, so it is asked only now.
        ModelError::TooBig { available, .. } => {
            gpu_memory(device).filter(|&bytes| bytes > available).map_or(Err(error), within)
        }
        error => Err(error),
    });
    pulled.map_err(|error| match error {
        ModelError::TooBig { .. } => {
            anyhow!("cannot download {name}: {error}; {OTHERS}, and `skipfill pull --any-size {name}` gets this one")
        }
        error => advise(error),
    })
}

const OTHERS: &str = "`skipfill models` lists others for `--model`";

fn download(limit: MemoryLimit, name: &str, to: Option<&Path>) -> Result<PathBuf, ModelError> {
    store::pull_within(limit, name, to, &progress::bytes(&format!("downloading {name}")))
}

fn advise(error: ModelError) -> anyhow::Error {
    match error {
        ModelError::Download { .. } => anyhow!("{error}; {OTHERS}"),
        error => error.into(),
    }
}

fn gpu_memory(device: Device) -> Option<u64> {
    let ordinal = match device {
        Device::Cpu => return None,
        Device::Auto => None,
        Device::Cuda(ordinal) => ordinal,
    };
    skipfill_cuda::Gpu::open(ordinal, None).ok()?.free_memory().ok()
}
