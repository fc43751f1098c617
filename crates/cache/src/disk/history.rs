//! The order of eviction: LRU-K with ageing.

use serde::{Deserialize, Serialize};

use super::Time;

const K: usize = 3;
/// The horizon, in mean gaps between two uses of an entry.
const HORIZON: f64 = 1.5;
/// What each use short of K costs, in horizons.
const MISSING_USE: f64 = 0.75;
/// How much of the way back to the K-th last use counts.
const SPREAD: f64 = 0.25;
/// The mean gap follows about this many of the latest reuses.
const WINDOW: u32 = 4096;

/// The times of the last K uses, newest first. Those that never happened are 0.
pub type Uses = [Time; K];

/// How soon entries in this folder come back, so that ageing suits a busy server and a laptop alike.
#[derive(Default, Serialize, Deserialize)]
pub struct ReuseInterval {
    mean_gap: f64,
    reuses: u32,
}

impl ReuseInterval {
    /// Adds a use to a history.
    pub fn add(&mut self, mut uses: Uses, now: Time) -> Uses {
        if uses[0] != 0 {
            self.reuses = (self.reuses + 1).min(WINDOW);
            self.mean_gap += (now.saturating_sub(uses[0]).max(0) as f64 - self.mean_gap) / f64::from(self.reuses);
        }
        uses.rotate_right(1);
        uses[0] = now;
        uses
    }

    /// The lowest goes first. It is the last use, set back the further the rarer the uses were. Plain LRU-K never
    /// forgets what was once popular; here the setback is at most one horizon, after which anything newer wins.
    pub fn rank(&self, uses: Uses) -> Time {
        let horizon = HORIZON * self.mean_gap;
        let count = uses.iter().filter(|&&time| time != 0).count().max(1);
        let spread = uses[0].saturating_sub(uses[count - 1]).max(0) as f64;
        let setback = SPREAD * spread + MISSING_USE * horizon * (K - count) as f64;
        uses[0].saturating_sub(setback.min(horizon) as Time)
    }
}
