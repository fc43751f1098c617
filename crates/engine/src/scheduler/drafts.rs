//! How many drafted tokens are worth their rows.

use super::expert_costs::ExpertCosts;
use super::step_rows::TILE_ROWS;

/// With the sequence's own row they fill two tiles.
pub(crate) const MAX_DRAFT_ROWS: usize = 2 * TILE_ROWS - 1;
/// A drafted row counts as this many of prefill: it needs logits, and its chance is only an estimate.
const CAUTION: f64 = 1.5;

/// A step that only decodes, while drafts are added to it.
pub(crate) struct DraftBudget {
    rows: usize,
    expected_tokens: f64,
    experts: ExpertCosts,
}

impl DraftBudget {
    pub fn new(decoding: usize, experts: ExpertCosts) -> Self {
        Self { rows: decoding, expected_tokens: decoding as f64, experts }
    }

    /// Takes a row, which costs `row_cost` decode steps and the reading of its experts, if it is expected to raise the
    /// step's tokens by more than its time. The fuller the step, the surer a guess must be.
    pub fn take_row(&mut self, chance: f64, row_cost: f64) -> bool {
        let time_of = |rows: usize| 1.0 + CAUTION * row_cost * (rows - 1) as f64 + self.experts.extra_reading(rows);
        let (time, cost) = (time_of(self.rows), time_of(self.rows + 1) - time_of(self.rows));
        let is_worth_it = self.rows <= MAX_DRAFT_ROWS && chance / self.expected_tokens > cost / time;
        if is_worth_it {
            (self.rows, self.expected_tokens) = (self.rows + 1, self.expected_tokens + chance);
        }
        is_worth_it
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlikely_guesses_costly_rows_and_full_steps_get_no_draft() {
        let rows = |decoding, chance, row_cost| {
            let mut budget = DraftBudget::new(decoding, ExpertCosts::default());
            (0..100).take_while(|_| budget.take_row(chance, row_cost)).count()
        };
        assert_eq!([rows(1, 0.9, 0.1), rows(1, 0.1, 0.1), rows(1, 0.9, 0.7)], [MAX_DRAFT_ROWS, 0, 0]);
        assert_eq!([rows(20, 1.0, 0.1), rows(8, 0.5, 0.1), rows(30, 1.0, 0.1)], [4, 0, 0]);
    }

    #[test]
    fn a_guess_must_be_surer_where_its_row_reads_more_experts() {
        let is_taken = |size, chance| DraftBudget::new(1, ExpertCosts::named(size)).take_row(chance, 0.1);
        let sizes = ["0.5b", "qwen3.6-35b-a3b", "qwen3-coder-30b-a3b"];
        let taken = [0.3, 0.6, 0.9].map(|chance| sizes.map(|size| is_taken(size, chance)));
        assert_eq!(taken, [[true, false, false], [true, true, false], [true; 3]]);
    }
}
