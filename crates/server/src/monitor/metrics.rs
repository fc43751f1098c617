//! `/metrics`, in Prometheus's text format.

use std::iter::repeat;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use skipfill_engine::Reply;
use skipfill_tasks::Caller;

use super::{Monitor, reason, sources, tiers};
use crate::Served;
use crate::runtime::blocking;
use crate::served::Model;

/// From a lookup in RAM to a long prefill on a CPU, in seconds.
const BUCKETS: [f64; 15] = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<u64, AtomicU64>>;

/// Clones share their values.
#[derive(Clone)]
pub(super) struct Counters {
    requests: Family<Labels, Counter>,
    prompt_tokens: Family<Labels, Counter>,
    without_snapshot: Family<Labels, Counter>,
    generated_tokens: Family<Labels, Counter>,
    draft_tokens: Family<Labels, Counter>,
    generation: Family<Labels, Counter<f64, AtomicU64>>,
    lookup: Family<Labels, Histogram>,
    first_token: Family<Labels, Histogram>,
}

impl Default for Counters {
    fn default() -> Self {
        let (requests, prompt_tokens, without_snapshot, generated_tokens, draft_tokens, generation) =
            Default::default();
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS);
        let [lookup, first_token] = [histogram; 2].map(Family::new_with_constructor);
        Self {
            requests,
            prompt_tokens,
            without_snapshot,
            generated_tokens,
            draft_tokens,
            generation,
            lookup,
            first_token,
        }
    }
}

/// These labels, then the model's.
fn labels(model: &str, others: &[(&'static str, &str)]) -> Labels {
    others.iter().chain(&[("model", model)]).map(|&(name, value)| (name, value.to_owned())).collect()
}

impl Counters {
    pub fn add(&self, route: &str, model: &str, reply: &Reply) {
        let Reply { tokens, drafts, timings, .. } = reply;
        self.first_token.get_or_create(&labels(model, &[("route", route)])).observe(timings.first_token.as_secs_f64());
        self.requests.get_or_create(&labels(model, &[("route", route), ("reason", reason(reply))])).inc();
        for (source, tokens) in sources(reply) {
            self.prompt_tokens.get_or_create(&labels(model, &[("source", source)])).inc_by(tokens as u64);
        }
        for (outcome, tokens) in [("accepted", drafts.accepted), ("rejected", drafts.proposed - drafts.accepted)] {
            self.draft_tokens.get_or_create(&labels(model, &[("outcome", outcome)])).inc_by(tokens as u64);
        }
        let model = labels(model, &[]);
        self.without_snapshot.get_or_create(&model).inc_by(reply.cache.without_snapshot as u64);
        self.generated_tokens.get_or_create(&model).inc_by(tokens.len() as u64);
        self.generation.get_or_create(&model).inc_by(timings.generation.as_secs_f64());
        self.lookup.get_or_create(&model).observe(timings.lookup.as_secs_f64());
    }

    fn register(self, registry: &mut Registry) {
        registry.register("requests", "Replies, by why reuse of the prompt ended", self.requests);
        registry.register("prompt_tokens", "Prompt tokens, by the tier that held them", self.prompt_tokens);
        registry.register(
            "tokens_without_snapshot",
            "Cached tokens that a hybrid computed again",
            self.without_snapshot,
        );
        registry.register("generated_tokens", "Tokens in replies", self.generated_tokens);
        registry.register("draft_tokens", "Tokens that speculation guessed", self.draft_tokens);
        registry.register("generation_seconds", "Time from first tokens to last", self.generation);
        registry.register("lookup_seconds", "Time to find and load what was reused", self.lookup);
        registry.register("first_token_seconds", "Time to the first token", self.first_token);
    }
}

pub(super) async fn scrape(
    State(served): State<Served>,
    Extension(monitor): Extension<Arc<Monitor>>,
    Extension(caller): Extension<Caller>,
) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("skipfill");
    monitor.with_stats(&caller, |stats, _| stats.counters.clone()).register(&mut registry);
    let models = served.models();
    blocking(|| register_tiers(&models, &mut registry));
    register_models(&models, &mut registry);
    register_snapshots(&models, &mut registry);
    register_guesses(&models, &caller, &mut registry);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
}

fn register_tiers(models: &[Arc<Model>], registry: &mut Registry) {
    let (used, capacity, by_model): (Gauges, Gauges, Gauges) = Default::default();
    let all: Vec<_> = models.iter().flat_map(|model| repeat(&model.name).zip(model.engine.tiers())).collect();
    for (model, tier) in all.iter().filter(|(_, tier)| tiers::is_counted_by_model(tier)) {
        by_model.get_or_create(&labels(model, &[("tier", tier.name)])).set(tier.used_bytes);
    }
    for tier in tiers::total(all.into_iter().map(|(_, tier)| tier)) {
        let label = vec![("tier", tier.name.to_owned())];
        used.get_or_create(&label).set(tier.used_bytes);
        capacity.get_or_create(&label).set(tier.capacity_bytes);
    }
    registry.register("tier_used_bytes", "What each tier holds", used);
    registry.register("tier_capacity_bytes", "The most that each tier may hold", capacity);
    registry.register("model_cache_bytes", "What each model has in RAM and on its GPU", by_model);
}

fn register_models(models: &[Arc<Model>], registry: &mut Registry) {
    let (up, running, waiting, info): (Gauges, Gauges, Gauges, Gauges) = Default::default();
    let warm_ups = Gauges::default();
    let preemptions = Family::<Labels, Counter>::default();
    for Model { name, engine, warm_ups: pending, .. } in models.iter().map(Arc::as_ref) {
        let (model, stats) = (labels(name, &[]), engine.stats());
        up.get_or_create(&model).set((!engine.has_stopped()).into());
        running.get_or_create(&model).set(stats.running as u64);
        waiting.get_or_create(&model).set(stats.waiting as u64);
        warm_ups.get_or_create(&model).set(pending.count() as u64);
        preemptions.get_or_create(&model).inc_by(stats.preemptions);
        let facts = [("version", env!("CARGO_PKG_VERSION")), ("device", engine.description())];
        info.get_or_create(&labels(name, &facts)).set(1);
    }
    registry.register("model_up", "1 for a model that computes, and 0 for one that has failed", up);
    registry.register("running_requests", "Requests in the batch", running);
    registry.register("waiting_requests", "Requests that wait for room", waiting);
    registry.register("pending_warm_ups", "Chats whose next turn is still being prepared", warm_ups);
    registry.register("preemptions", "Requests made to give up their blocks", preemptions);
    registry.register("server_info", "What is served", info);
}

fn register_guesses(models: &[Arc<Model>], caller: &Caller, registry: &mut Registry) {
    let tokens = Family::<Labels, Counter>::default();
    for model in models {
        tokens.get_or_create(&labels(&model.name, &[])).inc_by(model.completer.guessed_tokens(caller));
    }
    registry.register("guessed_prompt_tokens", "Tokens computed when idle, for places near the cursor", tokens);
}

fn register_snapshots(models: &[Arc<Model>], registry: &mut Registry) {
    let (counts, bytes): (Gauges, Gauges) = Default::default();
    for model in models {
        for snapshots in tiers::snapshots(&model.engine) {
            let labels = labels(&model.name, &[("tier", snapshots.tier)]);
            counts.get_or_create(&labels).set(snapshots.count as u64);
            bytes.get_or_create(&labels).set(snapshots.bytes as u64);
        }
    }
    registry.register("snapshots", "Snapshots of a hybrid's recurrent state in memory", counts);
    registry.register("snapshot_bytes", "What recurrent states take of each tier", bytes);
}
