//! Closes the engine before the program ends, so that what it has computed reaches the disk.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, iter, thread};

use signal_hook::consts::SIGINT;
use signal_hook::low_level::emulate_default_handler;
use skipfill::Engine;

static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);
/// What the next Ctrl-C does in place of ending the program.
static ON_INTERRUPT: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

pub fn register(engine: &Engine) {
    *lock(&ENGINE) = Some(engine.clone());
}

/// Never returns if a signal is being handled, so the requests that it ended are not reported as failures.
pub fn close() {
    lock(&ENGINE).take().inspect(Engine::close);
}

/// Has Ctrl-C and SIGTERM close the engine, then end the program as they otherwise would.
/// A second signal does not wait.
pub fn close_on_signal() -> io::Result<()> {
    let mut signals = signals()?;
    let watch = move || {
        let is_caught = |signal| signal == SIGINT && lock(&ON_INTERRUPT).take().map(|stop| stop()).is_some();
        let first = signals.find(|&signal| !is_caught(signal))?;
        thread::spawn(move || {
            let engine = lock(&ENGINE);
            engine.as_ref().inspect(|engine| engine.close());
            emulate_default_handler(first)
        });
        emulate_default_handler(signals.next()?).ok()
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// Does `work`, during which one Ctrl-C calls `stop` and the program goes on.
pub fn interruptible<T>(stop: impl FnOnce() + Send + 'static, work: impl FnOnce() -> T) -> T {
    *lock(&ON_INTERRUPT) = Some(Box::new(stop));
    let outcome = work();
    *lock(&ON_INTERRUPT) = None;
    outcome
}

#[cfg(unix)]
fn signals() -> io::Result<impl Iterator<Item = c_int>> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, signal_hook::consts::SIGTERM])?;
    Ok(iter::from_fn(move || signals.forever().next()))
}

/// signal-hook cannot wait for a signal on Windows, so a flag is watched.
#[cfg(not(unix))]
fn signals() -> io::Result<impl Iterator<Item = c_int>> {
    use std::sync::atomic::{AtomicBool, Ordering};

    let interrupted = std::sync::Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGINT, interrupted.clone())?;
    Ok(iter::repeat_with(move || {
        while !interrupted.swap(false, Ordering::SeqCst) {
            thread::sleep(std::time::Duration::from_millis(50));
        }
        SIGINT
    }))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
