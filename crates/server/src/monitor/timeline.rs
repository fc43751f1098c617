//! Requests summed over stretches of time, in memory that does not grow with their number.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::Serialize;
use skipfill_engine::Reply;

use super::reason;

/// The periods that the dashboard offers, in seconds.
const PERIODS: [u64; 3] = [5 * 60, 60 * 60, 24 * 60 * 60];
/// The buckets in a period.
const BUCKETS: u64 = 60;

/// One timeline for each period.
pub(super) struct Timelines([Timeline; PERIODS.len()]);

#[derive(Clone)]
pub(super) struct Timeline {
    bucket_seconds: u64,
    /// Those that have requests, each with its number since the start.
    buckets: VecDeque<(u64, Tally)>,
}

/// What is summed of a request.
pub(super) struct Sample {
    reason: &'static str,
    reused: usize,
    computed: usize,
    without_snapshot: usize,
    lookup: Duration,
    first_token: Duration,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Tally {
    /// The number of requests with each reason.
    reasons: BTreeMap<&'static str, u64>,
    reused: usize,
    computed: usize,
    without_snapshot: usize,
    lookup: Latencies,
    first_token: Latencies,
}

/// How often each time came up, in nanoseconds rounded to two digits.
#[derive(Clone, Default, Serialize)]
#[serde(into = "Option<Percentiles>")]
struct Latencies(BTreeMap<u64, u64>);

#[derive(Serialize)]
struct Percentiles {
    median_seconds: f64,
    p99_seconds: f64,
}

/// A period up to now.
#[derive(Serialize)]
pub(super) struct Period {
    bucket_seconds: u64,
    /// Oldest first, and `None` where there was no request.
    buckets: Vec<Option<Tally>>,
    total: Tally,
}

impl Default for Timelines {
    fn default() -> Self {
        Self(PERIODS.map(|seconds| Timeline { bucket_seconds: seconds / BUCKETS, buckets: VecDeque::new() }))
    }
}

impl Timelines {
    pub fn add(&mut self, uptime: Duration, sample: &Sample) {
        for timeline in &mut self.0 {
            timeline.bucket_at(uptime).add(sample);
        }
    }

    /// A copy, to be summed up without holding up requests.
    pub fn covering(&self, seconds: u64) -> Option<Timeline> {
        self.0.iter().find(|timeline| timeline.bucket_seconds * BUCKETS == seconds).cloned()
    }
}

impl Timeline {
    fn bucket_at(&mut self, uptime: Duration) -> &mut Tally {
        let now = uptime.as_secs() / self.bucket_seconds;
        if self.buckets.back().is_none_or(|&(latest, _)| latest < now) {
            self.buckets.retain(|(number, _)| now - number < BUCKETS);
            self.buckets.push_back((now, Tally::default()));
        }
        &mut self.buckets.back_mut().expect("one was just added").1
    }

    pub fn until(self, uptime: Duration) -> Period {
        let Self { bucket_seconds, buckets: filled } = self;
        let now = uptime.as_secs() / bucket_seconds;
        let (mut buckets, mut total) = (vec![None; BUCKETS as usize], Tally::default());
        for (number, tally) in filled.into_iter().filter(|(number, _)| now - number < BUCKETS) {
            total.merge(&tally);
            buckets[(number + BUCKETS - 1 - now) as usize] = Some(tally);
        }
        Period { bucket_seconds, buckets, total }
    }
}

impl From<&Reply> for Sample {
    fn from(reply: &Reply) -> Self {
        let Reply { cache, timings, .. } = reply;
        let (lookup, first_token) = (timings.lookup, timings.first_token);
        Self {
            reason: reason(reply),
            reused: cache.reused,
            computed: cache.computed,
            without_snapshot: cache.without_snapshot,
            lookup,
            first_token,
        }
    }
}

impl Tally {
    fn add(&mut self, sample: &Sample) {
        *self.reasons.entry(sample.reason).or_default() += 1;
        self.reused += sample.reused;
        self.computed += sample.computed;
        self.without_snapshot += sample.without_snapshot;
        self.lookup.add(sample.lookup);
        self.first_token.add(sample.first_token);
    }

    fn merge(&mut self, other: &Self) {
        add_counts(&mut self.reasons, &other.reasons);
        self.reused += other.reused;
        self.computed += other.computed;
        self.without_snapshot += other.without_snapshot;
        add_counts(&mut self.lookup.0, &other.lookup.0);
        add_counts(&mut self.first_token.0, &other.first_token.0);
    }
}

fn add_counts<Key: Copy + Ord>(sums: &mut BTreeMap<Key, u64>, counts: &BTreeMap<Key, u64>) {
    counts.iter().for_each(|(&key, count)| *sums.entry(key).or_default() += count);
}

impl Latencies {
    fn add(&mut self, time: Duration) {
        let nanoseconds = time.as_nanos() as u64;
        let unit = 10_u64.pow(nanoseconds.max(10).ilog10() - 1);
        *self.0.entry((nanoseconds + unit / 2) / unit * unit).or_default() += 1;
    }

    /// The time that so many percent stayed within.
    fn percentile(&self, percent: u64) -> Option<f64> {
        let (rank, mut seen) = ((self.0.values().sum::<u64>() * percent).div_ceil(100), 0);
        let (&nanoseconds, _) = self.0.iter().find(|&(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(nanoseconds as f64 / 1e9)
    }
}

impl From<Latencies> for Option<Percentiles> {
    fn from(times: Latencies) -> Self {
        Some(Percentiles { median_seconds: times.percentile(50)?, p99_seconds: times.percentile(99)? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn add(timelines: &mut Timelines, second: u64, reason: &'static str, lookup: Duration) {
        let sample = Sample { reason, reused: 3, computed: 1, without_snapshot: 1, lookup, first_token: 2 * lookup };
        timelines.add(Duration::from_secs(second), &sample);
    }

    fn period(timelines: &Timelines, seconds: u64, now: u64) -> Value {
        json!(timelines.covering(seconds).unwrap().until(Duration::from_secs(now)))
    }

    #[test]
    fn a_request_moves_left_and_leaves_each_period_in_turn() {
        let mut timelines = Timelines::default();
        add(&mut timelines, 4, "cold", Duration::ZERO);
        let position = |seconds, now| {
            period(&timelines, seconds, now)["buckets"].as_array().unwrap().iter().position(Value::is_object)
        };
        assert_eq!([4, 5, 299, 300].map(|now| position(300, now)), [Some(59), Some(58), Some(0), None]);
        assert_eq!([300, 3599, 3600].map(|now| position(3600, now)), [Some(54), Some(0), None]);
        let total = &period(&timelines, 300, 300)["total"];
        assert_eq!((&total["reused"], &total["lookup"]), (&json!(0), &Value::Null));
    }

    #[test]
    fn the_total_sums_all_buckets_and_ranks_all_times() {
        let mut timelines = Timelines::default();
        for number in 1..=200 {
            let reason = if number % 4 == 0 { "changed" } else { "hit" };
            add(&mut timelines, number, reason, Duration::from_micros(number));
        }
        let expected = json!({
            "reasons": { "changed": 50, "hit": 150 }, "reused": 600, "computed": 200, "without_snapshot": 200,
            "lookup": { "median_seconds": 100e-6, "p99_seconds": 200e-6 },
            "first_token": { "median_seconds": 200e-6, "p99_seconds": 400e-6 },
        });
        assert_eq!(period(&timelines, 300, 200)["total"], expected);
    }

    #[test]
    fn memory_does_not_grow_with_requests() {
        let mut timelines = Timelines::default();
        for number in 0..20_000 {
            add(&mut timelines, number * 10, "hit", Duration::from_nanos(100_000 + number * 40));
        }
        assert_eq!(timelines.0.each_ref().map(|timeline| timeline.buckets.len()), [30, 60, 60]);
        let total = timelines.covering(86_400).unwrap().until(Duration::from_secs(200_000)).total;
        assert!((1..=90).contains(&total.lookup.0.len()));
    }
}
