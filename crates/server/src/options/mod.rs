//! The settings that all protocols share: everything in a request but its prompt. As in llama.cpp, every
//! route takes the fields of both.

mod bias;
mod sampling;
mod unsupported;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use skipfill_engine::{Engine, Request, Sampling};

use crate::failure::Failure;
use crate::fields::{Fields, Strings, WholeNumber};
use crate::incoming::Incoming;
pub(crate) use unsupported::Route;

pub(crate) const COMPLETION_TOKENS: usize = 256;
/// For all prompts of a batch together. It is OpenAI's limit for `n`.
pub(crate) const MAX_REPLIES: usize = 128;
/// For all streamed replies to a request. Each keeps its own until it ends, at 8 bytes apiece.
const MAX_STREAMED_LOGPROBS: usize = 1 << 24;
/// nginx and most load balancers give up on a connection that is silent for a minute.
const PING_SECONDS: f32 = 30.0;
/// Any longer is as good as never, and a timer cannot count to all that a request may name.
const LONGEST_PING_SECONDS: f32 = 1e6;

pub(crate) struct Options {
    pub max_tokens: usize,
    pub is_default_length: bool,
    pub choices: usize,
    pub sampling: Sampling,
    pub logit_bias: Vec<(u32, f32)>,
    pub stop: Vec<String>,
    pub ignore_eos: bool,
    pub schema: Option<Value>,
    /// How many of the likeliest tokens to report. The protocols differ here, so each sets it.
    pub logprobs: Option<usize>,
    pub cache_prompt: bool,
    pub stream: bool,
    /// The longest that a stream stays silent.
    pub ping_interval: Duration,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    /// The schema is llama.cpp's addition.
    JsonObject {
        schema: Option<Value>,
    },
    JsonSchema {
        json_schema: NamedSchema,
    },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Option<Value>,
}

impl Options {
    pub fn read(fields: &Fields, engine: &Engine, route: Route) -> Result<Self, Failure> {
        unsupported::refuse(fields, route)?;
        let context = engine.context_length();
        // A reasoning model can spend any smaller limit on thinking.
        let default_tokens = if route.is_chat() { context } else { COMPLETION_TOKENS };
        let max_tokens =
            fields.first::<WholeNumber>(&["n_predict", "max_completion_tokens", "max_output_tokens", "max_tokens"])?;
        let choices = fields.first::<WholeNumber>(&["n_cmpl", "n"])?.map_or(1, |count| count.or(0));
        if !(1..=MAX_REPLIES).contains(&choices) {
            return Err(Failure::field("n", format!("(or \"n_cmpl\") must be from 1 to {MAX_REPLIES}")));
        }
        if choices > 1 && matches!(route, Route::Messages | Route::Responses) {
            return Err(Failure::field("n", "must be 1 on this route"));
        }
        if fields.get::<WholeNumber>("best_of")?.is_some_and(|count| count.or(0) != choices) {
            return Err(Failure::field("best_of", "is not supported unless it equals \"n\": leave it out"));
        }
        Ok(Self {
            is_default_length: max_tokens.is_none(),
            max_tokens: max_tokens.map_or(default_tokens, |count| count.or(context)),
            choices,
            sampling: sampling::read(fields, context)?,
            logit_bias: bias::read(fields, engine)?,
            stop: fields.first::<Strings>(&["stop", "stop_sequences"])?.map(Vec::from).unwrap_or_default(),
            ignore_eos: fields.flag("ignore_eos")?,
            schema: schema(fields)?,
            logprobs: None,
            cache_prompt: fields.get("cache_prompt")?.unwrap_or(true),
            stream: fields.flag("stream")?,
            ping_interval: ping_interval(fields)?,
        })
    }

    /// Under `/editor`, a completion that names no temperature is greedy.
    pub fn for_completion(fields: &Fields, incoming: &Incoming, route: Route) -> Result<Self, Failure> {
        let mut options = Self::read(fields, &incoming.served.engine, route)?;
        if incoming.is_for_editor() && fields.get::<f32>("temperature")?.is_none() {
            options.sampling.temperature = 0.0;
        }
        Ok(options)
    }

    /// Gives a request all of these settings but the schema and the number of choices.
    pub fn apply(&self, request: Request) -> Request {
        let request = request
            .max_tokens(self.max_tokens)
            .sampling(self.sampling)
            .logit_bias(self.logit_bias.iter().copied())
            .stop(&self.stop)
            .ignore_end(self.ignore_eos)
            .use_cache(self.cache_prompt);
        if let Some(top) = self.logprobs { request.logprobs(top) } else { request }
    }

    /// Shortens a default length to what [`limit_logprobs`](Self::limit_logprobs) allows, so that a request is not
    /// refused for a length that it never asked for.
    pub fn fit_default_length(&mut self, limit: usize) {
        if let Some(top) = self.logprobs.filter(|_| self.is_default_length) {
            let limit = if self.stream { MAX_STREAMED_LOGPROBS } else { limit };
            self.max_tokens = self.max_tokens.min(limit / (top.max(1) * self.choices));
        }
    }

    /// A reply that is not streamed is built in memory, and so is an echo of `echoed` tokens. Refuses one that could
    /// hold more than `limit` log probabilities, or a stream that could hold more than its own limit.
    pub fn limit_logprobs(&self, engine: &Engine, prompts: usize, echoed: usize, limit: usize) -> Result<(), Failure> {
        let Some(top) = self.logprobs else { return Ok(()) };
        let all = prompts * self.max_tokens.min(engine.context_length()) + echoed;
        for (tokens, limit) in [(if self.stream { echoed } else { all }, limit), (all, MAX_STREAMED_LOGPROBS)] {
            let count = top.clamp(1, engine.tokenizer().vocabulary_size()) * tokens * self.choices;
            if count > limit {
                let problem = format!("the reply could hold {count} log probabilities, and the limit is {limit}");
                let other_way = if self.stream { "" } else { ", or stream the reply" };
                return Err(Failure::Invalid(format!("{problem}: ask for fewer tokens or probabilities{other_way}")));
            }
        }
        Ok(())
    }
}

fn ping_interval(fields: &Fields) -> Result<Duration, Failure> {
    let seconds = fields.get("sse_ping_interval")?.unwrap_or(PING_SECONDS);
    let seconds = if seconds > 0.0 { seconds } else { f32::INFINITY };
    Ok(Duration::from_secs_f32(seconds.clamp(0.001, LONGEST_PING_SECONDS)))
}

fn schema(fields: &Fields) -> Result<Option<Value>, Failure> {
    let format = match fields.structure("response_format")? {
        None | Some(ResponseFormat::Text) => None,
        Some(
            ResponseFormat::JsonObject { schema } | ResponseFormat::JsonSchema { json_schema: NamedSchema { schema } },
        ) => Some(schema.unwrap_or_else(|| json!({ "type": "object" }))),
    };
    match (format, fields.structure::<Value>("json_schema")?) {
        (Some(_), Some(_)) => Err(Failure::field("json_schema", "cannot be used together with \"response_format\"")),
        (format, schema) => Ok(format.or(schema)),
    }
}
