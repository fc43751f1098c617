//! From a token's projections to what attention reads: head norms, rope, and rounding to 16 bits.

use std::f32::consts::LOG2_E;

use bytemuck::cast_slice_mut;
use skipfill_backend::Shape;

use super::{
    Attention,
    blocks::{HeadCache, QuantizedHead},
    span::LARGEST_VALUE,
};
use crate::{
    rowwise::{Lanes, inverse_root_mean_square, sum_of_squares},
    simd::{LANES, Simd},
};

/// The length of a query or a key, as integers.
const FULL_LENGTH: f32 = i16::MAX as f32;

/// A smaller V gets the scale of this size, and a larger one counts as not finite. That keeps two tokens' scales so
/// close that a weight at the lowest power adds nothing to a total.
const SMALLEST_MAGNITUDE: f32 = 1e-6;
const LARGEST_MAGNITUDE: f32 = 1e10;

/// One row's position in its sequence, and its projections.
pub struct ProjectedRow<'a> {
    pub row: usize,
    pub position: usize,
    pub table: &'a [u32],
    /// Cosines, then sines.
    pub cos_sin: &'a [Lanes],
    /// Queries (each followed by its gate, if it has one), keys and values, end to end.
    pub projections: &'a mut [Lanes],
}

impl Attention {
    /// Keeps the token's queries and stores its K and V. Returns whether they are all finite.
    ///
    /// # Safety
    /// Nothing may be attending, and no other task may have the same row or slot.
    pub unsafe fn store<S: Simd>(&self, token: ProjectedRow<'_>, layer: usize, norms: Option<[&[Lanes]; 2]>) -> bool {
        // Short loops are slow unless the compiler knows their length, so the usual widths have their own code.
        // SAFETY: the caller's promise.
        unsafe {
            match self.spec.head_width {
                64 => self.store_heads::<S>(|| 64, token, layer, norms),
                128 => self.store_heads::<S>(|| 128, token, layer, norms),
                256 => self.store_heads::<S>(|| 256, token, layer, norms),
                width => self.store_heads::<S>(move || width, token, layer, norms),
            }
        }
    }

    unsafe fn store_heads<S: Simd>(
        &self,
        width: impl Fn() -> usize,
        token: ProjectedRow<'_>,
        layer: usize,
        norms: Option<[&[Lanes]; 2]>,
    ) -> bool {
        S::compile(
            #[inline(always)]
            move || {
                let (spec, epsilon, width) = (&self.spec, self.norm_epsilon, width());
                let vectors = width / LANES;
                let query_stride = if spec.gated { 2 * vectors } else { vectors };
                let (queries, rest) = token.projections.split_at_mut(spec.heads * query_stride);
                let (keys, values) = rest.split_at_mut(spec.kv_heads * vectors);
                let mut finite = true;
                // SAFETY: the row is this task's, and no two of the results are in use at once.
                let query_of = |head| unsafe { &mut self.queries.share(self.query_index(token.row, head), 1)[0] };
                // Short loops, since the processor overlaps more rounds of each than it would of one long one.
                for (head, values) in queries.chunks_exact_mut(query_stride).enumerate() {
                    let values = &mut values[..vectors];
                    query_of(head).scale = rotate::<S>(values, norms.map(|norms| norms[0]), token.cos_sin, epsilon);
                }
                for (head, values) in queries.chunks_exact(query_stride).enumerate() {
                    let query = query_of(head);
                    round::<S>(&values[..vectors], FULL_LENGTH / query.scale, cast_slice_mut(&mut query.pairs));
                }
                for query in (0..spec.heads).map(query_of) {
                    finite &= query.scale.is_finite();
                    query.scale *= LOG2_E / FULL_LENGTH / (width as f32).sqrt();
                    query.term = query_term::<S>(&query.pairs, width / 8);
                    query.position = token.position as u32;
                }
                let mut integers = [[0; Shape::MAX_HEAD_WIDTH]; 2];
                for (kv_head, (key, value)) in
                    keys.chunks_exact_mut(vectors).zip(values.chunks_exact(vectors)).enumerate()
                {
                    let [key_integers, value_integers] = integers.each_mut().map(|all| &mut all[..width]);
                    let length = rotate::<S>(key, norms.map(|norms| norms[1]), token.cos_sin, epsilon);
                    round::<S>(key, FULL_LENGTH / length, key_integers);
                    let largest = largest_magnitude::<S>(value);
                    let exponent = (largest.clamp(SMALLEST_MAGNITUDE, LARGEST_MAGNITUDE) * (1.0 / LARGEST_VALUE))
                        .to_bits()
                        .div_ceil(1 << 23);
                    round::<S>(value, 1.0 / f32::from_bits(exponent << 23), value_integers);
                    let value = QuantizedHead { scale: exponent as f32 - 127.0, integers: value_integers };
                    // Integers cannot be NaN, so the key's scale passes the fault on to each query that sees this token.
                    let fits = length.is_finite() && largest <= LARGEST_MAGNITUDE;
                    let scale = if fits { length * (1.0 / FULL_LENGTH) } else { f32::NAN };
                    let key = QuantizedHead { scale, integers: key_integers };
                    finite &= fits;
                    let cache = HeadCache { table: token.table, layer, kv_head };
                    // SAFETY: the caller's promise.
                    unsafe { self.blocks.store(cache, token.position, key, value) };
                }
                finite
            },
        )
    }
}

/// Normalizes a head if the model does, rotates it, and returns the length that counts as full.
#[inline(always)]
fn rotate<S: Simd>(head: &mut [Lanes], norm: Option<&[Lanes]>, cos_sin: &[Lanes], epsilon: f32) -> f32 {
    if let Some(weights) = norm {
        let factor = S::splat(inverse_root_mean_square::<S>(head, epsilon));
        for (values, weights) in head.iter_mut().zip(weights) {
            *values = S::lanes(S::mul(S::mul(S::load(values), factor), S::load(weights)));
        }
    }
    let half = cos_sin.len() / 2;
    for at in 0..half {
        let (first, second) = (S::load(&head[at]), S::load(&head[half + at]));
        let (cosine, sine) = (S::load(&cos_sin[at]), S::load(&cos_sin[half + at]));
        head[at] = S::lanes(S::sub(S::mul(first, cosine), S::mul(second, sine)));
        head[half + at] = S::lanes(S::add(S::mul(second, cosine), S::mul(first, sine)));
    }
    // Squares below this vanish, which would make the length too short for the values.
    let length = (sum_of_squares::<S>(head) + 1e-36).sqrt();
    // Paired channels must stay under half of it. They turn fastest, and a model's huge channels are its slowest.
    let half = head.len() / 2;
    let paired = half.div_ceil(2);
    let largest = largest_magnitude::<S>(head[..paired].iter().chain(&head[half..][..paired]));
    if 2.001 * largest > length { 2.001 * largest } else { length }
}

/// The sum of the products of the steps that are paired.
#[inline(always)]
fn query_term<S: Simd>(steps: &[i32], quarter: usize) -> i32 {
    let mut term = S::splat_int(0);
    for step in (0..quarter).step_by(LANES) {
        let [first, second] = [step, step + 2 * quarter].map(|at| steps[at..].first_chunk().expect("a query has room"));
        let first = S::keep_first((quarter - step).min(LANES), S::from_bits(S::load_ints(first)), 0.0);
        term = S::dot_words(term, S::to_bits(first), S::load_ints(second));
    }
    S::sum_int_lanes(term)
}

#[inline(always)]
fn largest_magnitude<'a, S: Simd>(head: impl IntoIterator<Item = &'a Lanes>) -> f32 {
    let mut largest = S::splat_int(0);
    for values in head {
        largest = S::max_ints(largest, S::magnitude_bits(S::load(values)));
    }
    f32::from_bits(S::max_int_lane(largest) as u32)
}

#[inline(always)]
fn round<S: Simd>(head: &[Lanes], factor: f32, integers: &mut [i16]) {
    for (integers, values) in integers.as_chunks_mut().0.iter_mut().zip(head) {
        *integers = S::low_words(S::round_product(S::load(values), factor));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::portable::Portable;

    #[test]
    fn a_huge_channel_leaves_room_for_another_where_it_is_paired() {
        let no_turn = [1.0, 1.0, 0.0, 0.0].map(|value| [value; LANES]);
        for channel in 0..64 {
            let (mut head, mut integers) = ([[0.0; LANES]; 4], [0; 64]);
            head.as_flattened_mut()[channel] = 300.0;
            let length = rotate::<Portable>(&mut head, None, &no_turn, 1e-6);
            round::<Portable>(&head, FULL_LENGTH / length, &mut integers);
            let expected = if channel % 32 < 16 { 16_000..=i16::MAX / 2 } else { i16::MAX..=i16::MAX };
            assert!(expected.contains(&integers[channel]), "channel {channel} is {}", integers[channel]);
        }
    }
}
