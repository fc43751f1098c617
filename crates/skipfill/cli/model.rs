//! From the flags to a running engine, with the download and the progress that the library leaves to its caller.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skipfill::{Engine, EngineBuilder, ModelError, store};

use crate::flags::ModelFlags;
use crate::{output, progress, shutdown};

/// Loads the flags' model, or else `default`, downloading it first if it is not on disk.
pub fn load(flags: &ModelFlags, default: &str) -> Result<Engine> {
    let runtime = flags.runtime()?;
    let engine = build(|| flags.builder(flags.name(default), &runtime))?;
    shutdown::register(&engine);
    Ok(engine)
}

/// Builds an engine with progress, and says what it runs on.
pub fn build(builder: impl Fn() -> Result<EngineBuilder>) -> Result<Engine> {
    let builder = || builder().map(|builder| builder.on_progress(progress::bytes("loading")));
    // Trying first means that a wrong setting is reported before a long download, not after it.
    let engine = match builder()?.build() {
        Err(skipfill::Error::Model(ModelError::NotDownloaded { name })) => {
            pull(&name, None)?;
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

pub fn pull(name: &str, to: Option<&Path>) -> Result<PathBuf> {
    Ok(store::pull(name, to, &progress::bytes(&format!("downloading {name}")))?)
}
