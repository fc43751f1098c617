//! Weights that are floats. A strip has, for each input, its 32 weights.

use half::f16;
use skipfill_backend::WeightFormat;

use super::{GROUP, Lookahead, STRIP, Sums, lanes_at, operand::FloatGroup};
use crate::simd::{LANES, Simd};

pub fn pack(format: WeightFormat, band: &[u8], inputs: usize, strip: &mut [u8]) {
    match format.block_bytes() {
        2 => transpose::<2>(band, inputs, strip),
        _ => transpose::<4>(band, inputs, strip),
    }
}

fn transpose<const SIZE: usize>(band: &[u8], inputs: usize, strip: &mut [u8]) {
    for (output, row) in band.as_chunks::<SIZE>().0.chunks_exact(inputs).enumerate() {
        for (weights, &weight) in strip.as_chunks_mut().0.chunks_exact_mut(STRIP).zip(row) {
            weights[output] = weight;
        }
    }
}

pub fn unpack_row(format: WeightFormat, strip: &[u8], output: usize, values: &mut [f32]) {
    let weights = strip.chunks_exact(format.block_bytes()).skip(output).step_by(STRIP);
    weights.zip(values.chunks_mut(1)).for_each(|(bytes, value)| format.dequantize(bytes, value));
}

/// Adds `inputs` times the strip's vectors from `first_vector` on to `sums`.
#[inline(always)]
pub fn add<S: Simd, const FORMAT: usize, const ROWS: usize>(
    sums: &mut Sums<S, ROWS>,
    strip: &[u8],
    first_vector: usize,
    inputs: &[FloatGroup],
    lookahead: &mut Lookahead,
) {
    let format = WeightFormat::ALL[FORMAT];
    for (inputs, group) in inputs.chunks_exact(S::MATMUL_ROWS).zip(strip.chunks_exact(format.row_bytes(GROUP) * STRIP))
    {
        lookahead.advance();
        for input in 0..GROUP {
            for vector in 0..S::MATMUL_VECTORS {
                let at = input * (STRIP / LANES) + first_vector + vector;
                let weights = match format {
                    WeightFormat::F16 => S::widen_halves(lanes_at::<f16>(group, at)),
                    WeightFormat::BF16 => S::from_bits(S::shift_left(S::widen_words(lanes_at(group, at)), 16)),
                    _ => S::load(lanes_at(group, at)),
                };
                for (sums, inputs) in sums.iter_mut().zip(inputs) {
                    sums[vector] = S::mul_add(weights, S::splat(inputs.as_flattened()[input]), sums[vector]);
                }
            }
        }
    }
}
