//! What other threads tell the session.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::Sender;
use skipfill_context::repo::{Repo, RepoError};

use crate::model::Model;
use crate::query::Suggestion;

pub(crate) enum Event {
    /// How far the model is.
    Loading {
        stage: String,
        percent: u64,
    },
    Connected(Result<Model, String>),
    Indexed(PathBuf, Result<Repo, RepoError>),
    Suggested(tokio::task::Id, Result<Suggestion, String>),
}

/// Shows the editor how far the model's download or load is.
pub struct Progress(pub(crate) Sender<Event>);

impl Progress {
    /// A callback for the bytes done and the total of a stage, such as `downloading NAME`.
    pub fn stage(&self, stage: &str) -> impl Fn(u64, u64) + Send + Sync + use<> {
        let (events, stage, shown) = (self.0.clone(), stage.to_owned(), AtomicU64::new(u64::MAX));
        let report = move |done: u64, total: u64| {
            let percent = (done.saturating_mul(100) / total.max(1)).min(100);
            if shown.swap(percent, Relaxed) != percent {
                _ = events.send(Event::Loading { stage: stage.clone(), percent });
            }
        };
        report(0, 1);
        report
    }
}
