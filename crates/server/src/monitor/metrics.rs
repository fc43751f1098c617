//! `/metrics`, in Prometheus's text format.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use skipfill_engine::Reply;
use skipfill_tasks::Caller;

use super::{Monitor, reason, sources};
use crate::Served;
use crate::runtime::blocking;

/// From a lookup in RAM to a long prefill on a CPU, in seconds.
const BUCKETS: [f64; 15] = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];

type Label = (&'static str, &'static str);
type Route = [(&'static str, String); 1];
type TierBytes = Family<[Label; 1], Gauge<u64, AtomicU64>>;

/// Clones share their values.
#[derive(Clone)]
pub(super) struct Counters {
    requests: Family<(Route, [Label; 1]), Counter>,
    prompt_tokens: Family<[Label; 1], Counter>,
    generated_tokens: Counter,
    draft_tokens: Family<[Label; 1], Counter>,
    generation: Counter<f64, AtomicU64>,
    lookup: Histogram,
    first_token: Family<Route, Histogram>,
}

impl Default for Counters {
    fn default() -> Self {
        let (requests, prompt_tokens, generated_tokens, draft_tokens, generation) = Default::default();
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS);
        let (lookup, first_token) = (histogram(), Family::new_with_constructor(histogram));
        Self { requests, prompt_tokens, generated_tokens, draft_tokens, generation, lookup, first_token }
    }
}

impl Counters {
    pub fn add(&self, route: &str, reply: &Reply) {
        let Reply { tokens, drafts, timings, .. } = reply;
        let route = [("route", route.to_owned())];
        self.first_token.get_or_create(&route).observe(timings.first_token.as_secs_f64());
        self.requests.get_or_create(&(route, [("reason", reason(reply))])).inc();
        for (source, tokens) in sources(reply) {
            self.prompt_tokens.get_or_create(&[("source", source)]).inc_by(tokens as u64);
        }
        for (outcome, tokens) in [("accepted", drafts.accepted), ("rejected", drafts.proposed - drafts.accepted)] {
            self.draft_tokens.get_or_create(&[("outcome", outcome)]).inc_by(tokens as u64);
        }
        self.generated_tokens.inc_by(tokens.len() as u64);
        self.generation.inc_by(timings.generation.as_secs_f64());
        self.lookup.observe(timings.lookup.as_secs_f64());
    }

    fn register(self, registry: &mut Registry) {
        registry.register("requests", "Replies, by why reuse of the prompt ended", self.requests);
        registry.register("prompt_tokens", "Prompt tokens, by the tier that held them", self.prompt_tokens);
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
    monitor.with_ledger(&caller, |ledger, _| ledger.counters.clone()).register(&mut registry);
    blocking(|| register_engine(&served, &mut registry));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
}

fn register_engine(Served { engine, model, .. }: &Served, registry: &mut Registry) {
    let (used, capacity): (TierBytes, TierBytes) = Default::default();
    for tier in engine.tiers() {
        used.get_or_create(&[("tier", tier.name)]).set(tier.used_bytes);
        capacity.get_or_create(&[("tier", tier.name)]).set(tier.capacity_bytes);
    }
    registry.register("tier_used_bytes", "What each tier holds", used);
    registry.register("tier_capacity_bytes", "The most that each tier may hold", capacity);

    let stats = engine.stats();
    registry.register("running_requests", "Requests in the batch", ConstGauge::new(stats.running));
    registry.register("waiting_requests", "Requests that wait for room", ConstGauge::new(stats.waiting));
    registry.register("preemptions", "Requests made to give up their blocks", ConstCounter::new(stats.preemptions));

    let facts = [("version", env!("CARGO_PKG_VERSION")), ("model", model), ("device", engine.description())];
    registry.register("server", "What is served", Info::new(facts.map(|(name, value)| (name, value.to_owned()))));
}
