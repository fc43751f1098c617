//! All that varies between two forward passes.

use std::ops::Range;

use crate::Capacity;

/// One forward pass: a row for each token, in runs that each continue one sequence.
///
/// In each layer, all rows store their K and V before any row attends. So a run may read a block that another run
/// of the same step fills, but no two runs may write the same slot.
#[derive(Clone, Debug, Default)]
pub struct Step {
    tokens: Vec<u32>,
    runs: Vec<Run>,
    tables: Vec<u32>,
    wanted: Vec<usize>,
}

/// Consecutive tokens of one sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Its rows in the step.
    pub rows: Range<usize>,
    /// The position of its first token in the sequence.
    pub position: usize,
    /// The part of [`Step::tables`] that lists the sequence's blocks, from position 0.
    pub table: Range<usize>,
}

impl Step {
    /// Empties the step and keeps its memory.
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.runs.clear();
        self.tables.clear();
        self.wanted.clear();
    }

    /// Adds `tokens` at `position` of the sequence in `blocks`, and asks for logits after the last `wanted` of them.
    /// Returns where those logits will be, as indexes for [`Device::logits`](crate::Device::logits).
    pub fn push(&mut self, tokens: &[u32], position: usize, blocks: &[u32], wanted: usize) -> Range<usize> {
        assert!(!tokens.is_empty() && wanted <= tokens.len(), "a run needs tokens, and one for each wanted row");
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        let table = self.tables.len()..self.tables.len() + blocks.len();
        self.tokens.extend(tokens);
        self.tables.extend(blocks);
        self.wanted.extend(rows.end - wanted..rows.end);
        self.runs.push(Run { rows, position, table });
        self.wanted.len() - wanted..self.wanted.len()
    }

    /// The token of each row.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The runs, in the order of their rows.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The block tables of all runs, end to end.
    pub fn tables(&self) -> &[u32] {
        &self.tables
    }

    /// The rows that want logits, ascending. They are the last rows of their runs.
    pub fn wanted(&self) -> &[usize] {
        &self.wanted
    }

    /// The runs that [`Backend::keep_wanted_rows`](crate::Backend::keep_wanted_rows) leaves: their rows are indexes
    /// into [`wanted`](Self::wanted).
    pub fn wanted_runs(&self) -> impl Iterator<Item = Run> {
        self.runs.iter().filter_map(|run| {
            let [start, end] = [run.rows.start, run.rows.end].map(|row| self.wanted.partition_point(|&at| at < row));
            let position = run.position + run.rows.len() - (end - start);
            (start < end).then(|| Run { rows: start..end, position, table: run.table.clone() })
        })
    }

    /// Panics unless the step stays within a backend's memory and writes no slot twice. Kernels index without checks
    /// and write from several threads, so they rely on this.
    pub fn assert_fits(&self, capacity: &Capacity, vocabulary: usize) {
        assert!(self.tokens.len() <= capacity.rows && self.wanted.len() <= capacity.wanted_rows, "too many rows");
        assert!(self.tokens.iter().all(|&token| (token as usize) < vocabulary), "a token is outside the vocabulary");
        assert!(self.tables.iter().all(|&block| (block as usize) < capacity.blocks), "a block does not exist");
        let has_room = |run: &Run| run.position + run.rows.len() <= run.table.len() * capacity.block_size;
        assert!(self.runs.iter().all(has_room), "a run ends past its blocks");
        let mut slots: Vec<_> = self.runs.iter().flat_map(|run| self.slots_written(run, capacity.block_size)).collect();
        slots.sort_unstable_by_key(|slots| slots.start);
        assert!(slots.windows(2).all(|pair| pair[0].end <= pair[1].start), "two rows write one slot");
    }

    /// A range for each block that `run` writes, counting slots through all blocks.
    fn slots_written(&self, run: &Run, block_size: usize) -> impl Iterator<Item = Range<usize>> {
        let (start, end, table) = (run.position, run.position + run.rows.len(), &self.tables[run.table.clone()]);
        (start / block_size..end.div_ceil(block_size)).map(move |index| {
            let (first_position, first_slot) = (index * block_size, table[index] as usize * block_size);
            first_slot + start.saturating_sub(first_position)..first_slot + (end - first_position).min(block_size)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run is its positions and its blocks, of 16 tokens.
    fn fits(runs: &[(Range<usize>, &[u32])]) -> bool {
        let mut step = Step::default();
        for (positions, blocks) in runs {
            step.push(&vec![0; positions.len()], positions.start, blocks, 0);
        }
        let capacity = Capacity { blocks: 4, block_size: 16, rows: 64, wanted_rows: 0 };
        std::panic::catch_unwind(|| step.assert_fits(&capacity, 1)).is_ok()
    }

    #[test]
    fn runs_may_share_a_block_but_not_a_slot() {
        assert!(fits(&[(0..20, &[2, 0]), (20..40, &[2, 0, 1]), (16..32, &[2, 3])]));
        assert!(!fits(&[(0..20, &[2, 0]), (19..40, &[2, 0, 1])]));
        assert!(!fits(&[(15..16, &[3]), (0..1, &[0]), (31..33, &[1, 3, 2])]));
        assert!(!fits(&[(0..17, &[1, 1])]));
    }
}
