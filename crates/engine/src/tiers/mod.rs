//! What lies beyond the RAM index: the disk, the shared store, stored answers, and the reason for a miss.
//!
//! The scheduler never touches the disk or the network, or scans text. A [`Fetch`] reads for one request on a thread
//! of its own, and one [`writer`] scans and writes behind all of them, asking the scheduler for the blocks that the
//! disk lacks.

mod answers;
mod behind;
mod export;
mod fetch;
mod fill;
mod jobs;
mod memory;
mod miss;
mod payload;
mod provenance;
#[cfg_attr(not(feature = "shared"), path = "shared/absent.rs")]
mod shared;
mod ticket;
mod writer;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use skipfill_cache::Key;
use skipfill_cache::disk::{self, Root, Store};
use skipfill_models::Model;
use skipfill_text::SecretRules;

use crate::Error;
use crate::scheduler::Message;
pub(crate) use answers::{Answer, Answers};
pub(crate) use behind::{Behind, Trail};
pub(crate) use export::Export;
pub(crate) use fetch::Fetch;
pub use fill::Tier;
pub(crate) use memory::{Memory, Restore};
pub(crate) use miss::Lookup;
pub use miss::Miss;
pub use provenance::Provenance;
use shared::Shared;
pub(crate) use ticket::Ticket;

const MAX_NAMESPACE_BYTES: usize = 64;
/// The most bytes on their way from the disk, and as many again on their way to it.
const BYTES_IN_FLIGHT: usize = 32 << 20;

pub(crate) struct Settings {
    /// What the commands that list the cache call the model.
    pub model: String,
    /// Blocks that RAM holds for a card. `None` on the CPU, where the blocks are in RAM themselves.
    pub places: Option<usize>,
    pub folder: Option<PathBuf>,
    pub cap: u64,
    pub shared: Option<shared::Store>,
    pub namespace: String,
    pub max_wait: Duration,
    pub timeout: Option<Duration>,
    pub answers: bool,
    pub secrets: SecretRules,
}

impl Default for Settings {
    fn default() -> Self {
        let (model, folder, shared, namespace, timeout, secrets) = Default::default();
        let (cap, max_wait) = (disk::DEFAULT_CAP, Duration::from_millis(500));
        Self { model, places: None, folder, cap, shared, namespace, max_wait, timeout, answers: true, secrets }
    }
}

impl Settings {
    /// Where compiled kernels are kept. Trouble with the folder is reported when it is opened for blocks.
    pub fn kernel_folder(&self) -> Option<PathBuf> {
        Store::open(self.folder.as_ref()?, self.cap).ok()?.kernel_folder()
    }
}

/// Shared by all of an engine's threads.
pub(crate) struct Tiers {
    pub settings: Settings,
    /// The root before any namespace or salt.
    model_root: Key,
    block_size: usize,
    block_bytes: usize,
    answers: Answers,
    disk: Option<Disk>,
    shared: Option<Shared>,
    scheduler: mpsc::Sender<Message>,
    reads: fetch::Permits,
    /// The bits of the seconds that a token of prefill has cost this engine, or 0.
    token_seconds: AtomicU32,
}

struct Disk {
    store: Arc<Store>,
    jobs: jobs::Sender<writer::Job>,
}

impl Tiers {
    /// Opens the folder, if there is one, and starts its writer. A folder that cannot be used costs one warning.
    pub fn start(
        mut settings: Settings,
        model: &mut dyn Model,
        block_size: usize,
        scheduler: &mpsc::Sender<Message>,
    ) -> Result<Self, Error> {
        let model_root = Key::root(&model.fingerprint(), &model.device().numerics_id(), block_size);
        let block_bytes = model.device().block_bytes(block_size);
        let opened = settings.folder.as_ref().map(|folder| Store::open(folder, settings.cap)).transpose();
        let store = opened.inspect_err(|error| tracing::warn!("the disk cache is off: {error}")).unwrap_or(None);
        let blocks_in_flight = BYTES_IN_FLIGHT.div_ceil(block_bytes);
        let disk = store.map(Arc::new).map(|store| {
            let (jobs, queue) = jobs::queue();
            writer::start(store.clone(), queue, scheduler.clone(), blocks_in_flight).map_err(Error::Thread)?;
            Ok::<_, Error>(Disk { store, jobs })
        });
        let shared = settings.shared.take().map(|store| Shared::start(store, scheduler).map_err(Error::Thread));
        Ok(Self {
            settings,
            model_root,
            block_size,
            block_bytes,
            answers: Answers::new(),
            disk: disk.transpose()?,
            shared: shared.transpose()?,
            scheduler: scheduler.clone(),
            reads: fetch::Permits::new(blocks_in_flight),
            token_seconds: AtomicU32::new(0),
        })
    }

    /// Whether blocks go anywhere beyond RAM.
    fn has_lower_tier(&self) -> bool {
        self.disk.is_some() || self.shared.is_some()
    }

    /// What a token of prefill has cost this engine, once it has computed some.
    fn token_seconds(&self) -> Option<f32> {
        Some(f32::from_bits(self.token_seconds.load(Ordering::Relaxed))).filter(|&seconds| seconds > 0.0)
    }

    fn root(&self, namespace: Option<String>, salt: &str) -> Root {
        let namespace = namespace.unwrap_or_else(|| self.settings.namespace.clone());
        let audience = Key::audience(&namespace, salt);
        let (model, block_size) = (self.settings.model.clone(), self.block_size);
        Root { key: self.model_root.within(audience), audience, namespace, model, block_size }
    }

    /// Gives the writer a job, without waiting.
    fn hand_over(&self, job: writer::Job) {
        match (&self.disk, &job) {
            (Some(disk), writer::Job::Blocks(..)) => disk.jobs.slow(job),
            (Some(disk), _) => disk.jobs.quick(job),
            (None, _) => {}
        }
    }
}

pub(crate) fn check_namespace(name: &str) -> Result<(), String> {
    if name.len() > MAX_NAMESPACE_BYTES || name.contains(char::is_control) {
        return Err(format!(
            "a namespace's name may have {MAX_NAMESPACE_BYTES} bytes at most, and no control character"
        ));
    }
    Ok(())
}
