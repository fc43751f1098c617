//! Activations in the forms that a matmul reads.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use skipfill_backend::Result;

use super::{
    GROUP, Group, Layout, Matrix, STEPS, TILE_MULTIPLE,
    grouped::{
        input::{BATCH, QuantizedGroup, quantize},
        is_coarse,
    },
    rotation::{Rounded, WIDE_GROUP, rotate_and_round, wide_groups},
    widen_group,
};
use crate::{
    memory::{Arena, Buffer},
    rowwise::Lanes,
    simd::{LANES, Simd},
};

/// 32 values of 8 bits. A step is the four that one dot-product instruction takes in each lane.
pub type Steps = [i32; STEPS];

/// The scale and the zero-point correction of a wide group's integers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RotatedGroup {
    pub scale: f32,
    /// -128 times the sum of the integers.
    pub correction: i32,
}

#[derive(Clone, Copy)]
pub struct RotatedTile<'a> {
    pub steps: &'a [Steps],
    pub groups: &'a [RotatedGroup],
}

pub type FloatGroup = [Lanes; 2];

/// Rows of activations, in a form for each [`Layout`] that reads them.
pub struct Operand {
    floats: Tiled<FloatGroup>,
    rotated_steps: Tiled<Steps>,
    rotated_groups: Tiled<RotatedGroup>,
    quantized: Tiled<QuantizedGroup>,
    /// By layout.
    wanted: [bool; 3],
    /// Whether quantized groups get powers of two as scales.
    coarse: bool,
}

impl Operand {
    pub fn new(rows: usize, width: usize, arena: &mut Arena) -> Result<Self> {
        let groups = width / GROUP;
        Ok(Self {
            floats: Tiled::new(rows, groups, arena)?,
            rotated_steps: Tiled::new(rows, groups, arena)?,
            rotated_groups: Tiled::new(rows, wide_groups(width).count(), arena)?,
            quantized: Tiled::new(rows, groups, arena)?,
            wanted: [false; 3],
            coarse: false,
        })
    }

    /// Makes later writes produce the forms that these matrices read.
    pub fn prepare_for(&mut self, matrices: &[&Matrix]) {
        self.wanted = [false; 3];
        self.coarse = matrices.iter().any(|matrix| is_coarse(matrix.format));
        for matrix in matrices {
            assert_eq!(matrix.inputs, self.floats.columns * GROUP, "a matrix has the wrong width");
            self.wanted[matrix.layout as usize] = true;
        }
    }

    fn wants(&self, layout: Layout) -> bool {
        self.wanted[layout as usize]
    }

    /// The fewest rows that are whole tiles in every wanted form.
    pub fn tile_rows<S: Simd>(&self) -> usize {
        match (self.wants(Layout::Rotated), self.wants(Layout::Grouped) || self.wants(Layout::Floats)) {
            (true, true) => TILE_MULTIPLE,
            (true, false) => S::ROTATED_ROWS,
            (false, _) => S::MATMUL_ROWS,
        }
    }

    /// The bytes that a row of this many `inputs` takes in the largest wanted form.
    pub fn row_bytes(&self, inputs: usize) -> usize {
        let group_bytes = match (self.wants(Layout::Floats), self.wants(Layout::Grouped)) {
            (true, _) => size_of::<FloatGroup>(),
            (_, true) => size_of::<QuantizedGroup>(),
            _ => size_of::<Steps>(),
        };
        inputs / GROUP * group_bytes
    }

    /// Writes some of a row's *sections*: [`WIDE_GROUP`] values each, or all that are left. `input` gives the group
    /// at an index in the row.
    ///
    /// # Safety
    /// No other task may use those sections of that row.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&self, row: usize, sections: Range<usize>, input: impl Fn(usize) -> Group<S>) {
        let columns = sections.start * WIDE_GROUP / GROUP..self.floats.columns.min(sections.end * WIDE_GROUP / GROUP);
        // SAFETY: the caller's promise.
        unsafe {
            if self.wants(Layout::Floats) {
                for column in columns.clone() {
                    let [first, second] = input(column);
                    self.floats.set(S::MATMUL_ROWS, row, column, [S::lanes(first), S::lanes(second)]);
                }
            }
            if self.wants(Layout::Grouped) {
                for first in columns.clone().step_by(BATCH) {
                    let (count, mut values) = (BATCH.min(columns.end - first), [[S::splat(0.0); 2]; BATCH]);
                    for (at, values) in values.iter_mut().enumerate() {
                        if at < count {
                            *values = input(first + at);
                        }
                    }
                    let pointers = self.quantized.pointers(S::MATMUL_ROWS, row, first..first + count);
                    quantize::<S>(
                        values,
                        self.coarse,
                        std::array::from_fn(|at| (at < count).then(|| &mut *pointers(at))),
                    );
                }
            }
            if self.wants(Layout::Rotated) {
                for (index, group) in (sections.start..).zip(wide_groups(columns.len() * GROUP)) {
                    let first = columns.start + group.start / GROUP;
                    let pointers =
                        self.rotated_steps.pointers(S::ROTATED_ROWS, row, first..first + group.len() / GROUP);
                    let Rounded { scale, sum } = rotate_and_round::<S, 32>(
                        group.len() / LANES,
                        #[inline(always)]
                        |at| input(first + at),
                        #[inline(always)]
                        |at, steps| *pointers(at) = steps,
                    );
                    self.rotated_groups.set(
                        S::ROTATED_ROWS,
                        row,
                        index,
                        RotatedGroup { scale, correction: -128 * sum },
                    );
                }
            }
        }
    }

    /// Writes a whole row.
    ///
    /// # Safety
    /// No other task may use it.
    #[inline(always)]
    pub unsafe fn write_row<S: Simd>(&self, row: usize, input: impl Fn(usize) -> Group<S>) {
        // SAFETY: the caller's promise.
        unsafe { self.write::<S>(row, 0..self.rotated_groups.columns, input) };
    }

    /// Copies a row of `source`, which must have every form that this operand wants.
    ///
    /// # Safety
    /// No other task may use this operand's row.
    pub unsafe fn copy_row<S: Simd>(&self, row: usize, source: &Self, source_row: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.wants(Layout::Floats) {
                self.floats.copy_row(S::MATMUL_ROWS, row, &source.floats, source_row);
            }
            if self.wants(Layout::Grouped) {
                self.quantized.copy_row(S::MATMUL_ROWS, row, &source.quantized, source_row);
            }
            if self.wants(Layout::Rotated) {
                self.rotated_steps.copy_row(S::ROTATED_ROWS, row, &source.rotated_steps, source_row);
                self.rotated_groups.copy_row(S::ROTATED_ROWS, row, &source.rotated_groups, source_row);
            }
        }
    }

    /// What a group of a row stands for, once it is rounded for grouped weights.
    #[inline(always)]
    pub fn rounded<S: Simd>(&self, row: usize, column: usize) -> Group<S> {
        let tile = self.quantized.tile(S::MATMUL_ROWS, row - row % S::MATMUL_ROWS, column..column + 1);
        let QuantizedGroup { steps, scale, .. } = tile[row % S::MATMUL_ROWS];
        widen_group::<S>(bytemuck::cast_ref(&steps), S::splat(scale))
    }

    /// Some `inputs` of the tile that starts at `row`.
    #[inline(always)]
    pub fn quantized_tile<S: Simd>(&self, row: usize, inputs: &Range<usize>) -> &[QuantizedGroup] {
        self.quantized.tile(S::MATMUL_ROWS, row, inputs.start / GROUP..inputs.end / GROUP)
    }

    #[inline(always)]
    pub fn rotated_tile<S: Simd>(&self, row: usize, inputs: &Range<usize>) -> RotatedTile<'_> {
        RotatedTile {
            steps: self.rotated_steps.tile(S::ROTATED_ROWS, row, inputs.start / GROUP..inputs.end / GROUP),
            groups: self.rotated_groups.tile(
                S::ROTATED_ROWS,
                row,
                inputs.start / WIDE_GROUP..self.rotated_groups.columns,
            ),
        }
    }

    #[inline(always)]
    pub fn float_tile<S: Simd>(&self, row: usize, inputs: &Range<usize>) -> &[FloatGroup] {
        self.floats.tile(S::MATMUL_ROWS, row, inputs.start / GROUP..inputs.end / GROUP)
    }
}

/// A table in which a tile's rows lie side by side within each column, so that the tile reads one stream.
struct Tiled<T> {
    items: Buffer<T>,
    columns: usize,
}

impl<T: Pod> Tiled<T> {
    fn new(rows: usize, columns: usize, arena: &mut Arena) -> Result<Self> {
        Ok(Self { items: arena.buffer(rows.next_multiple_of(TILE_MULTIPLE) * columns, "activations")?, columns })
    }

    /// # Safety
    /// No other task may use the item.
    #[inline(always)]
    unsafe fn set(&self, tile_rows: usize, row: usize, column: usize, item: T) {
        // SAFETY: the caller's promise.
        unsafe { *self.pointers(tile_rows, row, column..column + 1)(0) = item };
    }

    /// # Safety
    /// No other task may use this table's row.
    #[inline(always)]
    unsafe fn copy_row(&self, tile_rows: usize, row: usize, source: &Self, source_row: usize) {
        assert_eq!(self.columns, source.columns);
        let (to, from) =
            (self.pointers(tile_rows, row, 0..self.columns), source.pointers(tile_rows, source_row, 0..self.columns));
        // SAFETY: both rows are inside their tables, and the caller vouches for the rest.
        (0..self.columns).for_each(|column| unsafe { *to(column) = *from(column) });
    }

    /// Where a row has each of `columns`, counted from the first. There is one bounds check for them all.
    #[inline(always)]
    fn pointers(&self, tile_rows: usize, row: usize, columns: Range<usize>) -> impl Fn(usize) -> *mut T {
        let start = (row / tile_rows * self.columns + columns.start) * tile_rows;
        let first = self.items.pointer(start..start + columns.len() * tile_rows).wrapping_add(row % tile_rows);
        move |at| first.wrapping_add(at * tile_rows)
    }

    #[inline(always)]
    fn tile(&self, tile_rows: usize, first_row: usize, columns: Range<usize>) -> &[T] {
        self.items.get(first_row * self.columns + columns.start * tile_rows, tile_rows * columns.len())
    }
}
