//! The linear layers: shares rows and strips out among the threads.

use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::AcqRel},
};

use skipfill_backend::Result;

use crate::{
    matmul::{Matrix, Operand, Product, STRIP, StripSums, TILE_MULTIPLE, WIDE_GROUP},
    memory::{Arena, Buffer},
    pool::Pool,
    rowwise::{self, Lanes},
    simd::{LANES, Simd},
};

/// A thread keeps this much of the input in its L2 cache while the weights pass by.
const ROW_BLOCK_BYTES: usize = 480 << 10;

/// Each slice of the inputs reads and writes the output again, so slices must not be short.
const SHORTEST_INPUT_SLICE: usize = 1024;

/// The most rows in a block.
const MOST_BLOCK_ROWS: usize = 11 * TILE_MULTIPLE;

pub const ZEROS: StripSums = [[0.0; LANES]; 2];

const SECTION_STRIPS: usize = WIDE_GROUP / STRIP;

/// What a gated layer computes on the way to its output.
pub struct GateScratch {
    /// A block for each thread.
    gates: Buffer<StripSums>,
    /// By block, then strip, then row.
    hidden: Buffer<StripSums>,
    /// The strips that are done, by block, then section.
    finished: Vec<AtomicUsize>,
}

impl GateScratch {
    pub fn new(rows: usize, width: usize, threads: usize, arena: &mut Arena) -> Result<Self> {
        Ok(Self {
            gates: arena.buffer(threads * MOST_BLOCK_ROWS, "activations")?,
            hidden: arena.buffer(rows * width / STRIP, "activations")?,
            finished: Vec::with_capacity(rows.div_ceil(TILE_MULTIPLE) * width.div_ceil(WIDE_GROUP)),
        })
    }

    /// Comes before the tasks of a layer with this many `blocks`, and `strips` in each.
    pub fn begin(&mut self, blocks: usize, strips: usize) {
        self.finished.clear();
        self.finished.resize_with(blocks * strips.div_ceil(SECTION_STRIPS), AtomicUsize::default);
    }
}

/// A block of rows on its way through `silu(gate) * up`.
pub struct GatedBlock<'a> {
    /// The gate and the up projection.
    pub matrices: [&'a Matrix; 2],
    /// The layer's strips in both. The matrices of experts hold many layers.
    pub strips: Range<usize>,
    /// The strip that a thread will probably read after the last of those.
    pub strip_after: usize,
    pub input: &'a Operand,
    pub rows: Range<usize>,
    /// Its number among the blocks that share a [`GateScratch`].
    pub index: usize,
    pub output: &'a Operand,
    pub first_output_row: usize,
}

impl GatedBlock<'_> {
    /// Computes one strip, counted from the layer's first.
    ///
    /// # Safety
    /// Only this block may have its rows of the output, and only this task this strip of them.
    pub unsafe fn compute<S: Simd>(&self, strip: usize, scratch: &GateScratch, thread: usize) {
        let ([gate, up], rows, strips) = (self.matrices, self.rows.len(), self.strips.len());
        let hidden_at = |strip: usize| self.first_output_row * strips + strip * rows;
        // SAFETY: the first is this thread's, and the caller vouches for the second.
        let (gates, ups) = unsafe {
            (scratch.gates.share(thread * MOST_BLOCK_ROWS, rows), scratch.hidden.share(hidden_at(strip), rows))
        };
        let (inputs, own) = (&(0..gate.inputs), self.strips.start + strip);
        let next_gate = gate.strip(if strip + 1 < strips { own + 1 } else { self.strip_after }, inputs);
        for (matrix, sums, upcoming) in [(gate, &mut *gates, up.strip(own, inputs)), (up, &mut *ups, next_gate)] {
            let product = Product {
                matrix,
                strip: own,
                input: self.input,
                rows: self.rows.clone(),
                inputs: inputs.clone(),
                upcoming,
                streams: true,
                start: Some(&ZEROS),
                output: sums.as_mut_ptr(),
                stride: 1,
            };
            // SAFETY: `sums` has an entry for each row.
            unsafe { product.compute::<S>() };
        }
        rowwise::gate::<S>(gates.as_flattened(), ups.as_flattened_mut());

        // A section spans several tasks. The one that finishes last writes it, while it is still in the caches.
        let section = strip / SECTION_STRIPS;
        let members = section * SECTION_STRIPS..strips.min((section + 1) * SECTION_STRIPS);
        let finished = &scratch.finished[self.index * strips.div_ceil(SECTION_STRIPS) + section];
        if finished.fetch_add(1, AcqRel) + 1 < members.len() {
            return;
        }
        let hidden = scratch.hidden.get(hidden_at(members.start), members.len() * rows).as_flattened();
        let (output, first_row) = (self.output, self.first_output_row);
        S::compile(
            #[inline(always)]
            move || {
                for at in 0..rows {
                    // SAFETY: only this task got here for this section of these rows.
                    unsafe {
                        output.write::<S>(
                            first_row + at,
                            section..section + 1,
                            #[inline(always)]
                            |strip| rowwise::load_group::<S>(hidden, (strip - members.start) * rows + at),
                        );
                    }
                }
            },
        );
    }
}

/// Matrices that read the same input, with their outputs side by side.
pub struct Linear<'a> {
    pub input: &'a Operand,
    pub rows: usize,
    pub matrices: &'a [&'a Matrix],
}

/// What happens to the rows that a product is written to.
#[derive(Clone, Copy)]
pub enum Write<'a> {
    Add,
    /// With a bias or none for each matrix.
    Replace(&'a [Option<&'a [Lanes]>]),
}

impl Linear<'_> {
    /// Writes the product to `output`, whose rows are as wide as all the matrices' strips.
    pub fn project<S: Simd>(&self, write: Write<'_>, output: &mut Buffer<Lanes>, pool: &mut Pool) {
        let strips: usize = self.matrices.iter().map(|matrix| matrix.strips()).sum();
        let output = &*output;
        for inputs in self.input_slices() {
            self.for_each_strip::<S>(strips, inputs.len(), pool, |(_, rows), column, _| {
                let (matrix, strip) = self.locate(column);
                let (next_matrix, next_strip) = self.locate((column + 1) % strips);
                let start = match write {
                    Write::Replace(biases) if inputs.start == 0 => {
                        Some(biases[matrix].map_or(&ZEROS, |bias| &bias.as_chunks().0[strip]))
                    }
                    _ => None,
                };
                let first_row = output.pointer(2 * rows.start * strips..2 * rows.end * strips).cast::<StripSums>();
                let product = Product {
                    matrix: self.matrices[matrix],
                    strip,
                    input: self.input,
                    rows,
                    inputs: inputs.clone(),
                    upcoming: self.matrices[next_matrix].strip(next_strip, &inputs),
                    streams: true,
                    start,
                    output: first_row.wrapping_add(column),
                    stride: strips,
                };
                // SAFETY: the rows are inside the buffer, and only this task has this strip of them.
                unsafe { product.compute::<S>() };
            });
        }
    }

    /// Long rows are multiplied a slice at a time, so that a block still has many rows for each read of the weights.
    fn input_slices(&self) -> impl Iterator<Item = Range<usize>> {
        let inputs = self.matrices[0].inputs;
        let block_bytes = self.input.row_bytes(inputs) * self.rows.min(MOST_BLOCK_ROWS);
        let count = block_bytes.div_ceil(ROW_BLOCK_BYTES).clamp(1, inputs.div_ceil(SHORTEST_INPUT_SLICE));
        let edge = move |index: usize| (inputs.div_ceil(WIDE_GROUP) * index / count * WIDE_GROUP).min(inputs);
        (0..count).map(move |index| edge(index)..edge(index + 1))
    }

    /// Writes `silu(gate) * up` to `output`, those being the two matrices.
    pub fn gate<S: Simd>(&self, output: &mut Operand, scratch: &mut GateScratch, pool: &mut Pool) {
        let &[gate, up] = self.matrices else { panic!("a gated layer has two matrices") };
        assert!(gate.outputs == up.outputs && gate.outputs.is_multiple_of(STRIP));
        let (input, strips) = (self.input, gate.strips());
        scratch.begin(self.rows.div_ceil(TILE_MULTIPLE), strips);
        let (output, scratch) = (&*output, &*scratch);
        self.for_each_strip::<S>(strips, gate.inputs, pool, |(index, rows), strip, thread| {
            let (matrices, first_output_row) = ([gate, up], rows.start);
            let block = GatedBlock {
                matrices,
                strips: 0..strips,
                strip_after: 0,
                input,
                rows,
                index,
                output,
                first_output_row,
            };
            // SAFETY: blocks have rows of their own, and each strip of one is a single task.
            unsafe { block.compute::<S>(strip, scratch, thread) };
        });
    }

    /// The matrix and the strip in it for a column of strips.
    fn locate(&self, mut column: usize) -> (usize, usize) {
        let mut part = 0;
        while column >= self.matrices[part].strips() {
            column -= self.matrices[part].strips();
            part += 1;
        }
        (part, column)
    }

    /// Calls `task` with a block's index and rows, a strip and the thread.
    fn for_each_strip<S: Simd>(
        &self,
        strips: usize,
        inputs: usize,
        pool: &mut Pool,
        task: impl Fn((usize, Range<usize>), usize, usize) + Sync,
    ) {
        let tile_rows = self.input.tile_rows::<S>();
        let tiles = self.rows.div_ceil(tile_rows);
        let most_rows = (ROW_BLOCK_BYTES / self.input.row_bytes(inputs)).clamp(TILE_MULTIPLE, MOST_BLOCK_ROWS);
        let blocks = tiles.div_ceil(most_rows / tile_rows);
        pool.for_each(blocks * strips, |index, thread| {
            let (block, edge) = (index / strips, |block: usize| (tiles * block / blocks * tile_rows).min(self.rows));
            task((block, edge(block)..edge(block + 1)), index % strips, thread);
        });
    }
}
