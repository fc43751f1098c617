//! Makes the likeliest tokens' logits more precise.
//!
//! The head's input has the model's largest outliers, and rounding it to 8 bits makes up a fifth of a model's
//! divergence from f32. Only likely tokens count toward that, so their strips alone get the product with what the
//! rounding lost. That costs under 1% of a decode step.

use crate::{
    matmul::{Matrix, Operand, Product, StripSums},
    simd::Simd,
};

const REFINED_STRIPS: usize = 32;

/// Adds the product with one `row` of `remainder` to the strips that hold the highest `logits`.
pub fn refine<S: Simd>(logits: &mut [StripSums], matrix: &Matrix, remainder: &Operand, row: usize) {
    let (strips, count) = highest_strips::<S>(logits);
    for (at, &(_, strip)) in strips[..count].iter().enumerate() {
        let upcoming =
            strips[..count].get(at + 1).map_or(&[][..], |&(_, next)| matrix.strip(next, &(0..matrix.inputs)));
        let (rows, output) = (row..row + 1, &raw mut logits[strip]);
        let product = Product {
            matrix,
            strip,
            input: remainder,
            rows,
            inputs: 0..matrix.inputs,
            upcoming,
            streams: true,
            start: None,
            output,
            stride: 0,
        };
        // SAFETY: there is one row, and its sums are borrowed.
        unsafe { product.compute::<S>() };
    }
}

/// The strips' highest logits and indexes, highest first, and how many there are. The earlier strip wins a tie.
fn highest_strips<S: Simd>(logits: &[StripSums]) -> ([(f32, usize); REFINED_STRIPS], usize) {
    S::compile(
        #[inline(always)]
        move || {
            let (mut highest, mut count) = ([(f32::MIN, 0); REFINED_STRIPS], 0);
            for (strip, [first, second]) in logits.iter().enumerate() {
                let top = S::max_lane(S::max(S::load(first), S::load(second)));
                if top > highest[REFINED_STRIPS - 1].0 {
                    let rank = highest.partition_point(|&(other, _)| other >= top);
                    highest.copy_within(rank..REFINED_STRIPS - 1, rank + 1);
                    highest[rank] = (top, strip);
                    count = REFINED_STRIPS.min(count + 1);
                }
            }
            (highest, count)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{KernelSet, kernel_set::with_simd};

    #[test]
    fn the_highest_strips_are_chosen_and_the_earlier_wins_a_tie() {
        let mut logits = vec![[[-9.0; 16]; 2]; 200];
        (0..200).for_each(|strip| logits[strip][strip % 2][strip % 16] = (strip * 7 % 13) as f32);
        let mut expected: Vec<_> = (0..200).map(|strip| ((strip * 7 % 13) as f32, strip)).collect();
        expected.sort_by(|left, right| right.0.total_cmp(&left.0));
        for set in KernelSet::available() {
            let (found, count) = with_simd!(set, S => highest_strips::<S>(&logits));
            assert_eq!(found[..count], expected[..REFINED_STRIPS]);
        }
    }
}
