//! `skipfill bench gpu`

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use skipfill::Device;
use skipfill_bench::gpu::{self, Part, Settings, Status};

use super::{MOST_TOKENS, count};
use crate::{output, progress, report};

const EXAMPLES: &str = "\
Examples:
  skipfill bench gpu
  skipfill bench gpu --device cuda:1 --only speed,transformers --python .venv/bin/python --json";

/// Check and time a CUDA GPU within five minutes, with no download
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Gpu {
    /// cuda, or cuda:N for another GPU than the first that works
    #[arg(long, default_value = "cuda")]
    device: Device,
    /// Which parts to run
    #[arg(long, value_name = "PARTS", value_delimiter = ',', default_values_t = Part::ALL)]
    only: Vec<Part>,
    /// A model to time, synthetic or on disk; may be repeated
    #[arg(short, long = "model", value_name = "MODEL")]
    #[arg(default_values = ["synthetic:7b", "synthetic:1.5b", "synthetic:qwen3.5-0.8b"])]
    models: Vec<OsString>,
    /// The prompt whose prefill is timed
    #[arg(long, value_name = "TOKENS", value_parser = count(MOST_TOKENS), default_value_t = 4096)]
    prefill: usize,
    /// Tokens that the decode row generates
    #[arg(long, value_name = "TOKENS", default_value_t = 128)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(2..=MOST_TOKENS))]
    decode: usize,
    /// The prefix that comes back from RAM
    #[arg(long, value_name = "TOKENS", value_parser = count(MOST_TOKENS), default_value_t = 16_000)]
    prefix: usize,
    /// Timings of each row
    #[arg(long, value_name = "N", value_parser = count(1000), default_value_t = 3)]
    rounds: usize,
    /// The Python that has PyTorch and transformers
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
    /// Leave out the timings that have not ended by then
    #[arg(long, value_name = "SECONDS", default_value_t = 270)]
    time_limit: u32,
    /// Print JSON, with every timing
    #[arg(long)]
    json: bool,
}

impl Gpu {
    pub fn run(self) -> Result<()> {
        let Self { device, only: parts, models, prefill, decode, prefix, rounds, python, time_limit, json } = self;
        let gpu = match device {
            Device::Cuda(ordinal) => ordinal,
            Device::Auto => None,
            Device::Cpu => bail!("this checks a GPU: `skipfill bench speed --device cpu` times the CPU"),
        };
        let time_limit = Duration::from_secs(time_limit.into());
        let settings = Settings { gpu, parts, models, prefill, decode, prefix, rounds, python, time_limit };
        let spinner = progress::waiting("starting");
        let findings = gpu::run(&settings, &|doing| {
            spinner.set_message(output::one_line(doing));
            Ok(())
        })?;
        drop(spinner);

        let rows = findings.rows.iter().map(|row| [row.subject.clone(), row.name.clone(), row.text.clone()]);
        let (version, gpu, table, seconds) = (findings.version, &findings.gpu, report::table(rows), findings.seconds);
        output::print(&if json {
            serde_json::to_string_pretty(&findings)? + "\n"
        } else {
            format!(
                "skipfill {version} on {gpu}\n\n{table}\nTimings are medians of {rounds}. The run took {seconds:.0} s.\n"
            )
        })?;
        let failed = findings.rows.iter().filter(|row| row.status == Status::Failed).count();
        ensure!(failed == 0, "{failed} of the checks failed: use `--device cpu` on this machine, and report them");
        Ok(())
    }
}
