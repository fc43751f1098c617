//! The server's threads. They are few, since the cores belong to the engine.

use std::io;

use tokio::runtime::{Builder, Runtime};

const WORKERS: usize = 2;
/// For requests that are being tokenized. Each thread keeps the memory that it has once needed, so a burst of clients
/// must not get one each.
const SPARE_THREADS: usize = 4;

pub(crate) fn new() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(WORKERS).max_blocking_threads(SPARE_THREADS).enable_all().build()
}

/// Runs work that grows with the request, such as tokenizing. The runtime moves its other tasks to another thread,
/// so they are not held up, and this request does not wait for a thread to wake.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}
