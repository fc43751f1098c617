//! The server's threads. They are few, since the cores belong to the engine.
//!
//! Work that can take seconds waits for a permit first, and holds no thread while it waits. So however many such
//! requests arrive, threads stay free for keystrokes and `/health`.

use std::{io, panic};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

const WORKERS: usize = 2;
/// For short requests that are being tokenized. Each thread keeps the memory that it has once needed, so a burst of
/// clients must not get one each.
const SPARE_THREADS: usize = 4;
const PERMITS: usize = 2;

static LONG_READS: Semaphore = Semaphore::const_new(PERMITS);
/// Grammars have permits of their own, so that a plain chat never waits for one.
static COMPILATIONS: Semaphore = Semaphore::const_new(PERMITS);
/// So has a warm-up, which must never keep a request waiting.
static WARM_UPS: Semaphore = Semaphore::const_new(1);

pub(crate) fn new() -> io::Result<Runtime> {
    let threads = SPARE_THREADS + 2 * PERMITS + 1;
    Builder::new_multi_thread().worker_threads(WORKERS).max_blocking_threads(threads).enable_all().build()
}

/// Runs short work that grows with the request, such as tokenizing. The runtime moves its other tasks to another
/// thread, so they are not held up, and this request does not wait for a thread to wake.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

/// [`blocking`] for a large body, or for a chat template, which may be slow on any input.
pub(crate) async fn long_read<T>(work: impl FnOnce() -> T) -> T {
    let _permit = LONG_READS.acquire().await.expect("it is never closed");
    blocking(work)
}

/// Runs work that compiles a grammar, on another thread. The connection is watched meanwhile, so a hang-up drops this
/// future, and with it the result.
pub(crate) async fn compilation<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    on_another_thread(&COMPILATIONS, work).await
}

/// The same for work that renders a warm-up's prompt.
pub(crate) async fn warm_up<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    on_another_thread(&WARM_UPS, work).await
}

async fn on_another_thread<T: Send + 'static>(
    permits: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let permit = permits.acquire().await.expect("it is never closed");
    let done = tokio::task::spawn_blocking(move || (work(), drop(permit)).0).await;
    done.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, RwLock, mpsc};

    use super::*;

    /// Without the permits, the slow work takes every thread and this never ends.
    #[test]
    fn short_work_runs_while_any_amount_of_slow_work_is_stuck() {
        let (runtime, gate) = (new().unwrap(), Arc::new(RwLock::new(())));
        let (closed, (started, starts)) = (gate.write().unwrap(), mpsc::channel());
        let stuck = || {
            let (gate, started) = (gate.clone(), started.clone());
            move || started.send(()).map(|()| drop(gate.read())).unwrap()
        };
        let slow: Vec<_> =
            (0..20).flat_map(|_| [runtime.spawn(long_read(stuck())), runtime.spawn(compilation(stuck()))]).collect();
        starts.iter().take(2 * PERMITS).for_each(drop);
        assert_eq!(runtime.block_on(runtime.spawn(async { blocking(|| 7) })).unwrap(), 7);
        assert!(starts.try_recv().is_err());
        drop(closed);
        slow.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    }
}
