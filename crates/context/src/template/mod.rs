//! Named, versioned prompt files.

mod find;
mod render;

use std::time::Duration;

use serde::Deserialize;
use skipfill_text::{Message, decode_file};

use self::render::Body;
use crate::manifest::hash_text;
use crate::{Error, File};

/// Instructions for a chat model, with the settings to run them under. The same input always gives the same
/// messages, and they begin with what no input changes.
#[derive(Clone, Debug)]
pub struct Template {
    /// Its file's name, less `.toml`.
    pub name: String,
    /// The version that it declares.
    pub version: u32,
    /// What it is for, in a line.
    pub description: String,
    /// The BLAKE3 hash of its text in hexadecimal, the same however the file was saved.
    pub hash: String,
    /// How its answers are generated.
    pub sampling: TemplateSampling,
    /// How long a stored answer serves. With `None`, until its input changes.
    pub stale_after: Option<Duration>,
    /// The messages that no input changes.
    preamble: Vec<Message>,
    user: Body,
}

/// A template's `[sampling]` table. What it leaves out is the caller's to choose, and the engine checks the ranges.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TemplateSampling {
    /// Divides the logits. With 0 the best token always wins.
    pub temperature: Option<f32>,
    /// Keeps this many of the best tokens.
    pub top_k: Option<usize>,
    /// Keeps the fewest best tokens whose probabilities add up to this.
    pub top_p: Option<f32>,
    /// Keeps tokens at least this likely in proportion to the best.
    pub min_p: Option<f32>,
    /// Divides the logit of a recent token.
    pub repeat_penalty: Option<f32>,
    /// Taken once from the logit of a recent token.
    pub presence_penalty: Option<f32>,
    /// Taken from a token's logit for each recent use.
    pub frequency_penalty: Option<f32>,
    /// Fixes the draws.
    pub seed: Option<u64>,
    /// The most tokens in an answer.
    pub max_tokens: Option<usize>,
    /// An answer ends just before the first of these.
    pub stop: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    #[serde(default)]
    description: String,
    stale_after: Option<String>,
    system: Option<String>,
    user: Option<String>,
    #[serde(default)]
    examples: Vec<Example>,
    #[serde(default)]
    sampling: TemplateSampling,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Example {
    user: String,
    assistant: String,
}

impl Template {
    /// Reads the bytes of a template's file.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        Self::from_bytes(name, bytes).map_err(|problem| invalid(name, problem))
    }

    fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, String> {
        let text = decode_file(bytes).map_err(|error| error.to_string())?;
        let document: Document = toml::from_str(&text).map_err(|error| {
            let before = error.span().filter(|span| span.end > 0).and_then(|span| text.get(..span.start));
            let place = before.map(|before| format!("line {}: ", before.split('\n').count()));
            place.unwrap_or_default() + error.message()
        })?;
        let stale_after = document.stale_after.as_deref().map(humantime::parse_duration).transpose();

        let mut preamble = Vec::new();
        if let Some(system) = document.system {
            preamble.push(Message::system(render::constant("system", &system)?));
        }
        for example in document.examples {
            preamble.push(Message::user(render::constant("examples", &example.user)?));
            preamble.push(Message::assistant(render::constant("examples", &example.assistant)?));
        }
        Ok(Self {
            name: name.to_owned(),
            version: document.version,
            description: document.description,
            hash: hash_text(&text),
            sampling: document.sampling,
            stale_after: stale_after.map_err(|error| format!("`stale_after` is no time such as \"30d\": {error}"))?,
            preamble,
            user: Body::new(document.user)?,
        })
    }

    /// The system message and the examples, then one user message made of `files` and `prompt`. Input that the
    /// template has no place for is refused, not dropped.
    pub fn render(&self, files: &[File], prompt: &str) -> Result<Vec<Message>, Error> {
        let user = self.user.render(files, prompt).map_err(|problem| invalid(&self.name, problem))?;
        Ok(self.preamble.iter().cloned().chain([Message::user(user)]).collect())
    }
}

fn invalid(template: &str, problem: impl ToString) -> Error {
    let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    Error::Template { template: one_line(template), problem: one_line(&problem.to_string()) }
}
