//! From the flags to a running engine, with the download and the progress that the library leaves to its caller.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use skipfill::store::{self, MemoryLimit};
use skipfill::{Device, Engine, EngineBuilder, ModelError, WeightFormat};
use skipfill_models::available_memory;

use crate::flags::ModelFlags;
use crate::{output, progress, shutdown};

/// Makes the callback for the bytes done and the total of a named stage.
type Progress<'a> = &'a dyn Fn(&str) -> Box<dyn Fn(u64, u64) + Send + Sync>;

const ON_TERMINAL: Progress = &|stage| Box::new(progress::bytes(stage));

/// Loads the flags' model, or else `default`, downloading it first if it is not on disk.
pub fn load(flags: &ModelFlags, default: &str) -> Result<Engine> {
    load_with_progress(flags, default, ON_TERMINAL)
}

/// As [`load`], for a command that shows progress in its own way.
pub fn load_with_progress(flags: &ModelFlags, default: &str, progress: Progress) -> Result<Engine> {
    let runtime = flags.runtime()?;
    let engine = build_with_progress(flags, || flags.builder(flags.name(default), &runtime), progress)?;
    shutdown::register(&engine);
    Ok(engine)
}

/// Builds an engine with progress, and says what it runs on.
pub fn build(flags: &ModelFlags, builder: impl Fn() -> Result<EngineBuilder>) -> Result<Engine> {
    build_with_progress(flags, builder, ON_TERMINAL)
}

fn build_with_progress(
    flags: &ModelFlags,
    builder: impl Fn() -> Result<EngineBuilder>,
    progress: Progress,
) -> Result<Engine> {
    let builder = || builder().map(|builder| builder.on_progress(progress("loading")));
    // Trying first means that a wrong setting is reported before a long download, not after it.
    let engine = match builder()?.build() {
        Err(skipfill::Error::Model(ModelError::NotDownloaded { name })) => {
            pull_if_it_fits(&name, flags.compute.device, flags.compute.weights, progress)?;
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
    download(MemoryLimit::NONE, name, to, ON_TERMINAL).map_err(advise)
}

/// Downloads a model only if it would fit this machine's RAM or GPU.
pub fn pull_to_run(name: &str, device: Device, weights: Option<WeightFormat>) -> Result<PathBuf> {
    pull_if_it_fits(name, device, weights, ON_TERMINAL)
}

fn pull_if_it_fits(name: &str, device: Device, weights: Option<WeightFormat>, progress: Progress) -> Result<PathBuf> {
    let within = |bytes| download(MemoryLimit { bytes, weights }, name, None, progress);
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

fn download(limit: MemoryLimit, name: &str, to: Option<&Path>, progress: Progress) -> Result<PathBuf, ModelError> {
    store::pull_within(limit, name, to, &progress(&format!("downloading {name}")))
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

/// A `--model` that means the same from any folder: a path becomes absolute, and a name stays as it is.
pub fn absolute_name(model: &OsStr) -> String {
    Path::new(model).canonicalize().unwrap_or_else(|_| model.into()).display().to_string()
}
