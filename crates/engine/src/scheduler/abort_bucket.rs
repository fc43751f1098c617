//! A token bucket for aborted work. An aborted step loses all its rows, which must not happen again and again to a
//! typist who resends at every key, or to a prefill beside steady arrivals.

/// Eight finished rows let a long step have one row more.
const FINISHED_ROWS_PER_TOKEN: f64 = 8.0;
/// Requests that arrive together abort a layer or two, and keep long steps. A larger loss empties the bucket.
const TOKENS_PER_ABORTED_ROW: f64 = 8.0;

pub(super) struct AbortBucket {
    tokens: f64,
    capacity: f64,
}

impl AbortBucket {
    pub fn full(capacity: usize) -> Self {
        Self { tokens: capacity as f64, capacity: capacity as f64 }
    }

    /// The most rows that a long step may have.
    pub fn rows(&self) -> usize {
        self.tokens as usize
    }

    /// For finished work, or for idle time that is worth this many rows.
    pub fn refill(&mut self, rows: f64) {
        self.tokens = (self.tokens + rows / FINISHED_ROWS_PER_TOKEN).min(self.capacity);
    }

    pub fn drain(&mut self, aborted_rows: f64) {
        self.tokens = (self.tokens - aborted_rows * TOKENS_PER_ABORTED_ROW).max(0.0);
    }
}
