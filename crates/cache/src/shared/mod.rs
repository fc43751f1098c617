//! A store that a team shares: sealed objects under keyed names, in an S3 bucket or a network folder.
//!
//! Every call blocks, for no longer than it is told to, and needs no async runtime. Those that serve a request cannot
//! fail: trouble is a miss or a skipped upload, and a [`Store`] warns of the first.

mod download;
mod endpoint;
mod error;
mod s3;
mod seal;
mod snapshots;
mod task;
mod upload;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

pub use download::{Download, Stop};
use endpoint::Endpoint;
pub use error::Error;
use error::Fault;
pub use seal::TeamKey;
use task::Runner;

use crate::Key;

/// How long the store is disabled after a failure.
const DISABLED_TIME: Duration = Duration::from_secs(30);
/// The longest that one upload may take, with its retries.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// The most requests of one kind in flight.
const MAX_REQUESTS: usize = 64;
/// Objects expire and others upload, so what is known of them is forgotten this often, or at this many.
const MEMORY: (Duration, usize) = (Duration::from_hours(1), 100_000);

/// What a [`Store`] may do. The default reads and writes, with the keys in the `AWS_*` variables.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// Never uploads.
    pub read_only: bool,
    /// Where those variables hold no keys, asks the cloud for a role's: with a web identity token, at the container's
    /// endpoint, or at the instance metadata address.
    pub cloud_role: bool,
}

/// The connection to a shared store.
pub struct Store {
    runner: Runner,
    link: Arc<Link>,
    read_only: bool,
    /// Each running download holds a clone.
    downloads: Arc<()>,
}

/// The part of a store that its tasks hold too.
struct Link {
    endpoint: Endpoint,
    team_key: TeamKey,
    state: Mutex<State>,
    warning: Once,
}

#[derive(Default)]
struct State {
    failed: Option<Instant>,
    /// Credentials that may only read, or a full store, fail uploads and still serve reads.
    upload_failed: Option<Instant>,
    is_closing: bool,
    /// When the trial upload was sent, and whether it has been answered.
    trial: Option<(Instant, bool)>,
    round_trip: Option<Duration>,
    /// Whether the store holds a sound object for a key.
    holds: HashMap<Key, bool>,
    known_since: Option<Instant>,
}

impl Store {
    /// Opens `s3://BUCKET/PREFIX` or `file:///FOLDER`. Only a wrong setting is an error: whether the store is there is
    /// checked in the background, which also has a connection ready for the first request.
    pub fn open(url: &str, team_key: TeamKey, access: Access) -> Result<Self, Error> {
        let endpoint = Endpoint::new(url, access.cloud_role)?;
        let link = Arc::new(Link { endpoint, team_key, state: Mutex::default(), warning: Once::new() });
        let (runner, checked) = (Runner::start().map_err(Error::Threads)?, link.clone());
        runner.spawn(async move { Ok(checked.or_disable(checked.endpoint.check().await)) });
        Ok(Self { runner, link, read_only: access.read_only, downloads: Arc::new(()) })
    }

    /// Whether it failed a moment ago, and so is neither read nor written.
    fn is_disabled(&self) -> bool {
        is_recent(self.link.state().failed)
    }

    /// The shortest time in which a lookup has had its first answer.
    pub fn round_trip(&self) -> Option<Duration> {
        self.link.state().round_trip
    }

    /// Reads the payloads of `keys` in order, up to the first that is missing. None is larger than `max_bytes`, and all
    /// together may keep the caller waiting for `timeout`.
    pub fn read(&self, keys: Vec<Key>, max_bytes: usize, timeout: Duration) -> Download<'_> {
        Download::new(self, keys, max_bytes, timeout)
    }

    /// Whether it is known to hold all of `keys`, without asking it.
    pub fn is_known_to_hold(&self, keys: &[Key]) -> bool {
        let state = self.link.state();
        keys.iter().all(|key| state.holds.get(key) == Some(&true))
    }
}

impl Link {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The payload of the object under `key`, if there is one.
    async fn get(&self, key: Key, max_bytes: usize) -> Result<Option<Vec<u8>>, Fault> {
        let object =
            self.unless_denied(self.endpoint.get(&self.team_key.name(key), max_bytes + seal::OVERHEAD).await)?;
        object.map(|object| self.team_key.open(key, object).ok_or(Fault::Damaged)).transpose()
    }

    fn remember(&self, keys: impl IntoIterator<Item = Key>, holds: bool) {
        let (mut state, (max_age, max_keys)) = (self.state(), MEMORY);
        if state.known_since.is_none_or(|since| since.elapsed() > max_age) || state.holds.len() > max_keys {
            state.holds.clear();
            state.known_since = Some(Instant::now());
        }
        state.holds.extend(keys.into_iter().map(|key| (key, holds)));
    }

    fn or_disable<T>(&self, result: Result<T, Fault>) -> Option<T> {
        let disable = |fault: &Fault| {
            self.warn(fault);
            self.state().failed = Some(Instant::now());
        };
        result.inspect_err(disable).ok()
    }

    /// S3 denies a missing object to those who may not list it, which must not end the reading of others.
    fn unless_denied<T: Default>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        let Err(Fault::Denied) = result else { return result };
        self.warn(&Fault::Denied);
        Ok(T::default())
    }

    fn warn(&self, fault: &Fault) {
        self.warning
            .call_once(|| tracing::warn!("shared cache {}: {fault}; results are unaffected", self.endpoint.url));
    }
}

fn is_recent(failure: Option<Instant>) -> bool {
    failure.is_some_and(|time| time.elapsed() < DISABLED_TIME)
}
