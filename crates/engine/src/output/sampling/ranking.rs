//! Finds the best of a whole vocabulary's scores without sorting it.

use std::cmp::Ordering;

use super::softmax::{self, ROUND, exp};

/// Scores are tested this many at a time with no branch, which compiles to vector instructions. Few groups pass.
const GROUP: usize = 32;

/// The nucleus is found by sorting scores into buckets by their distance from the top, and ranking one bucket.
const BUCKETS: usize = 4096;
const BUCKETS_PER_UNIT: f32 = 128.0;

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub id: u32,
    pub score: f32,
}

/// Best first, and the lowest id first on a tie. No score is NaN.
pub(super) fn rank(left: &Candidate, right: &Candidate) -> Ordering {
    right.score.partial_cmp(&left.score).unwrap_or(Ordering::Equal).then(left.id.cmp(&right.id))
}

pub(super) fn scores(candidates: &[Candidate]) -> Vec<f32> {
    candidates.iter().map(|candidate| candidate.score).collect()
}

/// Sets every score that ranks after `last` to minus infinity.
pub(super) fn drop_after(scores: &mut [f32], last: Candidate) {
    let (up_to, after) = scores.split_at_mut(scores.len().min(last.id as usize + 1));
    for (part, floor) in [(up_to, last.score), (after, last.score.next_up())] {
        part.iter_mut().for_each(|score| *score = if *score >= floor { *score } else { f32::NEG_INFINITY });
    }
}

/// The `count` best tokens, best first.
pub(super) fn best(scores: &[f32], count: usize) -> Vec<Candidate> {
    let Some(last) = count.checked_sub(1) else { return Vec::new() };
    let (mut found, mut floor) = (Vec::new(), f32::NEG_INFINITY);
    for (index, group) in scores.chunks(GROUP).enumerate() {
        collect(&mut found, index, group, |score| score >= floor);
        if found.len() >= 2 * count {
            // Ids only rise from here, so a token must beat the last one kept, not tie with it.
            floor = found.select_nth_unstable_by(last, rank).1.score.next_up();
            found.truncate(count);
        }
    }
    found.sort_unstable_by(rank);
    found.truncate(count);
    found
}

#[inline]
fn collect(found: &mut Vec<Candidate>, index: usize, group: &[f32], is_wanted: impl Fn(f32) -> bool) {
    if group.iter().fold(false, |any, &score| any | is_wanted(score)) {
        let candidates = group.iter().zip((index * GROUP) as u32..).map(|(&score, id)| Candidate { id, score });
        found.extend(candidates.filter(|candidate| is_wanted(candidate.score)));
    }
}

/// The last of the fewest best tokens whose probabilities add up to `share`.
pub(super) fn nucleus_end(scores: &[f32], top: f32, share: f32) -> Candidate {
    let bucket = |score: f32| {
        let distance = (top - score) * BUCKETS_PER_UNIT;
        let last = (BUCKETS - 1) as f32;
        ((if distance < last { distance } else { last }) + ROUND).to_bits() % BUCKETS as u32
    };
    let mut masses = [0.0; BUCKETS];
    for group in scores.chunks(GROUP) {
        // Apart from the additions, so that this part vectorizes.
        let (mut buckets, mut weights) = ([0; GROUP], [0.0; GROUP]);
        for ((index, weight), &score) in buckets.iter_mut().zip(&mut weights).zip(group) {
            (*index, *weight) = (bucket(score), exp(score - top));
        }
        buckets
            .into_iter()
            .zip(weights)
            .for_each(|(index, weight)| masses[index as usize % BUCKETS] += f64::from(weight));
    }
    let (boundary, missing) = reach(masses.into_iter(), masses.iter().sum::<f64>() * f64::from(share));

    let (mut members, is_member) = (Vec::new(), |score| bucket(score) == boundary as u32);
    scores.chunks(GROUP).enumerate().for_each(|(index, group)| collect(&mut members, index, group, is_member));
    members.sort_by(rank);
    members[reach(members.iter().map(|member| exp(member.score - top).into()), missing).0]
}

/// The first weight with which the sum reaches `target`, or else the last above 0, and what was missing before it.
fn reach(weights: impl Iterator<Item = f64>, target: f64) -> (usize, f64) {
    softmax::locate(weights, target.next_down())
}
