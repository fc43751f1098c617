//! What a long prefill costs at each depth, going by measured steps, and so what time the cache has saved.

use std::time::Duration;

use skipfill_backend::Step;

/// Attention makes a row dearer the deeper it lies, so each run of this many positions has its own cost.
const BAND_POSITIONS: usize = 256;
/// Fewer rows share one read of the weights among so few that they say little about a prefill.
const LEAST_ROWS: usize = 24;

#[derive(Default)]
pub(super) struct PrefillCost(Vec<Option<Band>>);

/// Goes by the longest steps that it has seen, as a prompt with nothing cached would have those.
#[derive(Clone, Copy)]
struct Band {
    most_rows: usize,
    row_seconds: f64,
}

impl PrefillCost {
    pub fn record(&mut self, step: &Step, time: Duration) {
        let rows = step.tokens().len();
        let depths = step.runs().iter().map(|run| run.rows.len() * (run.position + run.rows.len() / 2));
        self.record_rows(rows, depths.sum::<usize>() / rows, time);
    }

    /// As if the rows were those of one prompt, around the position `middle`.
    fn record_rows(&mut self, rows: usize, middle: usize, time: Duration) {
        if rows < LEAST_ROWS {
            return;
        }
        let row_seconds = time.as_secs_f64() / rows as f64;
        // A band that the step only just reaches into is left to others.
        let reach = rows / 2 - (rows / 4).min(BAND_POSITIONS / 2);
        let [first, last] = [middle.saturating_sub(reach), middle + reach].map(|depth| depth / BAND_POSITIONS);
        self.0.resize(self.0.len().max(last + 1), None);
        for band in &mut self.0[first..=last] {
            match band {
                Some(known) if 2 * rows < known.most_rows => {}
                Some(known) if rows <= 2 * known.most_rows => {
                    // A step is slowed by first touching memory or by another program, and is never fast by chance.
                    let weight = if row_seconds < known.row_seconds { 0.75 } else { 0.125 };
                    known.row_seconds += weight * (row_seconds - known.row_seconds);
                    known.most_rows = known.most_rows.max(rows);
                }
                _ => *band = Some(Band { most_rows: rows, row_seconds }),
            }
        }
    }

    /// The mean cost of a prompt's first `tokens`. A depth with no measured step counts as the one before it, so
    /// nothing is known until a prompt has been computed from its start.
    pub fn token_seconds(&self, tokens: usize) -> Option<f32> {
        let (mut row_seconds, mut sum) = ((*self.0.first()?)?.row_seconds, 0.0);
        for start in (0..tokens).step_by(BAND_POSITIONS) {
            let band = self.0.get(start / BAND_POSITIONS).copied().flatten();
            row_seconds = band.map_or(row_seconds, |band| band.row_seconds);
            sum += row_seconds * BAND_POSITIONS.min(tokens - start) as f64;
        }
        (tokens > 0).then(|| (sum / tokens as f64) as f32)
    }

    /// The same for the longest prompt so far.
    pub fn usual_token_seconds(&self) -> Option<f32> {
        self.token_seconds(self.0.len() * BAND_POSITIONS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(cost: &mut PrefillCost, start: usize, rows: usize, row_seconds: u64) {
        cost.record_rows(rows, start + rows / 2, Duration::from_secs(row_seconds * rows as u64));
    }

    #[test]
    fn tokens_cost_what_those_at_their_own_depth_did() {
        let mut cost = PrefillCost::default();
        record(&mut cost, 512, 512, 3);
        assert_eq!(cost.token_seconds(1024), None);
        record(&mut cost, 0, 512, 1);
        let expected = [None, Some(1.0), Some(2.0), Some(2.5)];
        assert_eq!([0, 100, 1024, 2048].map(|tokens| cost.token_seconds(tokens)), expected);
        assert_eq!(cost.usual_token_seconds(), Some(2.0));
    }

    #[test]
    fn short_steps_give_way_to_long_ones_and_a_slow_one_counts_little() {
        let (mut cost, mut estimates) = (PrefillCost::default(), Vec::new());
        for (rows, row_seconds) in [(8, 50), (30, 20), (200, 10), (30, 20), (200, 2), (200, 12)] {
            record(&mut cost, 0, rows, row_seconds);
            estimates.push(cost.token_seconds(10));
        }
        assert_eq!(estimates, [None, Some(20.0), Some(10.0), Some(10.0), Some(4.0), Some(5.0)]);
    }
}
