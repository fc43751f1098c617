//! Rounds a wide group of values to 8 bits with one scale, after a rotation that evens out their sizes.
//!
//! Weights and activations go through the same Hadamard transform, which keeps their dot product but for a factor of
//! the group's length. It spreads a huge channel over the whole group, so 256 values can share a scale and lose less
//! than 32 do without it.

use std::ops::Range;

use super::{Group, operand::Steps, scales_for};
use crate::simd::Simd;

/// The most inputs that are rotated together.
pub const WIDE_GROUP: usize = 256;

/// The wide groups of a row of `inputs`. The transform needs a power of two, so the last ones may be shorter.
#[inline(always)]
pub fn wide_groups(inputs: usize) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        end += WIDE_GROUP.min(1 << (inputs - start).checked_ilog2()?);
        Some(start..end)
    })
}

/// Evaluates `$body` with `$constant` as a constant equal to `$vectors`, so that a group stays in registers.
macro_rules! with_group_size {
    ($vectors:expr, $constant:ident => $body:expr) => {
        with_group_size!($vectors, $constant => $body, 2 4 8 16)
    };
    ($vectors:expr, $constant:ident => $body:expr, $($size:literal)*) => {
        match $vectors {
            $($size => {
                const $constant: usize = $size;
                $body
            })*
            _ => unreachable!("a wide group is 32, 64, 128 or 256 values"),
        }
    };
}

/// The scale and the sum of a group's integers.
#[derive(Clone, Copy)]
pub struct Rounded {
    /// What an integer of 1 stands for.
    pub scale: f32,
    /// The sum of the integers.
    pub sum: i32,
}

/// Rotates a wide group of `vectors`, and gives each 32 of its integers to `output`. The scale is rounded up to have
/// no more than its top `SCALE_BITS`.
#[inline(always)]
pub fn rotate_and_round<S: Simd, const SCALE_BITS: u32>(
    vectors: usize,
    input: impl Fn(usize) -> Group<S>,
    mut output: impl FnMut(usize, Steps),
) -> Rounded {
    with_group_size!(vectors, VECTORS => {
        let rotated = transform::<S, VECTORS>(input);
        let mut largest = [S::splat_int(0); 2];
        for (at, &values) in rotated.iter().enumerate() {
            largest[at % 2] = S::max_ints(largest[at % 2], S::magnitude_bits(values));
        }
        let mut largest = S::max_ints(largest[0], largest[1]);
        for distance in [1, 2, 4, 8] {
            largest = S::max_ints(largest, S::to_bits(S::swap_lanes(S::from_bits(largest), distance)));
        }
        let scale = S::lanes(scales_for::<S>(largest, 127.0, SCALE_BITS))[0];
        let (factor, mut sums) = (1.0 / scale, S::splat_int(0));
        for at in 0..VECTORS / 2 {
            let first = S::round_product(rotated[2 * at], factor);
            let second = S::round_product(rotated[2 * at + 1], factor);
            output(at, bytemuck::cast([S::low_bytes(first), S::low_bytes(second)]));
            sums = S::add_ints(sums, S::add_ints(first, second));
        }
        // The rounder's own bits lie above the low 16, which hold any sum of 256 bytes within ±127.
        Rounded { scale, sum: i32::from(S::sum_int_lanes(sums) as i16) }
    })
}

#[inline(always)]
fn transform<S: Simd, const VECTORS: usize>(input: impl Fn(usize) -> Group<S>) -> [S::Floats; VECTORS] {
    let mut vectors = [S::splat(0.0); VECTORS];
    for at in 0..VECTORS / 2 {
        [vectors[2 * at], vectors[2 * at + 1]] = input(at);
    }
    for vector in &mut vectors {
        *vector = mix_lanes::<S, 8>(mix_lanes::<S, 4>(mix_lanes::<S, 2>(mix_lanes::<S, 1>(*vector))));
    }
    mix_vectors::<S, VECTORS, 1>(&mut vectors);
    mix_vectors::<S, VECTORS, 2>(&mut vectors);
    mix_vectors::<S, VECTORS, 4>(&mut vectors);
    mix_vectors::<S, VECTORS, 8>(&mut vectors);
    vectors
}

/// Replaces each two lanes that are `DISTANCE` apart with their sum and their difference.
#[inline(always)]
fn mix_lanes<S: Simd, const DISTANCE: usize>(values: S::Floats) -> S::Floats {
    let signs = std::array::from_fn(|lane| if lane & DISTANCE == 0 { 1.0 } else { -1.0 });
    S::mul_add(values, S::load(&signs), S::swap_lanes(values, DISTANCE))
}

/// The same for whole vectors.
#[inline(always)]
fn mix_vectors<S: Simd, const VECTORS: usize, const DISTANCE: usize>(vectors: &mut [S::Floats; VECTORS]) {
    for low in 0..VECTORS.saturating_sub(DISTANCE) {
        if low & DISTANCE == 0 {
            let (first, second) = (vectors[low], vectors[low + DISTANCE]);
            (vectors[low], vectors[low + DISTANCE]) = (S::add(first, second), S::sub(first, second));
        }
    }
}

#[cfg(test)]
mod tests {
    use skipfill_backend::conformance::Noise;

    use super::*;
    use crate::{KernelSet, kernel_set::with_simd, rowwise::load_group};

    fn round(set: KernelSet, values: &[f32]) -> (Rounded, Vec<i8>) {
        let (vectors, mut steps) = (values.as_chunks().0, Vec::new());
        let rounded = with_simd!(set, S => {
            rotate_and_round::<S, 16>(vectors.len(), |at| load_group::<S>(vectors, at), |_, more| steps.extend(more))
        });
        (rounded, bytemuck::cast_slice(&steps).to_vec())
    }

    #[test]
    fn a_row_ends_in_shorter_groups() {
        assert_eq!(wide_groups(512).collect::<Vec<_>>(), [0..256, 256..512]);
        assert_eq!(wide_groups(480).collect::<Vec<_>>(), [0..256, 256..384, 384..448, 448..480]);
    }

    #[test]
    fn rounding_is_within_half_a_step_of_the_hadamard_transform() {
        for (set, len) in KernelSet::available().into_iter().flat_map(|set| [32, 64, 128, 256].map(|len| (set, len))) {
            let mut values = Noise(1).floats(len, 0.0, 1.0);
            values[5] = -300.0;
            let (rounded, integers) = round(set, &values);
            assert_eq!(rounded.sum, integers.iter().map(|&integer| i32::from(integer)).sum());
            assert!(rounded.scale < 3.0, "the huge channel was not spread: {}", rounded.scale);
            for (output, &integer) in integers.iter().enumerate() {
                let sign = |input: usize| if (input & output).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
                let expected: f32 = values.iter().enumerate().map(|(input, value)| sign(input) * value).sum();
                assert!((expected / rounded.scale - f32::from(integer)).abs() < 0.501, "{set}, {output} of {len}");
            }
        }
    }

    #[test]
    fn a_value_that_is_not_finite_gives_a_scale_that_is_not() {
        for set in KernelSet::available() {
            for value in [f32::INFINITY, f32::NAN, f32::from_bits(u32::MAX)] {
                assert!(!round(set, &[value; 32]).0.scale.is_finite());
            }
        }
    }
}
