//! Arithmetic on one token's row of values.

use std::f32::consts::LOG2_E;

use crate::{
    matmul::{Group, Operand},
    simd::{LANES, Simd},
};

pub type Lanes = [f32; LANES];

#[inline(always)]
pub fn sum_of_squares<S: Simd>(values: &[Lanes]) -> f32 {
    let mut sums = S::splat(0.0);
    for values in values {
        sums = S::mul_add(S::load(values), S::load(values), sums);
    }
    S::sum_lanes(sums)
}

/// NaN if the squares overflow, where the plain formula would give a row of zeros that looks valid.
#[inline(always)]
pub fn inverse_root_mean_square<S: Simd>(values: &[Lanes], epsilon: f32) -> f32 {
    let mean_square = sum_of_squares::<S>(values) / (values.len() * LANES) as f32;
    if mean_square.is_finite() { 1.0 / (mean_square + epsilon).sqrt() } else { f32::NAN }
}

/// The dot product of `other` with the RMS norm of `values`.
pub fn dot_normalized<S: Simd>(values: &[Lanes], weights: &[Lanes], epsilon: f32, other: &[Lanes]) -> f32 {
    assert_eq!(values.len(), other.len());
    S::compile(
        #[inline(always)]
        move || {
            let mut sums = S::splat(0.0);
            for ((values, weights), other) in values.iter().zip(weights).zip(other) {
                sums = S::mul_add(S::mul(S::load(values), S::load(weights)), S::load(other), sums);
            }
            S::sum_lanes(sums) * inverse_root_mean_square::<S>(values, epsilon)
        },
    )
}

/// Writes the RMS norm of `values` to a row of `output`, less what an operand's row has of it, if one is `written`.
///
/// # Safety
/// No other task may use that row.
pub unsafe fn normalize<S: Simd>(
    values: &[Lanes],
    weights: &[Lanes],
    epsilon: f32,
    written: Option<(&Operand, usize)>,
    (output, row): (&Operand, usize),
) {
    S::compile(
        #[inline(always)]
        move || {
            let (factor, weights) =
                (S::splat(inverse_root_mean_square::<S>(values, epsilon)), &weights[..values.len()]);
            // SAFETY: the caller's promise.
            unsafe {
                output.write_row::<S>(
                    row,
                    #[inline(always)]
                    |group| {
                        let [first, second] = mul_groups::<S>(
                            mul_groups::<S>(load_group::<S>(values, group), [factor; 2]),
                            load_group::<S>(weights, group),
                        );
                        let Some((operand, row)) = written else { return [first, second] };
                        let rounded = operand.rounded::<S>(row, group);
                        [S::sub(first, rounded[0]), S::sub(second, rounded[1])]
                    },
                );
            }
        },
    );
}

#[inline(always)]
pub fn load_group<S: Simd>(values: &[Lanes], group: usize) -> Group<S> {
    let [first, second] = &values.as_chunks().0[group];
    [S::load(first), S::load(second)]
}

#[inline(always)]
fn mul_groups<S: Simd>(left: Group<S>, right: Group<S>) -> Group<S> {
    [S::mul(left[0], right[0]), S::mul(left[1], right[1])]
}

/// Writes `values` to a row of `output`.
///
/// # Safety
/// No other task may use that row.
pub unsafe fn copy<S: Simd>(values: &[Lanes], output: &Operand, row: usize) {
    S::compile(
        #[inline(always)]
        // SAFETY: the caller's promise.
        move || unsafe {
            output.write_row::<S>(
                row,
                #[inline(always)]
                |group| load_group::<S>(values, group),
            )
        },
    );
}

/// `values` times the sigmoid of `gates`. A gate that is not finite may give a finite result.
#[inline(always)]
pub fn times_sigmoid<S: Simd>(values: S::Floats, gates: S::Floats) -> S::Floats {
    let power = S::min(S::mul(gates, S::splat(-LOG2_E)), S::splat(80.0));
    S::div(values, S::add(S::exp2(power), S::splat(1.0)))
}

/// Multiplies `values` by the sigmoid of `gates`.
pub fn sigmoid_gate<S: Simd>(gates: &[Lanes], values: &mut [Lanes]) {
    S::compile(
        #[inline(always)]
        move || {
            for (gate, values) in gates.iter().zip(values) {
                // Adding zero times the gate turns one that is not finite into NaN.
                let gated = times_sigmoid::<S>(S::load(values), S::load(gate));
                *values = S::lanes(S::mul_add(S::load(gate), S::splat(0.0), gated));
            }
        },
    );
}

/// Multiplies `ups` by the SiLU of `gates`.
pub fn gate<S: Simd>(gates: &[Lanes], ups: &mut [Lanes]) {
    S::compile(
        #[inline(always)]
        move || {
            for (gate, up) in gates.iter().zip(ups) {
                *up = S::lanes(times_sigmoid::<S>(S::mul(S::load(gate), S::load(up)), S::load(gate)));
            }
        },
    );
}

/// The index of the first of the highest logits, unless some logit is not finite.
pub fn best<S: Simd>(logits: &[f32]) -> Option<usize> {
    S::compile(
        #[inline(always)]
        move || {
            let (vectors, rest) = logits.as_chunks::<LANES>();
            let mut tail = [f32::MIN; LANES];
            tail[..rest.len()].copy_from_slice(rest);
            let (mut top, mut largest) = (S::load(&tail), S::magnitude_bits(S::load(&tail)));
            for values in vectors {
                top = S::max(top, S::load(values));
                largest = S::max_ints(largest, S::magnitude_bits(S::load(values)));
            }
            let top = S::max_lane(top);
            let holds_top = |values: &Lanes| values.iter().fold(false, |found, &value| found | (value == top));
            let start = LANES * vectors.iter().position(holds_top).unwrap_or(vectors.len());
            let finite = f32::from_bits(S::max_int_lane(largest) as u32).is_finite();
            logits[start..].iter().position(|&logit| finite && logit == top).map(|offset| start + offset)
        },
    )
}
