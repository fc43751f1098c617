//! What a row costs beside a decode step, going by measured steps, and so how many fit in a short step and a long one.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A short step aims at the time of this many decode steps, to stay within four despite rounding and noise.
const SHORT_STEP_DECODES: f64 = 3.0;
/// Steps of a multiple of this many rows fill the kernels' tiles.
pub(super) const TILE_ROWS: usize = 12;
/// Deep in a small model's prompt, even one tile takes longer than a short step may.
const LEAST_ROWS: usize = TILE_ROWS / 2;
/// The rows of a short step until its cost is measured.
pub(super) const FIRST_SHORT_ROWS: usize = 2 * TILE_ROWS;
/// A step of so few rows costs what one row does.
const DECODE_ROWS: usize = 4;
/// Attention makes a row dearer the deeper it lies, so each run of this many positions has its own cost.
const BAND_POSITIONS: usize = 1024;

/// A card's kernels take rows by so many, and fewer cost about what one does.
const CARD_TILE_ROWS: usize = 64;
/// A short step leaves most of a card idle, so one that delays no running request may take this long.
const CARD_STEP_SECONDS: f64 = 0.1;
/// The rows of the first such step, before anything is measured.
const FIRST_CARD_ROWS: usize = 512;

pub(crate) struct Pace {
    short_rows: RangeInclusive<usize>,
    tile_rows: usize,
    long: LongStep,
    decode_seconds: Option<f64>,
    /// For each band, a whole step's time over its rows, so that sizing steps by it settles on the target time.
    row_seconds: Vec<Option<f64>>,
}

enum LongStep {
    /// It can give way after each of its layers, so each may take as long as a short step.
    GivesWay { layers: usize },
    /// A card's runs to its end, and has as many rows as the last one shows to fit its time.
    Timed { rows: usize },
}

impl Pace {
    pub fn for_cpu(most_rows: usize, layers: usize) -> Self {
        Self::new(LEAST_ROWS..=most_rows, TILE_ROWS, LongStep::GivesWay { layers })
    }

    pub fn for_card(most_rows: usize) -> Self {
        let long = LongStep::Timed { rows: FIRST_CARD_ROWS.min(most_rows) };
        Self::new(CARD_TILE_ROWS..=most_rows, CARD_TILE_ROWS, long)
    }

    /// Short steps of `rows`, and long ones of up to `layers` times as many.
    #[cfg(test)]
    pub fn fixed(rows: usize, layers: usize) -> Self {
        Self::new(rows..=rows, TILE_ROWS, LongStep::GivesWay { layers })
    }

    fn new(short_rows: RangeInclusive<usize>, tile_rows: usize, long: LongStep) -> Self {
        let (decode_seconds, row_seconds) = Default::default();
        Self { short_rows, tile_rows, long, decode_seconds, row_seconds }
    }

    pub fn long_steps_give_way(&self) -> bool {
        matches!(self.long, LongStep::GivesWay { .. })
    }

    /// The cost of a row at position `depth`, in decode steps. One that has not been measured is taken to be dear, and
    /// no cheaper than a shallower one.
    pub fn row_cost(&self, depth: usize) -> f64 {
        let cost = |band: usize| Some((*self.row_seconds.get(band)?)? / self.decode_seconds?);
        let (band, dear) = (depth / BAND_POSITIONS, SHORT_STEP_DECODES / FIRST_SHORT_ROWS as f64);
        cost(band).unwrap_or_else(|| (0..band).rev().find_map(cost).unwrap_or(dear).max(dear))
    }

    pub fn short_rows(&self, depth: usize) -> usize {
        self.in_tiles(SHORT_STEP_DECODES / self.row_cost(depth))
    }

    /// The first of the fewest long steps, of at most `most` rows, among which `remaining` rows divide evenly.
    pub fn long_rows(&self, depth: usize, remaining: usize, most: usize) -> usize {
        let timely = match self.long {
            LongStep::GivesWay { layers } => {
                // Unrounded, since a layer of the smallest short step may be too long already.
                let short = (SHORT_STEP_DECODES / self.row_cost(depth)).max(1.0);
                (short.min(*self.short_rows.end() as f64) * layers as f64) as usize
            }
            LongStep::Timed { rows } => rows,
        };
        let most = (timely.min(most) / self.tile_rows * self.tile_rows).max(1);
        remaining.div_ceil(remaining.div_ceil(most)).next_multiple_of(self.tile_rows).min(most).min(remaining)
    }

    fn in_tiles(&self, rows: f64) -> usize {
        // Rows get cheaper as steps grow, so a tile that nearly fits will.
        let rows = (rows + self.tile_rows as f64 / 4.0) as usize;
        (rows / self.tile_rows * self.tile_rows).clamp(*self.short_rows.start(), *self.short_rows.end())
    }

    /// Takes note of a finished step of `rows`, the deepest at position `depth`.
    pub fn record(&mut self, rows: usize, depth: usize, has_prefill: bool, time: Duration) {
        if rows <= DECODE_ROWS {
            return blend(&mut self.decode_seconds, time.as_secs_f64());
        } else if !has_prefill {
            return;
        }
        let (short, row_seconds) = (self.short_rows(depth), time.as_secs_f64() / rows as f64);
        if matches!(self.long, LongStep::Timed { rows: long } if 2 * rows >= long) {
            self.long = LongStep::Timed { rows: self.in_tiles(CARD_STEP_SECONDS / row_seconds) };
        }
        // A keystroke's rows are much dearer than a short step's will be, and those of a card's long step much cheaper.
        if rows >= short.min(FIRST_SHORT_ROWS) && (self.long_steps_give_way() || rows <= 2 * short) {
            let band = depth / BAND_POSITIONS;
            self.row_seconds.resize(self.row_seconds.len().max(band + 1), None);
            blend(&mut self.row_seconds[band], row_seconds);
        }
    }
}

/// Costs change with the machine's load, so old steps fade quickly.
fn blend(average: &mut Option<f64>, seconds: f64) {
    *average = Some(average.map_or(seconds, |average| 0.75 * average + 0.25 * seconds));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step reads the weights in 12 ms, and rows cost twice as much for each 4,096 of depth.
    fn settled(row_micros: usize, depths: &[usize]) -> Pace {
        let mut pace = Pace::for_cpu(504, 24);
        let cost = |rows, depth| Duration::from_micros((12_000 + rows * (row_micros << (depth / 4096))) as u64);
        pace.record(1, 0, false, cost(1, 0));
        for &depth in depths.iter().cycle().take(200) {
            let rows = pace.short_rows(depth);
            pace.record(rows, depth, true, cost(rows, depth));
            pace.record(7, depth, true, cost(7, depth));
        }
        pace
    }

    #[test]
    fn a_short_step_settles_at_three_decode_steps_in_whole_tiles() {
        for (row_micros, expected) in [(600, 36), (200, 120), (10, 504), (1500, 12), (50_000, 6)] {
            assert_eq!(settled(row_micros, &[0]).short_rows(0), expected);
        }
    }

    #[test]
    fn long_steps_divide_a_prompt_evenly_in_whole_tiles() {
        let pace = Pace::for_cpu(516, 24);
        let first = |remaining| pace.long_rows(0, remaining, 516);
        assert_eq!([2, 512, 517, 1040, 4096].map(first), [2, 512, 264, 348, 516]);
        assert_eq!([0, 11, 100].map(|most| pace.long_rows(0, 960, most)), [1, 1, 96]);
    }

    #[test]
    fn a_layer_of_a_long_step_takes_no_longer_than_a_short_step() {
        let pace = settled(300, &[0, 16_384]);
        assert_eq!([0, 16_384].map(|depth| pace.long_rows(depth, 1 << 30, 504)), [504, 132]);
    }

    #[test]
    fn a_long_step_on_a_card_settles_at_its_time_and_leaves_short_ones_alone() {
        for (row_micros, expected) in [(10, 2048), (100, 960), (5000, CARD_TILE_ROWS)] {
            let mut pace = Pace::for_card(2048);
            pace.record(1, 0, false, Duration::from_millis(3));
            for _ in 0..20 {
                let rows = pace.long_rows(0, 1 << 30, 2048);
                pace.record(rows, 0, true, Duration::from_micros((3000 + rows * row_micros) as u64));
            }
            assert_eq!((pace.long_rows(0, 1 << 30, 2048), pace.short_rows(0)), (expected, CARD_TILE_ROWS));
        }
    }

    #[test]
    fn each_depth_has_its_own_size_and_starts_small() {
        let pace = settled(100, &[0, 8192]);
        assert_eq!([0, 4096, 8192, 30_000].map(|depth| pace.short_rows(depth)), [240, 24, 48, 24]);
        assert_eq!(settled(1500, &[0]).short_rows(4096), 12);
    }
}
