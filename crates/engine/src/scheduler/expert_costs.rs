//! What a mixture of experts changes about a step's cost.
//!
//! A dense model reads its weights once for any number of rows, so a second row is nearly free. Here each row brings
//! experts of its own, until a step reads them all. And an expert's tiles hold only the rows that chose it.

use skipfill_models::Checkpoint;

use super::step_rows::{MAX_CPU_STEP_ROWS, MAX_GPU_STEP_ROWS, TILE_ROWS};

/// With fewer rows on average, an expert's time goes to reading its weights.
const EFFICIENT_EXPERT_ROWS: usize = 2 * TILE_ROWS;

/// The default is a dense model's.
#[derive(Clone, Copy, Default)]
pub(crate) struct ExpertCosts(Option<Mixture>);

#[derive(Clone, Copy)]
struct Mixture {
    /// The share of the experts that one row chooses.
    chosen_share: f64,
    /// Those experts' share of the weights that a decode step reads.
    decode_share: f64,
}

impl ExpertCosts {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self(checkpoint.shape().experts().map(|spec| Mixture {
            chosen_share: spec.used as f64 / spec.count as f64,
            decode_share: checkpoint.chosen_expert_bytes() as f64 / checkpoint.step_bytes() as f64,
        }))
    }

    /// The time, in decode steps, that a step of `rows` takes to read the experts that its first row did not choose.
    /// Rows are taken to choose at random. Neighbouring tokens choose alike, so it errs on the high side.
    pub(super) fn extra_reading(self, rows: usize) -> f64 {
        let Some(Mixture { chosen_share, decode_share }) = self.0 else { return 0.0 };
        let read_share = 1.0 - (1.0 - chosen_share).powf(rows.max(1) as f64);
        decode_share * (read_share / chosen_share - 1.0)
    }

    /// The fewest rows that fill the experts' tiles.
    pub(super) fn efficient_rows(self) -> usize {
        self.0.map_or(0, |mixture| (EFFICIENT_EXPERT_ROWS as f64 / mixture.chosen_share) as usize)
    }

    /// The most rows in a step on the CPU. Twice the efficient number, so that a prompt can be divided evenly.
    pub fn max_cpu_step_rows(self) -> usize {
        (2 * self.efficient_rows()).clamp(MAX_CPU_STEP_ROWS, MAX_GPU_STEP_ROWS).next_multiple_of(TILE_ROWS)
    }

    /// Those of a synthetic model at 4 bits.
    #[cfg(test)]
    pub fn named(size: &str) -> Self {
        let name = format!("synthetic:{size}");
        Self::of(&Checkpoint::open(name.as_ref(), Some(skipfill_backend::WeightFormat::Q4_0)).unwrap())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The 35B's chosen experts are 566 MB of the 1,733 MB that a token reads, and all of them are 32 times as much.
    #[test]
    fn each_row_adds_its_experts_until_all_are_read() {
        let hundredths = |costs: ExpertCosts| [1, 2, 24, 5000].map(|rows| (100.0 * costs.extra_reading(rows)) as usize);
        assert_eq!(hundredths(ExpertCosts::named("qwen3.6-35b-a3b")), [0, 31, 524, 1012]);
        assert_eq!(hundredths(ExpertCosts::named("0.5b")), [0; 4]);
    }

    #[test]
    fn steps_may_be_longer_where_experts_get_a_small_share_of_the_rows() {
        let rows =
            ["qwen3.6-35b-a3b", "qwen3-coder-30b-a3b", "0.5b"].map(|size| ExpertCosts::named(size).max_cpu_step_rows());
        assert_eq!(rows, [1536, 768, MAX_CPU_STEP_ROWS]);
    }
}
