//! A mixture of experts. A step's rows are grouped by expert, so each chosen expert is read once and no other at all.
//!
//! All the experts together take two parallel operations. In the first, a task has one strip of one batch's gated
//! layer. In the second, a task has some columns of the output, and goes through all batches in order. So each row adds
//! its experts' outputs by ascending index and the shared expert's last, whatever else is in the step.

mod batches;

use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use batches::{BATCH_ROWS, Batch, Batches, Member};
use skipfill_backend::{ExpertSpec, ExpertWeights, Result, Shape};

use crate::{
    Cpu, Matrix,
    linear::{GateScratch, GatedBlock, ZEROS},
    matmul::{Operand, Product, STRIP, StripSums},
    memory::{Arena, Buffer},
    pool::Pool,
    rowwise::Lanes,
    simd::Simd,
};

/// The most strips of the output in a task, whose sums should stay in the L2 cache while the experts pass by.
const MOST_TASK_STRIPS: usize = 8;
/// Each thread gets at least this many tasks of the output, where it has so many strips, to even out their ends.
const TASKS_PER_THREAD: usize = 4;

pub struct Experts {
    pub spec: ExpertSpec,
    /// Strips in a row of the output.
    strips: usize,
    /// The router's output.
    pub scores: Buffer<Lanes>,
    pub batches: Batches,
    /// The routed experts, then the shared one.
    networks: Vec<Network>,
    /// For each thread, one strip of a batch's output.
    outputs: Buffer<StripSums>,
    /// The weighted outputs so far: by task, then row, then strip.
    sums: Buffer<StripSums>,
}

/// The activations of experts that have the same width and formats.
struct Network {
    /// Strips between an expert's two halves.
    strips: usize,
    /// For each thread, the input of the batch that it is working on.
    gathered: Operand,
    /// For each thread, the first slot of that batch.
    gathered_slot: Vec<AtomicUsize>,
    scratch: GateScratch,
    /// A row for each slot.
    hidden: Operand,
}

impl Network {
    fn new(slots: usize, [inputs, width]: [usize; 2], threads: usize, arena: &mut Arena) -> Result<Self> {
        Ok(Self {
            strips: width / STRIP,
            gathered: Operand::new(threads * BATCH_ROWS, inputs, arena)?,
            gathered_slot: (0..threads).map(|_| AtomicUsize::default()).collect(),
            scratch: GateScratch::new(slots, width, threads, arena)?,
            hidden: Operand::new(slots, width, arena)?,
        })
    }

    fn prepare_for(&mut self, [gate, up, down]: &[Matrix; 3], experts: usize) {
        assert_eq!([gate.outputs, up.outputs], [experts * self.strips * STRIP; 2]);
        assert_eq!(down.outputs, experts * gate.inputs);
        self.gathered.prepare_for(&[gate, up]);
        self.gathered_slot.fill_with(|| usize::MAX.into());
        self.hidden.prepare_for(&[down]);
    }
}

/// The gate, up and down projections of each [`Network`].
fn matrices(weights: &ExpertWeights<Cpu>) -> impl Iterator<Item = &[Matrix; 3]> {
    [&weights.routed].into_iter().chain(weights.shared.as_ref().map(|shared| &shared.network))
}

fn matrices_of<'a>(weights: &'a ExpertWeights<Cpu>, batch: &Batch) -> &'a [Matrix; 3] {
    matrices(weights).nth(batch.network).expect("a batch's network has weights")
}

impl Experts {
    pub fn new(shape: &Shape, rows: usize, threads: usize, arena: &mut Arena) -> Result<Option<Self>> {
        let Some(&spec) = shape.experts() else { return Ok(None) };
        let widths = [spec.width].into_iter().chain(spec.shared_width);
        let networks = widths.zip(Batches::most_slots(&spec, rows));
        let networks = networks.map(|(width, slots)| Network::new(slots, [shape.width, width], threads, arena));
        Ok(Some(Self {
            networks: networks.collect::<Result<_>>()?,
            spec,
            strips: shape.width / STRIP,
            scores: arena.buffer(rows * 2 * spec.count.div_ceil(STRIP), "activations")?,
            batches: Batches::new(&spec, rows, arena)?,
            outputs: arena.buffer(threads * BATCH_ROWS, "activations")?,
            sums: arena.buffer(rows * shape.width / STRIP, "activations")?,
        }))
    }

    /// The matrices that read the layer's input.
    pub fn readers(weights: &ExpertWeights<Cpu>) -> [&Matrix; 5] {
        let ([gate, up, _], [shared_gate, shared_up, _]) =
            (&weights.routed, weights.shared.as_ref().map_or(&weights.routed, |shared| &shared.network));
        [&weights.router, gate, up, shared_gate, shared_up]
    }

    pub fn scores_of(&self, row: usize) -> &[f32] {
        let vectors = 2 * self.spec.count.div_ceil(STRIP);
        &self.scores.get(row * vectors, vectors).as_flattened()[..self.spec.count]
    }

    /// Adds the experts' outputs to the `residual`, once each of the `rows` has been [routed](Batches::route).
    pub fn run<S: Simd>(
        &mut self,
        (input, rows): (&Operand, usize),
        weights: &ExpertWeights<Cpu>,
        residual: &mut Buffer<Lanes>,
        pool: &mut Pool,
    ) {
        assert_eq!(matrices(weights).count(), self.networks.len());
        for ((network, matrices), experts) in self.networks.iter_mut().zip(matrices(weights)).zip([self.spec.count, 1])
        {
            network.prepare_for(matrices, experts);
        }
        self.batches.group(rows, |network| self.networks[network].hidden.tile_rows::<S>());
        for (index, network) in self.networks.iter_mut().enumerate() {
            network.scratch.begin(self.batches.of_network(index).len(), network.strips);
        }

        let [routed, shared] = [0, 1].map(|index| self.batches.of_network(index));
        let routed_tasks = routed.len() * self.networks[0].strips;
        let shared_tasks = self.networks.get(1).map_or(0, |network| shared.len() * network.strips);
        pool.for_each(routed_tasks + shared_tasks, |task, thread| match task.checked_sub(routed_tasks) {
            None => self.gate::<S>(input, weights, routed, task, thread),
            Some(task) => self.gate::<S>(input, weights, shared, task, thread),
        });

        let task_strips = (self.strips / (TASKS_PER_THREAD * pool.threads())).clamp(1, MOST_TASK_STRIPS);
        pool.for_each(self.strips.div_ceil(task_strips), |task, thread| {
            let strips = task * task_strips..self.strips.min((task + 1) * task_strips);
            // SAFETY: each task has strips of its own.
            unsafe { self.project_down::<S>(weights, (residual, rows), strips, thread) };
        });
    }

    /// Computes one strip of a batch's gated layer. Tasks are numbered by batch, then strip.
    fn gate<S: Simd>(&self, input: &Operand, weights: &ExpertWeights<Cpu>, all: &[Batch], task: usize, thread: usize) {
        let network = &self.networks[all[0].network];
        let (index, strip) = (task / network.strips, task % network.strips);
        let (batch, first_row) = (&all[index], thread * BATCH_ROWS);
        // A thread takes its tasks in order, so it seldom has to gather again.
        if network.gathered_slot[thread].load(Relaxed) != batch.first_slot {
            network.gathered_slot[thread].store(batch.first_slot, Relaxed);
            for (member, row) in self.batches.members(batch).iter().zip(first_row..) {
                // SAFETY: these rows are this thread's.
                unsafe { network.gathered.copy_row::<S>(row, input, member.row as usize) };
            }
        }
        let [gate, up, _] = matrices_of(weights, batch);
        let next_expert = all.get(index + 1).unwrap_or(batch).expert;
        let block = GatedBlock {
            matrices: [gate, up],
            strips: batch.expert * network.strips..(batch.expert + 1) * network.strips,
            strip_after: next_expert * network.strips,
            input: &network.gathered,
            rows: first_row..first_row + batch.members.len(),
            index,
            output: &network.hidden,
            first_output_row: batch.first_slot,
        };
        // SAFETY: batches have slots of their own, and each strip of one is a single task.
        unsafe { block.compute::<S>(strip, &network.scratch, thread) };
    }

    /// Adds some `strips` of every batch's weighted output to the residual.
    ///
    /// # Safety
    /// No other task may have any of those strips.
    unsafe fn project_down<S: Simd>(
        &self,
        weights: &ExpertWeights<Cpu>,
        (residual, rows): (&Buffer<Lanes>, usize),
        strips: Range<usize>,
        thread: usize,
    ) {
        // SAFETY: the first belongs to these strips, and the second to this thread.
        let (sums, outputs) = unsafe {
            let sums = self.sums.share(strips.start * rows, strips.len() * rows);
            (sums, self.outputs.share(thread * BATCH_ROWS, BATCH_ROWS))
        };
        sums.fill(ZEROS);
        let locate =
            |(batch, strip): (&Batch, usize)| (&matrices_of(weights, batch)[2], batch.expert * self.strips + strip);
        let all = self.batches.all().iter();
        let mut work = all.flat_map(|batch| strips.clone().map(move |strip| (batch, strip))).peekable();
        while let Some((batch, column)) = work.next() {
            let ((matrix, strip), next) = (locate((batch, column)), work.peek().copied().map(locate));
            let product = Product {
                matrix,
                strip,
                input: &self.networks[batch.network].hidden,
                rows: batch.first_slot..batch.first_slot + batch.members.len(),
                inputs: 0..matrix.inputs,
                upcoming: next.map_or(&[], |(matrix, strip)| matrix.strip(strip, &(0..matrix.inputs))),
                streams: false,
                start: Some(&ZEROS),
                output: outputs.as_mut_ptr(),
                stride: 1,
            };
            // SAFETY: `outputs` has room for any batch.
            unsafe { product.compute::<S>() };
            add_weighted::<S>(self.batches.members(batch), outputs, &mut sums[column - strips.start..], strips.len());
        }
        for (row, sums) in sums.chunks_exact(strips.len()).enumerate() {
            // SAFETY: the caller's promise.
            let residual = unsafe { residual.share(2 * (row * self.strips + strips.start), 2 * strips.len()) };
            let pairs = residual.as_flattened_mut().iter_mut().zip(sums.as_flattened().as_flattened());
            pairs.for_each(|(value, sum)| *value += sum);
        }
    }
}

/// Adds each member's output, times its weight, to the sums of its row. Rows lie `stride` apart.
fn add_weighted<S: Simd>(members: &[Member], outputs: &[StripSums], sums: &mut [StripSums], stride: usize) {
    S::compile(
        #[inline(always)]
        move || {
            for (member, output) in members.iter().zip(outputs) {
                for (sum, output) in sums[member.row as usize * stride].iter_mut().zip(output) {
                    *sum = S::lanes(S::mul_add(S::load(output), S::splat(member.weight), S::load(sum)));
                }
            }
        },
    );
}
