//! How reports show tables, sizes and times.

use std::io::Write;
use std::time::SystemTime;

use anyhow::Result;
use bytesize::ByteSize;
use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;
use tabwriter::TabWriter;

use crate::output;

/// A command's result for programs and for people.
pub struct Shown {
    pub json: Value,
    pub text: String,
}

impl Shown {
    pub fn print(self, as_json: bool) -> Result<()> {
        output::print(&if as_json { format!("{:#}\n", self.json) } else { self.text })
    }
}

/// Lines up columns. Cells hold names that users chose, so control characters are shown as escapes.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let escape = |character: char| {
        if character.is_control() { character.escape_default().to_string() } else { character.into() }
    };
    let line = |row: [String; N]| row.map(|cell| cell.chars().map(escape).collect::<String>()).join("\t") + "\n";
    let lines: String = rows.into_iter().map(line).collect();
    let mut aligned = Vec::new();
    let mut writer = TabWriter::new(&mut aligned).minwidth(0);
    writer.write_all(lines.as_bytes()).and_then(|()| writer.flush()).expect("memory takes every write");
    String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// A table with a row of titles.
pub fn titled<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    table([titles.map(str::to_owned)].into_iter().chain(rows))
}

/// An empty name would leave a hole in a table.
pub fn or_dash(name: &str) -> String {
    if name.is_empty() { "-" } else { name }.to_owned()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// For people, in the system's time zone.
pub fn local_time(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M %Z").to_string()
}

/// For programs, as RFC 3339 in UTC.
pub fn json_time(time: SystemTime) -> String {
    format!("{:.0}", timestamp(time))
}

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or(Timestamp::MAX)
}
