//! The handle that callers share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skipfill_backend::{GpuInfo, Unavailable};
use skipfill_cache::disk::Store;
use skipfill_cache::lower::{LowerTiers, Sizes, Stores};
use skipfill_cache::{Key, WORKING_STATES};
use skipfill_text::{ChatTemplate, Prompt, SecretRules, Tokenizer};

use crate::answers::AnswerCache;
use crate::device::Hardware;
use crate::error::Error;
use crate::generation::Generation;
use crate::loading::Loaded;
use crate::output::Constraints;
use crate::prompts::Prompts;
use crate::queue_limit::QueueLimit;
use crate::request::Request;
use crate::request_state::{RequestConfig, RequestState};
use crate::runner::{LoadedModel, Submission};
use crate::runtime::{ModelHandle, Runtime};
use crate::secret_scan::SecretScan;
use crate::stats::{Stats, Tier};

/// How an engine treats requests.
pub(crate) struct RequestSettings {
    pub model_name: String,
    pub namespace: String,
    pub secrets: SecretRules,
    pub timeout: Option<Duration>,
    pub answers: bool,
    pub speculation: bool,
    pub queue_limit: usize,
}

impl Default for RequestSettings {
    fn default() -> Self {
        let (model_name, namespace, secrets, timeout) = Default::default();
        Self { model_name, namespace, secrets, timeout, answers: true, speculation: true, queue_limit: usize::MAX }
    }
}

/// A loaded model with its cache. Clones share them, and requests from all clones are batched together.
///
/// Dropping the last `Engine` and [`Generation`] [closes](Self::close) it.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    model: Arc<ModelHandle>,
    config: Arc<RequestConfig>,
    constraints: Constraints,
    answers: Option<Arc<AnswerCache>>,
    queue_limit: QueueLimit,
    disk: Option<Arc<Store>>,
    description: String,
    hardware: Hardware,
    /// For blocks and snapshots, on a GPU.
    device_bytes: usize,
}

impl Engine {
    /// Starts the threads of the lower tiers, and hands the model to the runtime.
    pub(crate) fn start(
        runtime: &Runtime,
        loaded: Loaded,
        prompts: Prompts,
        stores: Stores,
        settings: RequestSettings,
    ) -> Result<Self, Error> {
        let Loaded { mut model, hardware, capacity, ram_bytes, weight_bytes, experts, .. } = loaded;
        let RequestSettings { model_name, namespace, secrets, timeout, answers, speculation, queue_limit } = settings;
        let (block_size, block_bytes) = (capacity.block_size, model.device().block_bytes(capacity.block_size));
        let model_root = Key::root(&model.fingerprint(), &model.device().numerics_id(), block_size);
        let (description, disk, prompts) = (model.device().description(), stores.disk.clone(), Arc::new(prompts));
        let host = model.device().host_blocks(ram_bytes as usize / block_bytes)?;
        let sizes = Sizes { block_size, block_bytes, state_bytes: model.device().state_bytes() };
        let (lower, exports) = LowerTiers::start(stores, sizes, &runtime.waker()).map_err(Error::Thread)?;
        let (secrets, lower) = ((!lower.is_empty()).then(|| SecretScan::new(secrets)), Arc::new(lower));
        let answers = answers.then(|| Arc::new(AnswerCache::new(runtime.answers(), lower.clone())));
        let model = LoadedModel {
            model,
            host,
            capacity,
            weight_bytes,
            experts,
            speculation,
            lower,
            exports,
            status: Arc::default(),
        };
        Ok(Self(Arc::new(Shared {
            model: Arc::new(runtime.add(model, ram_bytes)),
            constraints: Constraints::new(&prompts),
            config: Arc::new(RequestConfig {
                prompts,
                model_name,
                model_root,
                block_size,
                namespace,
                timeout,
                secrets,
            }),
            answers,
            queue_limit: QueueLimit::new(queue_limit),
            disk,
            description,
            hardware,
            device_bytes: capacity.blocks * block_bytes
                + capacity.states.saturating_sub(WORKING_STATES) * sizes.state_bytes,
        })))
    }

    /// Checks and tokenizes a request on this thread, waits for its grammar to compile, and starts it, unless it
    /// finds a stored answer.
    pub fn generate(&self, request: Request) -> Result<Generation, Error> {
        let Shared { model, config, constraints, answers, queue_limit, .. } = &*self.0;
        let request = RequestState::new(request, config.clone(), Instant::now())?;
        let started = Instant::now();
        if let Some((answer, cache)) = answers.as_ref().and_then(|answers| answers.find(&request)) {
            return Ok(Generation::replay(answer, cache, request, model.clone(), answers.clone()));
        }
        let (answer_lookup, permit) = (started.elapsed(), queue_limit.acquire(request.hints.is_background)?);
        let (submission, subscription) = Submission::new(request, permit, constraints, &model.runtime.waker())?;
        model.submit(Submission { answer_lookup, ..submission })?;
        Ok(Generation::new(subscription, model.clone(), answers.clone()))
    }

    /// The prompt that [`generate`](Self::generate) would compute for a request.
    pub fn prompt_of(&self, request: Request) -> Result<Prompt, Error> {
        self.prompts().prepare(request.input)
    }

    /// Ends all requests within a few decode steps' time, waits until the disk has what they computed, and frees the
    /// model. It is for a program that exits without dropping its engine, as on a signal.
    pub fn close(&self) {
        self.0.model.close();
    }

    /// The runtime that it runs on, which other engines may [join](crate::EngineBuilder::runtime).
    pub fn runtime(&self) -> &Runtime {
        &self.0.model.runtime
    }

    /// The name that the model was asked for by, or the last part of its path, but never a hash.
    pub fn model_name(&self) -> &str {
        &self.0.config.model_name
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.prompts().text.tokenizer
    }

    /// The same, for an owner that outlives the borrow.
    pub fn shared_tokenizer(&self) -> Arc<Tokenizer> {
        self.prompts().text.tokenizer.clone()
    }

    /// The model's chat template, if it has one.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.prompts().text.chat_template.as_ref()
    }

    /// Whether the model takes [`Request::chat`].
    pub fn has_chat_template(&self) -> bool {
        self.chat_template().is_some()
    }

    /// The most tokens in a prompt and its reply together.
    pub fn context_length(&self) -> usize {
        self.prompts().context
    }

    /// Refuses a text of so many bytes that it cannot fit the context. [`generate`](Self::generate) checks its own
    /// texts; this is for a caller that tokenizes, which takes time and many times the text's size in memory.
    pub fn check_text_length(&self, bytes: usize) -> Result<(), Error> {
        self.prompts().check_text_length(bytes)
    }

    /// The most requests that may be running or waiting, as [set](crate::EngineBuilder::queue_limit).
    pub fn queue_limit(&self) -> usize {
        self.0.queue_limit.limit
    }

    /// Sorts the vocabulary now, which the first request that heals a token would otherwise wait for.
    pub fn prepare_healing(&self) {
        self.0.constraints.prepare_healing();
    }

    /// Names the device for people, such as `CPU, 8 threads, AVX-512 VNNI`.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The GPU that it runs on, unless it runs on the CPU.
    pub fn gpu(&self) -> Option<&GpuInfo> {
        self.0.hardware.gpu.as_ref()
    }

    /// Why [`Device::Auto`](crate::Device::Auto) fell back to the CPU, if it did.
    pub fn why_no_gpu(&self) -> Option<&Unavailable> {
        self.0.hardware.why_no_gpu.as_ref()
    }

    /// The state of its cache and its requests. It never waits for a step.
    pub fn stats(&self) -> Stats {
        self.0.model.stats()
    }

    /// How much this engine holds of the GPU and of RAM, and how full the tiers are that it shares. It reads the disk's index, and leaves out a disk that has none.
    pub fn tiers(&self) -> Vec<Tier> {
        let (stats, ram) = (self.stats(), self.runtime().ram());
        let held = ((stats.cached_blocks + stats.blocks_in_use) * stats.block_bytes + stats.snapshot_bytes) as u64;
        let spilled = (stats.spilled_blocks * stats.block_bytes + stats.spilled_snapshot_bytes) as u64;
        let gpu =
            self.gpu().map(|_| Tier { name: "gpu", used_bytes: held, capacity_bytes: self.0.device_bytes as u64 });
        let ram = Tier { used_bytes: if gpu.is_some() { spilled } else { held }, ..ram };
        let disk = |store: &Arc<Store>| {
            Some(Tier { name: "disk", used_bytes: store.used_bytes()?, capacity_bytes: store.cap() })
        };
        let answers = self.0.answers.as_ref().map(|answers| answers.tier());
        [gpu, Some(ram), answers, self.0.disk.as_ref().and_then(disk)].into_iter().flatten().collect()
    }

    /// Whether the engine is closed, has met an internal error or has a failed device, so that it computes no more.
    /// Other engines on its runtime go on.
    pub fn has_stopped(&self) -> bool {
        self.0.model.has_stopped()
    }

    fn prompts(&self) -> &Prompts {
        &self.0.config.prompts
    }
}
