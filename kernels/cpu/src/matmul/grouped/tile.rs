//! The inner loops: a few rows times one strip, with the sums in registers.
//!
//! Each output takes its groups in order, by the same formula, however many rows the tile has.

use std::ops::Range;

use skipfill_backend::WeightFormat;

use super::{
    LOW_NIBBLES, group_bytes, group_offset, header_bytes, header_offset, high_bits, input::QuantizedGroup, is_coarse,
    multipliers_in_header, scale_lines,
};
use crate::{
    matmul::{Lookahead, STEPS, Sums, lanes_at},
    memory::CACHE_LINE,
    simd::{Simd, WORD_ONES},
};

type Dots<S, const ROWS: usize> = [[<S as Simd>::Ints; 2]; ROWS];

/// Adds `inputs` times the strip's vectors from `first_vector` on to `sums`.
#[inline(always)]
pub fn add<S: Simd, const FORMAT: usize, const ROWS: usize>(
    sums: &mut Sums<S, ROWS>,
    strip: &[u8],
    first_vector: usize,
    inputs: &[QuantizedGroup],
    lookahead: &mut Lookahead,
) {
    let format = WeightFormat::ALL[FORMAT];
    for (group, inputs) in inputs.chunks_exact(S::MATMUL_ROWS).enumerate() {
        lookahead.advance();
        let weights = GroupWeights::new(format, strip, group, first_vector);
        weights.add_scaled::<S, ROWS>(sums, inputs, 0);
        if format == WeightFormat::Q6_K {
            weights.add_scaled::<S, ROWS>(sums, inputs, 1);
        }
        if format.has_minimums() {
            for vector in 0..S::MATMUL_VECTORS {
                let minimums = S::sub(S::splat(0.0), weights.scales::<S>(vector, 1));
                for (sums, input) in sums.iter_mut().zip(inputs) {
                    sums[vector] = S::mul_add(minimums, S::splat(input.total), sums[vector]);
                }
            }
        }
    }
}

/// The bits of a weight as it is multiplied. One that chooses among levels becomes a whole byte, as in Q8_0.
#[inline(always)]
const fn unpacked_bits(format: WeightFormat) -> usize {
    if format.levels().is_some() { 8 } else { format.bits() }
}

/// A dot product's initial sum, chosen so that stored integers count as their distance from the zero point.
#[inline(always)]
fn correction<S: Simd>(format: WeightFormat, input: &QuantizedGroup, half: usize) -> S::Ints {
    let for_full_bytes = match (format, half) {
        (WeightFormat::Q6_K, 0) => input.half_correction,
        (WeightFormat::Q6_K, _) => input.correction.wrapping_sub(input.half_correction),
        _ if format.has_minimums() || unpacked_bits(format) == 8 && S::CENTERS_FULL_BYTES => 0,
        _ => input.correction,
    };
    let correction = S::shift_right(S::splat_int(for_full_bytes), 8 - unpacked_bits(format));
    if is_coarse(format) { S::add_ints(correction, S::to_bits(S::splat(input.origin))) } else { correction }
}

/// One group of a strip, with vectors counted from `first_vector`.
pub struct GroupWeights<'a> {
    format: WeightFormat,
    header: &'a [u8],
    group: &'a [u8],
    multipliers: &'a [u8],
    first_vector: usize,
}

impl<'a> GroupWeights<'a> {
    #[inline(always)]
    pub fn new(format: WeightFormat, strip: &'a [u8], group: usize, first_vector: usize) -> Self {
        let header = &strip[header_offset(format, group)..][..header_bytes(format)];
        let bytes = &strip[group_offset(format, group)..][..group_bytes(format)];
        let multipliers = if scale_lines(format) == 0 { &header[multipliers_in_header(group)..] } else { bytes };
        Self { format, header, group: bytes, multipliers, first_vector }
    }

    /// Adds the products that share a scale: the whole group's, or in Q6_K one half's.
    #[inline(always)]
    fn add_scaled<S: Simd, const ROWS: usize>(&self, sums: &mut Sums<S, ROWS>, inputs: &[QuantizedGroup], half: usize) {
        let format = self.format;
        let halves = if format == WeightFormat::Q6_K { 2 } else { 1 };
        let mut dots = [[S::splat_int(0); 2]; ROWS];
        for row in 0..ROWS {
            dots[row] = [correction::<S>(format, &inputs[row], half); 2];
        }
        let steps = half * STEPS / halves..(half + 1) * STEPS / halves;
        if S::NARROW_SUMS && unpacked_bits(format) < 8 {
            // As many steps as cannot overflow 16 bits: 8 at 4 bits, 2 at 6 bits.
            let run = STEPS >> (format.bits() - 4);
            for first in steps.step_by(run) {
                let mut narrow = [[S::splat_int(0); 2]; ROWS];
                self.add_dots::<S, ROWS>(&mut narrow, inputs, first..first + run);
                for (dot, &narrow) in dots.as_flattened_mut().iter_mut().zip(narrow.as_flattened()) {
                    *dot = S::dot_words(*dot, narrow, S::splat_int(WORD_ONES));
                }
            }
        } else {
            self.add_dots::<S, ROWS>(&mut dots, inputs, steps);
        }
        let scales = [self.scales::<S>(0, half), self.scales::<S>(S::MATMUL_VECTORS - 1, half)];
        for row in 0..ROWS {
            for (vector, sum) in sums[row][..S::MATMUL_VECTORS].iter_mut().enumerate() {
                let scaled = if is_coarse(format) {
                    S::sub(S::from_bits(dots[row][vector]), S::splat(inputs[row].origin))
                } else {
                    S::mul(S::to_floats(dots[row][vector]), S::splat(inputs[row].scale))
                };
                *sum = S::mul_add(scaled, scales[vector], *sum);
            }
        }
    }

    #[inline(always)]
    fn add_dots<S: Simd, const ROWS: usize>(
        &self,
        dots: &mut Dots<S, ROWS>,
        inputs: &[QuantizedGroup],
        steps: Range<usize>,
    ) {
        // By pairs, so that the choice of nibble is a constant even where the compiler keeps this a loop.
        for pair in steps.start / 2..steps.end / 2 {
            self.add_step::<S, ROWS>(dots, inputs, 2 * pair);
            self.add_step::<S, ROWS>(dots, inputs, 2 * pair + 1);
        }
    }

    #[inline(always)]
    fn add_step<S: Simd, const ROWS: usize>(&self, dots: &mut Dots<S, ROWS>, inputs: &[QuantizedGroup], step: usize) {
        let quants = [self.quants::<S>(0, step), self.quants::<S>(S::MATMUL_VECTORS - 1, step)];
        let full_bytes = [S::full_bytes(quants[0]), S::full_bytes(quants[1])];
        for row in 0..ROWS {
            let input = S::splat_int(inputs[row].steps[step]);
            for (vector, dot) in dots[row][..S::MATMUL_VECTORS].iter_mut().enumerate() {
                *dot = match unpacked_bits(self.format) {
                    8 => S::dot_full_bytes(*dot, full_bytes[vector], input),
                    _ => S::dot_small_bytes(*dot, quants[vector], input),
                };
            }
        }
    }

    #[inline(always)]
    fn line<S: Simd>(&self, vector: usize, line: usize) -> S::Ints {
        S::load_ints(lanes_at(
            self.group,
            scale_lines(self.format) + (self.first_vector + vector) * self.format.bits() + line,
        ))
    }

    /// Four unsigned weights in each lane.
    #[inline(always)]
    pub fn quants<S: Simd>(&self, vector: usize, step: usize) -> S::Ints {
        if self.format.bits() == 8 {
            return self.line::<S>(vector, step);
        }
        let nibbles = S::shift_right(self.line::<S>(vector, step / 2), step % 2 * 4);
        let low = S::and(nibbles, S::splat_int(LOW_NIBBLES as i32));
        if let Some(mut levels) = self.format.levels() {
            levels.iter_mut().for_each(|level| *level ^= i8::MIN);
            return S::look_up_bytes(bytemuck::cast(levels), low);
        }
        if self.format.bits() == 4 {
            return low;
        }
        let (line, shift, mask) = high_bits(self.format, step);
        let high = self.line::<S>(vector, line);
        let high = if shift <= 4 { S::shift_left(high, 4 - shift) } else { S::shift_right(high, shift - 4) };
        S::or(low, S::and(high, S::splat_int((mask << 4) as i32)))
    }

    /// The scales. In the K formats, `part` 1 is the minimums or the second half's scales.
    #[inline(always)]
    pub fn scales<S: Simd>(&self, vector: usize, part: usize) -> S::Floats {
        let vector = self.first_vector + vector;
        if self.header.is_empty() {
            return S::widen_halves(lanes_at(self.group, vector));
        }
        let header_line = part.min(self.header.len() / CACHE_LINE - 1);
        let scales = S::widen_halves(lanes_at(self.header, 2 * header_line + vector));
        S::mul(scales, S::to_floats(S::widen_bytes(lanes_at(self.multipliers, 2 * part + vector))))
    }
}
