//! Runs the async client for callers that block, on threads that nobody ever has to wait for.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use super::error::Fault;

/// Enough to decrypt what a 10 Gbit link brings.
const THREADS: usize = 2;

pub(super) struct Runner {
    handle: Handle,
    runtime: Option<Runtime>,
}

/// A request in flight. One that is dropped runs on, since cancelling it would cost its connection.
pub(super) struct Task<T>(mpsc::Receiver<Result<T, Fault>>);

impl Runner {
    pub fn start() -> io::Result<Self> {
        let runtime =
            Builder::new_multi_thread().worker_threads(THREADS).thread_name("skipfill-shared").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = Result<T, Fault>> + Send + 'static) -> Task<T> {
        let (sender, result) = mpsc::channel();
        self.handle.spawn(async move { _ = sender.send(work.await) });
        Task(result)
    }
}

impl Drop for Runner {
    /// A read from a dead file server never returns, and a plain drop would wait for it.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl<T> Task<T> {
    pub fn wait(self, timeout: Duration) -> Result<T, Fault> {
        self.result_within(timeout).unwrap_or(Err(Fault::Slow))
    }

    /// `None` if it is still running after `time`.
    pub fn result_within(&self, time: Duration) -> Option<Result<T, Fault>> {
        match self.0.recv_timeout(time) {
            Ok(result) => Some(result),
            Err(RecvTimeoutError::Timeout) => None,
            Err(error @ RecvTimeoutError::Disconnected) => Some(Err(Fault::Failed(error.to_string()))),
        }
    }
}
