//! The flags that say what the model is told, and how it answers.

use anyhow::Result;
use clap::{Args, ValueHint};
use skipfill::{Message, Request, Sampling, Template};

use super::Set;
use crate::template;

/// How the model answers.
#[derive(Args)]
#[command(next_help_heading = "Answer")]
pub struct AnswerFlags {
    /// The most tokens in an answer [default: 4096, or 256 for raw text and suggestions]
    #[arg(short = 'n', long, value_name = "N")]
    pub max_tokens: Option<usize>,
    /// End the answer before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub stop: Vec<String>,
    /// How much chance plays; with 0 the likeliest token always wins [default: 0.8; 0 for `complete`]
    #[arg(long, value_name = "T", alias = "temp")]
    temperature: Option<f32>,
    /// Choose among this many of the likeliest tokens; 0 is all [default: 40]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Choose among the likeliest tokens whose probabilities add up to this [default: 0.95]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Drop tokens less likely than this share of the likeliest [default: 0.05]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Scale down the logits of recent tokens; 1 is off [default: 1]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,
    /// Subtract this from the logit of each recent token [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Subtract this for each time that a token was recently used [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// How many tokens count as recent [default: 64]
    #[arg(long, value_name = "N")]
    penalty_window: Option<usize>,
    /// Repeat an answer: the same seed gives the same one [default: random, and reported]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Compute the answer even if one is stored, and store the new one
    #[arg(long)]
    refresh: bool,
}

impl AnswerFlags {
    /// The flags that were given take the place of the request's own settings, and of those in `sampling`.
    pub fn apply(&self, request: Request, sampling: Sampling) -> Request {
        let sampling = Sampling {
            temperature: self.temperature.unwrap_or(sampling.temperature),
            top_k: self.top_k.unwrap_or(sampling.top_k),
            top_p: self.top_p.unwrap_or(sampling.top_p),
            min_p: self.min_p.unwrap_or(sampling.min_p),
            repeat_penalty: self.repeat_penalty.unwrap_or(sampling.repeat_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(sampling.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(sampling.frequency_penalty),
            penalty_window: self.penalty_window.unwrap_or(sampling.penalty_window),
            seed: self.seed.or(sampling.seed),
            ..sampling
        };
        let stop = (!self.stop.is_empty()).then_some(&self.stop);
        request
            .sampling(sampling)
            .refresh(self.refresh)
            .set(stop, Request::stop)
            .set(self.max_tokens, Request::max_tokens)
    }
}

/// What the model is told before the user's words.
#[derive(Args)]
#[command(next_help_heading = "Instructions")]
pub struct InstructionFlags {
    /// The system message [default: the chat template's]
    #[arg(short, long, value_name = "TEXT")]
    system: Option<String>,
    /// Take instructions and settings from a template: docstring, explain, review, one of your own, or a file's path
    #[arg(long, value_name = "NAME", value_hint = ValueHint::FilePath, conflicts_with = "system")]
    template: Option<String>,
}

impl InstructionFlags {
    /// The messages that a conversation without a template starts with.
    pub fn opening(&self) -> Vec<Message> {
        self.system.iter().map(Message::system).collect()
    }

    pub fn template(&self) -> Result<Option<Template>> {
        self.template.as_deref().map(template::find).transpose()
    }
}
