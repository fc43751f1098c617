//! Resident threads. A decode step has over a hundred parallel operations, so they spin between two of them, and
//! sleep once the engine goes quiet.

use std::{
    hint::spin_loop,
    io,
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use skipfill_backend::{Error, Result};

const MAX_THREADS: usize = 1024;

/// Longer than the sampling between two decode steps.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_millis(1);

/// Longer than the gap between two requests of a client that waits for each.
const WAIT_BEFORE_IDLE_TASKS: Duration = Duration::from_millis(20);

// `PoolState::state` is the job's number, whether it may still be joined, and how many workers are in it.
const WORKERS_INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const NEXT_JOB: u64 = OPEN << 1;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Work for an idle thread.
pub trait IdleTask: Send + Sync {
    /// Does a little of it. False if none was left.
    fn advance(&self) -> bool;
}

pub struct Pool {
    shared: Arc<PoolState>,
    workers: Vec<JoinHandle<()>>,
    claimed: Vec<Counter>,
}

#[derive(Default)]
struct PoolState {
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
    panicked: AtomicBool,
    closing: AtomicBool,
    idle_tasks: Mutex<Vec<Weak<dyn IdleTask>>>,
}

/// Aligned so that two threads' counters never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

impl Pool {
    /// The default is one thread for each physical core that the process may use.
    pub fn start(threads: Option<NonZeroUsize>) -> Result<Self> {
        let threads = threads.map_or_else(|| num_cpus::get_physical().min(num_cpus::get()), NonZeroUsize::get);
        if threads > MAX_THREADS {
            return Err(Error::Unsupported(format!("{threads} threads are over the limit of {MAX_THREADS}")));
        }
        Self::new(threads).map_err(|error| Error::Device(format!("cannot start a thread: {error}")))
    }

    /// A pool of `threads`, the caller being one of them.
    pub fn new(threads: usize) -> io::Result<Self> {
        let claimed = (0..threads).map(|_| Counter::default()).collect();
        let mut pool = Self { shared: Arc::default(), workers: Vec::new(), claimed };
        for index in 1..threads {
            let shared = pool.shared.clone();
            pool.workers.push(thread::Builder::new().name("skipfill-cpu".into()).spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.claimed.len()
    }

    /// Has a worker advance `idle_task` before it sleeps, until that is done or a job comes. No job waits for it.
    pub fn add_idle_task(&self, idle_task: Weak<dyn IdleTask>) {
        self.shared.idle_tasks.lock().unwrap_or_else(PoisonError::into_inner).push(idle_task);
        self.workers.iter().take(1).for_each(|worker| worker.thread().unpark());
    }

    /// Calls `task(index, thread)` once for each index below `count`.
    ///
    /// Each thread goes through a share of its own in order, which keeps its reads sequential, and then helps with
    /// the others'. A thread that the system has put aside therefore delays one task at most.
    pub fn for_each(&mut self, count: usize, task: impl Fn(usize, usize) + Sync) {
        let threads = self.threads();
        if count <= 1 || threads == 1 {
            return (0..count).for_each(|index| task(index, 0));
        }
        let claimed = &self.claimed;
        claimed.iter().enumerate().for_each(|(share, next)| next.0.store(count * share / threads, SeqCst));
        self.broadcast(&|thread| {
            for share in (thread..threads).chain(0..thread) {
                let claims = std::iter::repeat_with(|| claimed[share].0.fetch_add(1, SeqCst));
                claims.take_while(|&index| index < count * (share + 1) / threads).for_each(|index| task(index, thread));
            }
        });
    }

    fn broadcast(&self, job: Job<'_>) {
        let shared = &self.shared;
        shared.job.store((&raw const job).cast_mut().cast(), SeqCst);
        shared.state.fetch_add(NEXT_JOB + OPEN, SeqCst);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        shared.work(job, 0);
        shared.state.fetch_sub(OPEN, SeqCst);
        while !spin_until(|| shared.state.load(SeqCst) & WORKERS_INSIDE == 0) {
            thread::yield_now();
        }
        assert!(!shared.panicked.swap(false, SeqCst), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            worker.join().ok();
        }
    }
}

impl PoolState {
    fn serve(&self, thread: usize) {
        let (mut last_job, mut idle_since) = (0, Instant::now());
        while !self.closing.load(SeqCst) {
            if spin_until(|| self.state.load(SeqCst) / NEXT_JOB != last_job) {
                let joined = self.state.fetch_update(SeqCst, SeqCst, |state| (state & OPEN != 0).then_some(state + 1));
                last_job = joined.unwrap_or_else(|closed| closed) / NEXT_JOB;
                if joined.is_ok() {
                    // SAFETY: `broadcast` keeps the job alive until it has closed it and every worker has left.
                    self.work(unsafe { *self.job.load(SeqCst) }, thread);
                    self.state.fetch_sub(1, SeqCst);
                }
                idle_since = Instant::now();
            } else if idle_since.elapsed() < SPIN_BEFORE_SLEEP {
                thread::yield_now();
            } else if idle_since.elapsed() < WAIT_BEFORE_IDLE_TASKS {
                thread::park_timeout(WAIT_BEFORE_IDLE_TASKS);
            } else if !(thread == 1 && self.advance_idle_tasks()) {
                thread::park();
            }
        }
    }

    fn advance_idle_tasks(&self) -> bool {
        let mut idle_tasks = self.idle_tasks.lock().unwrap_or_else(PoisonError::into_inner);
        idle_tasks.retain(|idle_task| idle_task.strong_count() > 0);
        idle_tasks.iter().filter_map(Weak::upgrade).any(|idle_task| idle_task.advance())
    }

    /// Unwinding would free the job under the other threads, so a panic waits until they have left.
    fn work(&self, job: Job<'_>, thread: usize) {
        if catch_unwind(AssertUnwindSafe(|| job(thread))).is_err() {
            self.panicked.store(true, SeqCst);
        }
    }
}

/// Spins for some microseconds at most.
fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..256).any(|_| {
        spin_loop();
        done()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reports its calls, and is done after the third.
    struct Counted(std::sync::mpsc::Sender<usize>, AtomicUsize);
    impl IdleTask for Counted {
        fn advance(&self) -> bool {
            let call = self.1.fetch_add(1, SeqCst);
            self.0.send(call).is_ok() && call < 2
        }
    }

    #[test]
    fn each_task_runs_once() {
        let mut pool = Pool::new(3).unwrap();
        for count in (0..2000).map(|round| round % 17) {
            let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            pool.for_each(count, |index, _| _ = runs[index].fetch_add(1, SeqCst));
            assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1));
        }
    }

    #[test]
    fn a_sleeping_worker_wakes() {
        let mut pool = Pool::new(2).unwrap();
        // A worker sleeps once it finds its idle tasks done.
        let (sender, calls) = std::sync::mpsc::channel();
        let idle_task = Arc::new(Counted(sender, AtomicUsize::new(2)));
        pool.add_idle_task(Arc::<Counted>::downgrade(&idle_task));
        calls.recv().unwrap();
        let both = std::sync::Barrier::new(2);
        let leaders = AtomicUsize::new(0);
        pool.for_each(2, |_, _| _ = leaders.fetch_add(both.wait().is_leader().into(), SeqCst));
        assert_eq!(leaders.into_inner(), 1);
    }

    #[test]
    fn an_idle_worker_does_an_idle_task_until_it_is_done() {
        let (pool, (sender, calls)) = (Pool::new(3).unwrap(), std::sync::mpsc::channel());
        let idle_task = Arc::new(Counted(sender, AtomicUsize::new(0)));
        pool.add_idle_task(Arc::<Counted>::downgrade(&idle_task));
        assert_eq!(calls.iter().take(3).collect::<Vec<_>>(), [0, 1, 2]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let mut pool = Pool::new(2).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.for_each(8, |index, _| assert_ne!(index, 5)))).is_err());
        let runs = AtomicUsize::new(0);
        pool.for_each(8, |_, _| _ = runs.fetch_add(1, SeqCst));
        assert_eq!(runs.into_inner(), 8);
    }
}
