//! The settings of a request that shape its reply, and their limits.

use std::sync::Arc;

use skipfill_text::{Detokenizer, Prompt, StopRules};

use super::constraint::Grammar;
use super::sampling::{Sampler, Sampling};
use crate::error::Error;
use crate::prompts::Prompts;

/// Stop strings are matched on the runner's thread, at every other request's expense.
const MAX_STOP_STRINGS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;
/// A reply keeps all its log probabilities, at 8 bytes each.
const MAX_LOGPROBS: usize = 1 << 24;
/// What is left of these is copied for each token that covers a part of them.
const MAX_HEALED_BYTES: usize = 1 << 16;

/// All that shapes the reply to a prompt. A stored answer's key covers it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub max_tokens: usize,
    pub sampling: Sampling,
    pub choice: u32,
    pub stop: Vec<String>,
    pub logprobs: Option<usize>,
    pub prompt_logprobs: Option<usize>,
    pub ignore_end: bool,
    pub logit_bias: Vec<(u32, f32)>,
    pub spell_first: Vec<u8>,
    pub grammar: Option<Grammar>,
}

impl Options {
    pub fn sampler(&self, prompts: Arc<Prompts>) -> Sampler {
        let ends = prompts.text.end_tokens.iter().filter(|&&id| self.ignore_end && (id as usize) < prompts.vocabulary);
        let biases = self.logit_bias.iter().copied().chain(ends.map(|&id| (id, f32::NEG_INFINITY))).collect();
        Sampler::new(self.sampling, self.choice, biases, self.logprobs, prompts)
    }

    /// What turns the reply to `prompt` into text, and ends it.
    pub fn detokenizer(&self, prompt: &Prompt, prompts: &Prompts) -> Detokenizer {
        let rules = StopRules {
            kind: prompt.kind,
            end_tokens: &prompts.text.end_tokens,
            ignore_end: self.ignore_end,
            strings: &self.stop,
            healed_bytes: self.spell_first.len(),
        };
        Detokenizer::new(prompts.text.tokenizer.clone(), rules)
    }

    /// Refuses what is out of range, after a prompt of `prompt` tokens.
    pub fn check(&self, prompt: usize, context: usize, vocabulary: usize) -> Result<(), Error> {
        self.sampling.check()?;
        self.grammar.as_ref().map_or(Ok(()), Grammar::check_size)?;
        if let Some(&(id, _)) = self.logit_bias.iter().find(|&&(id, _)| id as usize >= vocabulary) {
            return Err(Error::UnknownToken { id, vocabulary });
        }
        let count = |top: Option<usize>, tokens: usize| top.unwrap_or(0).min(vocabulary).saturating_mul(tokens);
        let tokens = self.max_tokens.saturating_add(self.spell_first.len()).min(context - prompt);
        let logprobs = count(self.logprobs, tokens).saturating_add(count(self.prompt_logprobs, prompt - 1));
        let problem = if self.stop.len() > MAX_STOP_STRINGS || self.stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES)
        {
            format!("a request may have {MAX_STOP_STRINGS} stop strings at most, each of up to {MAX_STOP_BYTES} bytes")
        } else if logprobs > MAX_LOGPROBS {
            format!("{logprobs} log probabilities are over a reply's limit of {MAX_LOGPROBS}")
        } else if self.logit_bias.len() > vocabulary {
            format!("logit_bias has more entries than the model's {vocabulary} tokens")
        } else if let Some((id, bias)) =
            self.logit_bias.iter().find(|(_, bias)| bias.is_nan() || *bias == f32::INFINITY)
        {
            format!("logit_bias must be finite or minus infinity, not {bias} as for token {id}")
        } else if self.spell_first.len() > MAX_HEALED_BYTES {
            format!("at most {MAX_HEALED_BYTES} bytes can be healed, not {}", self.spell_first.len())
        } else if self.grammar.is_some() && !self.spell_first.is_empty() {
            "a grammar cannot be combined with token healing".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::InvalidRequest(problem))
    }
}
