//! A step as the kernels read it: one buffer, uploaded once.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use skipfill_backend::{Capacity, Run, Shape, StateWrite, Step};

use crate::arguments::{self, DeltaRow, DeltaRun, SplitRow, Task};

const SPAN: usize = 64;
const TASK_QUERIES: usize = 64;
const UNSPLIT: u32 = u32::MAX;
/// Runs of up to this many rows have too few queries to fill a GPU, so they are split: each span gets a thread block.
const LONGEST_SPLIT_RUN: usize = 32;
/// The most memory for split runs' partial results. Runs that find it full are not split, which changes no bit.
const MOST_PARTIAL_BYTES: usize = 128 << 20;

/// No state slot, or no row.
const NONE: u32 = u32::MAX;
/// The list of state writes is padded to a multiple of this, so that a snapshot does not move the sections after it.
const WRITES_MULTIPLE: usize = 64;

/// The bytes in a partial result: one row's attention over one span.
pub fn partial_bytes(shape: &Shape) -> usize {
    shape.attention().heads * (shape.attention().head_width + 2) * size_of::<f32>()
}

/// How many partial results there is room for.
pub fn partials(shape: &Shape, capacity: &Capacity) -> usize {
    let spans = (capacity.blocks * capacity.block_size).div_ceil(SPAN);
    (spans * capacity.rows.min(LONGEST_SPLIT_RUN)).min(MOST_PARTIAL_BYTES / partial_bytes(shape))
}

/// A part of the buffer.
#[derive(Clone, Copy, Default)]
pub struct Section {
    pub offset: u64,
    pub count: usize,
}

/// One layer's attention.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub tasks: Section,
    pub split_rows: Section,
}

/// One delta layer's convolution and recurrence.
#[derive(Clone, Copy, Default)]
pub struct DeltaWork {
    pub runs: Section,
    pub writes: Section,
    pub rows: Section,
}

/// While a batch decodes, no section moves and few counts change. So the launches stay the same, and one CUDA graph
/// serves many steps.
#[derive(Default)]
pub struct Plan {
    pub bytes: Vec<u8>,
    pub tokens: Section,
    pub slots: Section,
    pub turns: Section,
    pub wanted: Section,
    pub delta_work: DeltaWork,
    pub work: Work,
    pub wanted_work: Work,
    pub tables: Section,
}

impl Plan {
    pub fn new(step: &Step, shape: &Shape, capacity: &Capacity) -> Self {
        let (rows, block_size, rope_width) = (step.tokens().len(), capacity.block_size, shape.attention().rope_width());
        let (mut slots, mut turns) = (Vec::with_capacity(rows), vec![0.0; rows * rope_width]);
        for run in step.runs() {
            for (row, position) in run.rows.clone().zip(run.position..) {
                let block = step.tables()[run.table.start + position / block_size] as usize;
                slots.push((block * block_size + position % block_size) as u32);
                shape.attention().rope_cos_sin(position, &mut turns[row * rope_width..][..rope_width]);
            }
        }
        let mut plan = Self::default();
        plan.tokens = plan.add(step.tokens());
        plan.slots = plan.add(&slots);
        plan.turns = plan.add(&turns);
        plan.wanted = plan.add(&step.wanted().iter().map(|&row| row as u32).collect::<Vec<_>>());
        if shape.delta().is_some() {
            // Only a run that wants all its rows can be replayed.
            let runs = step.runs().iter().map(|run| (run, step.wanted().binary_search(&run.rows.start).ok()));
            plan.delta_work = plan.add_delta_work(runs, step.state_writes());
        }
        let room = partials(shape, capacity);
        plan.work = plan.add_work(step.runs().iter().map(|run| (run.clone(), run.rows.start)), shape, room);
        plan.wanted_work = plan.work;
        if step.wanted().len() < rows {
            let runs = step.wanted_runs().map(|run| (run.clone(), step.wanted()[run.rows.start]));
            plan.wanted_work = plan.add_work(runs, shape, room);
        }
        plan.tables = plan.add(step.tables());
        plan
    }

    /// One run over these rows of the replay's inputs, from state slot `read` to `write`.
    pub fn replay(rows: Range<usize>, read: Option<u32>, write: StateWrite) -> Self {
        let (mut plan, run) = (Self::default(), Run { rows, position: 0, table: 0..0, read, writes: 0..1 });
        plan.delta_work = plan.add_delta_work([(&run, None)].into_iter(), &[write]);
        plan
    }

    fn add(&mut self, values: &[impl Pod]) -> Section {
        let offset = self.bytes.len() as u64;
        self.bytes.extend_from_slice(cast_slice(values));
        Section { offset, count: values.len() }
    }

    /// Each run comes with the row from which its projections are kept for a replay, if they are.
    fn add_delta_work<'a>(
        &mut self,
        runs: impl Iterator<Item = (&'a Run, Option<usize>)>,
        writes: &[StateWrite],
    ) -> DeltaWork {
        let (mut delta_runs, mut rows) = (Vec::new(), Vec::new());
        for (run, first_replay_row) in runs {
            let (read, own_writes) = (run.read.unwrap_or(NONE), &writes[run.writes.clone()]);
            let first_write_after =
                |tokens| (run.writes.start + own_writes.partition_point(|write| write.tokens <= tokens)) as u32;
            delta_runs.push(DeltaRun {
                first_row: rows.len() as u32,
                rows: run.rows.len() as u32,
                read,
                first_write: run.writes.start as u32,
                end_write: run.writes.end as u32,
            });
            rows.extend(run.rows.clone().enumerate().map(|(earlier, source)| DeltaRow {
                source: source as u32,
                earlier: earlier as u32,
                read,
                first_write: first_write_after(earlier),
                end_write: first_write_after(earlier + 1),
                replay_row: first_replay_row.map_or(NONE, |first| (first + earlier) as u32),
            }));
        }
        let mirror = |write: &StateWrite| arguments::StateWrite { tokens: write.tokens as u32, slot: write.slot };
        let mut writes: Vec<_> = writes.iter().map(mirror).collect();
        writes.resize(writes.len().max(1).next_multiple_of(WRITES_MULTIPLE), Default::default());
        DeltaWork { runs: self.add(&delta_runs), writes: self.add(&writes), rows: self.add(&rows) }
    }

    /// Adds attention's tasks. Each run comes with the row where its queries start; `Run::rows` are its output rows.
    fn add_work(&mut self, runs: impl Iterator<Item = (Run, usize)>, shape: &Shape, room: usize) -> Work {
        let (mut tasks, mut split_rows, mut partial) = (Vec::new(), Vec::new(), 0);
        for (run, query_row) in runs {
            let spans_of = |row: usize| (run.position + row) / SPAN + 1;
            let (rows, queries) = (run.rows.len(), run.rows.len() * shape.attention().group_size());
            let partials_in_row = spans_of(rows - 1);
            let split = rows <= LONGEST_SPLIT_RUN && partial + rows * partials_in_row <= room;
            // Later queries see more spans, so they start first.
            for first_query in (0..queries).step_by(TASK_QUERIES).rev() {
                let queries = TASK_QUERIES.min(queries - first_query);
                let spans = spans_of((first_query + queries - 1) / shape.attention().group_size()) as u32;
                let task = Task {
                    query_row: query_row as u32,
                    output_row: run.rows.start as u32,
                    position: run.position as u32,
                    table: run.table.start as u32,
                    first_query: first_query as u32,
                    queries: queries as u32,
                    first_span: 0,
                    end_span: spans,
                    partial: if split { partial as u32 } else { UNSPLIT },
                    partials_in_row: partials_in_row as u32,
                };
                match split {
                    true => tasks.extend((0..spans).map(|span| Task { first_span: span, end_span: span + 1, ..task })),
                    false => tasks.push(task),
                }
            }
            if split {
                split_rows.extend((0..rows).map(|row| SplitRow {
                    query_row: (query_row + row) as u32,
                    output_row: (run.rows.start + row) as u32,
                    partial: (partial + row * partials_in_row) as u32,
                    spans: spans_of(row) as u32,
                }));
                partial += rows * partials_in_row;
            }
        }
        // Empty tasks end at once. With them the grid changes only when the context doubles.
        if !tasks.is_empty() {
            tasks.resize(tasks.len().next_power_of_two(), Task::default());
        }
        Work { tasks: self.add(&tasks), split_rows: self.add(&split_rows) }
    }
}
