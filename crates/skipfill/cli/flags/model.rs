//! The flags that say which model runs, and how.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::Result;
use clap::{Arg, ArgAction, Args, ValueHint};
use skipfill::{Device, Engine, EngineBuilder, KernelSet, Runtime, RuntimeBuilder, WeightFormat};

use super::cache::{CacheFlags, Storage};
use super::{Set, parse_seconds};

/// Which model runs, and on what.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ComputeFlags {
    /// A name from `skipfill models`, a hub id, a GGUF file or a checkpoint folder [default: Qwen2.5-Coder-1.5B]
    #[arg(short, long, value_hint = ValueHint::AnyPath, action = ArgAction::Set)]
    model: Vec<OsString>,
    /// Convert the weights on load, such as to q4_0 or f16 [default: q8_0, or a GGUF file's own]
    #[arg(long, value_name = "FORMAT")]
    pub weights: Option<WeightFormat>,
    /// auto, cpu, cuda or cuda:N; auto takes the first working GPU if it holds the model, or else the CPU
    #[arg(long, default_value_t)]
    pub device: Device,
    /// Threads that compute [default: the physical cores]
    #[arg(short, long, value_name = "N")]
    pub threads: Option<usize>,
    /// The instruction set to compute with, such as avx2 or portable [default: the fastest]
    #[arg(long, value_name = "SET")]
    pub kernels: Option<KernelSet>,
}

impl ComputeFlags {
    /// The model's name or path. Each command has its own default.
    pub fn name<'a>(&'a self, default: &'a str) -> &'a OsStr {
        self.model.first().map_or(default.as_ref(), OsString::as_os_str)
    }
}

/// Which model runs, and how.
#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    #[command(flatten)]
    pub compute: ComputeFlags,
    /// The most tokens in a prompt and its reply [default: the model's, or what the cache holds]
    #[arg(short, long, value_name = "TOKENS", alias = "ctx-size")]
    context: Option<usize>,
    /// End each request after this long, with what it has [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Compute one token a step, with no drafts; the answers are the same
    #[arg(long)]
    no_speculation: bool,
    #[command(flatten)]
    cache: CacheFlags,
}

impl ModelFlags {
    /// The model's name or path. Each command has its own default.
    pub fn name<'a>(&'a self, default: &'a str) -> &'a OsStr {
        self.compute.name(default)
    }

    /// The model's name or path, if the user gave one.
    pub fn given_name(&self) -> Option<&OsStr> {
        self.compute.model.first().map(OsString::as_os_str)
    }

    /// Every model of a command that takes [`several_models`].
    pub fn names(&self, default: &str) -> Vec<OsString> {
        if self.compute.model.is_empty() { vec![default.into()] } else { self.compute.model.clone() }
    }

    pub fn namespace(&self) -> &str {
        self.cache.namespace.as_deref().unwrap_or_default()
    }

    pub fn storage(&self) -> Storage {
        self.cache.storage()
    }

    /// The threads and the RAM budget, which all of a command's models share.
    pub fn runtime(&self) -> Result<Runtime> {
        let builder = Runtime::builder()
            .set(self.compute.threads, RuntimeBuilder::threads)
            .set(self.cache.cache_ram.map(|size| size.as_u64()), RuntimeBuilder::cache_ram);
        Ok(builder.build()?)
    }

    pub fn builder(&self, model: &OsStr, runtime: &Runtime) -> Result<EngineBuilder> {
        let builder = Engine::builder(model)
            .runtime(runtime)
            .device(self.compute.device)
            .set(self.compute.weights, EngineBuilder::weights)
            // llama.cpp's way to ask for the model's own.
            .set(self.context.filter(|&tokens| tokens > 0), EngineBuilder::context)
            .set(self.compute.kernels, EngineBuilder::kernels)
            .set(self.timeout, EngineBuilder::timeout)
            .speculation(!self.no_speculation);
        self.cache.apply(builder)
    }
}

/// For a command whose `--model` may be repeated.
pub fn several_models(flag: Arg) -> Arg {
    let help = "A name from `skipfill models`, a hub id, a GGUF file or a checkpoint folder; repeat it to serve several \
                [default: Qwen2.5-Coder-1.5B]";
    if flag.get_id() == "model" { flag.action(ArgAction::Append).help(help) } else { flag }
}
