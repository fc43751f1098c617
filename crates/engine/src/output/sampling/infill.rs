//! llama.cpp's infill sampler, which ends a suggestion once the model is unsure how it goes on.

use skipfill_models::ModelText;

use super::ranking::{self, Candidate};
use super::softmax::{self, exp};

/// Pooling is quadratic, and candidates past these hold too little to matter.
const MAX_CANDIDATES: usize = 256;
/// The least probability of a token worth suggesting.
const LIKELY: f32 = 0.2;

/// The candidates to draw from, of those that the filters left in `scores`. With none, the reply should end.
/// `id` gives the token for an index into `scores`.
pub(super) fn narrow(scores: &[f32], id: impl Fn(u32) -> u32, text: &ModelText) -> Vec<Candidate> {
    let mut candidates = ranking::best(scores, MAX_CANDIDATES);
    candidates.retain(|candidate| candidate.score.is_finite());
    candidates.iter_mut().for_each(|candidate| candidate.id = id(candidate.id));
    let (top, count) = (candidates[0].score, scores.iter().filter(|score| score.is_finite()).count());
    let total = softmax::total(scores, top) as f32;
    let probability = |candidate: &Candidate| exp(candidate.score - top) / total;

    // A marker such as `<|file_sep|>` ends a suggestion too.
    let is_end =
        |candidate: &Candidate| text.end_tokens.contains(&candidate.id) || text.tokenizer.is_control(candidate.id);
    let (ends, words): (Vec<Candidate>, Vec<Candidate>) = candidates.into_iter().partition(is_end);
    let end_share: f32 = ends.iter().map(probability).sum();
    if 3.0 * end_share * count as f32 > 1.0 - end_share {
        return ends;
    }

    let spellings: Vec<&[u8]> = words.iter().map(|word| text.tokenizer.token_bytes(word.id)).collect();
    let shares = pool(&spellings, words.iter().map(probability).collect());
    let likely: Vec<(Candidate, f32)> = words.into_iter().zip(shares).filter(|&(_, share)| share >= LIKELY).collect();
    if likely.is_empty() {
        return Vec::new();
    }
    // The pooled shares only decide who stays. The draw goes by each token's own score.
    let least = (end_share + likely.iter().map(|(_, share)| share).sum::<f32>()) / (likely.len() + 1) as f32;
    likely.into_iter().filter(|&(_, share)| share >= least).map(|(word, _)| word).chain(ends).collect()
}

/// Where one token is the start of another, the likelier of the two takes the other's share.
fn pool(spellings: &[&[u8]], mut shares: Vec<f32>) -> Vec<f32> {
    for (short, start) in spellings.iter().enumerate().filter(|(_, start)| !start.is_empty()) {
        for (long, spelling) in spellings.iter().enumerate() {
            if short != long && shares[short] > 0.0 && spelling.starts_with(start) {
                let (winner, loser) = if shares[long] > shares[short] { (long, short) } else { (short, long) };
                shares[winner] += std::mem::take(&mut shares[loser]);
            }
        }
    }
    shares
}
