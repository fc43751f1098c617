//! The figures of `bench savings`, and how they are shown.

use serde::Serialize;
use serde_json::json;

use super::{Pass, Workload};
use crate::client::Answer;
use crate::report::{Bar, Bars, Headline, Line, Series, Timeline, figure, percent, times};
use crate::subject::Setup;
use crate::{Report, quantile};

#[derive(Serialize)]
struct Measured {
    workload: String,
    requests: usize,
    passes: Vec<Figures>,
}

#[derive(Serialize)]
struct Figures {
    name: String,
    #[serde(skip)]
    series: Series,
    prompt_tokens: Option<u64>,
    skipped_tokens: Option<u64>,
    first_token_median_ms: f64,
    first_token_p95_ms: f64,
    /// All requests, to their last token.
    seconds: f64,
    /// The time that a pass with skipfill's cache on saved, against the pass with it off.
    saved_seconds: Option<f64>,
    /// A peer's `seconds` over those of skipfill's first pass with the cache on.
    skipfill_ratio: Option<f64>,
    first_token_ms: Vec<f64>,
}

pub(super) fn make(setup: Setup, results: &[(Workload, Vec<Pass>)], left_out: Vec<String>) -> Report {
    let workloads: Vec<_> = results.iter().map(|(workload, passes)| Measured::new(*workload, passes)).collect();
    let requests: usize = workloads.iter().map(|workload| workload.requests).sum();
    let mut notes = vec![
        format!("All {requests} answers were identical with the cache off and on."),
        "Median and 95th percentile are of the time to the first token. Totals include whole replies.".to_owned(),
    ];
    notes.extend(setup.peer_notes().chain(left_out));
    Report {
        title: "What the cache saves",
        summary: setup.summary(),
        columns: ["workload", "server", "prompt tokens", "skipped", "median", "95th percentile", "total", "saved"],
        rows: workloads.iter().flat_map(Measured::cells).collect(),
        notes,
        headlines: workloads.iter().map(Measured::headline).collect(),
        legend: "A bar is the median time to the first token. The thin line reaches the 95th percentile.",
        bars: workloads.iter().map(Measured::bars).collect(),
        timelines: workloads.iter().map(Measured::timeline).collect(),
        json: json!({ "setup": setup, "workloads": workloads }),
    }
}

impl Measured {
    /// The first pass has the cache off, and the second has it on.
    fn new(workload: Workload, passes: &[Pass]) -> Self {
        let total = |pass: &Pass| pass.answers.iter().map(|answer| answer.whole.as_secs_f64()).sum::<f64>();
        let figures = |pass: &Pass| {
            let millis = |answer: &Answer| 1000.0 * answer.first_token.as_secs_f64();
            let (first_token_ms, seconds) = (Vec::from_iter(pass.answers.iter().map(millis)), total(pass));
            Figures {
                name: pass.name.clone(),
                series: pass.series,
                prompt_tokens: pass.answers.iter().map(|answer| answer.prompt_tokens).sum(),
                skipped_tokens: pass.answers.iter().map(|answer| answer.reused_tokens).sum(),
                first_token_median_ms: quantile(&first_token_ms, 0.5),
                first_token_p95_ms: quantile(&first_token_ms, 0.95),
                seconds,
                saved_seconds: (pass.series == Series::Ours).then(|| total(&passes[0]) - seconds),
                skipfill_ratio: matches!(pass.series, Series::Peer(_)).then(|| seconds / total(&passes[1])),
                first_token_ms,
            }
        };
        let (workload, requests) = (workload.to_string(), passes[0].answers.len());
        Self { workload, requests, passes: passes.iter().map(figures).collect() }
    }

    fn title(&self) -> String {
        format!("{}, {} request{}", self.workload, self.requests, if self.requests == 1 { "" } else { "s" })
    }

    fn headline(&self) -> Headline {
        let (off, on) = (self.passes[0].seconds, self.passes[1].seconds);
        Headline {
            title: self.title(),
            result: format!("{} {} time", percent((off - on).abs() / off), if on > off { "more" } else { "less" }),
            detail: format!("{} s with the cache, {} s without", figure(on), figure(off)),
        }
    }

    fn cells(&self) -> impl Iterator<Item = [String; 8]> {
        self.passes.iter().map(|pass| {
            let share = |saved| format!("{} s ({})", figure(saved), percent(saved / self.passes[0].seconds));
            let ratio = pass.skipfill_ratio.map(|ratio| format!("skipfill: {}", times(ratio)));
            let skipped = pass.skipped_tokens.zip(pass.skipped_share());
            [
                if pass.series == Series::Off { self.title() } else { String::new() },
                pass.name.clone(),
                pass.prompt_tokens.map_or("?".to_owned(), |tokens| tokens.to_string()),
                skipped.map_or("?".to_owned(), |(tokens, share)| format!("{tokens} ({})", percent(share))),
                format!("{} ms", figure(pass.first_token_median_ms)),
                format!("{} ms", figure(pass.first_token_p95_ms)),
                format!("{} s", figure(pass.seconds)),
                pass.saved_seconds.map(share).or(ratio).unwrap_or_default(),
            ]
        })
    }

    fn bars(&self) -> Bars {
        let bar = |pass: &Figures| Bar {
            label: pass.name.clone(),
            series: pass.series,
            value: pass.first_token_median_ms,
            span: [pass.first_token_median_ms, pass.first_token_p95_ms],
            remark: pass.skipped_share().map(|share| format!("{} skipped", percent(share))).unwrap_or_default(),
        };
        let (unit, bars) = ("ms, less is better".to_owned(), self.passes.iter().map(bar).collect());
        Bars { title: self.title(), unit, mark: None, bars }
    }

    /// The chart leaves out further block sizes, whose lines would hide the first.
    fn timeline(&self) -> Timeline {
        let shown = self.passes.iter().enumerate().filter(|(index, pass)| *index == 1 || pass.series != Series::Ours);
        let line = |(_, pass): (_, &Figures)| Line {
            label: pass.name.clone(),
            series: pass.series,
            values: pass.first_token_ms.clone(),
        };
        Timeline { title: format!("{}: ms to the first token of each", self.title()), lines: shown.map(line).collect() }
    }
}

impl Figures {
    fn skipped_share(&self) -> Option<f64> {
        Some(self.skipped_tokens? as f64 / self.prompt_tokens?.max(1) as f64)
    }
}
