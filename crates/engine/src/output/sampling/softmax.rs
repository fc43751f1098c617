//! Sums and draws over `exp(score - top)`, in one fixed order of plain additions and multiplications.

use std::f32::consts::LOG2_E;

/// Independent running sums, which the compiler turns into vectors without changing their order.
const LANES: usize = 16;
/// Scores summed in f32 before the sum moves to f64. A draw walks the segments' sums, and then one segment.
const SEGMENT: usize = 512;
/// Adding this rounds to a whole number, which is left in the low bits.
pub(super) const ROUND: f32 = 1.5 * (1 << 23) as f32;

/// `e^x` for `x <= 0`, and 0 below the normal numbers. Unlike `libm`'s it has no branch, so loops over it vectorize.
#[inline]
pub(super) fn exp(x: f32) -> f32 {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let shifted = x * LOG2_E + ROUND;
    let whole = shifted - ROUND;
    let rest = x - whole * LN_2[0] - whole * LN_2[1];
    let high_terms = 1.0 / 24.0 + rest * (1.0 / 120.0 + rest * (1.0 / 720.0));
    let series = 1.0 + rest * (1.0 + rest * (0.5 + rest * (1.0 / 6.0 + rest * high_terms)));
    let power = f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23));
    if x > -86.0 { power } else { 0.0 }
}

fn segment_total(scores: &[f32], top: f32, scale: f32) -> f64 {
    // The filters leave most segments empty.
    if !scores.iter().fold(false, |any, &score| any | (score > f32::NEG_INFINITY)) {
        return 0.0;
    }
    let mut weights = [0.0; SEGMENT];
    weights.iter_mut().zip(scores).for_each(|(weight, score)| *weight = exp((score - top) * scale));
    let mut sums = [0.0; LANES];
    for group in &weights.as_chunks::<LANES>().0[..scores.len().div_ceil(LANES)] {
        sums.iter_mut().zip(group).for_each(|(sum, weight)| *sum += weight);
    }
    sums.into_iter().map(f64::from).sum()
}

/// The sum of `exp(score - top)`.
pub(super) fn total(scores: &[f32], top: f32) -> f64 {
    scores.chunks(SEGMENT).map(|segment| segment_total(segment, top, 1.0)).sum()
}

/// The index on which `draw`, from 0 up to 1, falls when the probabilities at `temperature` are laid end to end.
pub(super) fn pick(scores: &[f32], top: f32, temperature: f32, draw: f64) -> usize {
    let scale = temperature.recip().min(f32::MAX);
    let totals: Vec<f64> = scores.chunks(SEGMENT).map(|segment| segment_total(segment, top, scale)).collect();
    let (segment, rest) = locate(totals.iter().copied(), draw * totals.iter().sum::<f64>());
    let weights = scores[segment * SEGMENT..].iter().take(SEGMENT).map(|score| exp((score - top) * scale).into());
    segment * SEGMENT + locate(weights, rest).0
}

/// Which weight `target` falls in, and how far. Rounding can carry it past the end, but never onto a weight of 0.
pub(super) fn locate(weights: impl Iterator<Item = f64>, mut target: f64) -> (usize, f64) {
    let mut found = (0, target);
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        found = (index, target);
        if target < weight {
            break;
        }
        target -= weight;
    }
    found
}
