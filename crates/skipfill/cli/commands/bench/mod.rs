//! `skipfill bench`, with one module for each benchmark.

mod compare;
mod gpu;
mod quality;
mod savings;
mod speed;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand};

/// Past any model's context.
const MOST_TOKENS: u64 = 1 << 24;

const EXAMPLES: &str = "\
Examples:
  skipfill bench speed --model synthetic:0.5b
  skipfill bench savings --model synthetic:0.5b --html savings.html
  skipfill bench quality -m smollm2-135m --repo . --masks 20";

/// Measure skipfill on this machine
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    Speed(speed::Speed),
    Savings(savings::Savings),
    Quality(quality::Quality),
    Gpu(gpu::Gpu),
}

impl Bench {
    pub fn run(self) -> Result<()> {
        match self.benchmark {
            Benchmark::Speed(benchmark) => benchmark.run(),
            Benchmark::Savings(benchmark) => benchmark.run(),
            Benchmark::Quality(benchmark) => benchmark.run(),
            Benchmark::Gpu(benchmark) => benchmark.run(),
        }
    }
}

/// Reads a number from 1 to `most`.
fn count(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}
