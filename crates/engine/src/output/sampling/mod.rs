//! From logits to a token. The same logits, settings and position give the same token on every machine.

mod infill;
mod ranking;
mod softmax;
#[cfg(test)]
mod tests;

use std::mem::replace;
use std::sync::Arc;

use skipfill_backend::Device;

use super::constraint::Mask;
use crate::error::Error;
use crate::prompts::Prompts;
use crate::reply::Logprobs;
use ranking::Candidate;

/// The best tokens that a device is asked for: the default top-k, and some to spare for penalties and bans.
const CANDIDATES: usize = 64;

/// How a token is chosen. As in llama.cpp, whose defaults these are, the penalties come first, then top-k, top-p,
/// min-p and the infill rule, and the temperature last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// Divides the logits. With 0 the best token always wins.
    pub temperature: f32,
    /// Keeps this many of the best tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest best tokens whose probabilities add up to this; 1 keeps all.
    pub top_p: f32,
    /// Keeps tokens at least this likely in proportion to the best; 0 keeps all.
    pub min_p: f32,
    /// Divides the positive logit of a token in the window, and multiplies a negative one; 1 does nothing.
    pub repeat_penalty: f32,
    /// Taken once from the logit of a token in the window.
    pub presence_penalty: f32,
    /// Taken from a token's logit for each time that it is in the window.
    pub frequency_penalty: f32,
    /// How many of the latest tokens the penalties look at, the prompt's included.
    pub penalty_window: usize,
    /// llama.cpp's `infill` sampler: keeps only likely tokens, and ends the reply if none is, or if an end is not
    /// far less likely than the average candidate. It is disabled while the reply may not end.
    pub infill: bool,
    /// Fixes the draws. With `None` a seed is picked at random, and the reply reports it.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05, ..Self::greedy() }
    }
}

impl Sampling {
    /// Always the best token, with no filter and no penalty.
    pub const fn greedy() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            penalty_window: 64,
            infill: false,
            seed: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let rules = [
            ("temperature", self.temperature, self.temperature >= 0.0, "a number that is 0 or more"),
            ("top_p", self.top_p, (0.0..=1.0).contains(&self.top_p), "from 0 to 1"),
            ("min_p", self.min_p, (0.0..=1.0).contains(&self.min_p), "from 0 to 1"),
            ("repeat_penalty", self.repeat_penalty, self.repeat_penalty > 0.0, "a number above 0"),
            ("presence_penalty", self.presence_penalty, true, "a finite number"),
            ("frequency_penalty", self.frequency_penalty, true, "a finite number"),
        ];
        match rules.into_iter().find(|&(_, value, in_range, _)| !(in_range && value.is_finite())) {
            Some((name, value, _, range)) => Err(Error::InvalidRequest(format!("{name} must be {range}, not {value}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn seed_or_random(&self) -> u64 {
        // A seed of 32 bits survives JSON in every language, so a client can send it back.
        self.seed.unwrap_or_else(|| rand::random::<u32>().into())
    }

    fn penalizes(&self) -> bool {
        self.penalty_window > 0
            && (self.repeat_penalty, self.presence_penalty, self.frequency_penalty) != (1.0, 0.0, 0.0)
    }

    fn penalize(&self, scores: &mut [f32], index: impl Fn(u32) -> Option<usize>, history: &[u32]) {
        let mut window = history[history.len().saturating_sub(self.penalty_window)..].to_vec();
        window.sort_unstable();
        // In f64 and clamped, so that no finite setting can make a score infinite.
        let [repeat, presence, frequency] =
            [self.repeat_penalty, self.presence_penalty, self.frequency_penalty].map(f64::from);
        for repeats in window.chunk_by(PartialEq::eq) {
            let Some(score) = index(repeats[0]).map(|at| &mut scores[at]) else { continue };
            let scaled = if *score > 0.0 { f64::from(*score) / repeat } else { f64::from(*score) * repeat };
            *score = ((scaled - presence - frequency * repeats.len() as f64) as f32).clamp(f32::MIN, f32::MAX);
        }
    }

    /// Whether the penalties can make a token likelier.
    fn rewards(&self) -> bool {
        self.penalizes() && (self.repeat_penalty < 1.0 || self.presence_penalty.min(self.frequency_penalty) < 0.0)
    }

    /// Sets the scores that top-p and min-p drop to minus infinity.
    fn filter(&self, scores: &mut [f32], top: f32) {
        let by_rank = (self.top_p < 1.0).then(|| ranking::nucleus_end(scores, top, self.top_p));
        let by_score = (self.min_p > 0.0).then(|| Candidate { id: u32::MAX, score: top + libm::logf(self.min_p) });
        if let Some(last) = by_rank.into_iter().chain(by_score).min_by(ranking::rank) {
            ranking::drop_after(scores, last);
        }
    }

    /// The index of one of `scores`, given a number drawn evenly from 0 up to 1.
    fn pick(&self, scores: &[f32], draw: f64) -> usize {
        let best = ranking::best(scores, 1)[0];
        if self.temperature == 0.0 {
            best.id as usize
        } else {
            softmax::pick(scores, best.score, self.temperature, draw)
        }
    }
}

/// One request's choices. It keeps no state between tokens, so a position's token is the same in any step.
pub(crate) struct Sampler {
    settings: Sampling,
    pub seed: u64,
    choice: u32,
    biases: Vec<(u32, f32)>,
    banned: Vec<u32>,
    top_logprobs: Option<usize>,
    prompts: Arc<Prompts>,
}

impl Sampler {
    /// A bias of minus infinity bans its token.
    pub fn new(
        settings: Sampling,
        choice: u32,
        mut biases: Vec<(u32, f32)>,
        top_logprobs: Option<usize>,
        prompts: Arc<Prompts>,
    ) -> Self {
        let banned = biases.extract_if(.., |(_, bias)| *bias == f32::NEG_INFINITY).map(|(id, _)| id).collect();
        Self { settings, seed: settings.seed_or_random(), choice, biases, banned, top_logprobs, prompts }
    }

    /// Chooses the token after `history`, among those that `mask` allows, from entry `index` of the device's logits.
    pub fn sample(
        &self,
        device: &mut dyn Device,
        index: usize,
        history: &[u32],
        mask: Option<&Mask>,
    ) -> Result<(u32, Option<Logprobs>), Error> {
        let best = device.best_token(index)?.ok_or(Error::NotFinite)?;
        // Plain greedy decoding never asks for the logits, which a GPU would have to send over.
        let Sampling { temperature, infill, .. } = self.settings;
        let is_plain = temperature == 0.0 && !infill && !self.settings.penalizes() && self.biases.is_empty();
        let best_wins = is_plain && !self.banned.contains(&best) && mask.is_none_or(|mask| mask.is_allowed(best));
        let token = if best_wins {
            best
        } else if self.top_logprobs.is_none()
            && let Some(token) = self.choose_from_best(|count| device.best_candidates(index, count), history, mask)?
        {
            token
        } else {
            self.choose(device.logits(index)?, history, mask)
        };
        let logprobs = match self.top_logprobs {
            Some(top) => Some(logprobs(device.logits(index)?, best, token, top)),
            None => None,
        };
        Ok((token, logprobs))
    }

    fn choose(&self, logits: &[f32], history: &[u32], mask: Option<&Mask>) -> u32 {
        let scores = self.scores(logits, history, mask);
        let infill_end = self.infill_end(|id| scores[id as usize].is_finite(), scores.len());
        match self.finalists(infill_end, scores.len()) {
            Some(count) => self.choose_among(ranking::best(&scores, count), infill_end, history.len()),
            None => self.decide(scores, |index| index, infill_end, history.len()),
        }
    }

    /// The token that [`choose`](Self::choose) would give, if the device's best candidates are enough to tell.
    fn choose_from_best(
        &self,
        best: impl FnOnce(usize) -> skipfill_backend::Result<Option<Vec<skipfill_backend::Candidate>>>,
        history: &[u32],
        mask: Option<&Mask>,
    ) -> Result<Option<u32>, Error> {
        let may_come = |id| !self.banned.contains(&id) && mask.is_none_or(|mask| mask.is_allowed(id));
        let vocabulary = self.prompts.vocabulary;
        let infill_end = self.infill_end(may_come, vocabulary);
        // If no score rises, a token that the device left out still ranks after the last that it gave.
        let may_rise = self.settings.rewards() || self.biases.iter().any(|&(_, bias)| bias > 0.0);
        let count = self.finalists(infill_end, vocabulary).filter(|&count| count <= CANDIDATES && !may_rise);
        let Some(count) = count else { return Ok(None) };
        let Some(best) = best(CANDIDATES.min(vocabulary))? else { return Ok(None) };
        let Some(last) = best.last().map(|last| Candidate { id: last.id, score: last.logit }) else { return Ok(None) };

        let mut scores: Vec<f32> = best.iter().map(|candidate| candidate.logit).collect();
        self.adjust(&mut scores, |id| best.iter().position(|candidate| candidate.id == id), history);
        let scored = best.iter().zip(scores).map(|(candidate, score)| Candidate { id: candidate.id, score });
        let mut sure: Vec<_> =
            scored.filter(|token| may_come(token.id) && ranking::rank(token, &last).is_le()).collect();
        sure.sort_unstable_by(ranking::rank);
        Ok(sure.get(..count).map(|finalists| self.choose_among(finalists.to_vec(), infill_end, history.len())))
    }

    /// The end token that the infill rule gives, unless the rule is disabled.
    fn infill_end(&self, may_come: impl Fn(u32) -> bool, vocabulary: usize) -> Option<u32> {
        let mut ends = self.prompts.text.end_tokens.iter().copied();
        ends.find(|&id| self.settings.infill && (id as usize) < vocabulary && may_come(id))
    }

    /// How many of the best tokens have a chance, if not all.
    fn finalists(&self, infill_end: Option<u32>, vocabulary: usize) -> Option<usize> {
        let Sampling { temperature, top_k, .. } = self.settings;
        Some(if temperature == 0.0 && infill_end.is_none() { 1 } else { top_k })
            .filter(|count| (1..vocabulary).contains(count))
    }

    fn choose_among(&self, mut finalists: Vec<Candidate>, infill_end: Option<u32>, position: usize) -> u32 {
        // So the lowest index wins a tie, as the lowest id should.
        finalists.sort_unstable_by_key(|finalist| finalist.id);
        self.decide(ranking::scores(&finalists), |index| finalists[index as usize].id, infill_end, position)
    }

    /// Filters the scores and draws. `id` gives the token for an index into them.
    fn decide(&self, mut scores: Vec<f32>, id: impl Fn(u32) -> u32, infill_end: Option<u32>, position: usize) -> u32 {
        let (top, draw) = (ranking::best(&scores, 1)[0].score, self.draw(position));
        self.settings.filter(&mut scores, top);
        let Some(end) = infill_end else { return id(self.settings.pick(&scores, draw) as u32) };
        let kept = infill::narrow(&scores, id, &self.prompts.text);
        if kept.is_empty() { end } else { kept[self.settings.pick(&ranking::scores(&kept), draw)].id }
    }

    /// Applies the biases and the penalties. `index` says where a token's score is, if it has one.
    fn adjust(&self, scores: &mut [f32], index: impl Fn(u32) -> Option<usize>, history: &[u32]) {
        for (at, bias) in self.biases.iter().filter_map(|&(id, bias)| Some((index(id)?, bias))) {
            scores[at] = (scores[at] + bias).clamp(f32::MIN, f32::MAX);
        }
        if self.settings.penalizes() {
            self.settings.penalize(scores, index, history);
        }
    }

    /// The logits after the mask, biases, penalties and bans. One at least is finite.
    fn scores(&self, logits: &[f32], history: &[u32], mask: Option<&Mask>) -> Vec<f32> {
        let mut scores = logits.to_vec();
        self.adjust(&mut scores, |id| Some(id as usize), history);
        for (group, &allowed) in scores.chunks_mut(32).zip(mask.map_or(&[][..], Mask::as_slice)) {
            for (bit, score) in group.iter_mut().enumerate() {
                *score = if allowed & (1 << bit) == 0 { f32::NEG_INFINITY } else { *score };
            }
        }
        let banned = self.banned.iter().map(|&id| (id as usize, replace(&mut scores[id as usize], f32::NEG_INFINITY)));
        let banned: Vec<(usize, f32)> = banned.collect();
        // A ban is lifted if it leaves nothing, as when a grammar is complete and only an end may follow.
        if !scores.iter().any(|score| score.is_finite()) {
            banned.into_iter().rev().for_each(|(id, score)| scores[id] = score);
        }
        scores
    }

    /// A number from 0 up to 1 that depends on the seed, the choice's index and the position alone.
    fn draw(&self, position: usize) -> f64 {
        let words = [self.seed, self.choice.into(), position as u64].map(u64::to_le_bytes);
        let mut bits = [0; 8];
        blake3::Hasher::new().update(words.as_flattened()).finalize_xof().fill(&mut bits);
        (u64::from_le_bytes(bits) >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// The log probabilities of `token` and of the `top` likeliest, from entry `index` of the device's logits.
pub(crate) fn score(device: &mut dyn Device, index: usize, token: u32, top: usize) -> Result<Logprobs, Error> {
    let best = device.best_token(index)?.ok_or(Error::NotFinite)?;
    Ok(logprobs(device.logits(index)?, best, token, top))
}

fn logprobs(logits: &[f32], best: u32, chosen: u32, count: usize) -> Logprobs {
    let top = logits[best as usize];
    let log_total = libm::log(softmax::total(logits, top)) as f32;
    let logprob = |id: u32| logits[id as usize] - top - log_total;
    let likeliest = ranking::best(logits, count.min(logits.len()));
    Logprobs { chosen: logprob(chosen), top: likeliest.iter().map(|token| (token.id, logprob(token.id))).collect() }
}
