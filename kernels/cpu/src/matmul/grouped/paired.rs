//! Many rows times Q4_0, Q5_0 or Q4_K weights, with a quarter fewer multiplications.
//!
//! Winograd's identity gives two products for one: `(a + y)(b + x) = ax + by + ab + xy`. The last two terms depend on
//! the weights alone and on the inputs alone, so they are worked out once and the integer sums are the same as in
//! [`tile`](super::tile). It takes two additions, which some processors run beside their multipliers. Doing half of
//! the steps this way keeps both kinds of unit busy.

use std::{mem::MaybeUninit, ops::Range};

use skipfill_backend::WeightFormat;

use super::{
    input::{LARGEST_INPUT, QuantizedGroup},
    is_coarse,
    tile::GroupWeights,
};
use crate::{
    matmul::{Lookahead, STEPS, Sums},
    simd::Simd,
};

/// With fewer rows, unpacking the weights takes longer than it saves.
const FEWEST_ROWS: usize = 24;

/// The groups that are unpacked at once. They stay in the nearest cache while the rows pass by.
pub const MOST_GROUPS: usize = 16;

/// The first steps of a group's first half are each paired with the same step of its second half.
const PAIRS: usize = 2;
const HALF: usize = STEPS / 2;

/// Unpacked weights are 0 to 31 and have this zero point.
const ZERO_POINT: i32 = 16;

/// A pair's first weight is raised and its second lowered, so that their sums with an input fit an unsigned and a
/// signed byte.
const OFFSETS: [i32; 2] = [LARGEST_INPUT, -ZERO_POINT];
const _: () = assert!(LARGEST_INPUT + ZERO_POINT <= 128);

pub fn suits<S: Simd>(format: WeightFormat, rows: usize) -> bool {
    is_coarse(format) && rows >= FEWEST_ROWS && S::pairs_products()
}

/// Lanes whose sum goes to [`input_starts`], given a group's integers in the low 16 bits of each lane.
#[inline(always)]
pub fn input_terms<S: Simd>(first: S::Ints, second: S::Ints) -> S::Ints {
    let paired_lanes = S::load_ints(&std::array::from_fn(|lane| if lane < 4 * PAIRS { 0xFFFF } else { 0 }));
    let lowered = S::and(S::add_ints(first, S::splat_int(OFFSETS[1])), paired_lanes);
    S::dot_words(S::splat_int(0), lowered, S::add_ints(second, S::splat_int(OFFSETS[0])))
}

/// The initial sums, with a lane for each group. They cancel the inputs' own term, the offsets and the zero point.
#[inline(always)]
pub fn input_starts<S: Simd>(terms: S::Ints, sums: S::Ints) -> S::Ints {
    let offsets = S::splat_int(4 * PAIRS as i32 * OFFSETS[0] * OFFSETS[1]);
    S::sub_ints(S::sub_ints(offsets, terms), S::shift_left(sums, ZERO_POINT.ilog2() as usize))
}

/// One vector of a group.
pub struct Unpacked<S: Simd> {
    /// Minus the weights' own term.
    start: S::Ints,
    steps: [S::Ints; STEPS],
    scales: S::Floats,
    negative_minimums: S::Floats,
}

pub fn unpack<'a, S: Simd, const FORMAT: usize>(
    strip: &[u8],
    groups: Range<usize>,
    room: &'a mut [MaybeUninit<Unpacked<S>>],
) -> &'a [[Unpacked<S>; 2]] {
    let room = &mut room[..2 * groups.len()];
    S::compile(
        #[inline(always)]
        || {
            let format = WeightFormat::ALL[FORMAT];
            for (at, room) in room.iter_mut().enumerate() {
                let weights = GroupWeights::new(format, strip, groups.start + at / 2, at % 2);
                let (mut steps, mut term) = ([S::splat_int(0); STEPS], S::splat_int(0));
                for (step, quants) in steps.iter_mut().enumerate() {
                    let offset =
                        ZERO_POINT - format.zero_point() + if step % HALF < PAIRS { OFFSETS[step / HALF] } else { 0 };
                    *quants =
                        S::add_bytes(weights.quants::<S>(0, step), S::splat_int(i32::from_le_bytes([offset as u8; 4])));
                }
                for step in 0..PAIRS {
                    term = S::dot_full_bytes(term, S::full_bytes(steps[step]), steps[HALF + step]);
                }
                let minimums = if format.has_minimums() { weights.scales::<S>(0, 1) } else { S::splat(0.0) };
                room.write(Unpacked {
                    start: S::sub_ints(S::splat_int(0), term),
                    steps,
                    scales: weights.scales::<S>(0, 0),
                    negative_minimums: S::sub(S::splat(0.0), minimums),
                });
            }
        },
    );
    // SAFETY: the loop wrote each of them.
    unsafe { room.assume_init_ref() }.as_chunks().0
}

/// Adds `inputs` times the groups' vectors from `first_vector` on to `sums`.
#[inline(always)]
pub fn add<S: Simd, const FORMAT: usize, const ROWS: usize>(
    sums: &mut Sums<S, ROWS>,
    groups: &[[Unpacked<S>; 2]],
    first_vector: usize,
    inputs: &[QuantizedGroup],
    lookahead: &mut Lookahead,
) {
    for (group, inputs) in groups.iter().zip(inputs.chunks_exact(S::MATMUL_ROWS)) {
        lookahead.advance();
        let vectors = &group[first_vector..][..S::MATMUL_VECTORS];
        let mut dots = [[S::splat_int(0); 2]; ROWS];
        for row in 0..ROWS {
            for (dot, weights) in dots[row].iter_mut().zip(vectors) {
                *dot = S::add_ints(S::splat_int(inputs[row].paired_start), weights.start);
            }
        }
        for step in 0..PAIRS {
            for row in 0..ROWS {
                let (first, second) =
                    (S::splat_int(inputs[row].steps[step]), S::splat_int(inputs[row].steps[HALF + step]));
                for (dot, weights) in dots[row].iter_mut().zip(vectors) {
                    let unsigned = S::full_bytes(S::add_bytes(weights.steps[step], second));
                    *dot = S::dot_full_bytes(*dot, unsigned, S::add_bytes(weights.steps[HALF + step], first));
                }
            }
            for step in [PAIRS + step, HALF + PAIRS + step] {
                for row in 0..ROWS {
                    for (dot, weights) in dots[row].iter_mut().zip(vectors) {
                        *dot = S::dot_small_bytes(*dot, weights.steps[step], S::splat_int(inputs[row].steps[step]));
                    }
                }
            }
        }
        for row in 0..ROWS {
            for ((sum, &dot), weights) in sums[row].iter_mut().zip(&dots[row]).zip(vectors) {
                *sum = S::mul_add(S::sub(S::from_bits(dot), S::splat(inputs[row].origin)), weights.scales, *sum);
                if WeightFormat::ALL[FORMAT].has_minimums() {
                    *sum = S::mul_add(weights.negative_minimums, S::splat(inputs[row].total), *sum);
                }
            }
        }
    }
}
