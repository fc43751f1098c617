//! Plain arrays, for any processor. This is also the definition that the other sets must match.

use std::array::from_fn;

use half::f16;

use super::{LANES, Simd};

pub struct Portable;

type Floats = [f32; LANES];
type Ints = [i32; LANES];

/// Writes functions from what they give in lane `$lane`.
macro_rules! lanewise {
    ($lane:ident; $(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline]
        fn $name($($parameter: $type),*) -> $result {
            from_fn(|$lane| $body)
        }
    )*};
}

impl Simd for Portable {
    type Floats = Floats;
    type Ints = Ints;
    type FullBytes = Ints;

    const MATMUL_ROWS: usize = 2;
    const MATMUL_VECTORS: usize = 1;
    const ROTATED_ROWS: usize = 2;
    const ATTENTION_QUERIES: usize = 2;
    const ATTENTION_VECTORS: usize = 1;

    #[inline(never)]
    fn compile<T>(kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    lanewise! { at;
        fn add(left: Floats, right: Floats) -> Floats { left[at] + right[at] }
        fn sub(left: Floats, right: Floats) -> Floats { left[at] - right[at] }
        fn mul(left: Floats, right: Floats) -> Floats { left[at] * right[at] }
        fn div(left: Floats, right: Floats) -> Floats { left[at] / right[at] }
        fn max(left: Floats, right: Floats) -> Floats { if left[at] > right[at] { left[at] } else { right[at] } }
        fn min(left: Floats, right: Floats) -> Floats { if left[at] < right[at] { left[at] } else { right[at] } }
        fn mul_add(left: Floats, right: Floats, addend: Floats) -> Floats { left[at].mul_add(right[at], addend[at]) }
        fn keep_first(count: usize, values: Floats, rest: f32) -> Floats { if at < count { values[at] } else { rest } }
        fn swap_lanes(values: Floats, distance: usize) -> Floats { values[at ^ distance] }

        fn add_ints(left: Ints, right: Ints) -> Ints { left[at].wrapping_add(right[at]) }
        fn sub_ints(left: Ints, right: Ints) -> Ints { left[at].wrapping_sub(right[at]) }
        fn max_ints(left: Ints, right: Ints) -> Ints { left[at].max(right[at]) }
        fn and(left: Ints, right: Ints) -> Ints { left[at] & right[at] }
        fn or(left: Ints, right: Ints) -> Ints { left[at] | right[at] }
        fn shift_left(values: Ints, bits: usize) -> Ints { values[at] << bits }
        fn shift_right(values: Ints, bits: usize) -> Ints { values[at] >> bits }

        fn to_floats(values: Ints) -> Floats { values[at] as f32 }
        fn widen_halves(values: &[f16; LANES]) -> Floats { values[at].to_f32() }
        fn widen_bytes(values: &[i8; LANES]) -> Ints { values[at].into() }
        fn widen_words(values: &[i16; LANES]) -> Ints { values[at].into() }
        fn low_bytes(values: Ints) -> [i8; LANES] { values[at] as i8 }
        fn low_words(values: Ints) -> [i16; LANES] { values[at] as i16 }

        fn look_up_bytes(table: [u8; 16], indexes: Ints) -> Ints {
            i32::from_le_bytes(indexes[at].to_le_bytes().map(|index| table[usize::from(index & 15)]))
        }

        fn full_bytes(weights: Ints) -> Ints { weights[at] }
        fn dot_full_bytes(sums: Ints, weights: Ints, inputs: Ints) -> Ints {
            sums[at].wrapping_add(dot_bytes(weights[at], inputs[at]))
        }
        fn dot_small_bytes(sums: Ints, weights: Ints, inputs: Ints) -> Ints {
            sums[at].wrapping_add(dot_bytes(weights[at], inputs[at]))
        }
        fn dot_words(sums: Ints, left: Ints, right: Ints) -> Ints {
            let low = i32::from(left[at] as i16) * i32::from(right[at] as i16);
            sums[at].wrapping_add(low).wrapping_add((left[at] >> 16) * (right[at] >> 16))
        }
    }

    /// So that every machine tests them.
    fn pairs_products() -> bool {
        true
    }

    #[inline]
    fn splat(value: f32) -> Floats {
        [value; LANES]
    }

    #[inline]
    fn splat_int(value: i32) -> Ints {
        [value; LANES]
    }

    #[inline]
    fn sum_lanes(mut values: Floats) -> f32 {
        for distance in [8, 4, 2, 1] {
            (0..distance).for_each(|lane| values[lane] += values[lane + distance]);
        }
        values[0]
    }

    #[inline]
    fn sum_int_lanes(values: Ints) -> i32 {
        values.into_iter().fold(0, i32::wrapping_add)
    }

    #[inline]
    fn max_int_lane(values: Ints) -> i32 {
        values.into_iter().fold(i32::MIN, i32::max)
    }
}

#[inline]
fn dot_bytes(unsigned: i32, signed: i32) -> i32 {
    (0..4).map(|byte| i32::from((unsigned >> (8 * byte)) as u8) * i32::from((signed >> (8 * byte)) as i8)).sum()
}
