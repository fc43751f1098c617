//! Reads a run of objects side by side, and hands them over in order under one deadline.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::Fault;
use super::task::Task;
use super::{MAX_REQUESTS, Store};
use crate::Key;

/// The most bytes that all of a store's downloads have in flight, beyond one object each.
const MAX_BYTES: usize = 32 << 20;
/// Each round trip asks for this many times the objects of the one before, so a miss costs one request.
const GROWTH: usize = 4;

/// The payloads of some keys, as they arrive.
pub struct Download<'a> {
    store: &'a Store,
    /// Those not yet handed over. The first ones have a task each.
    keys: VecDeque<Key>,
    tasks: VecDeque<Task<Option<Vec<u8>>>>,
    max_bytes: usize,
    received: usize,
    /// What is left of the wait, and what it was at first.
    timeout: Duration,
    max_wait: Duration,
    /// Its reference count says how many downloads run.
    running: Arc<()>,
}

/// Why a download gives no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The store has no next object, or none was asked for.
    Missing,
    /// The next object is not as it was written.
    Damaged,
    /// The store has failed or is too slow.
    Unavailable,
}

impl<'a> Download<'a> {
    pub(super) fn new(store: &'a Store, keys: Vec<Key>, max_bytes: usize, timeout: Duration) -> Self {
        let (keys, tasks, running) = (keys.into(), VecDeque::new(), store.downloads.clone());
        Self { store, keys, tasks, max_bytes, received: 0, timeout, max_wait: timeout, running }
    }

    /// Waits for the next payload.
    pub fn receive(&mut self) -> Result<Vec<u8>, Stop> {
        if self.store.is_disabled() {
            return Err(Stop::Unavailable);
        }
        self.ask_ahead();
        let (task, key) = self.tasks.pop_front().zip(self.keys.pop_front()).ok_or(Stop::Missing)?;
        let (link, started) = (&self.store.link, Instant::now());
        let result = task.wait(self.timeout);
        let waited = started.elapsed();
        self.timeout = self.timeout.saturating_sub(waited);
        if let Err(fault @ Fault::Damaged) = &result {
            link.warn(fault);
            // What follows it goes unread and may be no better, so all of that is uploaded again.
            link.remember(self.keys.drain(..).chain([key]), false);
            return Err(Stop::Damaged);
        }
        let payload = link.or_disable(result).ok_or(Stop::Unavailable)?;
        link.remember([key], payload.is_some());
        if self.received == 0 {
            let mut state = link.state();
            state.round_trip = Some(state.round_trip.map_or(waited, |shortest| shortest.min(waited)));
        }
        self.received += 1;
        payload.ok_or(Stop::Missing)
    }

    /// Extends the deadline by the compute time that a payload has saved. Downloads that share the link would have
    /// shared the processor too, so it counts once for each of them. The time left never exceeds the timeout plus the
    /// time to compute all remaining payloads.
    pub fn credit(&mut self, spared: Duration) {
        let spared = spared.saturating_mul(self.running() as u32);
        let computing_the_rest = spared.saturating_mul(self.keys.len() as u32);
        self.timeout = self.timeout.saturating_add(spared).min(self.max_wait.saturating_add(computing_the_rest));
    }

    fn running(&self) -> usize {
        Arc::strong_count(&self.running) - 1
    }

    fn ask_ahead(&mut self) {
        let share = (MAX_BYTES / self.max_bytes.max(1)).min(MAX_REQUESTS) / self.running();
        let window = (1 + self.received * (GROWTH - 1)).min(share.max(1));
        for &key in self.keys.iter().take(window).skip(self.tasks.len()) {
            let (link, max_bytes) = (self.store.link.clone(), self.max_bytes);
            self.tasks.push_back(self.store.runner.spawn(async move { link.get(key, max_bytes).await }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::Access;

    #[test]
    fn spared_time_puts_the_deadline_off_but_never_beyond_computing_the_rest() {
        let folder = tempfile::tempdir().unwrap();
        let url = url::Url::from_directory_path(&folder).unwrap();
        let store = Store::open(url.as_str(), "5a".repeat(32).parse().unwrap(), Access::default()).unwrap();
        let mut download = store.read(vec![Key::from_bytes([0; 32]); 6], 1, Duration::from_secs(10));
        let deadlines = [(); 6].map(|()| {
            download.keys.pop_front();
            download.credit(Duration::from_secs(1));
            download.timeout.as_secs()
        });
        assert_eq!(deadlines, [11, 12, 13, 12, 11, 10]);
    }
}
