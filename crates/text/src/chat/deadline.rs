//! The last guard against an endless template. Fuel is counted between instructions, and one instruction, such as
//! comparing two lists of lists of lists, can take for ever.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, panic};

/// Runs work on a thread of its own. A thread cannot be stopped, so while one is overdue no other is started.
#[derive(Clone, Debug, Default)]
pub(super) struct Deadline {
    overdue: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Deadline {
    pub fn run<T: Send + 'static>(
        &self,
        limit: Duration,
        stack_bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let overdue = || self.overdue.lock().expect("nothing panics under this lock");
        let too_long = || io::Error::other(format!("it takes over {limit:.0?}"));
        if overdue().as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Err(too_long());
        }
        let (sender, result) = mpsc::channel();
        let thread = thread::Builder::new().stack_size(stack_bytes).spawn(move || drop(sender.send(work())))?;
        match result.recv_timeout(limit) {
            Ok(result) => Ok(result),
            Err(RecvTimeoutError::Disconnected) => panic::resume_unwind(thread.join().expect_err("it sent nothing")),
            Err(RecvTimeoutError::Timeout) => {
                *overdue() = Some(thread);
                Err(too_long())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overdue_work_is_refused_and_so_is_all_other_until_it_ends() {
        let (deadline, (release, held)) = (Deadline::default(), mpsc::channel::<()>());
        let error = deadline.run(Duration::from_millis(1), 1 << 20, move || held.recv()).unwrap_err();
        assert_eq!(error.to_string(), "it takes over 1ms");
        let other = || deadline.run(Duration::from_secs(3600), 1 << 20, || 7);
        assert!(other().is_err());
        drop(release);
        assert_eq!(std::iter::repeat_with(other).find_map(Result::ok), Some(7));
    }
}
