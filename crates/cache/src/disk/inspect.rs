//! Shows people what the folder holds.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::Serialize;

use super::address::{self, Kind, from_hex, hex};
use super::entry::Entry;
use super::error::{Fault, unless_gone};
use super::file::{BlockHeader, Opened};
use super::index::Cause;
use super::{Error, GRACE, Selection, Store, folder, to_system_time};

/// A number of entries, and the room that they take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    /// Blocks among them.
    pub blocks: u64,
    /// Snapshots among them.
    pub snapshots: u64,
    /// Answers among them.
    pub answers: u64,
    /// The bytes of all of them.
    pub bytes: u64,
}

/// What the folder holds.
#[derive(Clone, Debug)]
pub struct Stats {
    /// Where it is.
    pub folder: PathBuf,
    /// Its format's version.
    pub format: u64,
    /// All that counts toward the cap.
    pub bytes: u64,
    /// The cap of the last process that wrote, if the index knows of one.
    pub cap: Option<u64>,
    /// Live blocks, snapshots and answers, by namespace and model.
    pub groups: Vec<Group>,
    /// What is soft-deleted.
    pub deleted: Amount,
    /// When the first of that is gone for good.
    pub recoverable_until: Option<SystemTime>,
    /// What the metrics take.
    pub metrics_bytes: u64,
    /// What the index, its journal and the folders take.
    pub index_bytes: u64,
}

/// What one model has in one namespace.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    /// The namespace.
    pub namespace: String,
    /// The model's name.
    pub model: String,
    /// The tokens in its blocks.
    pub tokens: u64,
    /// Its blocks, snapshots and answers.
    #[serde(flatten)]
    pub amount: Amount,
}

/// A block, a snapshot or an answer.
#[derive(Clone, Debug)]
pub struct Item {
    /// Its key, in hex.
    pub id: String,
    /// Which of these it is.
    pub kind: Kind,
    /// Its namespace.
    pub namespace: String,
    /// Its model's name.
    pub model: String,
    /// For a block or a snapshot, the length of the sequence that ends with it.
    pub tokens: Option<u64>,
    /// What it counts toward the cap.
    pub bytes: u64,
    /// Its last use.
    pub used: SystemTime,
    /// If it is soft-deleted, when it is gone for good.
    pub recoverable_until: Option<SystemTime>,
}

/// What an item holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// A block's place and tokens.
    Block {
        /// The id of the block before it, unless it is the first.
        parent: Option<String>,
        /// The position of its first token.
        position: u64,
        /// Its tokens.
        token_ids: Vec<u32>,
    },
    /// Where a snapshot stands, and why it is stored.
    Snapshot {
        /// The id of the last whole block before it, if there is one.
        parent: Option<String>,
        /// False if its conversation's next turn replaces it.
        is_shared: bool,
    },
    /// An answer, as it was stored.
    Answer(serde_json::Value),
}

/// The outcome of reading every file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verified {
    /// What passed its checksums.
    pub sound: Amount,
    /// The files that did not, which are now removed.
    pub damaged: Vec<String>,
}

impl Amount {
    pub(super) fn add(&mut self, kind: Kind, bytes: u64) {
        self.blocks += u64::from(kind == Kind::Block);
        self.snapshots += u64::from(kind == Kind::Snapshot);
        self.answers += u64::from(kind == Kind::Answer);
        self.bytes += bytes;
    }
}

impl Item {
    fn new(entry: &Entry) -> Self {
        let address = &entry.address;
        Self {
            id: hex(&address.key),
            kind: address.kind,
            namespace: entry.namespace.clone(),
            model: entry.model.clone(),
            tokens: entry.parent.map(|_| u64::from(entry.position) + entry.tokens.len() as u64),
            bytes: entry.bytes,
            used: to_system_time(entry.uses[0]),
            recoverable_until: (address.deleted > 0).then(|| to_system_time(address.deleted) + GRACE),
        }
    }
}

impl Store {
    /// What the entries take, without waiting for a writer or reading any of them. `None` if there is no index.
    pub fn used_bytes(&self) -> Option<u64> {
        self.read_index(|index| Ok(index.state.bytes().iter().sum()))
    }

    /// Counts what the folder holds. Blocks and answers are those of one namespace, or of all.
    pub fn stats(&self, namespace: Option<&str>) -> Result<Stats, Error> {
        let is_selected = Selection { namespace: namespace.map(str::to_owned), ..Selection::default() }.matcher(0);
        self.command(|change| {
            let (mut groups, mut deleted) = (BTreeMap::<_, (u64, Amount)>::new(), Amount::default());
            let mut recoverable_until = None;
            change.index.each("", [], |entry| {
                if !is_selected(&entry) {
                    return;
                }
                if let Some(until) = Item::new(&entry).recoverable_until {
                    deleted.add(entry.address.kind, entry.bytes);
                    recoverable_until = Some(until.min(recoverable_until.unwrap_or(until)));
                } else {
                    let (tokens, amount) = groups.entry((entry.namespace, entry.model)).or_default();
                    *tokens += if entry.address.kind == Kind::Block { entry.tokens.len() as u64 } else { 0 };
                    amount.add(entry.address.kind, entry.bytes);
                }
            })?;
            let group = |((namespace, model), (tokens, amount))| Group { namespace, model, tokens, amount };
            let state = &change.index.state;
            Ok(Stats {
                folder: self.folder.clone(),
                format: folder::FORMAT,
                bytes: change.total()?,
                cap: state.cap,
                groups: groups.into_iter().map(group).collect(),
                deleted,
                recoverable_until,
                metrics_bytes: state.bytes()[Kind::Metrics as usize],
                index_bytes: change.overhead()?,
            })
        })
    }

    /// The `limit` most recently used of the answers, the snapshots, and the blocks that end a stored sequence.
    pub fn list(&self, selection: &Selection, limit: usize) -> Result<Vec<Item>, Error> {
        let is_selected = selection.matcher(self.now());
        self.command(|change| {
            let mut latest = BTreeMap::new();
            change.index.each("WHERE deleted = 0 AND leaf", [], |entry| {
                latest.extend(is_selected(&entry).then(|| ((entry.uses[0], entry.id), Item::new(&entry))));
                if latest.len() > limit {
                    latest.pop_first();
                }
            })?;
            Ok(latest.into_values().rev().collect())
        })
    }

    /// The `limit` most recently used of the answers that are wanted, as they were stored.
    pub fn answers(
        &self,
        selection: &Selection,
        limit: usize,
        is_wanted: impl Fn(&serde_json::Value) -> bool,
    ) -> Result<Vec<(Item, serde_json::Value)>, Error> {
        let (is_selected, mut entries) = (selection.matcher(self.now()), Vec::new());
        self.command(|change| {
            entries.clear();
            let keep = |entry: Entry| entries.extend(is_selected(&entry).then_some(entry));
            change.index.each("WHERE deleted = 0 AND kind = ?", [Kind::Answer as u8], keep)
        })?;
        entries.sort_unstable_by_key(|entry| (entry.uses[0], entry.id));
        let answers = entries.iter().rev().filter_map(|entry| match self.content(entry) {
            Ok(Content::Answer(answer)) if is_wanted(&answer) => Some((Item::new(entry), answer)),
            _ => None,
        });
        Ok(answers.take(limit).collect())
    }

    /// Up to two items whose id starts with `start`, which tells whether it names one. A live copy hides deleted ones.
    pub fn show(&self, start: &str) -> Result<Vec<(Item, Content)>, Error> {
        let (Some(low), Some(high)) = (from_hex(&format!("{start:0<64}")), from_hex(&format!("{start:f<64}"))) else {
            return Ok(Vec::new());
        };
        let clause = "WHERE key BETWEEN ? AND ? AND kind != 2 AND deleted = \
                      (SELECT min(deleted) FROM entries AS copy WHERE copy.key = entries.key) LIMIT 2";
        let mut entries = Vec::new();
        self.command(|change| {
            entries.clear();
            change.index.each(clause, [low.as_bytes(), high.as_bytes()], |entry| entries.push(entry))
        })?;
        let shown = entries.iter().filter_map(|entry| Some((Item::new(entry), self.content(entry).ok()?)));
        Ok(shown.collect())
    }

    /// Reads every file, removes the damaged ones, and checks the index against the rest.
    pub fn verify(&self) -> Result<Verified, Error> {
        let (mut sound, mut damaged) = (Amount::default(), Vec::new());
        let read = |file: Opened| {
            let charge = file.charge;
            file.check().map(|()| charge)
        };
        address::walk(&self.folder, &Kind::ALL, |address| {
            match Opened::new(&self.folder, &address).and_then(read) {
                Ok(bytes) => sound.add(address.kind, bytes),
                Err(Fault::DamagedFile) => damaged.push(address),
                Err(fault) if fault.is_not_found() => {}
                Err(fault) => return Err(fault),
            }
            Ok(())
        })
        .map_err(|fault| fault.at(&self.folder))?;
        self.command(|change| {
            change.index.check()?;
            for address in &damaged {
                unless_gone(fs::remove_file(address.path(&self.folder)))?;
                if let Some(entry) =
                    change.index.get(address.key, address.deleted)?.filter(|entry| entry.address == *address)
                {
                    change.remove(&entry, Cause::Damaged)?;
                }
            }
            change.reconcile()
        })?;
        let damaged = damaged.iter().map(|address| address.path(&self.folder).display().to_string());
        Ok(Verified { sound, damaged: damaged.collect() })
    }

    fn content(&self, entry: &Entry) -> Result<Content, Fault> {
        self.load(&entry.address, |file| {
            let Some(BlockHeader { parent, position, tokens, .. }) = file.header.block.clone() else {
                return serde_json::from_slice(&file.payload()?).map(Content::Answer).map_err(|_| Fault::DamagedFile);
            };
            let (parent, is_shared) = ((position > 0).then(|| hex(&parent)), file.header.turn.is_none());
            file.check()?;
            Ok(match entry.address.kind {
                Kind::Snapshot => Content::Snapshot { parent, is_shared },
                _ => Content::Block { parent, position: position.into(), token_ids: tokens },
            })
        })
    }
}
