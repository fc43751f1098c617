//! Rounds activations to 8 bits in groups of 32.

use bytemuck::{Pod, Zeroable};

use super::paired;
use crate::{
    matmul::{GROUP, Group, WIDE_GROUP, operand::Steps, scale_for},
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
    /// What [`paired`] products start from.
    pub paired_start: i32,
}

/// Rounds a batch of groups, with powers of two as scales if `coarse`.
#[inline(always)]
pub fn quantize<S: Simd>(values: [Group<S>; BATCH], coarse: bool, mut output: impl FnMut(usize, QuantizedGroup)) {
    let mut sizes = [S::splat_int(0); BATCH];
    for (sizes, &[first, second]) in sizes.iter_mut().zip(&values) {
        *sizes = S::max_ints(S::magnitude_bits(first), S::magnitude_bits(second));
    }
    let bits = if coarse { POWER_OF_TWO_BITS } else { 32 };
    let scales = reduce::<S, true>(sizes).map(|largest| scale_for(largest, LARGEST_INPUT as f32, bits));
    let factors = scales.map(|scale| 1.0 / scale);

    let (mut rounded, mut sums, mut terms) = ([[S::splat_int(0); 2]; BATCH], sizes, sizes);
    for (at, &[first, second]) in values.iter().enumerate() {
        let (first, second) = (S::round_product(first, factors[at]), S::round_product(second, factors[at]));
        rounded[at] = [first, second];
        // Each half's sum fits 16 bits, so one reduction gives both. The rounder's bits add up to a known constant.
        sums[at] = S::add_ints(first, S::shift_left(second, 16));
        terms[at] = paired::input_terms::<S>(first, second);
    }
    let (sums, terms) = (reduce::<S, false>(sums), reduce::<S, false>(terms));
    for at in 0..BATCH {
        let sums = sums[at].wrapping_sub(ROUNDER.to_bits().wrapping_mul(LANES as u32) as i32);
        let first_sum = i32::from(sums as i16);
        let sum = first_sum + (sums.wrapping_sub(first_sum) >> 16);
        let (scale, origin) = (scales[at], scales[at] * ROUNDER);
        output(
            at,
            QuantizedGroup {
                steps: bytemuck::cast([S::low_bytes(rounded[at][0]), S::low_bytes(rounded[at][1])]),
                scale,
                origin,
                total: scale * sum as f32,
                correction: -128 * sum,
                half_correction: -128 * first_sum,
                paired_start: paired::input_start(terms[at], sum).wrapping_add(origin.to_bits() as i32),
            },
        );
    }
}

/// The `LARGEST` lane of each vector, or else the sum of its lanes.
#[inline(always)]
fn reduce<S: Simd, const LARGEST: bool>(mut vectors: [S::Ints; BATCH]) -> [i32; BATCH] {
    for pair in 0..4 {
        vectors[pair] = merge::<S, LARGEST, 1>(vectors[2 * pair], vectors[2 * pair + 1]);
    }
    let (low, high) = (merge::<S, LARGEST, 2>(vectors[0], vectors[1]), merge::<S, LARGEST, 2>(vectors[2], vectors[3]));
    let all = merge::<S, LARGEST, 4>(low, high);
    bytemuck::cast::<_, [_; 2]>(S::int_lanes(merge::<S, LARGEST, 8>(all, all)))[0]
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
