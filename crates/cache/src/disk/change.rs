//! How processes take turns at the index, so that none can hold up the others.
//!
//! An index lives in a folder of its own, with a lock. Nobody can take a lock from a stopped process, so the others
//! discard that whole folder and build a new index from the files. A damaged index goes the same way.

use std::cell::OnceCell;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};

use super::error::{Fault, Result, unless_gone};
use super::file::MAX_HEADER_BYTES;
use super::index::Index;
use super::{Error, Store, Time, folder};

const INDEXES: &str = "index";
const DATABASE: &str = "index.sqlite";
const LOCK: &str = "lock";
const DISCARDED: &str = "discarded";
/// How long a writer waits for a lock whose holder shows no progress.
const WRITER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a lookup waits for a commit, which a busy machine can draw out. Giving up loses less than a block.
const READER_TIMEOUT: Duration = Duration::from_millis(500);
const ATTEMPTS: usize = 8;
/// A long change first commits after this many rows, so that an interruption does not undo it all.
pub const FIRST_CHECKPOINT: usize = 5_000;
/// Each commit rewrites pages from all over the index, so the gaps between them grow up to this many rows.
const LONGEST_GAP: usize = 100_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(20);

/// The lock file's length tells the state of the index.
#[derive(Clone, Copy)]
enum Phase {
    /// Rows and files may disagree, because the holder is at work or has died.
    Changing,
    Settled,
    /// Likewise, and SQLite shuts readers out for so much of the time that lookups should not wait.
    ChangingAtLength,
}

/// The sole right to change the folder, and a transaction on its index.
pub struct Change<'a> {
    pub store: &'a Store,
    pub index: Index,
    pub now: Time,
    /// Where a file is written before it gets its name. There is one, so killed writers pile nothing up.
    pub incoming: PathBuf,
    /// What the folders and the kernels take, once it has been counted.
    pub fixed_bytes: OnceCell<u64>,
    lock: Arc<File>,
    last_heartbeat: Instant,
    next_checkpoint: usize,
}

impl Change<'_> {
    /// Tells those who wait that the holder is alive.
    pub fn heartbeat(&mut self) {
        if self.last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
            show_progress(&self.lock);
            self.last_heartbeat = Instant::now();
        }
    }

    /// Comes before the work on each file. It gives a heartbeat, and commits now and then.
    pub fn progress(&mut self) -> Result<()> {
        self.heartbeat();
        let changed = self.index.changed;
        if changed >= self.next_checkpoint {
            self.lock.set_len(Phase::ChangingAtLength as u64)?;
            self.index.checkpoint()?;
            self.next_checkpoint = changed + changed.min(LONGEST_GAP);
        }
        Ok(())
    }
}

impl Store {
    /// Runs `work` alone, on an index that agrees with the files. It runs again if the index is lost meanwhile.
    pub(super) fn change<T>(&self, mut work: impl FnMut(&mut Change) -> Result<T>) -> Result<T> {
        let mut outcome = Err(Fault::Unsettled);
        for attempt in 0..ATTEMPTS {
            folder::prepare(&self.folder)?;
            let Some(index_folder) = self.settle_on_index()? else { continue };
            outcome = self.attempt(&index_folder, attempt > 0, &mut work);
            match &outcome {
                _ if !index_folder.exists() => outcome = Err(Fault::Unsettled),
                Err(fault) if fault.is_stall() || fault.is_index_damage() => {
                    self.warn(fault);
                    self.discard(&index_folder)?;
                }
                Err(fault) if fault.is_not_found() => {}
                _ => break,
            }
        }
        outcome
    }

    /// The same for a command, which reports its failure.
    pub(super) fn command<T>(&self, work: impl FnMut(&mut Change) -> Result<T>) -> Result<T, Error> {
        self.change(work).map_err(|fault| fault.at(&self.folder))
    }

    fn attempt<T>(
        &self,
        index_folder: &Path,
        is_retry: bool,
        work: &mut impl FnMut(&mut Change) -> Result<T>,
    ) -> Result<T> {
        let lock = Arc::new(acquire(&index_folder.join(LOCK))?);
        // An earlier attempt may have moved files after the new index was built.
        let is_settled = lock.metadata()?.len() == Phase::Settled as u64 && !is_retry;
        lock.set_len(Phase::Changing as u64)?;
        // SQLite would let others read a file that it creates. It is not opened if it exists, since closing any
        // handle on it would release the locks of this process's other connections.
        _ = folder::private().create_new(true).open(index_folder.join(DATABASE));
        let mut connection = connect(index_folder, WRITER_TIMEOUT)?;
        let sign = lock.clone();
        let on_long_query = move || {
            show_progress(&sign);
            false
        };
        connection.progress_handler(10_000, Some(on_long_query))?;

        let mut change = Change {
            store: self,
            index: Index::write(connection)?,
            now: self.now(),
            incoming: index_folder.join("incoming"),
            fixed_bytes: OnceCell::new(),
            lock,
            last_heartbeat: Instant::now(),
            next_checkpoint: FIRST_CHECKPOINT,
        };
        if !is_settled || !change.index.state.is_complete() {
            change.reconcile()?;
        }
        change.expire()?;
        let result = work(&mut change)?;
        change.index.commit()?;
        change.lock.set_len(Phase::Settled as u64)?;
        Ok(result)
    }

    /// Asks the index without waiting for a writer's turn. `None` if there is none to ask just now.
    pub(super) fn read_index<T>(&self, ask: impl FnOnce(&Index) -> Result<T>) -> Option<T> {
        let index_folder = self.indexes().ok()?.into_iter().next()?;
        let is_busy =
            fs::metadata(index_folder.join(LOCK)).is_ok_and(|lock| lock.len() == Phase::ChangingAtLength as u64);
        let timeout = if is_busy { Duration::ZERO } else { READER_TIMEOUT };
        let answer =
            connect(&index_folder, timeout).and_then(Index::read).and_then(|index| index.as_ref().map(ask).transpose());
        if let Err(fault) = &answer
            && fault.is_index_damage()
            && index_folder.exists()
            && self.is_still_ours()
        {
            self.warn(fault);
            _ = self.discard(&index_folder);
        }
        answer.ok()?
    }

    /// Processes that each create an index at once all choose the oldest. `None` if it was removed straight away.
    fn settle_on_index(&self) -> io::Result<Option<PathBuf>> {
        let mut indexes = self.indexes()?;
        if indexes.is_empty() {
            folder::create(&self.folder.join(INDEXES).join(folder::unique_name()))?;
            indexes = self.indexes()?;
        }
        indexes.iter().skip(1).try_for_each(|younger| self.discard(younger))?;
        _ = self.erase_discarded();
        Ok(indexes.into_iter().next())
    }

    /// The folders of indexes in use, oldest first.
    pub(super) fn indexes(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = folder::list(&self.folder.join(INDEXES))?;
        paths.retain(|path| path.extension().is_none() && path.is_dir());
        Ok(paths)
    }

    /// Takes a folder out of use in one step. The next writer erases it, even if this process dies first.
    pub(super) fn discard(&self, path: &Path) -> io::Result<()> {
        folder::create(&self.folder.join(INDEXES))?;
        let name = self.folder.join(INDEXES).join(folder::unique_name()).with_extension(DISCARDED);
        unless_gone(fs::rename(path, name)).map(drop)
    }

    pub(super) fn erase_discarded(&self) -> io::Result<()> {
        let paths = folder::list(&self.folder.join(INDEXES))?;
        let mut discarded = paths.iter().filter(|path| path.extension().is_some_and(|end| end == DISCARDED));
        discarded.try_for_each(|path| unless_gone(fs::remove_dir_all(path)).map(drop))
    }
}

fn connect(index_folder: &Path, timeout: Duration) -> Result<Connection> {
    // The default journal, since a write-ahead log maps a file, and one that shrinks would kill the process.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(index_folder.join(DATABASE), flags)?;
    connection.busy_timeout(timeout)?;
    // Whatever the file holds, it can make no query endless and no row larger than a header could fill.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, 4 * MAX_HEADER_BYTES as i32)?;
    Ok(connection)
}

/// Waits for as long as holders give signs of progress. The system releases the lock of one that dies.
fn acquire(path: &Path) -> Result<File> {
    let lock = folder::private().create(true).open(path)?;
    let (mut last_heartbeat, mut since) = (None, Instant::now());
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        let sign = Some(fs::metadata(path)?.modified()?);
        if sign != last_heartbeat {
            (last_heartbeat, since) = (sign, Instant::now());
        } else if since.elapsed() > WRITER_TIMEOUT {
            return Err(Fault::Stalled);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

pub fn show_progress(file: &File) {
    // Without the sign others stop waiting, which is safe.
    _ = file.set_modified(SystemTime::now());
}
