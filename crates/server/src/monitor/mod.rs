//! The state of the models, and what the cache has done since the server started: `/health`, `/metrics` for Prometheus,
//! and the dashboard.
//!
//! Everything about requests is kept for each namespace apart, so that a key sees only its own.

mod advice;
mod dashboard;
mod health;
mod metrics;
mod recent;
mod tiers;
mod timeline;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use skipfill_engine::{Miss, Reply};
use skipfill_tasks::Caller;

use crate::Served;
use crate::served::Lease;
use advice::EditorAdvice;
pub(crate) use dashboard::is_file as is_public;
use metrics::Counters;
use recent::{Recent, Row};
use timeline::Timelines;

/// The reason given for a request that reused all that can be.
const HIT: &str = "hit";

pub(crate) struct Monitor {
    started: Instant,
    /// A namespace comes from a key and never from a request, so there are few.
    namespaces: Mutex<HashMap<Option<String>, NamespaceStats>>,
    editor_advice: EditorAdvice,
}

/// The requests of one namespace.
#[derive(Default)]
struct NamespaceStats {
    counters: Counters,
    all_models: History,
    /// A name is one of the server's own or the catalog's, so there are few.
    by_model: HashMap<Arc<str>, History>,
    requests: u64,
}

/// What the dashboard draws.
#[derive(Default)]
struct History {
    timelines: Timelines,
    recent: Recent,
}

/// Counts the choices of one request.
#[derive(Clone)]
pub(crate) struct Recorder {
    pub monitor: Arc<Monitor>,
    /// The model stays loaded until its last choice has been counted.
    pub model: Lease,
    pub caller: Caller,
    /// It becomes a label, so it must be one of the server's own.
    pub route: String,
    /// Whether the prompt is one that `/editor` could have laid out.
    pub is_rendered: bool,
}

pub(crate) fn routes() -> Router<Served> {
    dashboard::routes().route("/metrics", get(metrics::scrape)).merge(health_routes())
}

pub(crate) fn health_routes() -> Router<Served> {
    Router::new().route("/health", get(health::check)).route("/v1/health", get(health::check))
}

impl Monitor {
    pub fn new() -> Self {
        Self { started: Instant::now(), namespaces: Mutex::default(), editor_advice: EditorAdvice::new() }
    }

    /// The clock is read under the lock, so a timeline never sees it go back.
    fn with_stats<T>(&self, caller: &Caller, work: impl FnOnce(&mut NamespaceStats, Duration) -> T) -> T {
        let mut namespaces = self.namespaces.lock().unwrap_or_else(PoisonError::into_inner);
        work(namespaces.entry(caller.namespace.clone()).or_default(), self.started.elapsed())
    }
}

impl Recorder {
    /// No text of the request may be logged.
    pub fn record(&self, reply: &Reply) {
        let (Self { monitor, model, caller, route, is_rendered }, cache) = (self, &reply.cache);
        tracing::debug!(
            route,
            model = &*model.name,
            namespace = caller.namespace,
            prompt = cache.prompt,
            reused = cache.reused,
            generated = reply.tokens.len(),
            miss = cache.miss.as_ref().map(Miss::name),
            "finished"
        );
        // One that was stopped while it waited is neither hit nor miss.
        if cache.reused + cache.computed == 0 {
            return;
        }
        if *is_rendered {
            monitor.editor_advice.observe(route, cache);
        }
        let row = Arc::new(Row::new(route, &model.name, reply, !caller.salt.is_empty()));
        monitor.with_stats(caller, |stats, uptime| {
            stats.counters.add(route, &model.name, reply);
            for history in [&mut stats.all_models, stats.by_model.entry(model.name.clone()).or_default()] {
                history.timelines.add(uptime, &reply.into());
                history.recent.push(row.clone());
            }
            stats.requests += 1;
        });
    }
}

fn reason(reply: &Reply) -> &'static str {
    reply.cache.miss.as_ref().map_or(HIT, Miss::name)
}

/// A prompt's tokens by where they came from, in the prompt's order.
fn sources(reply: &Reply) -> impl Iterator<Item = (&'static str, usize)> {
    reply.cache.by_tier().chain([("computed", reply.cache.computed)])
}
