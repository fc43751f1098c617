//! Settings, and their limits.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{panic, thread};

use skipfill_backend::{BLOCK_SIZE_MULTIPLE, WeightFormat};
use skipfill_cache::disk::{self, Store, check_namespace};
use skipfill_cache::lower::Stores;
use skipfill_cpu::KernelSet;
use skipfill_models::{Checkpoint, store};
use skipfill_text::SecretRules;

use crate::device::Device;
use crate::engine::{Engine, RequestSettings};
use crate::error::Error;
use crate::loading::LoadSettings;
use crate::prompts::Prompts;
use crate::runtime::{Runtime, RuntimeBuilder};

const MAX_BLOCK_SIZE: usize = 4096;

/// The settings of an [`Engine`]. Building never downloads and never prints.
#[must_use]
pub struct EngineBuilder {
    model: OsString,
    weights: Option<WeightFormat>,
    kernel_dir: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    cache_disk: u64,
    runtime: Option<Runtime>,
    own_runtime: RuntimeBuilder,
    loading: LoadSettings,
    stores: Stores,
    requests: RequestSettings,
}

impl Engine {
    /// Starts from a GGUF file, a checkpoint folder, or a catalog name or hub id that is already on disk.
    pub fn builder(model: impl AsRef<OsStr>) -> EngineBuilder {
        let (model, cache_disk) = (model.as_ref().to_owned(), disk::DEFAULT_CAP);
        let (weights, kernel_dir, cache_dir, runtime, own_runtime, loading, stores) = Default::default();
        let requests = RequestSettings { model_name: store::display_name(&model), ..Default::default() };
        EngineBuilder {
            model,
            weights,
            kernel_dir,
            cache_dir,
            cache_disk,
            runtime,
            own_runtime,
            loading,
            stores,
            requests,
        }
    }
}

impl EngineBuilder {
    /// Shares this runtime's threads and RAM budget with its other engines. The default is a runtime of its own.
    pub fn runtime(self, runtime: &Runtime) -> Self {
        Self { runtime: Some(runtime.clone()), ..self }
    }

    /// What computes. The default is [`Device::Auto`].
    pub fn device(mut self, device: Device) -> Self {
        self.loading.device = device;
        self
    }

    /// Keeps a GPU's compiled kernels in this folder, which only the user may be able to write. The default is one
    /// within the [`cache_dir`](Self::cache_dir). With neither, each start compiles them and checks the GPU again.
    pub fn kernel_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { kernel_dir: Some(folder.into()), ..self }
    }

    /// Threads that compute, from 1 to 512. The default is one for each physical core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.own_runtime = self.own_runtime.threads(threads);
        self
    }

    /// The instruction set to compute with, which chooses the CPU. The default is the fastest that the processor has.
    pub fn kernels(mut self, kernels: KernelSet) -> Self {
        self.loading.kernels = Some(kernels);
        self
    }

    /// The format that weights are converted to on load. The default is 8 bits for a folder, and a GGUF file's own.
    pub fn weights(self, weights: WeightFormat) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Tokens in a block: a multiple of 16 up to 4,096. The default is 32.
    pub fn block_size(mut self, block_size: usize) -> Self {
        self.loading.block_size = block_size;
        self
    }

    /// Bytes for blocks on a GPU, taken at once. The default is half of what the model leaves free there.
    pub fn cache_gpu(mut self, bytes: u64) -> Self {
        self.loading.cache_gpu = Some(bytes);
        self
    }

    /// Bytes for blocks in RAM, committed as they are used. The default is a quarter of the memory that the weights
    /// leave available, or up to half if a context of 32,768 tokens needs it, and 4 GB at most. With a GPU they hold what
    /// it evicts, and may be 0.
    pub fn cache_ram(mut self, bytes: u64) -> Self {
        self.own_runtime = self.own_runtime.cache_ram(bytes);
        self
    }

    /// The most tokens in a prompt and its reply. The default is the model's, or what the cache holds if that is less.
    pub fn context(mut self, tokens: usize) -> Self {
        self.loading.context = Some(tokens);
        self
    }

    /// Keeps blocks, answers and metrics in this folder too, which other processes may share. The default is none.
    /// The folder is as sensitive as the prompts. Trouble with it is a miss and one `tracing` warning, never an error.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// The most bytes in that folder. The default is 10 GB.
    pub fn cache_disk(mut self, bytes: u64) -> Self {
        self.cache_disk = bytes;
        self
    }

    /// Adds a tier below the disk, which other machines share. The default is none. Trouble with it is a miss and one
    /// `tracing` warning, never an error.
    #[cfg(feature = "shared")]
    pub fn shared_cache(mut self, store: skipfill_cache::shared::Store) -> Self {
        self.stores.shared = Some(Arc::new(store));
        self
    }

    /// Keeps blocks, answers and metrics apart from those of every other name. It has 64 bytes at most.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.requests.namespace = name.into();
        self
    }

    /// What counts as a secret, from which on nothing reaches the disk. The default is the built-in rules.
    pub fn secret_rules(mut self, rules: SecretRules) -> Self {
        self.requests.secrets = rules;
        self
    }

    /// Whether a request that is greedy or has a seed gets its stored answer. The default is `true`.
    pub fn answer_cache(mut self, is_on: bool) -> Self {
        self.requests.answers = is_on;
        self
    }

    /// How long to wait for each sign of life from a process that is computing the next blocks, and how much
    /// a shared store may delay a request. The default is 500 ms.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.stores.max_wait = time;
        self
    }

    /// Ends each request with [`Finish::TimedOut`](crate::Finish::TimedOut) after this time. The default is never.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.requests.timeout = Some(time);
        self
    }

    /// Whether tokens are drafted from the request's own text and checked several in a step. The default is `true`,
    /// and replies are the same either way.
    pub fn speculation(mut self, is_on: bool) -> Self {
        self.requests.speculation = is_on;
        self
    }

    /// The most requests that may be running or waiting, past which [`Engine::generate`] gives [`Error::Busy`].
    /// [Warm-ups](crate::Request::background) have a limit of their own, of the same size. The default is no limit.
    pub fn queue_limit(mut self, requests: usize) -> Self {
        self.requests.queue_limit = requests;
        self
    }

    /// Called from any thread while the weights load, with the bytes done and the total.
    pub fn on_progress(mut self, on_progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.loading.on_progress = Box::new(on_progress);
        self
    }

    /// The memory that the weights will take. It reads only the model's header.
    pub fn weight_bytes(&self) -> Result<u64, Error> {
        Ok(self.open()?.weight_bytes())
    }

    /// Loads the model and starts it. Settings are checked before any weights are read.
    pub fn build(mut self) -> Result<Engine, Error> {
        self.check()?;
        let runtime = self.runtime.take().map_or_else(|| self.own_runtime.build(), Ok)?;
        let checkpoint = self.open()?;
        let disk = self.cache_dir.as_ref().map(|folder| Store::open(folder, self.cache_disk)).transpose();
        let disk = disk.inspect_err(|error| tracing::warn!("the disk cache is off: {error}")).unwrap_or(None);
        let stores = Stores { disk: disk.map(Arc::new), timeout: self.requests.timeout, ..self.stores };
        // A large tokenizer takes about as long to load as the weights.
        let load_text = || {
            if !stores.is_empty() {
                // The rules are compiled on first use, which should not be a request's.
                self.requests.secrets.find(b"");
            }
            checkpoint.load_text().map_err(store::with_model_name)
        };
        let (loaded, text) = thread::scope(|scope| {
            let text = thread::Builder::new().spawn_scoped(scope, load_text).map_err(Error::Thread)?;
            let kernel_folder = || self.kernel_dir.or_else(|| stores.disk.as_ref()?.kernel_folder());
            let loaded = self.loading.load(&checkpoint, &runtime, kernel_folder)?;
            Ok::<_, Error>((loaded, text.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?))
        })?;
        let prompts = Prompts::new(text, loaded.context, checkpoint.shape().vocabulary);
        Engine::start(&runtime, loaded, prompts, stores, self.requests)
    }

    fn open(&self) -> Result<Checkpoint, Error> {
        Ok(Checkpoint::open(&store::locate(&self.model)?, self.weights).map_err(store::with_model_name)?)
    }

    fn check(&self) -> Result<(), Error> {
        check_namespace(&self.requests.namespace).map_err(Error::InvalidSetting)?;
        let LoadSettings { device, kernels, block_size: size, context, .. } = self.loading;
        let problem = if self.runtime.is_some() && self.own_runtime != Runtime::builder() {
            "set the threads and the RAM cache on the runtime, not on an engine that joins it".to_owned()
        } else if !(1..=MAX_BLOCK_SIZE).contains(&size) || !size.is_multiple_of(BLOCK_SIZE_MULTIPLE) {
            let step = BLOCK_SIZE_MULTIPLE;
            format!("the block size must be a multiple of {step} from {step} to {MAX_BLOCK_SIZE}, not {size}")
        } else if kernels.is_some() && matches!(device, Device::Cuda(_)) {
            format!("an instruction set can be chosen for the CPU, not for {device}")
        } else if context == Some(0) {
            "the context must hold at least one token".to_owned()
        } else if self.requests.queue_limit == 0 {
            "the queue must hold at least one request".to_owned()
        } else if self.requests.timeout == Some(Duration::ZERO) {
            "the timeout must be more than 0".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::InvalidSetting(problem))
    }
}
