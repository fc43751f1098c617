//! A checksummed line for each request, appended without a lock to small files that go oldest first.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::address::{self, Address, Kind};
use super::error::{Fault, Result, unless_gone};
use super::file::Opened;
use super::{Store, folder, label, microseconds};
use crate::Key;

/// The most that one file holds.
pub const FILE_BYTES: u64 = 64 * 1024;
/// A file takes no more lines from here on. The rest is for those that several processes append at once.
const FULL: u64 = 56 * 1024;
const CHECKSUM_DIGITS: usize = 16;

/// What the cache did for one request. It holds nothing of the prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// When the request arrived.
    pub time: SystemTime,
    /// The model's name.
    pub model: String,
    /// The template's name, if the prompt came from one.
    pub template: Option<String>,
    /// The kind of reason why reuse ended, such as `cold`.
    pub reason: String,
    /// Tokens in the prompt.
    pub prompt: u64,
    /// Those that were on a GPU.
    #[serde(default)]
    pub gpu: u64,
    /// Those that came from RAM.
    pub ram: u64,
    /// Those that came from the folder's blocks.
    pub disk: u64,
    /// Those that the shared store served, with blocks or with an answer.
    #[serde(default)]
    pub shared: u64,
    /// Those that an answer stored on this machine made needless.
    pub answer: u64,
    /// Tokens that a hybrid computed although their blocks were cached, for lack of a snapshot.
    #[serde(default)]
    pub without_snapshot: u64,
    /// The time taken to find and load what was reused.
    pub lookup: Duration,
}

impl Store {
    /// Adds requests to a namespace's metrics.
    pub fn record(&self, namespace: &str, metrics: &[Metric]) {
        self.or_warn(self.append(namespace, metrics));
    }

    fn append(&self, namespace: &str, metrics: &[Metric]) -> Result<()> {
        folder::prepare(&self.folder)?;
        // A file is named by its day and its number in that day, so all processes find the same one.
        let day = self.now() / microseconds(Duration::from_hours(24));
        let address = |number: u64| {
            let key = blake3::derive_key("skipfill metrics 1", format!("{day} {number} {namespace}").as_bytes());
            Address::new(namespace, Kind::Metrics, Key::from_bytes(key))
        };
        let is_full = |number| fs::metadata(address(number).path(&self.folder)).is_ok_and(|file| file.len() >= FULL);
        let mut number = 0;
        for line in metrics.iter().filter_map(to_line) {
            while is_full(number) {
                number += 1;
            }
            let Some(mut file) = self.open_to_append(namespace, &address(number))? else { break };
            file.write_all(line.as_bytes())?;
        }
        Ok(())
    }

    fn open_to_append(&self, namespace: &str, address: &Address) -> Result<Option<File>> {
        let is_there = || self.load(address, Ok).is_ok();
        if !is_there() {
            let new_file = self.new_file(address.clone(), namespace, "", None, &[]);
            self.change(|change| Ok(is_there() || change.put(&new_file)?))?;
        }
        Ok(unless_gone(File::options().append(true).open(address.path(&self.folder)))?)
    }

    /// Visits the recorded requests of one namespace or of all, each with its namespace.
    pub(super) fn each_metric(&self, namespace: Option<&str>, mut visit: impl FnMut(&str, Metric)) -> Result<()> {
        let space = namespace.map(address::space);
        address::walk(&self.folder, &[Kind::Metrics], |address| {
            let read = |file: Opened| Ok((file.header.namespace.clone(), file.appended()?));
            if space.as_ref().is_none_or(|space| *space == address.space)
                && let Ok((namespace, lines)) = self.load(&address, read)
            {
                for line in lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
                    self.or_warn(from_line(line)).into_iter().for_each(|metric| visit(&namespace, metric));
                }
            }
            Ok(())
        })
    }
}

/// It starts with its line break, so that a line that was cut short does not spoil the next.
fn to_line(metric: &Metric) -> Option<String> {
    let (model, template, reason) =
        (label(&metric.model), metric.template.as_deref().map(label), label(&metric.reason));
    let json = serde_json::to_string(&Metric { model, template, reason, ..*metric }).ok()?;
    Some(format!("\n{}{json}", &blake3::hash(json.as_bytes()).to_hex()[..CHECKSUM_DIGITS]))
}

fn from_line(line: &[u8]) -> Result<Metric> {
    let (checksum, json) = line.split_at_checked(CHECKSUM_DIGITS).ok_or(Fault::DamagedFile)?;
    let is_sound = blake3::hash(json).to_hex().as_bytes().starts_with(checksum);
    serde_json::from_slice(json).ok().filter(|_| is_sound).ok_or(Fault::DamagedFile)
}
