//! Bounds how many requests the engine holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::Error;

pub(crate) struct Queue {
    pub limit: usize,
    requests: Arc<AtomicUsize>,
    /// Counted apart, so that they never keep a real request out.
    warm_ups: Arc<AtomicUsize>,
}

/// One request's share of the limit, which dropping gives back.
pub(crate) struct Seat(Arc<AtomicUsize>);

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self { limit, requests: Arc::default(), warm_ups: Arc::default() }
    }

    pub fn join(&self, is_background: bool) -> Result<Seat, Error> {
        let taken = if is_background { &self.warm_ups } else { &self.requests };
        let seat = Seat(taken.clone());
        if taken.fetch_add(1, SeqCst) < self.limit { Ok(seat) } else { Err(Error::Busy { limit: self.limit }) }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
