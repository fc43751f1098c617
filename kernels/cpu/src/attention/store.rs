//! From a token's projections to what attention reads: head norms, rope, and rounding to 16 bits.

use std::f32::consts::LOG2_E;

use bytemuck::cast_slice_mut;
use skipfill_backend::Shape;

use super::{
    Attention,
    blocks::{Head, Track},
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

/// One row's place in its sequence, and its projections.
pub struct Token<'a> {
    pub row: usize,
    pub position: usize,
    pub table: &'a [u32],
    /// Cosines, then sines.
    pub turns: &'a [Lanes],
    /// Queries, keys and values, end to end.
    pub projections: &'a mut [Lanes],
}

impl Attention {
    /// Keeps the token's queries and stores its K and V. Returns whether they are all finite.
    ///
    /// # Safety
    /// Nothing may be attending, and no other task may have the same row or slot.
    pub unsafe fn store<S: Simd>(&self, token: Token<'_>, layer: usize, norms: Option<[&[Lanes]; 2]>) -> bool {
        S::compile(
            #[inline(always)]
            move || {
                let shape = &self.shape;
                let vectors = shape.head_width / LANES;
                let (queries, rest) = token.projections.split_at_mut(shape.heads * vectors);
                let (keys, values) = rest.split_at_mut(shape.kv_heads * vectors);
                let mut finite = true;
                for (head, values) in queries.chunks_exact_mut(vectors).enumerate() {
                    // SAFETY: the row is this task's.
                    let query = unsafe { &mut self.queries.share(self.query_index(token.row, head), 1)[0] };
                    let length = rotate::<S>(values, norms.map(|norms| norms[0]), token.turns, shape);
                    round::<S>(values, FULL_LENGTH / length, cast_slice_mut(&mut query.pairs));
                    query.scale = length * (LOG2_E / FULL_LENGTH / (shape.head_width as f32).sqrt());
                    query.position = token.position as u32;
                    finite &= length.is_finite();
                }
                let mut integers = [[0; Shape::MAX_HEAD_WIDTH]; 2];
                for (kv_head, (key, value)) in keys.chunks_exact_mut(vectors).zip(values.chunks(vectors)).enumerate() {
                    let [key_integers, value_integers] = integers.each_mut().map(|all| &mut all[..shape.head_width]);
                    let length = rotate::<S>(key, norms.map(|norms| norms[1]), token.turns, shape);
                    round::<S>(key, FULL_LENGTH / length, key_integers);
                    let key = Head { scale: length * (1.0 / FULL_LENGTH), integers: key_integers };
                    let largest = largest_magnitude::<S>(value);
                    let exponent = (largest * (1.0 / LARGEST_VALUE)).to_bits().div_ceil(1 << 23);
                    round::<S>(value, 1.0 / f32::from_bits(exponent << 23), value_integers);
                    let value = Head { scale: exponent as f32 - 127.0, integers: value_integers };
                    finite &= length.is_finite() && largest <= LARGEST_MAGNITUDE;
                    let track = Track { table: token.table, layer, kv_head };
                    // SAFETY: the caller's promise.
                    unsafe { self.blocks.store(track, token.position, key, value) };
                }
                finite
            },
        )
    }
}

/// Normalizes a head if the model does, rotates it, and returns its length.
#[inline(always)]
fn rotate<S: Simd>(head: &mut [Lanes], norm: Option<&[Lanes]>, turns: &[Lanes], shape: &Shape) -> f32 {
    if let Some(weights) = norm {
        let factor = S::splat(inverse_root_mean_square::<S>(head, shape.norm_epsilon));
        for (values, weights) in head.iter_mut().zip(weights) {
            *values = S::lanes(S::mul(S::mul(S::load(values), factor), S::load(weights)));
        }
    }
    let half = head.len() / 2;
    for at in 0..half {
        let (first, second) = (S::load(&head[at]), S::load(&head[half + at]));
        let (cosine, sine) = (S::load(&turns[at]), S::load(&turns[half + at]));
        head[at] = S::lanes(S::sub(S::mul(first, cosine), S::mul(second, sine)));
        head[half + at] = S::lanes(S::add(S::mul(second, cosine), S::mul(first, sine)));
    }
    // Squares below this vanish, which would make the length too short for the values.
    (sum_of_squares::<S>(head) + 1e-36).sqrt()
}

#[inline(always)]
fn largest_magnitude<S: Simd>(head: &[Lanes]) -> f32 {
    let mut largest = S::to_bits(S::splat(SMALLEST_MAGNITUDE));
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
