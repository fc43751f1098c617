//! One loaded model, and who is using it.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use skipfill_engine::Engine;
use skipfill_models::catalog::{self, Entry};
use skipfill_tasks::Completer;

use crate::warm_ups::WarmUps;

/// Counts all leases, to order the models by their last use.
static LEASES_TAKEN: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Model {
    /// What replies call it.
    pub name: Arc<str>,
    pub engine: Engine,
    pub completer: Completer,
    pub warm_ups: WarmUps,
    pub(super) source: OsString,
    /// Its entry in the catalog, unless it was loaded from a path.
    pub(super) entry: Option<&'static Entry>,
    pub(super) origin: Origin,
    leases: AtomicUsize,
    last_use: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Pinned,
    /// It is unloaded when it is idle and another model needs its memory.
    OnDemand {
        weight_bytes: u64,
    },
}

impl Model {
    pub(super) fn new(name: &str, source: OsString, completer: Completer, origin: Origin) -> Arc<Self> {
        let entry = source.to_str().filter(|source| !Path::new(source).exists()).and_then(catalog::find);
        let (engine, (warm_ups, leases, last_use)) = (completer.engine().clone(), Default::default());
        Arc::new(Self { name: name.into(), engine, completer, warm_ups, source, entry, origin, leases, last_use })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.leases.load(SeqCst) == 0
    }

    pub(super) fn last_use(&self) -> u64 {
        self.last_use.load(SeqCst)
    }
}

/// Keeps a model loaded while a request uses it.
pub(crate) struct Lease(Arc<Model>);

impl Lease {
    pub(super) fn new(model: Arc<Model>) -> Self {
        model.leases.fetch_add(1, SeqCst);
        model.last_use.store(LEASES_TAKEN.fetch_add(1, SeqCst), SeqCst);
        Self(model)
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.leases.fetch_sub(1, SeqCst);
    }
}

impl Deref for Lease {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.0
    }
}
