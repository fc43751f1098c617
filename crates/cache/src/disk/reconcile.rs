//! Makes the index agree with the files. On a new index, that is a rebuild.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{fs, io, mem, thread};

use super::address::{self, Address, Kind, NAMESPACES};
use super::change::Change;
use super::error::{Result, unless_gone};
use super::file::Opened;
use super::index::{Cause, NewRow};
use super::{folder, microseconds, to_time};

/// Files that the user adds or removes are noticed this soon.
const RECONCILE_EVERY: Duration = Duration::from_hours(24);
/// Files that are read between two signs of progress, which even a spinning disk must manage in about a second.
const BATCH: usize = 200;
/// A batch is read by threads that take this many files each, since a disk serves many small reads at once.
const FILES_PER_THREAD: usize = 25;

impl Change<'_> {
    pub fn reconcile_daily(&mut self) -> Result<()> {
        if self.is_reconciling_due() { self.reconcile() } else { Ok(()) }
    }

    fn is_reconciling_due(&self) -> bool {
        self.now.abs_diff(self.index.state.reconciled) > microseconds(RECONCILE_EVERY).unsigned_abs()
    }

    pub fn reconcile(&mut self) -> Result<()> {
        unless_gone(fs::remove_file(&self.incoming))?;
        for id in self.add_missing_rows()? {
            self.remove(&self.index.by_id(id)?, Cause::Evicted)?;
        }
        self.index.mend(self.now)?;
        self.remove_empty_folders()?;
        self.store.expire_kernels()?;
        self.fixed_bytes.take();
        // Not each time, so that finding all in order writes nothing.
        if self.is_reconciling_due() {
            self.index.state.reconciled = self.now;
        }
        Ok(())
    }

    /// Opens only the files that have no row. Returns the ids of the rows that have no file.
    fn add_missing_rows(&mut self) -> Result<Vec<i64>> {
        // Hashes of the rows' addresses: a million fit in 16 MB, and spare a query for each file.
        let (store, hasher, mut rows, mut bytes) = (self.store, RandomState::new(), Vec::new(), [0; Kind::ALL.len()]);
        self.index.each("", [], |entry| {
            bytes[entry.address.kind as usize] += entry.bytes;
            rows.push((hasher.hash_one(&entry.address), entry.id));
        })?;
        Kind::ALL.into_iter().for_each(|kind| *self.index.state.bytes_mut(kind) = bytes[kind as usize]);
        rows.sort_unstable();

        let (mut has_file, mut missing) = (vec![false; rows.len()], Vec::new());
        address::walk(&store.folder, &Kind::ALL, |address| {
            match rows.binary_search_by_key(&hasher.hash_one(&address), |&(hash, _)| hash) {
                Ok(row) => has_file[row] = true,
                Err(_) => missing.push(address),
            }
            if missing.len() == BATCH {
                self.add_rows(&mem::take(&mut missing))?;
            }
            self.progress()
        })?;
        self.add_rows(&missing)?;
        Ok(rows.into_iter().zip(has_file).filter(|&(_, has_file)| !has_file).map(|((_, id), _)| id).collect())
    }

    fn add_rows(&mut self, addresses: &[Address]) -> Result<()> {
        let (store, now) = (self.store, self.now);
        let read = |address: &Address| {
            let Opened { header, used, charge, .. } = store.load(address, Ok).ok()?;
            Some(NewRow { address: address.clone(), header, bytes: charge, used: to_time(used).min(now) })
        };
        thread::scope(|scope| {
            let mut readers = Vec::new();
            for share in addresses.chunks(FILES_PER_THREAD) {
                let read_share = move || Vec::from_iter(share.iter().filter_map(read));
                readers.push(thread::Builder::new().spawn_scoped(scope, read_share)?);
            }
            let new_rows = readers.into_iter().flat_map(|reader| reader.join().expect("reading does not panic"));
            self.index.insert_all(new_rows).map(drop)
        })
    }

    /// The system refuses to remove those that hold anything.
    fn remove_empty_folders(&self) -> io::Result<()> {
        for space in folder::list(&self.store.folder.join(NAMESPACES))? {
            Kind::ALL.iter().for_each(|kind| _ = fs::remove_dir(space.join(kind.folder())));
            _ = fs::remove_dir(space);
        }
        Ok(())
    }
}
