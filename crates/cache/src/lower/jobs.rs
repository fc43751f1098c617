//! The queue before a tier's write-back thread. Nobody waits to add to it.
//!
//! A job for blocks waits for their owner to copy them out, so a stream of short requests can outrun the thread.
//! Answers and metrics go ahead of those jobs, and are not lost when the blocks are.

use std::collections::VecDeque;
use std::sync::Once;
use std::time::Instant;

use flume::RecvTimeoutError;

/// Beyond this many of a kind, further jobs are dropped.
const MAX_JOBS: usize = 1024;

enum Item<Job> {
    Quick(Job),
    Slow(Job),
    Close,
}

pub(super) struct Sender<Job>(flume::Sender<Item<Job>>);

pub(super) struct Receiver<Job> {
    items: flume::Receiver<Item<Job>>,
    slow: VecDeque<Job>,
    is_closing: bool,
}

pub(super) fn queue<Job>() -> (Sender<Job>, Receiver<Job>) {
    let (sender, items) = flume::unbounded();
    (Sender(sender), Receiver { items, slow: VecDeque::new(), is_closing: false })
}

impl<Job> Sender<Job> {
    pub fn quick(&self, job: Job) {
        self.offer(Item::Quick(job));
    }

    pub fn slow(&self, job: Job) {
        self.offer(Item::Slow(job));
    }

    /// Ends the queue after the jobs that it has.
    pub fn close(&self) {
        _ = self.0.send(Item::Close);
    }

    fn offer(&self, item: Item<Job>) {
        if self.0.len() < MAX_JOBS { _ = self.0.send(item) } else { warn_of_drop() }
    }
}

impl<Job> Receiver<Job> {
    /// Waits for the next job, until `deadline` if there is one. `Disconnected` once it is closed and empty.
    pub fn next(&mut self, deadline: Option<Instant>) -> Result<Job, RecvTimeoutError> {
        loop {
            let item = match (self.items.try_recv(), deadline) {
                (Ok(item), _) => item,
                _ if self.is_closing || !self.slow.is_empty() => {
                    return self.slow.pop_front().ok_or(RecvTimeoutError::Disconnected);
                }
                (_, Some(deadline)) => self.items.recv_deadline(deadline)?,
                (_, None) => self.items.recv()?,
            };
            match item {
                Item::Quick(job) => return Ok(job),
                Item::Slow(job) if self.slow.len() < MAX_JOBS => self.slow.push_back(job),
                Item::Slow(_) => warn_of_drop(),
                Item::Close => self.is_closing = true,
            }
        }
    }
}

fn warn_of_drop() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "the disk or the shared cache cannot keep up, and will lack some of this work; results are unaffected"
        );
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_jobs_go_ahead_and_outlive_an_overflow_of_slow_ones() {
        let (sender, mut receiver) = queue();
        for number in 0..3 * MAX_JOBS {
            sender.slow(("slow", number));
            sender.quick(("quick", number));
            assert_eq!(receiver.next(None), Ok(("quick", number)));
        }
        sender.close();
        let rest: Vec<_> = std::iter::from_fn(|| receiver.next(None).ok()).collect();
        assert_eq!(rest, Vec::from_iter((0..MAX_JOBS).map(|number| ("slow", number))));
    }

    #[test]
    fn a_stalled_thread_piles_up_no_more_than_the_limit() {
        let (sender, mut receiver) = queue();
        (0..2 * MAX_JOBS).for_each(|number| sender.quick(number));
        assert_eq!(std::iter::from_fn(|| receiver.next(Some(Instant::now())).ok()).count(), MAX_JOBS);
    }
}
