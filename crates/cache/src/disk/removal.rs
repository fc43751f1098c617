//! Removing on request: softly and reversibly, or for good.

use std::fs;
use std::time::{Duration, SystemTime};

use super::address::{self, Address, Kind, NAMESPACES};
use super::change::Change;
use super::claims::CLAIMS;
use super::entry::Entry;
use super::error::{Fault, Result, unless_gone};
use super::file::charge;
use super::index::Cause;
use super::{Amount, Error, GRACE, Store, Time, folder, label, microseconds, to_system_time};

/// Blocks, snapshots and answers that meet every condition given.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Those of the model with this name.
    pub model: Option<String>,
    /// Those in this namespace.
    pub namespace: Option<String>,
    /// Those unused for at least this long.
    pub older_than: Option<Duration>,
}

/// What was soft-deleted.
#[derive(Clone, Copy, Debug)]
pub struct Cleaned {
    /// How much.
    pub amount: Amount,
    /// When it is gone for good, unless its room is needed sooner.
    pub recoverable_until: SystemTime,
}

impl Selection {
    pub(super) fn matcher(&self, now: Time) -> impl Fn(&Entry) -> bool + use<> {
        let (model, space) = (self.model.as_deref().map(label), self.namespace.as_deref().map(address::space));
        let used_by = self.older_than.map_or(Time::MAX, |age| now - microseconds(age));
        move |entry| {
            entry.address.kind != Kind::Metrics
                && model.as_ref().is_none_or(|model| *model == entry.model)
                && space.as_ref().is_none_or(|space| *space == entry.address.space)
                && entry.uses[0] <= used_by
        }
    }
}

impl Store {
    /// Soft-deletes blocks, snapshots and answers. They stop being found at once.
    pub fn clean(&self, selection: &Selection) -> Result<Cleaned, Error> {
        let (now, mut amount) = (self.now(), Amount::default());
        self.command(|change| {
            for id in change.select("WHERE deleted = 0", selection.matcher(now))? {
                let entry = change.index.by_id(id)?;
                change.index.record_removal(&entry, Cause::Evicted)?;
                // A second attempt can meet what was written again since the first deleted it.
                if let Some(twin) = change.index.get(entry.address.key, now)? {
                    change.erase(&twin)?;
                }
                change.rename(&entry, now, &mut amount)?;
            }
            Ok(())
        })?;
        Ok(Cleaned { amount, recoverable_until: to_system_time(now) + GRACE })
    }

    /// Restores what was soft-deleted `within` this long, in one namespace or in all. What was stored since stays.
    pub fn rollback(&self, within: Duration, namespace: Option<&str>) -> Result<Amount, Error> {
        let (now, mut amount) = (self.now(), Amount::default());
        let selected = Selection { namespace: namespace.map(str::to_owned), ..Selection::default() }.matcher(now);
        let is_wanted = |entry: &Entry| selected(entry) && entry.address.deleted >= now - microseconds(within);
        self.command(|change| {
            for id in change.select("WHERE deleted > 0 ORDER BY deleted DESC", is_wanted)? {
                let entry = change.index.by_id(id)?;
                match change.index.get(entry.address.key, 0)? {
                    Some(live) if live.address.path(&self.folder).exists() => {
                        change.erase(&entry)?;
                        continue;
                    }
                    Some(lost) => change.erase(&lost)?,
                    None => {}
                }
                change.rename(&entry, 0, &mut amount)?;
            }
            Ok(())
        })?;
        Ok(amount)
    }

    /// Erases all entries of one namespace or of all, soft-deleted ones included. It needs no lock
    /// and no sound index.
    pub fn purge(&self, namespace: Option<&str>) -> Result<Amount, Error> {
        self.erase_all(namespace.map(address::space)).map_err(|fault| fault.at(&self.folder))
    }

    fn erase_all(&self, space: Option<String>) -> Result<Amount> {
        folder::prepare(&self.folder)?;
        let mut amount = Amount::default();
        address::walk(&self.folder, &Kind::ALL, |address| {
            if space.as_ref().is_none_or(|space| *space == address.space) {
                let file = unless_gone(fs::metadata(address.path(&self.folder)))?;
                file.into_iter().for_each(|file| amount.add(address.kind, charge(address.kind, file.len())));
            }
            Ok(())
        })?;
        if space.is_none() {
            self.discard(&self.folder.join(super::kernels::KERNELS))?;
        }
        let mut doomed = self.folder.join(NAMESPACES);
        doomed.extend(space);
        self.discard(&doomed)?;
        self.discard(&self.folder.join(CLAIMS))?;
        // The index holds token ids. It goes whole, with its journal and any half-written file.
        self.indexes()?.iter().try_for_each(|index| self.discard(index))?;
        // A call that was under way in another process can add one last file.
        self.erase_discarded().or_else(|_| self.erase_discarded()).map_err(Fault::from)?;
        Ok(amount)
    }
}

impl Change<'_> {
    /// Ids, since a million entries would not fit the memory that the index may use.
    fn select(&self, clause: &str, keep: impl Fn(&Entry) -> bool) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        self.index.each(clause, [], |entry| ids.extend(keep(&entry).then_some(entry.id)))?;
        Ok(ids)
    }

    /// Soft-deletes an entry, or restores it if `deleted` is 0, and adds it to `amount`.
    fn rename(&mut self, entry: &Entry, deleted: Time, amount: &mut Amount) -> Result<()> {
        self.progress()?;
        let (folder, target) = (&self.store.folder, Address { deleted, ..entry.address.clone() });
        if unless_gone(fs::rename(entry.address.path(folder), target.path(folder)))?.is_none() {
            return self.index.delete(entry);
        }
        amount.add(entry.address.kind, entry.bytes);
        self.index.set_deleted(entry, deleted)
    }
}
