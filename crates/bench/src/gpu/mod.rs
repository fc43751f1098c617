//! `skipfill bench gpu`: checks and times a CUDA GPU, with models that it makes itself and within a time limit.

mod exactness;
mod peer;
mod speed;

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;
use skipfill_backend::Device as _;
use skipfill_backend::conformance::{self, experts, hybrid};
use skipfill_cuda::Gpu;
use skipfill_engine::{Device, Engine, EngineBuilder};
use skipfill_models::{Checkpoint, store};
use tempfile::TempDir;

use crate::Progress;

const BLOCK_SIZE: usize = 32;

/// A part of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// The checks that every backend must pass.
    Conformance,
    /// The engine's promise, through all three tiers.
    Exactness,
    /// Decode, prefill and a prefix back from RAM.
    Speed,
    /// Decode and prefill in transformers.
    Transformers,
}

impl Part {
    /// In the order that they run.
    pub const ALL: [Self; 4] = [Self::Conformance, Self::Exactness, Self::Speed, Self::Transformers];
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What to run. Lengths are in tokens.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The GPU's number, or `None` for the first that works.
    pub gpu: Option<usize>,
    /// The parts to run.
    pub parts: Vec<Part>,
    /// The models to time, which must be synthetic or on disk.
    pub models: Vec<OsString>,
    /// The prompt whose prefill is timed.
    pub prefill: usize,
    /// What the decode row generates: 2 at least.
    pub decode: usize,
    /// The prefix that comes back from RAM.
    pub prefix: usize,
    /// Timings of each row.
    pub rounds: usize,
    /// The Python that has PyTorch and transformers.
    pub python: PathBuf,
    /// Timings that have not ended by then are left out.
    pub time_limit: Duration,
}

/// What the run found.
#[derive(Debug, Serialize)]
pub struct Findings {
    /// skipfill's version.
    pub version: &'static str,
    /// The GPU's name, compute capability, memory and rated bandwidth.
    pub gpu: String,
    /// One for each check and each figure.
    pub rows: Vec<Row>,
    /// How long the run took.
    pub seconds: f64,
}

/// One check or figure.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The part or the model.
    pub subject: String,
    /// What was checked or timed.
    pub name: String,
    /// How it went.
    pub status: Status,
    /// The result, or why there is none.
    pub text: String,
    /// The figures behind the text, unrounded.
    pub figures: Value,
}

/// How a row went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The check holds, or the figure was measured.
    Ok,
    /// The GPU or skipfill is at fault.
    Failed,
    /// Memory, time or PyTorch was lacking.
    Skipped,
}

struct Session<'a> {
    settings: &'a Settings,
    gpu: Gpu,
    /// Holds the compiled kernels, the generated checkpoints and their caches.
    folder: TempDir,
    deadline: Instant,
    progress: Progress<'a>,
    rows: Vec<Row>,
}

/// Runs the parts. A check that fails is a row: an error means that the run could not be made.
pub fn run(settings: &Settings, progress: Progress) -> Result<Findings> {
    let (started, folder) = (Instant::now(), tempfile::tempdir()?);
    ensure!(settings.prefill.max(settings.decode) <= settings.prefix, "the prefix must be the longest of the lengths");
    let open = |name: &OsString| Ok((name.clone(), Checkpoint::open(&store::locate(name)?, None)?));
    let models = settings.models.iter().map(open).collect::<Result<Vec<_>>>()?;
    progress("compiling the kernels")?;
    let gpu = Gpu::open(settings.gpu, Some(&folder.path().join("kernels")))?;
    let deadline = started + settings.time_limit;
    let mut session = Session { settings, gpu, folder, deadline, progress, rows: Vec::new() };
    for part in Part::ALL.into_iter().filter(|part| settings.parts.contains(part)) {
        match part {
            Part::Conformance => session.check_conformance()?,
            Part::Exactness => session.check_exactness()?,
            Part::Speed => models.iter().try_for_each(|(name, checkpoint)| session.time(name, checkpoint))?,
            Part::Transformers => models.iter().try_for_each(|(name, model)| session.time_peer(name, model))?,
        }
    }
    let (gpu, seconds) = (session.gpu.info().to_string(), started.elapsed().as_secs_f64());
    Ok(Findings { version: env!("CARGO_PKG_VERSION"), gpu, rows: session.rows, seconds })
}

impl Session<'_> {
    fn check_conformance(&mut self) -> Result<()> {
        let gpu = self.gpu.clone();
        let make = |shape| gpu.backend(shape);
        let checks: [(&str, &dyn Fn() -> skipfill_backend::Result<()>); 12] = [
            ("logits are close to the reference's", &|| conformance::matches_the_reference(make)),
            ("the same bits in any step", &|| conformance::is_exact(make)),
            ("copied and exported blocks", &|| conformance::moves_blocks(make)),
            ("best tokens, and values that are not finite", &|| conformance::reports_results(make)),
            ("hybrid: logits are close to the reference's", &|| hybrid::matches_the_reference(make)),
            ("hybrid: the same bits in any step", &|| hybrid::is_exact(make)),
            ("hybrid: exported and imported states", &|| hybrid::moves_states(make)),
            ("hybrid: replayed states", &|| hybrid::replays_states(make)),
            ("hybrid: states that are not finite", &|| hybrid::reports_results(make)),
            ("experts: logits are close to the reference's", &|| experts::matches_the_reference(make)),
            ("experts: the same bits in any step", &|| experts::is_exact(make)),
            ("experts: values that are not finite", &|| experts::keeps_values_that_are_not_finite(make)),
        ];
        for (name, check) in checks {
            (self.progress)(name)?;
            self.add_check("conformance", name, check().map_err(Into::into));
        }
        Ok(())
    }

    /// The answer cache is off, so that the GPU computes every reply.
    fn builder(&self, model: impl AsRef<std::ffi::OsStr>) -> EngineBuilder {
        let builder = Engine::builder(model).device(Device::Cuda(Some(self.gpu.info().ordinal)));
        builder.kernel_dir(self.folder.path().join("kernels")).answer_cache(false).speculation(false)
    }

    /// The size of a cache that holds just `tokens` tokens.
    fn cache_bytes(&self, checkpoint: &Checkpoint, tokens: usize) -> Result<u64> {
        Ok((self.gpu.backend(checkpoint.shape().clone())?.block_bytes(BLOCK_SIZE) * tokens.div_ceil(BLOCK_SIZE)) as u64)
    }

    fn add(&mut self, subject: &str, name: &str, status: Status, text: String, figures: Value) {
        self.rows.push(Row { subject: subject.to_owned(), name: name.to_owned(), status, text, figures });
    }

    fn add_check(&mut self, subject: &str, name: &str, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.add(subject, name, Status::Ok, "passed".to_owned(), Value::Null),
            Err(error) => self.add(subject, name, Status::Failed, format!("FAILED: {error}"), Value::Null),
        }
    }

    fn skip(&mut self, subject: &str, name: &str, reason: impl fmt::Display) {
        self.add(subject, name, Status::Skipped, format!("skipped: {reason}"), Value::Null);
    }
}
