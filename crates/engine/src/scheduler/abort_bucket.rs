//! A token bucket for aborted work. An aborted step loses all its rows, which must not happen again and again to a
//! typist who resends at every key, or to a prefill beside steady arrivals.

/// Eight finished rows earn one row of credit.
const FINISHED_ROWS_PER_CREDIT: f64 = 8.0;
/// Each aborted row costs eight. So requests that arrive together lose little, and a larger loss empties the bucket.
const CREDIT_PER_ABORTED_ROW: f64 = 8.0;

pub(super) struct AbortBucket {
    credit: f64,
    capacity: f64,
}

impl AbortBucket {
    pub fn full(capacity: usize) -> Self {
        Self { credit: capacity as f64, capacity: capacity as f64 }
    }

    /// The most rows that a large chunk may have.
    pub fn rows(&self) -> usize {
        self.credit as usize
    }

    /// For finished work, or for idle time that is worth this many rows.
    pub fn refill(&mut self, rows: f64) {
        self.credit = (self.credit + rows / FINISHED_ROWS_PER_CREDIT).min(self.capacity);
    }

    pub fn drain(&mut self, aborted_rows: f64) {
        self.credit = (self.credit - aborted_rows * CREDIT_PER_ABORTED_ROW).max(0.0);
    }
}
