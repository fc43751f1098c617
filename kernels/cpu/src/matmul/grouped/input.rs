//! Rounds activations to 8 bits in groups of 32.

use bytemuck::{Pod, Zeroable};

use super::paired;
use crate::{
    matmul::{GROUP, Group, WIDE_GROUP, operand::Steps, scales_for},
    simd::{LANES, ROUNDER, Simd},
};

/// Groups that are rounded together, since they can share the work of their reductions.
pub const BATCH: usize = WIDE_GROUP / GROUP;

/// The largest integer in a [`QuantizedGroup`]. It leaves room in a byte for [adding a weight](paired).
pub const LARGEST_INPUT: i32 = 112;

/// A float with no more than its top nine bits is a power of two.
const POWER_OF_TWO_BITS: u32 = 9;

/// 32 of a token's values at 8 bits. Without a rotation, wider groups would let a few huge channels drown the rest.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct QuantizedGroup {
    pub steps: Steps,
    pub scale: f32,
    /// If the scale is a power of two, the float whose last bit is worth that much. Adding a dot product to its bits,
    /// and then taking it off as a float, converts and scales the product at once.
    pub origin: f32,
    /// The sum of the values, for weights with minimums.
    pub total: f32,
    /// -128 times the sum of the integers. A dot product that starts from it takes the zero point off the weights.
    pub correction: i32,
    /// The same for the first 16 alone.
    pub half_correction: i32,
    /// The initial sum of a [`paired`] product, which cancels the terms that depend on the inputs alone.
    pub paired_start: i32,
}

/// Rounds a batch of groups, and writes each that has an entry in `outputs`. If `coarse`, scales are powers of two.
#[inline(always)]
pub fn quantize<S: Simd>(values: [Group<S>; BATCH], coarse: bool, mut outputs: [Option<&mut QuantizedGroup>; BATCH]) {
    let mut sizes = [S::splat_int(0); BATCH];
    for (sizes, &[first, second]) in sizes.iter_mut().zip(&values) {
        *sizes = S::max_ints(S::magnitude_bits(first), S::magnitude_bits(second));
    }
    let bits = if coarse { POWER_OF_TWO_BITS } else { 32 };
    let scales = scales_for::<S>(reduce::<S, true>(sizes), LARGEST_INPUT as f32, bits);
    let factors = S::lanes(S::div(S::splat(1.0), scales));

    let (mut sums, mut terms) = (sizes, sizes);
    for (at, &[first, second]) in values.iter().enumerate() {
        let (first, second) = (S::round_product(first, factors[at]), S::round_product(second, factors[at]));
        if let Some(output) = &mut outputs[at] {
            output.steps = bytemuck::cast([S::low_bytes(first), S::low_bytes(second)]);
        }
        // Each half's sum fits 16 bits, so one reduction gives both. The rounder's bits add up to a known constant.
        sums[at] = S::add_ints(first, S::shift_left(second, 16));
        terms[at] = paired::input_terms::<S>(first, second);
    }
    let rounders = S::splat_int(ROUNDER.to_bits().wrapping_mul(LANES as u32) as i32);
    let both_sums = S::sub_ints(reduce::<S, false>(sums), rounders);
    let first_sums = S::shift_right(S::shift_left(both_sums, 16), 16);
    let sums = S::add_ints(first_sums, S::shift_right(S::sub_ints(both_sums, first_sums), 16));
    let (origins, totals) = (S::mul(scales, S::splat(ROUNDER)), S::mul(scales, S::to_floats(sums)));
    let starts = paired::input_starts::<S>(reduce::<S, false>(terms), sums);
    let starts = S::int_lanes(S::add_ints(starts, S::to_bits(origins)));
    let (origins, totals, sums, first_sums) =
        (S::lanes(origins), S::lanes(totals), S::int_lanes(sums), S::int_lanes(first_sums));
    let scales = S::lanes(scales);
    for (at, output) in outputs.into_iter().enumerate() {
        let Some(output) = output else { break };
        (output.scale, output.origin, output.total) = (scales[at], origins[at], totals[at]);
        (output.correction, output.half_correction, output.paired_start) =
            (-128 * sums[at], -128 * first_sums[at], starts[at]);
    }
}

/// The `LARGEST` lane of each vector, or else the sum of its lanes, twice over.
#[inline(always)]
fn reduce<S: Simd, const LARGEST: bool>(mut vectors: [S::Ints; BATCH]) -> S::Ints {
    for pair in 0..4 {
        vectors[pair] = merge::<S, LARGEST, 1>(vectors[2 * pair], vectors[2 * pair + 1]);
    }
    let (low, high) = (merge::<S, LARGEST, 2>(vectors[0], vectors[1]), merge::<S, LARGEST, 2>(vectors[2], vectors[3]));
    let all = merge::<S, LARGEST, 4>(low, high);
    merge::<S, LARGEST, 8>(all, all)
}

/// Combines each two lanes that are `DISTANCE` apart: `low`'s into the lower of them, and `high`'s into the higher.
#[inline(always)]
fn merge<S: Simd, const LARGEST: bool, const DISTANCE: usize>(low: S::Ints, high: S::Ints) -> S::Ints {
    let lower = S::load_ints(&std::array::from_fn(|lane| -i32::from(lane & DISTANCE == 0)));
    let higher = S::load_ints(&std::array::from_fn(|lane| -i32::from(lane & DISTANCE != 0)));
    let staying = S::or(S::and(low, lower), S::and(high, higher));
    let moving = S::to_bits(S::swap_lanes(S::from_bits(S::or(S::and(high, lower), S::and(low, higher))), DISTANCE));
    if LARGEST { S::max_ints(staying, moving) } else { S::add_ints(staying, moving) }
}
