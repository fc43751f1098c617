//! All that varies between two forward passes.

use std::ops::Range;

use crate::{Capacity, Shape};

/// One forward pass: a row for each token, in runs that each continue one sequence.
///
/// In each layer, all rows store their keys and values before any row attends. So a run may read a block that another run
/// of the same step fills, but no two runs may write the same slot.
///
/// Recurrent state is never updated in place: a run reads one state slot and writes others. So a step that is aborted
/// spoils only the slots that it was to write.
#[derive(Clone, Debug, Default)]
pub struct Step {
    tokens: Vec<u32>,
    runs: Vec<Run>,
    tables: Vec<u32>,
    wanted: Vec<usize>,
    state_writes: Vec<StateWrite>,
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
    /// The state slot that it starts from. Without one it starts from the zero state.
    pub read: Option<u32>,
    /// Its part of [`Step::state_writes`].
    pub writes: Range<usize>,
}

/// Asks for the recurrent state at one point of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateWrite {
    /// The state is taken after this many of the run's tokens: at least one.
    pub tokens: usize,
    /// The state slot that gets it.
    pub slot: u32,
}

impl Step {
    /// Empties the step and keeps its memory.
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.runs.clear();
        self.tables.clear();
        self.wanted.clear();
        self.state_writes.clear();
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
        let writes = self.state_writes.len()..self.state_writes.len();
        self.runs.push(Run { rows, position, table, read: None, writes });
        self.wanted.len() - wanted..self.wanted.len()
    }

    /// Starts the run that was just pushed from state slot `read`, and has it write states. `writes` ascend by their
    /// tokens, and two may ask for the same state. A hybrid's run needs `read` unless it is at position 0.
    pub fn set_states(&mut self, read: Option<u32>, writes: &[StateWrite]) {
        let run = self.runs.last_mut().expect("a run is pushed first");
        assert!(writes.is_sorted_by_key(|write| write.tokens), "state writes do not ascend");
        assert!(writes.iter().all(|write| (1..=run.rows.len()).contains(&write.tokens)), "a state is outside its run");
        self.state_writes.truncate(run.writes.start);
        self.state_writes.extend(writes);
        (run.read, run.writes.end) = (read, self.state_writes.len());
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

    /// The state writes of all runs, end to end.
    pub fn state_writes(&self) -> &[StateWrite] {
        &self.state_writes
    }

    /// The rows that want logits, ascending. They are the last rows of their runs.
    pub fn wanted(&self) -> &[usize] {
        &self.wanted
    }

    /// The runs that [`Backend::keep_wanted_rows`](crate::Backend::keep_wanted_rows) leaves: their rows are indexes
    /// into [`wanted`](Self::wanted). No delta layer follows that, so they have no states.
    pub fn wanted_runs(&self) -> impl Iterator<Item = Run> {
        self.runs.iter().filter_map(|run| {
            let [start, end] = [run.rows.start, run.rows.end].map(|row| self.wanted.partition_point(|&at| at < row));
            let position = run.position + run.rows.len() - (end - start);
            (start < end).then(|| Run {
                rows: start..end,
                position,
                table: run.table.clone(),
                read: None,
                writes: 0..0,
            })
        })
    }

    /// The rows that [`Device::replay_state`](crate::Device::replay_state) goes over, as indexes into
    /// [`wanted`](Self::wanted). Panics unless that replay is allowed.
    pub fn replayed_rows(&self, run: usize, write: StateWrite, capacity: &Capacity) -> Range<usize> {
        let run = &self.runs[run];
        let first = self.wanted.binary_search(&run.rows.start).expect("a replayed run wants all its rows");
        assert!((1..=run.rows.len()).contains(&write.tokens), "a state is outside its run");
        assert!((write.slot as usize) < capacity.states, "a state slot does not exist");
        assert!(run.read != Some(write.slot), "a state slot is both read and written");
        first..first + write.tokens
    }

    /// Panics unless the step stays within a backend's memory and writes no slot twice. Kernels index without checks
    /// and write from several threads, so they rely on this.
    pub fn assert_fits(&self, capacity: &Capacity, shape: &Shape) {
        assert!(self.tokens.len() <= capacity.rows && self.wanted.len() <= capacity.wanted_rows, "too many rows");
        assert!(
            self.tokens.iter().all(|&token| (token as usize) < shape.vocabulary),
            "a token is outside the vocabulary"
        );
        assert!(self.tables.iter().all(|&block| (block as usize) < capacity.blocks), "a block does not exist");
        let has_room = |run: &Run| run.position + run.rows.len() <= run.table.len() * capacity.block_size;
        assert!(self.runs.iter().all(has_room), "a run ends past its blocks");
        let mut slots: Vec<_> = self.runs.iter().flat_map(|run| self.slots_written(run, capacity.block_size)).collect();
        slots.sort_unstable_by_key(|slots| slots.start);
        assert!(slots.windows(2).all(|pair| pair[0].end <= pair[1].start), "two rows write one slot");
        self.assert_states_fit(capacity, shape);
    }

    fn assert_states_fit(&self, capacity: &Capacity, shape: &Shape) {
        let has_state = |run: &Run| run.read.is_some() || run.position == 0;
        assert!(shape.delta().is_none() || self.runs.iter().all(has_state), "a run has no state to start from");
        let mut read = self.runs.iter().filter_map(|run| run.read);
        let mut written: Vec<_> = self.state_writes.iter().map(|write| write.slot).collect();
        written.sort_unstable();
        let exists = |slot: u32| (slot as usize) < capacity.states;
        assert!(read.clone().chain(written.last().copied()).all(exists), "a state slot does not exist");
        assert!(written.is_sorted_by(|left, right| left < right), "a state slot is written twice");
        assert!(read.all(|slot| written.binary_search(&slot).is_err()), "a state slot is both read and written");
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
    use crate::{DeltaSpec, HeadOrder, WeightFormat, conformance::Case};

    const CAPACITY: Capacity = Capacity { blocks: 4, block_size: 16, states: 4, rows: 64, wanted_rows: 0 };

    /// Each run is its positions and its blocks, of 16 tokens.
    fn fits(runs: &[(Range<usize>, &[u32])]) -> bool {
        let mut step = Step::default();
        for (positions, blocks) in runs {
            step.push(&vec![0; positions.len()], positions.start, blocks, 0);
        }
        let shape = Case::new(&[WeightFormat::F32], 1, 1, 32, true).shape;
        std::panic::catch_unwind(|| step.assert_fits(&CAPACITY, &shape)).is_ok()
    }

    /// Each run has two tokens at position 5. It is the slot that it reads, and those that it writes at its end.
    fn states_fit(runs: &[(Option<u32>, &[u32])]) -> bool {
        let mut step = Step::default();
        for (block, &(read, slots)) in (0..).zip(runs) {
            step.push(&[0; 2], 5, &[block], 0);
            step.set_states(read, &Vec::from_iter(slots.iter().map(|&slot| StateWrite { tokens: 2, slot })));
        }
        let delta = DeltaSpec { key_heads: 1, value_heads: 1, head_width: 32, value_order: HeadOrder::Tiled };
        let shape = Case::hybrid(&[WeightFormat::F32], delta).shape;
        std::panic::catch_unwind(|| step.assert_fits(&CAPACITY, &shape)).is_ok()
    }

    #[test]
    fn runs_may_share_the_state_they_read_but_none_is_updated_in_place() {
        assert!(states_fit(&[(Some(0), &[3, 1]), (Some(0), &[2]), (Some(0), &[])]));
        assert!(!states_fit(&[(Some(0), &[0])]));
        assert!(!states_fit(&[(Some(0), &[1]), (Some(1), &[2])]));
        assert!(!states_fit(&[(Some(0), &[1]), (Some(0), &[1])]));
        assert!(!states_fit(&[(Some(0), &[4])]) && !states_fit(&[(Some(4), &[0])]));
        assert!(!states_fit(&[(None, &[1])]));
    }

    #[test]
    fn runs_may_share_a_block_but_not_a_slot() {
        assert!(fits(&[(0..20, &[2, 0]), (20..40, &[2, 0, 1]), (16..32, &[2, 3])]));
        assert!(!fits(&[(0..20, &[2, 0]), (19..40, &[2, 0, 1])]));
        assert!(!fits(&[(15..16, &[3]), (0..1, &[0]), (31..33, &[1, 3, 2])]));
        assert!(!fits(&[(0..17, &[1, 1])]));
    }
}
