//! What a row (one token of a step) costs, going by measured steps, and so the token budget of a step.
//!
//! Chunked prefill has two token budgets. A step with a *small chunk* takes a few decode steps' time, so that other
//! requests hardly wait. A *large chunk* is faster for each row, and is used while no request is decoding.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::expert_costs::ExpertCosts;
use super::step_rows::TILE_ROWS;

/// A small chunk aims at the time of this many decode steps, to stay within four despite rounding and noise.
const SMALL_CHUNK_DECODES: f64 = 3.0;
/// Deep in a small model's prompt, even one tile takes longer than a small chunk may.
const LEAST_ROWS: usize = TILE_ROWS / 2;
/// The rows of a small chunk until its cost is measured.
pub(super) const FIRST_SMALL_CHUNK_ROWS: usize = 2 * TILE_ROWS;
/// A step of so few rows costs what one row does, but for the experts that they read.
const DECODE_ROWS: usize = 4;
/// Attention makes a row cost more the later it lies, so each band of this many positions has its own cost.
const BAND_POSITIONS: usize = 1024;

const GPU_TILE_ROWS: usize = 64;
/// A GPU's large chunk cannot be aborted, so a new request may have to wait this long.
const GPU_STEP_SECONDS: f64 = 0.1;
/// The rows of a GPU's large chunk until its cost is measured.
const FIRST_GPU_ROWS: usize = 512;

pub(crate) struct CostModel {
    small_chunk_rows: RangeInclusive<usize>,
    tile_rows: usize,
    large_chunk: LargeChunk,
    experts: ExpertCosts,
    decode_seconds: Option<f64>,
    /// For each band, a whole step's time over its rows, so that sizing steps by it settles on the target time.
    /// It leaves out the reading of experts, which does not grow in proportion to the rows.
    row_seconds: Vec<Option<f64>>,
    /// The time of a row in recent prefill steps of any band, with nothing left out.
    prefill_seconds: Option<f64>,
}

enum LargeChunk {
    /// It can be aborted after each of its layers, so each layer may take as long as a small chunk.
    Abortable { layers: usize },
    /// It runs to its end, and has as many rows as fit its time.
    Timed { rows: usize },
}

impl CostModel {
    pub fn for_cpu(most_rows: usize, layers: usize) -> Self {
        Self::new(LEAST_ROWS..=most_rows, TILE_ROWS, LargeChunk::Abortable { layers })
    }

    pub fn for_gpu(most_rows: usize) -> Self {
        Self::new(GPU_TILE_ROWS..=most_rows, GPU_TILE_ROWS, LargeChunk::Timed { rows: FIRST_GPU_ROWS.min(most_rows) })
    }

    /// Small chunks of `rows`, and large ones of up to `layers` times as many.
    #[cfg(test)]
    pub fn fixed(rows: usize, layers: usize) -> Self {
        Self::new(rows..=rows, TILE_ROWS, LargeChunk::Abortable { layers })
    }

    fn new(small_chunk_rows: RangeInclusive<usize>, tile_rows: usize, large_chunk: LargeChunk) -> Self {
        Self {
            small_chunk_rows,
            tile_rows,
            large_chunk,
            experts: ExpertCosts::default(),
            decode_seconds: None,
            row_seconds: Vec::new(),
            prefill_seconds: None,
        }
    }

    pub fn with_experts(self, experts: ExpertCosts) -> Self {
        Self { experts, ..self }
    }

    pub fn experts(&self) -> ExpertCosts {
        self.experts
    }

    pub(super) fn can_abort(&self) -> bool {
        matches!(self.large_chunk, LargeChunk::Abortable { .. })
    }

    /// What a token of prefill takes, once that is measured.
    pub fn token_seconds(&self) -> Option<f32> {
        self.prefill_seconds.map(|seconds| seconds as f32)
    }

    /// The cost of a row at `position`, in decode steps. One that has not been measured is taken to be high, and no
    /// lower than at an earlier position.
    pub fn row_cost(&self, position: usize) -> f64 {
        let cost = |band: usize| Some((*self.row_seconds.get(band)?)? / self.decode_seconds?);
        let (band, high) = (position / BAND_POSITIONS, SMALL_CHUNK_DECODES / FIRST_SMALL_CHUNK_ROWS as f64);
        cost(band).unwrap_or_else(|| (0..band).rev().find_map(cost).unwrap_or(high).max(high))
    }

    pub(super) fn small_chunk_rows(&self, position: usize) -> usize {
        let row_cost = self.row_cost(position);
        self.in_tiles(|rows| (SMALL_CHUNK_DECODES - self.experts.extra_reading(rows)) / row_cost)
    }

    /// The first of the fewest large chunks, of at most `most` rows, among which `remaining` rows divide evenly.
    /// `max_wait_ratio` shortens each layer, for the sake of a smaller model's requests.
    pub(super) fn large_chunk_rows(
        &self,
        position: usize,
        remaining: usize,
        most: usize,
        max_wait_ratio: f64,
    ) -> usize {
        let timely = match self.large_chunk {
            // Unrounded, since a layer of the smallest small chunk may be too long already.
            LargeChunk::Abortable { layers } => {
                let small =
                    (SMALL_CHUNK_DECODES / self.row_cost(position)).clamp(1.0, *self.small_chunk_rows.end() as f64);
                ((small * layers as f64).max(self.experts.efficient_rows() as f64) * max_wait_ratio) as usize
            }
            LargeChunk::Timed { rows } => rows,
        };
        let most = (timely.min(most) / self.tile_rows * self.tile_rows).max(1);
        remaining.div_ceil(remaining.div_ceil(most)).next_multiple_of(self.tile_rows).min(most).min(remaining)
    }

    /// The most rows, in whole tiles, that are no more than a step of that many can afford.
    fn in_tiles(&self, affordable: impl Fn(usize) -> f64) -> usize {
        let (&least, &most) = (self.small_chunk_rows.start(), self.small_chunk_rows.end());
        // Rows get cheaper as steps grow, so a tile that nearly fits will.
        let fits = |&rows: &usize| rows as f64 <= affordable(rows) + self.tile_rows as f64 / 4.0;
        let sizes = (1..=most.div_ceil(self.tile_rows)).map(|tiles| tiles * self.tile_rows);
        sizes.take_while(fits).last().unwrap_or(least).clamp(least, most)
    }

    /// Takes note of a finished step of `rows`, whose prefill was at `position`.
    pub(super) fn record(&mut self, rows: usize, position: usize, has_prefill: bool, time: Duration) {
        let extra_reading = self.experts.extra_reading(rows);
        if rows <= DECODE_ROWS {
            return blend(&mut self.decode_seconds, time.as_secs_f64() / (1.0 + extra_reading));
        } else if !has_prefill {
            return;
        }
        let (small, row_seconds) = (self.small_chunk_rows(position), time.as_secs_f64() / rows as f64);
        if matches!(self.large_chunk, LargeChunk::Timed { rows: large } if 2 * rows >= large) {
            self.large_chunk = LargeChunk::Timed { rows: self.in_tiles(|_| GPU_STEP_SECONDS / row_seconds) };
        }
        // A keystroke's few rows cost much more each than a small chunk's will.
        if rows < small.min(FIRST_SMALL_CHUNK_ROWS) {
            return;
        }
        blend(&mut self.prefill_seconds, row_seconds);
        // Those of a GPU's large chunk cost much less.
        if self.can_abort() || rows <= 2 * small {
            let band = position / BAND_POSITIONS;
            self.row_seconds.resize(self.row_seconds.len().max(band + 1), None);
            // The estimate of the reading may be too high, and must not make rows look free.
            let reading = (extra_reading * self.decode_seconds.unwrap_or(0.0) / rows as f64).min(row_seconds / 2.0);
            blend(&mut self.row_seconds[band], row_seconds - reading);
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
    fn settled(row_micros: usize, depths: &[usize]) -> CostModel {
        let mut model = CostModel::for_cpu(504, 24);
        let cost = |rows, depth| Duration::from_micros((12_000 + rows * (row_micros << (depth / 4096))) as u64);
        model.record(1, 0, false, cost(1, 0));
        for &depth in depths.iter().cycle().take(200) {
            let rows = model.small_chunk_rows(depth);
            model.record(rows, depth, true, cost(rows, depth));
            model.record(7, depth, true, cost(7, depth));
        }
        model
    }

    #[test]
    fn a_small_chunk_settles_at_three_decode_steps_in_whole_tiles() {
        for (row_micros, expected) in [(600, 36), (200, 120), (10, 504), (1500, 12), (50_000, 6)] {
            assert_eq!(settled(row_micros, &[0]).small_chunk_rows(0), expected);
        }
    }

    #[test]
    fn large_chunks_divide_a_prompt_evenly_in_whole_tiles() {
        let model = CostModel::for_cpu(516, 24);
        let first = |remaining| model.large_chunk_rows(0, remaining, 516, 1.0);
        assert_eq!([2, 512, 517, 1040, 4096].map(first), [2, 512, 264, 348, 516]);
        assert_eq!([0, 11, 100].map(|most| model.large_chunk_rows(0, 960, most, 1.0)), [1, 1, 96]);
    }

    #[test]
    fn a_layer_of_a_large_chunk_takes_no_longer_than_a_small_chunk() {
        let model = settled(300, &[0, 16_384]);
        assert_eq!([0, 16_384].map(|depth| model.large_chunk_rows(depth, 1 << 30, 504, 1.0)), [504, 132]);
        // Beside a model of a quarter its size.
        assert_eq!(model.large_chunk_rows(16_384, 1 << 30, 504, 0.25), 24);
    }

    #[test]
    fn a_large_chunk_on_a_gpu_settles_at_its_time_and_leaves_short_ones_alone() {
        for (row_micros, expected) in [(10, 2048), (100, 960), (5000, GPU_TILE_ROWS)] {
            let mut model = CostModel::for_gpu(2048);
            model.record(1, 0, false, Duration::from_millis(3));
            for _ in 0..20 {
                let rows = model.large_chunk_rows(0, 1 << 30, 2048, 1.0);
                model.record(rows, 0, true, Duration::from_micros((3000 + rows * row_micros) as u64));
            }
            assert_eq!(
                (model.large_chunk_rows(0, 1 << 30, 2048, 1.0), model.small_chunk_rows(0)),
                (expected, GPU_TILE_ROWS)
            );
        }
    }

    /// A decode step takes 40 ms and a row's arithmetic 2 ms, and experts are read as the model expects.
    #[test]
    fn with_experts_small_chunks_stay_short_and_large_ones_fill_the_tiles() {
        let experts = ExpertCosts::named("qwen3.6-35b-a3b");
        let mut model = CostModel::for_cpu(experts.max_cpu_step_rows(), 4).with_experts(experts);
        let seconds = |rows: usize| 0.04 * (1.0 + experts.extra_reading(rows)) + 0.002 * (rows - 1) as f64;
        for rows in [4, 768, 3, 768] {
            model.record(rows, 0, rows > 4, Duration::from_secs_f64(seconds(rows)));
        }
        assert!(model.decode_seconds.is_some_and(|seconds| (0.04..0.045).contains(&seconds)));
        assert!(seconds(model.small_chunk_rows(0)) < 4.0 * seconds(1));
        assert_eq!([1.0, 0.25].map(|ratio| model.large_chunk_rows(0, 1 << 30, 1536, ratio)), [768, 192]);
    }

    #[test]
    fn each_depth_has_its_own_size_and_starts_small() {
        let model = settled(100, &[0, 8192]);
        assert_eq!([0, 4096, 8192, 30_000].map(|depth| model.small_chunk_rows(depth)), [240, 24, 48, 24]);
        assert_eq!(settled(1500, &[0]).small_chunk_rows(4096), 12);
    }
}
