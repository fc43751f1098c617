//! Uploads. They have a long timeout, and a short one once the process waits for them in order to exit.

use std::time::{Duration, Instant};

use super::error::Fault;
use super::task::Task;
use super::{MAX_REQUESTS, Store, UPLOAD_TIMEOUT, is_recent};
use crate::Key;

/// While closing, the store is pinged once an upload has been silent for `max_wait` divided by this.
const SILENT_PARTS: u32 = 5;
/// Stores take longer over the smallest upload than over a ping, so the trial gets this many waits.
const TRIAL_WAITS: u32 = 2;

impl Store {
    /// False if it is [`read_only`](super::Access::read_only), or failed a moment ago.
    pub fn is_writable(&self) -> bool {
        !self.read_only && !self.is_disabled() && !is_recent(self.link.state().upload_failed)
    }

    /// Says that somebody now waits for the uploads. From then on [`lacks`](Self::lacks) and [`write`](Self::write)
    /// give up on a store that answers nothing for their `max_wait`, or takes no upload for three times that.
    pub fn start_closing(&self) {
        self.link.state().is_closing = true;
    }

    /// Says of each key whether it needs an upload. `None` if the store takes none.
    pub fn lacks(&self, keys: &[Key], max_wait: Duration) -> Option<Vec<bool>> {
        let ask = |&key: &Key| {
            let (link, known) = (self.link.clone(), self.link.state().holds.get(&key).copied());
            self.runner.spawn(async move {
                let holds = match known {
                    Some(holds) => holds,
                    None => link.unless_denied(link.endpoint.has(&link.team_key.name(key)).await)?,
                };
                link.remember([key], holds);
                Ok(!holds)
            })
        };
        let mut lacks = Vec::new();
        for keys in keys.chunks(MAX_REQUESTS) {
            lacks.extend(self.run_all(keys.iter().map(ask), max_wait)?);
        }
        Some(lacks)
    }

    /// Uploads payloads side by side, in place of any under their keys. `None` unless all have arrived.
    pub fn write(&self, objects: impl IntoIterator<Item = (Key, Vec<u8>)>, max_wait: Duration) -> Option<()> {
        let upload = |(key, payload)| {
            let link = self.link.clone();
            self.runner.spawn(async move {
                link.endpoint.put(&link.team_key.name(key), link.team_key.seal(key, payload)).await?;
                link.remember([key], true);
                Ok(())
            })
        };
        self.run_all(objects.into_iter().map(upload), max_wait).map(drop)
    }

    /// Starts all of `tasks`, and then waits for each.
    pub(super) fn run_all<T>(&self, tasks: impl Iterator<Item = Task<T>>, max_wait: Duration) -> Option<Vec<T>> {
        let tasks: Vec<_> = self.is_writable().then(|| tasks.collect())?;
        let disable = |fault: &Fault| {
            self.link.warn(fault);
            self.link.state().upload_failed = Some(Instant::now());
        };
        tasks.iter().map(|task| self.wait_for_upload(task, max_wait).inspect_err(disable).ok()).collect()
    }

    /// An upload over a slow link is as silent as one to a stalled store, so only small requests tell them apart.
    fn wait_for_upload<T>(&self, task: &Task<T>, max_wait: Duration) -> Result<T, Fault> {
        let silence = (max_wait / SILENT_PARTS).clamp(Duration::from_millis(1), UPLOAD_TIMEOUT);
        let started = Instant::now();
        while started.elapsed() < UPLOAD_TIMEOUT {
            if let Some(result) = task.result_within(silence) {
                return result;
            }
            if self.link.state().is_closing {
                // A store that has just failed a request has had its wait.
                self.ping(if self.is_disabled() { Duration::ZERO } else { max_wait.saturating_sub(silence) })?;
                if started.elapsed() >= max_wait && self.trial_silence() >= max_wait.saturating_mul(TRIAL_WAITS) {
                    return Err(Fault::NoUploads);
                }
            }
        }
        Err(Fault::Slow)
    }

    fn ping(&self, timeout: Duration) -> Result<(), Fault> {
        let link = self.link.clone();
        let ping = self.runner.spawn(async move {
            link.endpoint.ping().await;
            Ok(())
        });
        ping.wait(timeout)
    }

    /// How long the trial upload has gone unanswered. The first call sends it.
    fn trial_silence(&self) -> Duration {
        let send = || {
            let (link, sent) = (self.link.clone(), Instant::now());
            self.runner.spawn(async move {
                link.endpoint.try_upload().await;
                link.state().trial = Some((sent, true));
                Ok(())
            });
            (sent, false)
        };
        let (sent, is_answered) = *self.link.state().trial.get_or_insert_with(send);
        if is_answered { Duration::ZERO } else { sent.elapsed() }
    }
}
