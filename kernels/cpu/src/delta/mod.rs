//! Gated DeltaNet between its two projections. Each value head of each run is one task.
//!
//! A row of projections has the convolution's channels, the alphas and the betas (each padded to whole strips), and
//! last the output gates, which the tasks replace with the layer's output.
//!
//! Nothing here looks for values that are not finite. One in the window or in a matrix reaches the token's output, and
//! so its keys in the attention layer that follows, where the row is reported.

mod head;
mod recurrence;
mod states;

use head::{CHUNK, HeadTask};
use recurrence::HeadToken;
use skipfill_backend::{Capacity, DeltaSpec, DeltaWeights, Result, Shape, StateWrite, Step};
pub use states::States;

use crate::{
    Cpu, Vector,
    matmul::STRIP,
    memory::{Arena, Buffer},
    pool::Pool,
    rowwise::Lanes,
    simd::{LANES, Simd},
};

pub struct DeltaNet {
    pub spec: DeltaSpec,
    pub states: States,
    norm_epsilon: f32,
    /// For each layer that has run. A replay is given no weights.
    constants: Vec<Option<Constants>>,
    /// The projections of the runs that may be replayed, without their output gates: by wanted row, then layer.
    replayable: Buffer<Lanes>,
    /// Scratch for each thread: a chunk of tokens, and a head's matrix.
    chunks: Buffer<HeadToken>,
    matrices: Buffer<Lanes>,
}

/// The weights that a layer's state depends on, besides its projections.
#[derive(Clone)]
struct Constants {
    taps: Vector,
    alpha_biases: Vector,
    decay_rates: Vector,
}

/// Evenly spaced rows of a buffer.
#[derive(Clone, Copy)]
struct Rows<'a> {
    buffer: &'a Buffer<Lanes>,
    start: usize,
    stride: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn get(&self, row: usize, offset: usize, len: usize) -> &'a [Lanes] {
        self.buffer.get(self.start + row * self.stride + offset, len)
    }

    /// # Safety
    /// Nothing else may use these vectors while the slice lives.
    #[inline(always)]
    unsafe fn share(&self, row: usize, offset: usize, len: usize) -> &'a mut [Lanes] {
        // SAFETY: the caller's promise.
        unsafe { self.buffer.share(self.start + row * self.stride + offset, len) }
    }

    /// For prefetching: the row need not exist.
    #[inline(always)]
    fn address(&self, row: usize) -> *const Lanes {
        self.buffer.pointer(0..0).wrapping_add(self.start + row * self.stride)
    }
}

/// Where a row has its alphas and its betas, in vectors.
#[inline(always)]
fn gate_starts(spec: &DeltaSpec) -> [usize; 2] {
    [spec.channels() / LANES, (spec.channels() + spec.value_heads.next_multiple_of(STRIP)) / LANES]
}

/// The vectors of a row that the state depends on. The output gates, and then the outputs, start there.
#[inline(always)]
pub fn replayed_vectors(spec: &DeltaSpec) -> usize {
    gate_starts(spec)[1] + spec.value_heads.next_multiple_of(STRIP) / LANES
}

/// The vectors in a row of projections.
pub fn row_vectors(spec: &DeltaSpec) -> usize {
    replayed_vectors(spec) + spec.value_width() / LANES
}

fn matrix_vectors(spec: &DeltaSpec) -> usize {
    spec.head_width * spec.head_width / LANES
}

impl DeltaNet {
    /// `None` for a model without delta layers.
    pub fn new(shape: &Shape, capacity: &Capacity, threads: usize, arena: &mut Arena) -> Result<Option<Self>> {
        let Some(&spec) = shape.delta() else { return Ok(None) };
        let (layers, purpose) = (shape.delta_layers(), "activations");
        Ok(Some(Self {
            spec,
            states: States::new(shape, capacity.states)?,
            norm_epsilon: shape.norm_epsilon,
            constants: vec![None; layers],
            replayable: arena.buffer(capacity.wanted_rows * layers * replayed_vectors(&spec), purpose)?,
            chunks: arena.buffer(threads * CHUNK, purpose)?,
            matrices: arena.buffer(threads * matrix_vectors(&spec), purpose)?,
        }))
    }

    /// Runs one layer on the step's `projections`, which must have passed [`Step::assert_fits`].
    pub fn run<S: Simd>(
        &mut self,
        step: &Step,
        layer: usize,
        weights: &DeltaWeights<Cpu>,
        projections: &mut Buffer<Lanes>,
        pool: &mut Pool,
    ) {
        let (taps, alpha_biases, decay_rates) =
            (weights.taps.clone(), weights.alpha_biases.clone(), weights.decay_rates.clone());
        self.constants[layer] = Some(Constants { taps, alpha_biases, decay_rates });
        let (this, heads, stride) = (&*self, self.spec.value_heads, row_vectors(&self.spec));
        pool.for_each(step.runs().len() * heads, |task, thread| {
            let (run, head) = (&step.runs()[task / heads], task % heads);
            let rows = Rows { buffer: projections, start: run.rows.start * stride, stride };
            let writes = &step.state_writes()[run.writes.clone()];
            let task = this.task(layer, head, rows, run.rows.len(), run.read, writes);
            let task = HeadTask { output_norm: Some((&weights.head_norm.0, this.norm_epsilon)), ..task };
            // SAFETY: each head of each run is one task's, and a step writes no slot twice.
            unsafe { this.run_task::<S>(&task, thread) };
            if let Ok(first_wanted) = step.wanted().binary_search(&run.rows.start) {
                let (kept, len) = (this.replayable_rows(first_wanted, layer), replayed_vectors(&this.spec));
                for row in (head..run.rows.len()).step_by(heads) {
                    // SAFETY: the run's heads take its rows in turn.
                    unsafe { kept.share(row, 0, len) }.copy_from_slice(rows.get(row, 0, len));
                }
            }
        });
    }

    /// Runs the recurrence of all layers again, from slot `read` over the wanted rows from `first_wanted` on.
    pub fn replay<S: Simd>(&mut self, first_wanted: usize, read: Option<u32>, write: StateWrite, pool: &mut Pool) {
        let (this, heads, writes) = (&*self, self.spec.value_heads, &[write]);
        pool.for_each(self.constants.len() * heads, |task, thread| {
            let (layer, head) = (task / heads, task % heads);
            let task = this.task(layer, head, this.replayable_rows(first_wanted, layer), write.tokens, read, writes);
            // SAFETY: each head of each layer is one task's.
            unsafe { this.run_task::<S>(&task, thread) };
        });
    }

    fn replayable_rows(&self, first_wanted: usize, layer: usize) -> Rows<'_> {
        let (layers, len) = (self.constants.len(), replayed_vectors(&self.spec));
        Rows { buffer: &self.replayable, start: (first_wanted * layers + layer) * len, stride: layers * len }
    }

    fn task<'a>(
        &'a self,
        layer: usize,
        head: usize,
        rows: Rows<'a>,
        tokens: usize,
        read: Option<u32>,
        writes: &'a [StateWrite],
    ) -> HeadTask<'a> {
        let (spec, states) = (&self.spec, &self.states);
        let constants = self.constants[layer].as_ref().expect("only a finished step is replayed");
        HeadTask { spec, constants, states, layer, head, rows, tokens, read, writes, output_norm: None }
    }

    /// # Safety
    /// As for [`HeadTask::run`], and `thread` must be the caller's.
    unsafe fn run_task<S: Simd>(&self, task: &HeadTask<'_>, thread: usize) {
        let len = matrix_vectors(&self.spec);
        // SAFETY: the caller's promise.
        unsafe { task.run::<S>(self.chunks.share(thread * CHUNK, CHUNK), self.matrices.share(thread * len, len)) };
    }
}
