//! The figures of `bench speed`, and how they are shown.

use serde::Serialize;
use serde_json::json;
use skipfill_cpu::Limits;

use super::Timings;
use super::rows::{Model, Row, Unit};
use crate::report::{Bar, Bars, Series, figure, percent, times};
use crate::subject::{NAME, Setup};
use crate::{Report, quantile};

/// A server may compute this many cached tokens again before the report warns that it missed its cache.
const MOST_RECOMPUTED: u64 = 64;

#[derive(Serialize)]
struct Measured {
    #[serde(flatten)]
    row: Row,
    limit: f64,
    /// The memory's rate that the limit is worked out from.
    read_gb_s: f64,
    servers: Vec<Speed>,
}

#[derive(Serialize)]
struct Speed {
    server: String,
    median: f64,
    lowest: f64,
    highest: f64,
    share_of_limit: f64,
    /// How many times as fast as this server skipfill is.
    skipfill_ratio: Option<f64>,
    reused: Option<u64>,
    seconds: Vec<f64>,
}

pub(super) fn make(
    setup: Setup,
    model: &Model,
    limits: Limits,
    rows: impl Iterator<Item = (Row, Vec<Timings>)>,
) -> Report {
    let names: Vec<&str> = [NAME].into_iter().chain(setup.against.iter().map(|peer| &*peer.name)).collect();
    let measure = |(row, timings)| Measured::new(row, model, limits, &names, timings);
    let rows: Vec<Measured> = rows.map(measure).collect();
    let (gop_s, gb_s) = (limits.operations_per_second / 1e9, limits.bytes_per_second / 1e9);
    let rates = if gop_s.is_finite() {
        let by_row: Vec<String> = rows.iter().map(|row| figure(row.read_gb_s)).collect();
        let (gop_s, gb_s, by_row) = (figure(gop_s), figure(gb_s), by_row.join(", "));
        format!("{gop_s} GOP/s of 8-bit arithmetic, each row's own GB/s from memory ({by_row}; {gb_s} at best)")
    } else {
        format!("the GPU's rated {} GB/s and no time for arithmetic", figure(gb_s))
    };
    let mut notes = vec![
        format!("Medians through HTTP, with speculation off. Rounds: {}.", rows[0].servers[0].seconds.len()),
        format!("The limit: {rates}, {} MB of weights in each step.", figure(model.step_bytes as f64 / 1e6)),
    ];
    notes.extend(setup.peer_notes().chain(rows.iter().flat_map(Measured::warnings)));
    if rows.iter().flat_map(|row| &row.servers).any(|speed| speed.share_of_limit > 1.0) {
        notes.push("A row is over the limit: was the machine busy, or does a server compute less?".to_owned());
    }
    let limits = json!({ "int8_gop_s": gop_s, "read_gb_s": gb_s, "step_bytes": model.step_bytes });
    Report {
        title: "Speed",
        summary: setup.summary(),
        columns: ["row", "server", "median", "lowest", "highest", "limit", "of the limit", "skipfill's speed"],
        rows: rows.iter().flat_map(Measured::cells).collect(),
        notes,
        headlines: Vec::new(),
        legend: "The dashed line is the machine's limit. The thin line spans the rounds.",
        bars: rows.iter().map(Measured::bars).collect(),
        timelines: Vec::new(),
        json: json!({ "setup": setup, "limits": limits, "rows": rows }),
    }
}

impl Measured {
    fn new(row: Row, model: &Model, best: Limits, names: &[&str], timings: Vec<Timings>) -> Self {
        let bytes_per_second = quantile(&timings[0].bandwidths, 0.5);
        let least_seconds = row.least_seconds(model, Limits { bytes_per_second, ..best });
        let ours = quantile(&timings[0].seconds, 0.5);
        let speed = |(&name, Timings { seconds, reused, .. }): (&&str, Timings)| {
            let (median, figures) = (quantile(&seconds, 0.5), Vec::from_iter(seconds.iter().map(|&s| row.figure(s))));
            Speed {
                server: name.to_owned(),
                median: row.figure(median),
                lowest: quantile(&figures, 0.0),
                highest: quantile(&figures, 1.0),
                share_of_limit: least_seconds / median,
                skipfill_ratio: (name != NAME).then_some(median / ours),
                reused,
                seconds,
            }
        };
        Self {
            limit: row.figure(least_seconds),
            read_gb_s: bytes_per_second / 1e9,
            servers: names.iter().zip(timings).map(speed).collect(),
            row,
        }
    }

    fn cells(&self) -> impl Iterator<Item = [String; 8]> {
        self.servers.iter().map(|speed| {
            let once = |cell: &str| if speed.server == NAME { cell.to_owned() } else { String::new() };
            [
                once(&self.row.name),
                speed.server.clone(),
                format!("{} {}", figure(speed.median), self.row.unit.symbol()),
                figure(speed.lowest),
                figure(speed.highest),
                once(&figure(self.limit)),
                percent(speed.share_of_limit),
                speed.skipfill_ratio.map(times).unwrap_or_default(),
            ]
        })
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let Row { name, cached, .. } = &self.row;
        self.servers.iter().filter_map(move |Speed { server, reused, .. }| {
            let reused = reused.filter(|reused| reused + MOST_RECOMPUTED < *cached as u64)?;
            Some(format!("In \"{name}\", {server} reused as few as {reused} of the {cached} tokens."))
        })
    }

    fn bars(&self) -> Bars {
        let bar = |(index, speed): (usize, &Speed)| {
            let remark = match speed.skipfill_ratio {
                Some(ratio) => format!("skipfill: {}", times(ratio)),
                None => format!("{} of the limit", percent(speed.share_of_limit)),
            };
            let series = index.checked_sub(1).map_or(Series::Ours, Series::Peer);
            Bar {
                label: speed.server.clone(),
                series,
                value: speed.median,
                span: [speed.lowest, speed.highest],
                remark,
            }
        };
        let better = if self.row.unit == Unit::Milliseconds { "less" } else { "more" };
        Bars {
            title: self.row.name.clone(),
            unit: format!("{}, {better} is better", self.row.unit.symbol()),
            mark: Some(self.limit),
            bars: self.servers.iter().enumerate().map(bar).collect(),
        }
    }
}
