//! Prompt lookup: guesses a sequence's next tokens from where its last ones have occurred before.

use std::collections::VecDeque;

use super::proposer::{Guess, Proposer};

/// A longer match is no better evidence.
const MAX_MATCH: usize = 32;
/// How often the token after a match of 1, 2 or 3, 4 to 7, 8 to 15, 16 to 31 and 32 tokens is expected to recur.
const FIRST_ODDS: [f64; 6] = [0.1, 0.3, 0.6, 0.8, 0.9, 0.95];
/// The weight of each new token in the odds.
const LEARNING_RATE: f64 = 0.1;

/// It guesses at every token, drafted or not, so it learns at no cost when guesses fail and when they hold again.
pub(crate) struct PromptLookup {
    /// Texts that the reply may repeat, beside the sequence itself.
    sources: Vec<Vec<u32>>,
    guess: VecDeque<u32>,
    /// How many of the last tokens also came just before the guess.
    matched: usize,
    odds: [f64; 6],
}

impl PromptLookup {
    pub fn new(sources: Vec<Vec<u32>>) -> Self {
        Self { sources, guess: VecDeque::new(), matched: 0, odds: FIRST_ODDS }
    }
}

impl Proposer for PromptLookup {
    /// Finds the longest end of `tokens` in themselves or in a source. The latest occurrence wins a tie.
    fn propose(&mut self, tokens: &[u32], most: usize) -> Vec<Guess> {
        let (mut matched, mut following) = (0, &[][..]);
        for text in [tokens].into_iter().chain(self.sources.iter().rev().map(Vec::as_slice)) {
            let (length, end) = longest_match(tokens, text);
            if length > matched {
                (matched, following) = (length, &text[end..]);
            }
        }
        // One more is kept, to learn from the token after a draft that was all accepted.
        (self.matched, self.guess) = (matched, following.iter().copied().take(most + 1).collect());
        let guesses = self.guess.iter().take(most).zip(matched..).scan(1.0, |chance, (&token, matched)| {
            *chance *= self.odds[class(matched)];
            Some(Guess { token, chance: *chance })
        });
        guesses.collect()
    }

    fn observe(&mut self, token: u32) {
        let Some(guessed) = self.guess.pop_front() else { return };
        let odds = &mut self.odds[class(self.matched)];
        *odds += LEARNING_RATE * (f64::from(guessed == token) - *odds);
        self.matched += 1;
        if guessed != token {
            self.guess.clear();
        }
    }
}

fn class(matched: usize) -> usize {
    matched.min(MAX_MATCH).ilog2() as usize
}

/// The length of the longest end of `tokens` that `text` holds before its own last token, and where it ends there.
/// A scan takes microseconds, while an index would have to be built before the first token.
fn longest_match(tokens: &[u32], text: &[u32]) -> (usize, usize) {
    let (mut best, last) = ((0, 0), tokens[tokens.len() - 1]);
    for end in (1..text.len()).rev().filter(|&end| text[end - 1] == last) {
        let pairs = text[..end].iter().rev().zip(tokens.iter().rev()).take(MAX_MATCH);
        let length = pairs.take_while(|(left, right)| left == right).count();
        if length > best.0 {
            best = (length, end);
        }
        if length == MAX_MATCH {
            break;
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(tokens: &[u32], sources: &[Vec<u32>]) -> Vec<u32> {
        PromptLookup::new(sources.to_vec()).propose(tokens, 9).iter().map(|guess| guess.token).collect()
    }

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(guess(&[1, 2, 7, 2, 8, 1, 2], &[]), [7, 2, 8, 1, 2]);
        assert_eq!(guess(&[2, 7, 2, 8, 2], &[vec![2, 5]]), [8, 2]);
        assert_eq!(guess(&[2, 7, 1, 2], &[vec![1, 2, 5], vec![1, 2, 6], vec![7, 1, 2], vec![]]), [6]);
        assert_eq!(guess(&[1, 2, 3], &[]), [0; 0]);
    }

    #[test]
    fn the_odds_fall_with_misses_and_recover_with_hits() {
        let (mut lookup, tokens) = (PromptLookup::new(Vec::new()), [1, 2, 3, 4, 5, 1, 2, 3, 4]);
        let mut chance_after = |token| {
            for _ in 0..20 {
                lookup.propose(&tokens, 1);
                lookup.observe(token);
            }
            lookup.propose(&tokens, 1)[0].chance
        };
        assert!(chance_after(9) < 0.1 && chance_after(5) > 0.85);
    }
}
