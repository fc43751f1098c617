//! The JSON of a reply: an event for each token if it is streamed, then one last object.

use std::borrow::Cow;

use axum::response::sse::Event;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use skipfill_engine::{Finish, Logprobs, Piece, Reply, Sampling};
use skipfill_text::{Prompt, Tokenizer};

use crate::choice::Update;
use crate::failure::{Failure, Protocol};
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::options::Options;
use crate::report;
use crate::respond::{Events, ReplyFormat};
use crate::served::Lease;

/// Each is looked for in every reply, which has far fewer fields.
const MAX_RESPONSE_FIELDS: usize = 256;

/// Writes the replies to one request.
pub(super) struct Replies {
    served: Lease,
    options: Options,
    prompts: Vec<Prompt>,
    return_tokens: bool,
    response_fields: Vec<String>,
    /// The tokens so far of each streamed choice.
    generated: Vec<usize>,
}

/// Several choices come as a list.
#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    One(Object<'a>),
    Several(Vec<Object<'a>>),
}

/// Log probabilities stay out of the `Value`, where each would take many times its size in JSON.
#[derive(Serialize)]
struct Object<'a> {
    #[serde(flatten)]
    fields: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    completion_probabilities: Vec<Position<'a>>,
}

impl ReplyFormat for Replies {
    const PROTOCOL: Protocol = Protocol::Llama;

    fn options(&self) -> &Options {
        &self.options
    }

    fn whole<'a>(&'a self, replies: &'a [Reply]) -> impl Serialize {
        match replies {
            [reply] => Body::One(self.last(0, reply)),
            _ => Body::Several(replies.iter().enumerate().map(|(index, reply)| self.last(index, reply)).collect()),
        }
    }

    fn update(&mut self, index: usize, update: Update) -> Events {
        match update {
            Update::Start { .. } => Vec::new(),
            Update::Piece(piece) => {
                self.generated[index] += 1;
                vec![Event::default().json_data(self.piece(index, &piece))]
            }
            Update::End(reply) => vec![Event::default().json_data(self.last(index, &reply))],
        }
    }
}

impl Replies {
    pub fn new(incoming: &Incoming, fields: &Fields, options: Options, prompts: Vec<Prompt>) -> Result<Self, Failure> {
        Ok(Self {
            served: incoming.served.clone(),
            return_tokens: fields.flag("return_tokens")?,
            response_fields: fields.list("response_fields", MAX_RESPONSE_FIELDS)?.unwrap_or_default(),
            generated: vec![0; prompts.len() * options.choices],
            options,
            prompts,
        })
    }

    fn piece<'a>(&'a self, index: usize, Piece { text, token, logprobs }: &'a Piece) -> Object<'a> {
        let fields = json!({
            "index": index,
            "content": text,
            "tokens": [token],
            "stop": false,
            "id_slot": -1,
            "tokens_predicted": self.generated[index],
            "tokens_evaluated": self.prompt(index).len(),
        });
        Object { fields, completion_probabilities: self.positions(&[*token], logprobs.as_slice()) }
    }

    /// The whole of an unstreamed reply, or the last event of a streamed one, which does not repeat the others.
    fn last<'a>(&'a self, index: usize, reply: &'a Reply) -> Object<'a> {
        let (stream, return_tokens) = (self.options.stream, self.return_tokens);
        let shows_prompt = self.response_fields.is_empty() || self.response_fields.iter().any(|path| path == "prompt");
        let (stop_type, stopping_word) = match &reply.finish {
            Finish::End => ("eos", ""),
            Finish::Stop(word) => ("word", word.as_str()),
            Finish::Length | Finish::ContextFull | Finish::TimedOut | Finish::Interrupted => ("limit", ""),
        };
        let fields = json!({
            "index": index,
            "content": if stream { "" } else { &reply.text },
            "tokens": if return_tokens && !stream { &reply.tokens[..] } else { &[] },
            "id_slot": -1,
            "stop": true,
            "model": *self.served.name,
            "tokens_predicted": reply.tokens.len(),
            "tokens_evaluated": reply.cache.prompt,
            "generation_settings": self.settings(reply.seed),
            "prompt": shows_prompt.then(|| self.served.engine.tokenizer().decode(self.prompt(index))),
            "has_new_line": reply.text.contains('\n'),
            "truncated": reply.finish == Finish::ContextFull,
            "stop_type": stop_type,
            "stopping_word": stopping_word,
            // The last token of a reply is never computed.
            "tokens_cached": reply.cache.reused + reply.cache.computed + reply.tokens.len().saturating_sub(1),
            "timings": report::timings(reply),
            "cache": report::cache(reply),
        });
        let completion_probabilities = if stream { Vec::new() } else { self.positions(&reply.tokens, &reply.logprobs) };
        Object { fields, completion_probabilities }.select(&self.response_fields)
    }

    fn settings(&self, seed: u64) -> Value {
        let Options { max_tokens, sampling, stop, logprobs, ignore_eos, stream, .. } = &self.options;
        let mut settings = sampling_settings(sampling);
        for (name, value) in [
            ("seed", json!(seed)),
            ("stop", json!(stop)),
            ("max_tokens", json!(max_tokens)),
            ("n_predict", json!(max_tokens)),
            ("n_ctx", json!(self.served.engine.context_length())),
            ("ignore_eos", json!(ignore_eos)),
            ("stream", json!(stream)),
            ("n_probs", json!(logprobs.unwrap_or(0))),
        ] {
            settings[name] = value;
        }
        settings
    }

    fn prompt(&self, index: usize) -> &[u32] {
        &self.prompts[index / self.options.choices].tokens
    }

    fn positions<'a>(&'a self, tokens: &[u32], logprobs: &'a [Logprobs]) -> Vec<Position<'a>> {
        let tokenizer = self.served.engine.tokenizer();
        let position = |(&id, logprobs): (&u32, &'a Logprobs)| Position {
            chosen: Token::new(tokenizer, id, logprobs.chosen),
            top_logprobs: Likeliest { tokenizer, top: &logprobs.top },
        };
        tokens.iter().zip(logprobs).map(position).collect()
    }
}

impl Object<'_> {
    /// Applies `response_fields`: each path such as `timings/prompt_n` becomes a flat key, if it leads anywhere.
    fn select(self, paths: &[String]) -> Self {
        if paths.is_empty() {
            return self;
        }
        let find = |path: &str| path.split('/').try_fold(&self.fields, |value, key| value.get(key));
        let mut selected = Map::new();
        for (path, value) in paths.iter().filter_map(|path| Some((path, find(path)?))) {
            selected.entry(path).or_insert_with(|| value.clone());
        }
        let has_probabilities = paths.iter().any(|path| path == "completion_probabilities");
        let completion_probabilities = if has_probabilities { self.completion_probabilities } else { Vec::new() };
        Self { fields: selected.into(), completion_probabilities }
    }
}

pub(super) fn sampling_settings(sampling: &Sampling) -> Value {
    json!({
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "repeat_last_n": sampling.penalty_window,
        "repeat_penalty": sampling.repeat_penalty,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
    })
}

#[derive(Serialize)]
struct Position<'a> {
    #[serde(flatten)]
    chosen: Token<'a>,
    top_logprobs: Likeliest<'a>,
}

#[derive(Serialize)]
struct Token<'a> {
    id: u32,
    token: Cow<'a, str>,
    bytes: &'a [u8],
    logprob: f32,
}

impl<'a> Token<'a> {
    fn new(tokenizer: &'a Tokenizer, id: u32, logprob: f32) -> Self {
        let bytes = if tokenizer.is_control(id) { &[] } else { tokenizer.token_bytes(id) };
        Self { id, token: String::from_utf8_lossy(bytes), bytes, logprob }
    }
}

struct Likeliest<'a> {
    tokenizer: &'a Tokenizer,
    top: &'a [(u32, f32)],
}

impl Serialize for Likeliest<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.top.iter().map(|&(id, logprob)| Token::new(self.tokenizer, id, logprob)))
    }
}
