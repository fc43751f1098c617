//! Bounds how many requests an engine holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::error::Error;

pub(crate) struct QueueLimit {
    pub limit: usize,
    requests: Arc<AtomicUsize>,
    /// Counted apart, so that they never keep a real request out.
    warm_ups: Arc<AtomicUsize>,
}

/// One request's share of the limit, which dropping gives back.
pub(crate) struct Permit(Arc<AtomicUsize>);

impl QueueLimit {
    pub fn new(limit: usize) -> Self {
        Self { limit, requests: Arc::default(), warm_ups: Arc::default() }
    }

    pub fn acquire(&self, is_background: bool) -> Result<Permit, Error> {
        let taken = if is_background { &self.warm_ups } else { &self.requests };
        let permit = Permit(taken.clone());
        if taken.fetch_add(1, SeqCst) < self.limit { Ok(permit) } else { Err(Error::Busy { limit: self.limit }) }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
