//! Changes files and their rows together, and keeps the folder within its bounds.

use std::fs::{self, File};
use std::io::Write;

use super::address::{Address, Kind, NAMESPACES};
use super::change::Change;
use super::entry::Entry;
use super::error::{Fault, Result, unless_gone};
use super::file::{NewFile, PAGE};
use super::index::{Cause, NewRow};
use super::{GRACE, LIFETIME, folder, microseconds, to_system_time};

/// The marks, the top folders, and the claims of running requests.
const FIXED_BYTES: u64 = 16 * PAGE;
/// One part in this many of the disk stays free.
const DISK_RESERVE: u64 = 20;
/// A snapshot can take a slow disk longer than other writers wait, so progress is shown after this many bytes.
const WRITE_BYTES: usize = 4 << 20;

impl Change<'_> {
    /// Stores an entry in place of any with its key. Room is made first, so the cap holds at every moment.
    /// False, with a warning, if it does not fit or cannot be written.
    pub fn put(&mut self, new_file: &NewFile) -> Result<bool> {
        self.progress()?;
        if let Some(old) = self.index.get(new_file.address.key, 0)? {
            self.remove(&old, Cause::Evicted)?;
        }
        // What could never fit must not push all else out first.
        if new_file.charge() + self.overhead()? > self.store.cap {
            self.store.warn(&Fault::NoRoom);
            return Ok(false);
        }
        let (address, header) = (new_file.address.clone(), new_file.header.clone());
        let id = self.index.insert(NewRow { address, header, bytes: new_file.charge(), used: self.now })?;
        let outcome = if self.make_room(Some(id))? { self.write(new_file) } else { Err(Fault::NoRoom) };
        match outcome {
            Ok(()) => Ok(true),
            // The folder was purged or the index replaced meanwhile.
            Err(fault) if fault.is_not_found() => Err(fault),
            Err(fault) => {
                self.store.warn(&fault);
                _ = fs::remove_file(&self.incoming);
                self.index.delete(&self.index.by_id(id)?)?;
                Ok(false)
            }
        }
    }

    /// Nothing is synced: after a power cut the checksums tell what arrived.
    fn write(&mut self, new_file: &NewFile) -> Result<()> {
        let mut file = folder::private().create(true).truncate(true).open(&self.incoming)?;
        file.write_all(&new_file.front)?;
        for piece in new_file.payload.chunks(WRITE_BYTES) {
            file.write_all(piece)?;
            self.heartbeat();
        }
        file.set_modified(to_system_time(self.now))?;
        let path = new_file.address.path(&self.store.folder);
        folder::create(path.parent().expect("an entry lies in a folder"))?;
        Ok(fs::rename(&self.incoming, path)?)
    }

    /// Counts a use. The file's time follows, so that its age outlives the index.
    pub fn touch(&mut self, address: &Address) -> Result<()> {
        self.progress()?;
        if let Some(entry) = self.index.get(address.key, 0)?
            && let Some(file) = unless_gone(File::options().write(true).open(address.path(&self.store.folder)))?
        {
            file.set_modified(to_system_time(self.now))?;
            self.index.touch(&entry, self.store.build, self.now)?;
        }
        Ok(())
    }

    /// Removes an entry and remembers why. The file goes first, since a full disk needs its room for the journal.
    pub fn remove(&mut self, entry: &Entry, cause: Cause) -> Result<()> {
        self.erase(entry)?;
        self.index.record_removal(entry, cause)
    }

    pub fn erase(&mut self, entry: &Entry) -> Result<()> {
        self.progress()?;
        unless_gone(fs::remove_file(entry.address.path(&self.store.folder)))?;
        self.index.delete(entry)
    }

    pub fn expire(&mut self) -> Result<()> {
        let deleted_by = self.now - microseconds(GRACE);
        while let Some(entry) = self.index.first("WHERE deleted > 0 AND deleted <= ?", [deleted_by])? {
            self.erase(&entry)?;
        }
        let used_before = self.now - microseconds(LIFETIME);
        while let Some(entry) =
            self.index.first("WHERE deleted = 0 AND kind IN (0, 1, 2, 3) AND used < ?", [used_before])?
        {
            self.remove(&entry, Cause::Expired)?;
        }
        Ok(())
    }

    /// Evicts until all fits, `unwritten` included. False if that entry and its ancestors are too much by themselves.
    pub fn make_room(&mut self, unwritten: Option<i64>) -> Result<bool> {
        let cap = self.store.cap;
        self.index.state.cap = Some(cap);
        self.index.forget(cap)?;

        let pending = unwritten.map(|id| self.index.by_id(id)).transpose()?.map_or(0, |entry| entry.bytes);
        let room = self.room(pending)?;

        for (kind, share) in
            [(Kind::Answer, (cap / 10).max(1 << 22)), (Kind::Metrics, (cap / 50).clamp(1 << 18, 1 << 26))]
        {
            while self.index.state.bytes()[kind as usize] > share {
                let deleted = self.index.first("WHERE deleted > 0 AND kind = ? ORDER BY deleted", [kind as u8])?;
                let Some(victim) = deleted.or(self.index.oldest(kind, unwritten)?) else { break };
                self.erase(&victim)?;
            }
        }
        while self.total()? > room {
            let Some(victim) = self.index.victim(unwritten)? else { return Ok(false) };
            self.remove(&victim, Cause::Evicted)?;
        }
        Ok(true)
    }

    /// The most that the folder may take, by its cap and by the disk's free space. `pending` bytes have a row, but no
    /// file yet.
    pub fn room(&self, pending: u64) -> Result<u64> {
        let (available, total) = (self.store.disk_space)(&self.store.folder)?;
        Ok(self.store.cap.min((self.total()? - pending + available).saturating_sub(total / DISK_RESERVE)))
    }

    /// All that counts toward the cap.
    pub fn total(&self) -> Result<u64> {
        Ok(self.index.state.bytes().iter().sum::<u64>() + self.overhead()?)
    }

    /// What is no entry. The index counts twice, since its journal can be as large.
    pub fn overhead(&self) -> Result<u64> {
        let fixed = match self.fixed_bytes.get() {
            Some(&bytes) => bytes,
            None => {
                // A change writes to one namespace, which may be new.
                let namespaces = folder::list(&self.store.folder.join(NAMESPACES))?.len() as u64 + 1;
                let bytes =
                    FIXED_BYTES + namespaces * (1 + Kind::ALL.len() as u64) * PAGE + self.store.kernel_bytes()?;
                *self.fixed_bytes.get_or_init(|| bytes)
            }
        };
        Ok(fixed + 2 * self.index.size()?)
    }
}
