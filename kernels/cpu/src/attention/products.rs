//! The inner loop of both of attention's products: a few queries times a few vectors, by steps of two 16-bit values.
//!
//! `PAIRED` uses Winograd's identity, as the matmul's [paired products](crate::matmul) do, on the first and the third
//! quarter of the steps. The sums are the same if they start from minus the *terms* of both sides, and no value of one
//! side overflows 16 bits when it is added to one of the other.

use super::blocks::Line;
use crate::simd::Simd;

/// For each query, the tile's one or two vectors of sums.
pub type Sums<S, const QUERIES: usize> = [[<S as Simd>::Ints; 2]; QUERIES];

/// Adds `input(query, step)` times `line(vector, step)`, for four times `quarter` steps.
#[inline(always)]
pub fn add<'a, S: Simd, const QUERIES: usize, const PAIRED: bool>(
    sums: &mut Sums<S, QUERIES>,
    quarter: usize,
    input: impl Fn(usize, usize) -> i32,
    line: impl Fn(usize, usize) -> &'a Line,
) {
    if !PAIRED {
        for step in 0..4 * quarter {
            add_step::<S, QUERIES>(sums, step, &input, &line);
        }
        return;
    }
    for step in 0..quarter {
        let partner = step + 2 * quarter;
        for (query, sums) in sums.iter_mut().enumerate() {
            let (first, second) = (S::splat_int(input(query, step)), S::splat_int(input(query, partner)));
            for (vector, sum) in sums[..S::ATTENTION_VECTORS].iter_mut().enumerate() {
                let left = S::add_words(S::load_ints(line(vector, step)), second);
                *sum = S::dot_words(*sum, left, S::add_words(S::load_ints(line(vector, partner)), first));
            }
        }
        add_step::<S, QUERIES>(sums, step + quarter, &input, &line);
        add_step::<S, QUERIES>(sums, partner + quarter, &input, &line);
    }
}

#[inline(always)]
fn add_step<'a, S: Simd, const QUERIES: usize>(
    sums: &mut Sums<S, QUERIES>,
    step: usize,
    input: &impl Fn(usize, usize) -> i32,
    line: &impl Fn(usize, usize) -> &'a Line,
) {
    for (query, sums) in sums.iter_mut().enumerate() {
        let input = S::splat_int(input(query, step));
        for (vector, sum) in sums[..S::ATTENTION_VECTORS].iter_mut().enumerate() {
            *sum = S::dot_words(*sum, S::load_ints(line(vector, step)), input);
        }
    }
}

/// Adds the term of a vector's lines to `term`.
#[inline(always)]
pub fn add_term<'a, S: Simd>(mut term: S::Ints, quarter: usize, line: impl Fn(usize) -> &'a Line) -> S::Ints {
    for step in 0..quarter {
        term = S::dot_words(term, S::load_ints(line(step)), S::load_ints(line(step + 2 * quarter)));
    }
    term
}

/// What a paired sum starts from.
#[inline(always)]
pub fn start<S: Simd>(input_term: i32, lines_term: &Line) -> S::Ints {
    S::sub_ints(S::splat_int(input_term.wrapping_neg()), S::load_ints(lines_term))
}
