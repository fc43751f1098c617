//! Loads a model on demand or after a failure, and unloads idle ones to make room.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use skipfill_engine::Error;
use skipfill_models::catalog::{Entry, Kind};
use skipfill_tasks::Completer;

use super::model::{Lease, Model, Origin};
use super::routing::Target;
use super::{Registry, Wanted};
use crate::failure::Failure;

/// A loaded model takes up to this many percent of its weights' size.
const MEMORY_PERCENT: u64 = 115;

/// How a server loads models while it runs. A `source` is a catalog name or a [`PinnedModel`](super::PinnedModel)'s,
/// and never a request's own text. Nothing here may download.
pub trait Loader: Send + Sync {
    /// The size of a model's weights once they are loaded, without loading them.
    fn weight_bytes(&self, source: &OsStr) -> Result<u64, Error>;

    /// The RAM that more weights could take now, beside all that the cache may still come to use.
    fn spare_bytes(&self) -> u64;

    /// Loads a model that is on disk.
    fn load(&self, source: &OsStr) -> Result<Completer, Error>;
}

impl Registry {
    /// The caller holds the `loading` lock.
    pub(super) fn load(&self, target: Target, wanted: Wanted) -> Result<Lease, Failure> {
        match (target, self.loader.as_deref()) {
            (Target::Listed(_), None) => Err(Error::Stopped.into()),
            (Target::Listed(failed), Some(loader)) => self.reload(loader, &failed),
            (Target::ChatSibling(entry), Some(loader)) => self.add(loader, entry).map_err(|failure| match failure {
                Failure::NoModel(cause) => {
                    Failure::Invalid(format!("this is a base model, which cannot chat; {cause}"))
                }
                failure => failure,
            }),
            (Target::Named(entry), Some(loader)) if wanted.may_load || self.chats_for_pinned(entry) => {
                self.add(loader, entry)
            }
            (Target::Named(Entry { name, .. }) | Target::ChatSibling(Entry { name, .. }), _) => {
                Err(Failure::NoModel(format!(
                    "this server does not load {name} on demand: name a model from /v1/models, or start it with \
                     `--model {name}`"
                )))
            }
        }
    }

    fn chats_for_pinned(&self, entry: &Entry) -> bool {
        let models = self.models();
        let mut pinned = models.iter().filter(|model| model.origin == Origin::Pinned).filter_map(|model| model.entry);
        pinned.any(|pinned| pinned.sibling(Kind::Instruct) == entry)
    }

    /// If this fails too, a pinned model stays in the list as a failed one.
    fn reload(&self, loader: &dyn Loader, failed: &Arc<Model>) -> Result<Lease, Failure> {
        let name = &failed.name;
        // Closing frees the weights now, whoever still holds the engine.
        failed.engine.close();
        if let (Origin::OnDemand { .. }, Some(entry)) = (failed.origin, failed.entry) {
            self.models().retain(|listed| !Arc::ptr_eq(listed, failed));
            return self.add(loader, entry);
        }
        let completer = loader.load(&failed.source);
        let unavailable =
            |error| Failure::Unavailable(format!("{name} has failed, and cannot be loaded again: {error}"));
        let model = Model::new(name, failed.source.clone(), completer.map_err(unavailable)?, failed.origin);
        let mut models = self.models();
        for listed in models.iter_mut().filter(|listed| Arc::ptr_eq(listed, failed)) {
            *listed = model.clone();
        }
        Ok(Lease::new(model))
    }

    fn add(&self, loader: &dyn Loader, entry: &'static Entry) -> Result<Lease, Failure> {
        let name = entry.name;
        let refuse = |error| {
            Failure::NoModel(match error {
                Error::Model(skipfill_models::Error::NotDownloaded { .. }) => {
                    format!("{name} is not on disk: run `skipfill pull {name}`, then ask again")
                }
                error => format!("{name} cannot be loaded: {error}"),
            })
        };
        // A file in the current folder would come before the catalog's model of the same name.
        let hub_name = entry.hub_name();
        let source = [name, &hub_name].into_iter().find(|source| !Path::new(source).exists());
        let source = source.map(OsStr::new).ok_or_else(|| {
            Failure::NoModel(format!("files hide the name {name}: start the server in another folder"))
        })?;
        let weight_bytes = loader.weight_bytes(source).map_err(refuse)?;
        for unloaded in self.make_room(name, weight_bytes, loader.spare_bytes())? {
            unloaded.engine.close();
        }
        let completer = loader.load(source).map_err(refuse)?;
        let model = Model::new(name, source.to_owned(), completer, Origin::OnDemand { weight_bytes });
        let lease = Lease::new(model.clone());
        self.models().push(model);
        Ok(lease)
    }

    /// Takes idle models off the list, the least recently used first, until the new one fits. If it would not, the
    /// list stays as it is.
    fn make_room(&self, name: &str, weight_bytes: u64, spare_bytes: u64) -> Result<Vec<Arc<Model>>, Failure> {
        let needed = weight_bytes.saturating_mul(MEMORY_PERCENT) / 100;
        let mut models = self.models();
        let mut candidates: Vec<_> = models.iter().filter(|model| ram_freed_by(model) > 0).cloned().collect();
        let most = candidates.iter().map(|model| ram_freed_by(model)).fold(spare_bytes, u64::saturating_add);
        if needed > most {
            let [needed, most] = [needed, most].map(|bytes| ByteSize(bytes).display().si());
            return Err(Failure::NoModel(format!(
                "{name} needs {needed} of RAM, and {most} can be had: choose a smaller model, or start the server with \
                 fewer models or a smaller --cache-ram"
            )));
        }

        candidates.retain(|model| model.is_idle());
        candidates.sort_by_key(|model| model.last_use());
        let (mut candidates, mut free, mut unloaded) = (candidates.into_iter(), spare_bytes, Vec::new());
        while free < needed {
            let busy = || Failure::Unavailable(format!("{name} needs the memory of a model that is in use: ask again"));
            let model = candidates.next().ok_or_else(busy)?;
            free += ram_freed_by(&model);
            unloaded.push(model);
        }
        models.retain(|model| !unloaded.iter().any(|gone| Arc::ptr_eq(gone, model)));
        Ok(unloaded)
    }
}

fn ram_freed_by(model: &Model) -> u64 {
    match model.origin {
        Origin::OnDemand { weight_bytes } if model.engine.gpu().is_none() => weight_bytes,
        _ => 0,
    }
}
