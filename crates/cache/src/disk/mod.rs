//! The cache folder: blocks, snapshots, answers and metrics that outlive the process, shared by all of a user's processes.
//!
//! The files are the truth. Each is checksummed and named by its key, so reading takes no lock. An SQLite index orders
//! them for eviction and finds partial matches, and is thrown away whenever it is in doubt.
//!
//! Every call blocks. Those that serve a request cannot fail: trouble is a miss or a skipped write, and a [`Store`]
//! warns of the first.
//!
//! ```
//! use skipfill_cache::Key;
//! use skipfill_cache::disk::{DEFAULT_CAP, Root, Store};
//!
//! # let folder = tempfile::tempdir()?;
//! let store = Store::open(folder.path(), DEFAULT_CAP)?;
//! let (key, audience) = (Key::from_bytes([1; 32]), Key::from_bytes([2; 32]));
//! let root = Root { key, audience, namespace: String::new(), model: "example".into(), block_size: 4 };
//! assert!(store.write(&root, &[1, 2, 3, 4, 5, 6, 7], 0, &["head", "tail"]));
//!
//! let found = store.find(&root, &[1, 2, 3, 4, 5, 6, 9]);
//! assert_eq!(found.tokens, 6);
//! assert_eq!(store.read(&root, &found.blocks[1], 4), Ok(b"tail".to_vec()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod answers;
mod blocks;
mod change;
mod claims;
mod entry;
mod error;
mod file;
mod folder;
mod history;
mod index;
mod inspect;
mod kernels;
mod metrics;
mod reconcile;
mod removal;
mod replay;
mod report;
mod snapshots;
#[cfg(test)]
mod tests;
mod upkeep;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

pub use address::Kind;
pub use blocks::{End, Found, Stored};
pub use claims::Claim;
pub use error::Error;
use error::Fault;
pub use inspect::{Amount, Content, Group, Item, Stats, Verified};
pub use metrics::Metric;
pub use removal::{Cleaned, Selection};
#[doc(hidden)]
pub use replay::replay;
pub use report::{GroupBy, Report, Summary};

use crate::Key;

/// The most bytes in the folder, unless the user says otherwise.
pub const DEFAULT_CAP: u64 = 10_000_000_000;
/// What is unused for this long goes.
const LIFETIME: Duration = Duration::from_hours(30 * 24);
/// What is soft-deleted can be restored for this long.
const GRACE: Duration = Duration::from_hours(24);

/// The most bytes of an answer's JSON.
pub const MAX_ANSWER_BYTES: usize = 4_000_000;

/// Microseconds since 1970.
type Time = i64;

/// The platform's cache folder for skipfill, if the user has a home.
pub fn default_folder() -> Option<PathBuf> {
    dirs::cache_dir().map(|folder| folder.join("skipfill"))
}

/// Whose blocks, snapshots and answers a call is about.
#[derive(Clone, Debug)]
pub struct Root {
    /// The parent of the first block. It must cover the model, the numerics, the namespace and the salt.
    pub key: Key,
    /// Covers the namespace and the salt alone. Only blocks with the same audience explain a miss.
    pub audience: Key,
    /// Any text. The default namespace is the empty one.
    pub namespace: String,
    /// The model's name, for people.
    pub model: String,
    /// Tokens in a whole block.
    pub block_size: usize,
}

/// A cache folder. It holds no file open between calls, so others may change or delete anything at any time.
pub struct Store {
    folder: PathBuf,
    cap: u64,
    /// Tells this store's claims from those of others.
    id: String,
    /// This program's version as one number.
    build: u32,
    clock: fn() -> SystemTime,
    /// The bytes that the disk has available, and has in all.
    disk_space: fn(&Path) -> io::Result<(u64, u64)>,
    warning: Once,
    /// Users are warned of the first alone, but a test must see a damaged file behind a full disk too.
    #[cfg(test)]
    faults: std::sync::Mutex<Vec<String>>,
}

impl Store {
    /// Opens or creates a folder that may hold `cap` bytes. It reads no index, so it is instant at any size.
    ///
    /// A folder with other contents, another owner or a newer format is refused, and left as it is.
    pub fn open(folder: &Path, cap: u64) -> Result<Self, Error> {
        let version =
            [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
        let store = Self {
            folder: std::path::absolute(folder).map_err(|error| Fault::from(error).at(folder))?,
            cap,
            id: folder::unique_name(),
            build: version.iter().fold(0, |build, part| build * 1000 + part.parse::<u32>().expect("Cargo checks it")),
            clock: SystemTime::now,
            disk_space: |folder| fs4::statvfs(folder).map(|disk| (disk.available_space(), disk.total_space())),
            warning: Once::new(),
            #[cfg(test)]
            faults: Default::default(),
        };
        folder::prepare(&store.folder).map_err(|fault| fault.at(folder))?;
        Ok(store)
    }

    /// Its absolute path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The most bytes that it may hold.
    pub fn cap(&self) -> u64 {
        self.cap
    }

    /// Drops what has expired or exceeds the cap, and repairs the index. Call it at the start and about hourly.
    pub fn maintain(&self) {
        self.or_warn(self.change(|change| {
            self.sweep_claims();
            change.reconcile_daily()?;
            change.make_room(None)
        }));
    }

    fn now(&self) -> Time {
        to_time((self.clock)())
    }

    /// Whether something last used then is past its lifetime.
    fn is_expired(&self, used: SystemTime) -> bool {
        (self.clock)().duration_since(used).is_ok_and(|age| age > LIFETIME)
    }

    /// A newer skipfill may have taken the folder over, and its files would look like damage.
    fn is_still_ours(&self) -> bool {
        folder::prepare(&self.folder).is_ok()
    }

    fn warn(&self, fault: &Fault) {
        #[cfg(test)]
        self.faults.lock().unwrap().push(fault.to_string());
        let folder = self.folder.display();
        self.warning.call_once(|| tracing::warn!("cache folder {folder}: {fault}; results are unaffected"));
    }

    fn or_warn<T>(&self, result: Result<T, Fault>) -> Option<T> {
        result.inspect_err(|fault| self.warn(fault)).ok()
    }
}

fn microseconds(duration: Duration) -> Time {
    duration.as_micros().try_into().unwrap_or(Time::MAX)
}

fn to_time(time: SystemTime) -> Time {
    microseconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn to_system_time(time: Time) -> SystemTime {
    // About the year 6500. Windows cannot count as far as a damaged time can.
    SystemTime::UNIX_EPOCH + Duration::from_micros(time.clamp(0, 1 << 57).unsigned_abs())
}

/// A name cut to a length that keeps headers and rows small.
fn label(name: &str) -> String {
    name[..name.floor_char_boundary(200)].to_owned()
}

/// Refuses a name that listings could not show on one line.
pub fn check_namespace(name: &str) -> Result<(), String> {
    const MAX_NAMESPACE_BYTES: usize = 64;
    if name.len() > MAX_NAMESPACE_BYTES || name.contains(char::is_control) {
        return Err(format!(
            "a namespace's name may have {MAX_NAMESPACE_BYTES} bytes at most, and no control character"
        ));
    }
    Ok(())
}
