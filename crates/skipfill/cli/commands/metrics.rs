//! `skipfill metrics`

use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use skipfill::disk::{GroupBy, Summary};

use crate::flags::{FolderFlags, Scope, parse_age};
use crate::report::{Shown, or_dash, titled};

const EXAMPLES: &str = "\
Examples:
  skipfill metrics
  skipfill metrics --group-by reason --since 12h --json";

/// Report the tokens that the cache reused, its hit rate, and why prompts missed
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Metrics {
    /// What the requests of one row have in common
    #[arg(long, value_name = "WHAT", default_value = "day")]
    group_by: Grouping,
    /// Only requests within this long, such as 12h or 7d [default: all that are kept]
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    since: Option<Duration>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    folder: FolderFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Grouping {
    Hour,
    Day,
    Model,
    Template,
    Namespace,
    Reason,
}

impl Metrics {
    pub fn run(self) -> Result<()> {
        let (group_by, title) = match self.group_by {
            Grouping::Hour => (GroupBy::Hour, "HOUR"),
            Grouping::Day => (GroupBy::Day, "DAY"),
            Grouping::Model => (GroupBy::Model, "MODEL"),
            Grouping::Template => (GroupBy::Template, "TEMPLATE"),
            Grouping::Namespace => (GroupBy::Namespace, "NAMESPACE"),
            Grouping::Reason => (GroupBy::Reason, "REASON"),
        };
        let since = self.since.and_then(|age| SystemTime::now().checked_sub(age)).unwrap_or(SystemTime::UNIX_EPOCH);
        let report = self.folder.open()?.report(group_by, self.scope.namespace.as_deref(), since)?;
        let rows = report.groups.iter().map(|(name, group)| row(name, group)).chain([row("all", &report.total)]);
        let titles = [title, "REQUESTS", "REUSED", "TOKENS", "HIT RATE", "TIERS", "LOOKUP P50", "P99", "REASONS"];
        let mut text =
            if report.groups.is_empty() { "no requests are recorded\n".to_owned() } else { titled(titles, rows) };
        if let tokens @ 1.. = report.total.without_snapshot_tokens {
            text += &format!("\nTokens computed again for lack of a snapshot of the recurrent state: {tokens}\n");
        }
        self.folder.print(Shown { json: json!(report), text })
    }
}

fn row(name: &str, summary: &Summary) -> [String; 9] {
    let Summary { gpu_tokens, ram_tokens, disk_tokens, shared_tokens, answer_tokens, prompt_tokens, .. } = *summary;
    let tiers = [
        ("GPU", gpu_tokens),
        ("RAM", ram_tokens),
        ("disk", disk_tokens),
        ("shared", shared_tokens),
        ("answer", answer_tokens),
    ];
    let tiers = tiers.into_iter().filter(|&(_, tokens)| tokens > 0);
    let tiers = tiers.map(|(tier, tokens)| format!("{tier} {:.0}%", 100.0 * tokens as f64 / prompt_tokens as f64));
    let mut reasons = Vec::from_iter(&summary.reasons);
    reasons.sort_by(|(_, left), (_, right)| right.total_cmp(left));
    let reasons = reasons.iter().map(|(reason, share)| format!("{reason} {:.0}%", 100.0 * **share));
    [
        or_dash(name),
        summary.requests.to_string(),
        summary.reused_tokens.to_string(),
        summary.prompt_tokens.to_string(),
        format!("{:.1}%", 100.0 * summary.hit_rate),
        or_dash(&tiers.collect::<Vec<_>>().join(", ")),
        format!("{:.1} ms", summary.lookup_median_ms),
        format!("{:.1} ms", summary.lookup_p99_ms),
        reasons.collect::<Vec<_>>().join(", "),
    ]
}
