//! How many rows a long step may put at risk. One that gives way loses all its work, which must not happen again and
//! again to a typist who resends at every key, or to a prefill beside steady arrivals.

/// A row of stake is earned by this many rows of finished work, so at most one part in this many is ever lost.
const WORK_FOR_A_ROW: f64 = 8.0;
/// Requests that arrive together lose a layer or two, and keep long steps. A larger loss takes the whole stake.
const COST_OF_A_LOST_ROW: f64 = 8.0;

pub(super) struct Stake {
    rows: f64,
    most: f64,
}

impl Stake {
    pub fn new(most_rows: usize) -> Self {
        Self { rows: most_rows as f64, most: most_rows as f64 }
    }

    pub fn rows(&self) -> usize {
        self.rows as usize
    }

    /// For work or idle time, worth this many rows, in which nothing was lost.
    pub fn earn(&mut self, rows: f64) {
        self.rows = (self.rows + rows / WORK_FOR_A_ROW).min(self.most);
    }

    pub fn lose(&mut self, rows: f64) {
        self.rows = (self.rows - rows * COST_OF_A_LOST_ROW).max(0.0);
    }
}
