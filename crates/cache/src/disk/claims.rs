//! Lets a process wait for blocks that another is computing.
//!
//! A claim is a file that gives its turn and then the start of each block's key. Its holder renews its time, which
//! ends when the holder is stopped, and locks an empty file beside it, which ends when the holder dies. They are two
//! files because Windows lets nobody read a locked one.
//!
//! Turns are taken as in Lamport's bakery: a claim shows itself first, with a turn that precedes all others, and only
//! then reads the clock. So of two claims made at once, the later always sees the earlier.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::change::show_progress;
use super::{Root, Store, Time, folder};

pub const CLAIMS: &str = "claims";
/// A lock is taken just after its file is created, so a young one that nobody holds may be alive.
const SETTLING: Duration = Duration::from_secs(10);
const LOCK_EXTENSION: &str = "lock";
const UNDECIDED: Time = 0;

/// Tells other processes that blocks are on their way to the folder, until it is dropped.
pub struct Claim {
    /// It ends in its store's id.
    path: PathBuf,
    turn: Time,
    keys: Vec<[u8; 8]>,
    /// The claim and its lock. `None` if they could not be written: it can still wait for others.
    files: Option<[File; 2]>,
}

impl Store {
    /// Announces the whole blocks of `tokens`. Drop the claim once they are written.
    pub fn claim(&self, root: &Root, tokens: &[u32]) -> Claim {
        let whole = root.chain(tokens).take(tokens.len() / root.block_size);
        let keys: Vec<_> = whole.map(|(key, _)| key.short().to_le_bytes()).collect();
        let claims = self.folder.join(CLAIMS);
        let path = claims.join(folder::unique_name()).with_extension(&self.id);
        let files = folder::prepare(&self.folder).and_then(|()| {
            folder::create(&claims)?;
            let lock = folder::private().create_new(true).open(path.with_extension(LOCK_EXTENSION))?;
            lock.try_lock().map_err(io::Error::from)?;
            let mut file = folder::private().create_new(true).open(&path)?;
            file.write_all(&[&UNDECIDED.to_le_bytes(), keys.as_flattened()].concat())?;
            Ok([file, lock])
        });
        let turn = self.now();
        let files = files.and_then(|[mut file, lock]| {
            file.rewind()?;
            file.write_all(&turn.to_le_bytes())?;
            Ok([file, lock])
        });
        Claim { path, turn, keys, files: self.or_warn(files) }
    }

    /// Removes the claims of processes that died.
    pub(super) fn sweep_claims(&self) {
        for path in folder::list(&self.folder.join(CLAIMS)).unwrap_or_default() {
            if File::open(&path).and_then(|file| silence(&file)).is_ok_and(|time| time > SETTLING) && !is_held(&path) {
                _ = fs::remove_file(path);
            }
        }
    }
}

impl Claim {
    /// Gives a sign of progress. It is one system call.
    pub fn progress(&self) {
        self.files.iter().for_each(|[file, _]| show_progress(file));
    }

    /// Whether another store is computing block number `block`, and gave a sign within `max_wait`. Only earlier turns
    /// count, so two never wait for each other.
    pub fn should_wait(&self, block: usize, max_wait: Duration) -> bool {
        let claims = self.path.parent().and_then(|claims| folder::list(claims).ok()).unwrap_or_default();
        let mut others = claims.iter().filter(|other| other.extension() != self.path.extension());
        others.any(|other| self.is_computed_by(other, block, max_wait).unwrap_or(false))
    }

    fn is_computed_by(&self, other: &Path, block: usize, max_wait: Duration) -> io::Result<bool> {
        let (mut file, mut turn, mut key) = (File::open(other)?, [0; 8], [0; 8]);
        file.read_exact(&mut turn)?;
        file.seek(SeekFrom::Current((block * key.len()) as i64))?;
        file.read_exact(&mut key)?;
        let is_earlier = (Time::from_le_bytes(turn), other) < (self.turn, &self.path);
        Ok(is_earlier && self.keys.get(block) == Some(&key) && silence(&file)? < max_wait && is_held(other))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
        _ = fs::remove_file(self.path.with_extension(LOCK_EXTENSION));
    }
}

/// The time since the last sign. One from the future counts as that old, so a clock set back makes nobody wait.
fn silence(claim: &File) -> io::Result<Duration> {
    Ok(claim.metadata()?.modified()?.elapsed().unwrap_or_else(|ahead| ahead.duration()))
}

fn is_held(claim: &Path) -> bool {
    let lock = File::open(claim.with_extension(LOCK_EXTENSION));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
