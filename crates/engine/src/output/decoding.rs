//! One request's tokens so far, and the choice of its next.

use std::ops::Range;
use std::sync::Arc;

use skipfill_backend::Device;
use skipfill_text::{Detokenizer, Prompt};

use super::constraint::Constraint;
use super::options::Options;
use super::sampling::{self, Sampler};
use crate::error::Error;
use crate::prompts::Prompts;
use crate::reply::{Finish, Logprobs, Piece};

pub(crate) struct Output {
    /// The prompt, then what was generated.
    pub tokens: Vec<u32>,
    pub constraint: Constraint,
    pub sampler: Sampler,
    detokenizer: Detokenizer,
    prompts: Arc<Prompts>,
    /// The length at which `max_tokens` is reached.
    max_length: usize,
    /// The positions whose logits are still wanted for the prompt's log probabilities.
    unscored: Range<usize>,
    top_prompt_logprobs: usize,
}

impl Output {
    pub fn new(prompt: &Prompt, options: &Options, constraint: Constraint, prompts: Arc<Prompts>) -> Self {
        Self {
            tokens: prompt.tokens.clone(),
            constraint,
            sampler: options.sampler(prompts.clone()),
            detokenizer: options.detokenizer(prompt, &prompts),
            prompts,
            max_length: prompt.tokens.len().saturating_add(options.max_tokens),
            unscored: 0..options.prompt_logprobs.map_or(0, |_| prompt.tokens.len() - 1),
            top_prompt_logprobs: options.prompt_logprobs.unwrap_or(0),
        }
    }

    /// Why no further token may come, if none may.
    pub fn finish(&self) -> Option<Finish> {
        self.detokenizer.stop().map(Finish::from).or_else(|| {
            (self.room() == 0).then_some(if self.tokens.len() >= self.max_length {
                Finish::Length
            } else {
                Finish::ContextFull
            })
        })
    }

    /// How many more tokens it is sure to have room for.
    pub fn room(&self) -> usize {
        self.max_length.min(self.prompts.context) - self.tokens.len()
    }

    /// Whether rows before its last want logits.
    pub fn is_scoring(&self) -> bool {
        !self.unscored.is_empty()
    }

    /// The tokens that may come from the cache, which stores no logits.
    pub fn reusable(&self) -> &[u32] {
        &self.tokens
            [..if self.is_scoring() { self.unscored.start } else { self.tokens.len() - usize::from(self.room() > 0) }]
    }

    /// The log probabilities of the prompt's next token, from entry `index` of the device's logits.
    pub fn score(&mut self, device: &mut dyn Device, index: usize) -> Option<Result<Logprobs, Error>> {
        let position = self.unscored.next()?;
        Some(sampling::score(device, index, self.tokens[position + 1], self.top_prompt_logprobs))
    }

    /// Appends the token chosen from entry `index` of the device's logits.
    pub fn generate(&mut self, device: &mut dyn Device, index: usize) -> Result<Piece, Error> {
        let (token, logprobs) = self.sampler.sample(device, index, &self.tokens, self.constraint.mask())?;
        self.tokens.push(token);
        let length = self.prompts.text.tokenizer.token_bytes(token).len();
        let only_heals = (1..=self.constraint.bytes_to_heal()).contains(&length);
        self.max_length = self.max_length.saturating_add(usize::from(only_heals));
        let text = self.detokenizer.push(token, self.room() == 0);
        if self.finish().is_none() {
            self.constraint.accept(token)?;
        }
        Ok(Piece { token, text, logprobs })
    }
}
