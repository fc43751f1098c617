//! The models behind the routes: which one answers a request, and which are loaded.

mod loading;
mod model;
mod routing;

use std::ffi::OsString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use skipfill_tasks::Completer;

pub use self::loading::Loader;
use self::model::Origin;
pub(crate) use self::model::{Lease, Model};
pub(crate) use self::routing::Task;
use self::routing::{Target, route};
use crate::failure::Failure;
use crate::runtime::blocking;

/// The models that a [`Server`](crate::Server) serves. A request's `model` chooses among them.
#[derive(Clone)]
pub struct Served(Arc<Registry>);

/// A model that stays loaded for as long as the server runs.
pub struct PinnedModel {
    /// What requests and replies call it.
    pub name: String,
    /// The path or catalog name from which a [`Loader`] loads it again if it fails.
    pub source: OsString,
    /// It has the engine, and the repository if there is one.
    pub completer: Completer,
}

struct Registry {
    /// The pinned ones in their order, then those that were loaded on demand.
    models: Mutex<Vec<Arc<Model>>>,
    loader: Option<Box<dyn Loader>>,
    /// Held for a whole load, so that two loads never count on the same free memory.
    loading: tokio::sync::Mutex<()>,
}

/// What a request asks of the models.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    /// Its `model` field.
    pub name: Option<&'a str>,
    pub task: Task,
    /// Whether it may have any catalog model loaded. A key does not entitle its holder to that much memory.
    pub may_load: bool,
}

/// The query of a route that describes one model, such as `/props?model=NAME`.
#[derive(serde::Deserialize)]
pub(crate) struct ModelQuery {
    pub model: Option<String>,
}

impl Served {
    /// Serves a completer's engine alone, whose model the replies call `model`.
    pub fn new(completer: Completer, model: &str) -> Self {
        let source = completer.engine().model_name().into();
        Self::several(vec![PinnedModel { name: model.to_owned(), source, completer }], None)
    }

    /// Serves these models, which should have different names and share one runtime. With a `loader`, a failed model
    /// is loaded again by its next request, and catalog models that are on disk are loaded on demand.
    ///
    /// # Panics
    ///
    /// If there is no model.
    pub fn several(models: Vec<PinnedModel>, loader: Option<Box<dyn Loader>>) -> Self {
        assert!(!models.is_empty(), "a server needs a model");
        let pin = |model: PinnedModel| Model::new(&model.name, model.source, model.completer, Origin::Pinned);
        let models = Mutex::new(models.into_iter().map(pin).collect());
        Self(Arc::new(Registry { models, loader, loading: tokio::sync::Mutex::default() }))
    }

    /// The completer that fills in the middle for a request that names no model.
    pub fn default_completer(&self) -> Completer {
        routing::default_for(&self.0.models(), Task::Infill).completer.clone()
    }

    /// Those that are loaded or have failed, in the order of `/v1/models`.
    pub(crate) fn models(&self) -> Vec<Arc<Model>> {
        self.0.models().clone()
    }

    /// The model that a name means, for a route that only describes it and so loads nothing.
    pub(crate) fn find(&self, name: Option<&str>, task: Task) -> Result<Arc<Model>, Failure> {
        match route(&self.0.models(), name, task, false) {
            Target::Listed(model) => Ok(model),
            Target::Named(entry) | Target::ChatSibling(entry) => {
                Err(Failure::NoModel(format!("{} is not loaded: /v1/models lists the models that are", entry.name)))
            }
        }
    }

    /// The model that answers a request, loaded if need be. Requests for other models do not wait for a load.
    pub(crate) async fn lease(&self, wanted: Wanted<'_>) -> Result<Lease, Failure> {
        if let Ok(lease) = self.0.lease_if_ready(wanted) {
            return Ok(lease);
        }
        let _loading = self.0.loading.lock().await;
        // Another request may have loaded it meanwhile.
        self.0.lease_if_ready(wanted).or_else(|target| blocking(|| self.0.load(target, wanted)))
    }
}

impl Registry {
    fn models(&self) -> MutexGuard<'_, Vec<Arc<Model>>> {
        self.models.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lease is taken under the lock, so the model cannot be unloaded in between.
    fn lease_if_ready(&self, wanted: Wanted) -> Result<Lease, Target> {
        let models = self.models();
        match route(&models, wanted.name, wanted.task, self.loader.is_some()) {
            Target::Listed(model) if !model.engine.has_stopped() => Ok(Lease::new(model)),
            target => Err(target),
        }
    }
}
