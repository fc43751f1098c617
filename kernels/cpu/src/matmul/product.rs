//! Takes a strip through its rows tile by tile, and prefetches the next strip meanwhile.

use std::{mem::MaybeUninit, ops::Range};

use skipfill_backend::WeightFormat;

use super::{
    GROUP, Layout, Matrix, Operand, StripSums, Sums, TILE_MULTIPLE, floats,
    grouped::{paired, tile},
    rotated, with_format,
};
use crate::{
    memory::CACHE_LINE,
    simd::{Simd, prefetch, with_tile_size},
};

/// A strip that is read only once is prefetched this many bytes ahead, on into the strip that follows it in memory.
/// A whole strip ahead would not stay in the nearest cache.
const STREAM_DISTANCE: usize = 8 << 10;

/// Some rows of an operand times one strip.
pub struct Product<'a> {
    pub matrix: &'a Matrix,
    pub strip: usize,
    pub input: &'a Operand,
    /// Starts on a tile.
    pub rows: Range<usize>,
    /// The part of each row that is multiplied. It starts on a wide group.
    pub inputs: Range<usize>,
    /// The weights that this thread will probably read next.
    pub upcoming: &'a [u8],
    /// Whether a strip that is read once is prefetched as part of a stream through its matrix. If not, `upcoming` is.
    pub streams: bool,
    /// What the sums start from. Without it, they add to the output.
    pub start: Option<&'a StripSums>,
    /// The sums of the first row. Those of the next are `stride` further on.
    pub output: *mut StripSums,
    pub stride: usize,
}

impl Product<'_> {
    /// # Safety
    /// The output must be valid for all the rows, and no other task may use it.
    pub unsafe fn compute<S: Simd>(&self) {
        const { assert!(TILE_MULTIPLE.is_multiple_of(S::ROTATED_ROWS)) };
        const { assert!(TILE_MULTIPLE.is_multiple_of(S::MATMUL_ROWS)) };
        let Matrix { layout, format, .. } = *self.matrix;
        let inputs = &self.inputs;
        let (strip, input, groups) = (self.matrix.strip(self.strip, inputs), self.input, inputs.len() / GROUP);
        let tile_rows = if layout == Layout::Rotated { S::ROTATED_ROWS } else { S::MATMUL_ROWS };
        let is_one_pass = self.rows.len() <= tile_rows && S::MATMUL_VECTORS == 2;
        let (bytes, distance) = if is_one_pass && self.streams { (strip, STREAM_DISTANCE) } else { (self.upcoming, 0) };
        let mut lookahead = Lookahead::new(bytes, distance, self.rows.len() * groups * (2 / S::MATMUL_VECTORS));
        // Calls a layout's `$add` for each tile.
        macro_rules! tiles {
            ($most_rows:expr, $start:expr, $add:path, $weights:expr, $row:ident => $inputs:expr) => {{
                // Whole tiles, then what is left.
                let edge = self.rows.end - self.rows.len() % $most_rows;
                for rows in [self.rows.start..edge, edge..self.rows.end].into_iter().filter(|rows| !rows.is_empty()) {
                    with_tile_size!(rows.len().min($most_rows), $most_rows, ROWS => {
                        // SAFETY: the caller's promise.
                        unsafe {
                            self.compute_tiles::<S, ROWS>(
                                $start,
                                rows,
                                &mut lookahead,
                                #[inline(always)]
                                move |sums, $row, vector, ahead| $add(sums, $weights, vector, $inputs, ahead),
                            )
                        }
                    })
                }
            }};
        }
        match layout {
            Layout::Floats => with_format!(format, FORMAT => {
                tiles!(S::MATMUL_ROWS, self.start, floats::add::<S, FORMAT, _>, strip, row => {
                    input.float_tile::<S>(row, inputs)
                })
            }, F32 F16 BF16),
            Layout::Rotated => {
                tiles!(S::ROTATED_ROWS, self.start, rotated::add::<S, _>, strip, row => {
                    input.rotated_tile::<S>(row, inputs)
                })
            }
            Layout::Grouped if paired::suits::<S>(format, self.rows.len()) => with_format!(format, FORMAT => {
                let mut room = [const { MaybeUninit::uninit() }; 2 * paired::MOST_GROUPS];
                let parts = groups.div_ceil(paired::MOST_GROUPS);
                for part in 0..parts {
                    let (first, start) = (groups * part / parts, self.start.filter(|_| part == 0));
                    let weights = paired::unpack::<S, FORMAT>(strip, first..groups * (part + 1) / parts, &mut room);
                    tiles!(S::MATMUL_ROWS, start, paired::add::<S, FORMAT, _>, weights, row => {
                        &input.quantized_tile::<S>(row, inputs)[first * S::MATMUL_ROWS..]
                    })
                }
            }, Q4_0 Q5_0 Q4_K),
            Layout::Grouped => with_format!(format, FORMAT => {
                tiles!(S::MATMUL_ROWS, self.start, tile::add::<S, FORMAT, _>, strip, row => {
                    input.quantized_tile::<S>(row, inputs)
                })
            }),
        }
    }

    /// Keeps each tile's sums in registers while `add` adds the products for its first row and vector to them.
    unsafe fn compute_tiles<S: Simd, const ROWS: usize>(
        &self,
        start: Option<&StripSums>,
        rows: Range<usize>,
        lookahead: &mut Lookahead,
        add: impl Fn(&mut Sums<S, ROWS>, usize, usize, &mut Lookahead),
    ) {
        let (first_output, stride) =
            (self.output.wrapping_add((rows.start - self.rows.start) * self.stride), self.stride);
        S::compile(
            #[inline(always)]
            move || {
                let mut ahead = lookahead.for_tile(ROWS);
                for tile in 0..rows.len() / ROWS {
                    let output = first_output.wrapping_add(tile * ROWS * stride);
                    // Rows of the output lie too far apart for the processor to see the next tile's coming.
                    for row in ROWS..2 * ROWS {
                        let next = output.wrapping_add(row * stride).cast::<u8>();
                        prefetch(next);
                        prefetch(next.wrapping_add(CACHE_LINE));
                    }
                    for first_vector in (0..2).step_by(S::MATMUL_VECTORS) {
                        let mut sums = [[S::splat(0.0); 2]; ROWS];
                        for (row, sums) in sums.iter_mut().enumerate() {
                            // SAFETY: the promise of `compute`'s caller.
                            let start = start.unwrap_or_else(|| unsafe { &*output.add(row * stride) });
                            for vector in 0..S::MATMUL_VECTORS {
                                sums[vector] = S::load(&start[first_vector + vector]);
                            }
                        }
                        add(&mut sums, rows.start + tile * ROWS, first_vector, &mut ahead);
                        for (row, sums) in sums.iter().enumerate() {
                            for (vector, &sum) in sums[..S::MATMUL_VECTORS].iter().enumerate() {
                                // SAFETY: the promise of `compute`'s caller.
                                unsafe { (*output.add(row * stride))[first_vector + vector] = S::lanes(sum) };
                            }
                        }
                    }
                }
                *lookahead = ahead;
            },
        );
    }
}

/// Prefetches weights in step with the work on a strip, so that memory never stands idle.
#[derive(Clone, Copy)]
pub struct Lookahead {
    next: *const u8,
    end: *const u8,
    /// For each row and group.
    lines_per_part: f32,
    lines_at_once: usize,
}

impl Lookahead {
    fn new(bytes: &[u8], distance: usize, parts: usize) -> Self {
        let next = bytes.as_ptr().wrapping_add(distance);
        let lines_per_part = (bytes.len() / CACHE_LINE) as f32 / parts as f32;
        Self { next, end: next.wrapping_add(bytes.len()), lines_per_part, lines_at_once: 0 }
    }

    #[inline(always)]
    fn for_tile(self, rows: usize) -> Self {
        Self { lines_at_once: (self.lines_per_part * rows as f32).ceil() as usize, ..self }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        let stop = self.next.wrapping_add(self.lines_at_once * CACHE_LINE).min(self.end);
        while self.next < stop {
            prefetch(self.next);
            self.next = self.next.wrapping_add(CACHE_LINE);
        }
    }
}
