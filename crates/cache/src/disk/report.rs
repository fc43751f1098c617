//! Sums up the metrics.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use serde::Serialize;

use super::{Error, Metric, Store};

/// What the requests of one row of a report have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    /// The hour, in the system's time zone.
    Hour,
    /// The day, in the system's time zone.
    Day,
    /// The model's name.
    Model,
    /// The template's name, which is empty for a prompt without one.
    Template,
    /// The namespace.
    Namespace,
    /// Why reuse ended.
    Reason,
}

/// The recorded requests, in groups and in all.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Each group by its name.
    pub groups: BTreeMap<String, Summary>,
    /// All requests together.
    pub total: Summary,
}

/// What the cache did for some requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    /// How many there were.
    pub requests: u64,
    /// Tokens in their prompts.
    pub prompt_tokens: u64,
    /// Those that were not computed, which the next five fields divide by their source.
    pub reused_tokens: u64,
    /// Those that were on a GPU.
    pub gpu_tokens: u64,
    /// Those that came from RAM.
    pub ram_tokens: u64,
    /// Those that came from the folder's blocks.
    pub disk_tokens: u64,
    /// Those that the shared store served, with blocks or with answers.
    pub shared_tokens: u64,
    /// Those that answers stored on this machine made needless.
    pub answer_tokens: u64,
    /// Tokens that a hybrid computed although their blocks were cached, for lack of a snapshot.
    pub without_snapshot_tokens: u64,
    /// Reused over all prompt tokens, cold starts included.
    pub hit_rate: f64,
    /// The share of requests with each reason.
    pub reasons: BTreeMap<String, f64>,
    /// The median time to find and load what was reused.
    pub lookup_median_ms: f64,
    /// The time that 99% of lookups stayed within.
    pub lookup_p99_ms: f64,
}

/// A summary in the making, whose reasons are still counts.
#[derive(Default)]
struct Tally {
    sums: Summary,
    lookups: Vec<Duration>,
}

impl Store {
    /// Reports on the requests since a time, in one namespace or in all.
    pub fn report(&self, group_by: GroupBy, namespace: Option<&str>, since: SystemTime) -> Result<Report, Error> {
        let zone = TimeZone::system();
        // Formatting is slow, and most requests are in the same minute as another.
        let mut labels = HashMap::new();
        let mut local = |time: SystemTime, format| {
            let minute = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / 60;
            let zoned = || ZonedDateTime::new(Timestamp::try_from(time).unwrap_or_default(), zone.clone());
            labels.entry(minute).or_insert_with(|| zoned().strftime(format).to_string()).clone()
        };
        let (mut groups, mut total) = (BTreeMap::<_, Tally>::new(), Tally::default());
        let add = |namespace: &str, metric: Metric| {
            if metric.time < since {
                return;
            }
            let group = match group_by {
                GroupBy::Hour => local(metric.time, "%Y-%m-%d %H:00"),
                GroupBy::Day => local(metric.time, "%Y-%m-%d"),
                GroupBy::Model => metric.model.clone(),
                GroupBy::Template => metric.template.clone().unwrap_or_default(),
                GroupBy::Namespace => namespace.to_owned(),
                GroupBy::Reason => metric.reason.clone(),
            };
            groups.entry(group).or_default().add(&metric);
            total.add(&metric);
        };
        self.each_metric(namespace, add).map_err(|fault| fault.at(&self.folder))?;
        let groups = groups.into_iter().map(|(name, tally)| (name, tally.finish())).collect();
        Ok(Report { groups, total: total.finish() })
    }
}

impl Tally {
    fn add(&mut self, metric: &Metric) {
        let sums = &mut self.sums;
        sums.requests += 1;
        for (sum, tokens) in [
            (&mut sums.prompt_tokens, metric.prompt),
            (&mut sums.gpu_tokens, metric.gpu),
            (&mut sums.ram_tokens, metric.ram),
            (&mut sums.disk_tokens, metric.disk),
            (&mut sums.shared_tokens, metric.shared),
            (&mut sums.answer_tokens, metric.answer),
            (&mut sums.without_snapshot_tokens, metric.without_snapshot),
        ] {
            *sum = sum.saturating_add(tokens);
        }
        *sums.reasons.entry(metric.reason.clone()).or_default() += 1.0;
        self.lookups.push(metric.lookup);
    }

    fn finish(self) -> Summary {
        let Self { mut sums, mut lookups } = self;
        sums.reasons.values_mut().for_each(|count| *count /= sums.requests as f64);
        let reused = [sums.gpu_tokens, sums.ram_tokens, sums.disk_tokens, sums.shared_tokens, sums.answer_tokens];
        lookups.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (lookups.len() * percent).div_ceil(100).saturating_sub(1);
            lookups.get(rank).map_or(0.0, |lookup| lookup.as_nanos() as f64 / 1e6)
        };
        let reused_tokens = reused.into_iter().fold(0, u64::saturating_add);
        let hit_rate = reused_tokens as f64 / sums.prompt_tokens.max(1) as f64;
        Summary { reused_tokens, hit_rate, lookup_median_ms: percentile(50), lookup_p99_ms: percentile(99), ..sums }
    }
}
