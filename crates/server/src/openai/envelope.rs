//! What surrounds the choices of a completion and of a chat alike.

use std::borrow::Cow;
use std::sync::Arc;

use axum::response::sse::Event;
use serde::Deserialize;
use serde_json::{Value, json};
use skipfill_engine::Reply;
use skipfill_tasks::{FinishReason, Usage};
use skipfill_text::{Prompt, Tokenizer};

use crate::failure::Failure;
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::report::timings;
use crate::respond::Events;
use crate::stamp::{new_id, unix_seconds};

pub(super) struct Envelope {
    id: String,
    created: u64,
    model: Arc<str>,
    object: &'static str,
    choices_per_prompt: usize,
    includes_usage: bool,
    /// Each streamed choice that has ended, by its index.
    ended: Vec<Option<Reply>>,
}

#[derive(Default, Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Envelope {
    /// For `prompts` times `choices` replies, in objects of this name.
    pub fn new(
        incoming: &Incoming,
        fields: &Fields,
        object: &'static str,
        prompts: usize,
        choices: usize,
    ) -> Result<Self, Failure> {
        let options: StreamOptions = fields.structure("stream_options")?.unwrap_or_default();
        Ok(Self {
            id: new_id(if object.starts_with("chat") { "chatcmpl-" } else { "cmpl-" }),
            created: unix_seconds(),
            model: incoming.served.name.clone(),
            object,
            choices_per_prompt: choices,
            includes_usage: options.include_usage == Some(true),
            ended: vec![None; prompts * choices],
        })
    }

    pub fn whole(&self, choices: Vec<Value>, replies: &[Reply]) -> Value {
        let mut body = self.around(choices);
        body["usage"] = self.usage(&Vec::from_iter(replies));
        body["timings"] = timings(&replies[0]);
        body
    }

    pub fn event(&self, choice: Value) -> Result<Event, axum::Error> {
        Event::default().json_data(self.chunk(choice))
    }

    /// The `last` event of a choice. Once all choices have ended, the events that end the stream follow it.
    pub fn end(&mut self, index: usize, last: Value, reply: &Reply) -> Events {
        let mut last = self.chunk(last);
        last["timings"] = timings(reply);
        let mut events = vec![Event::default().json_data(last)];
        self.ended[index] = Some(reply.clone());
        if let Some(replies) = self.ended.iter().map(Option::as_ref).collect::<Option<Vec<_>>>() {
            let mut usage = self.around(Vec::new());
            usage["usage"] = self.usage(&replies);
            events.extend(self.includes_usage.then(|| Event::default().json_data(usage)));
            events.push(Ok(Event::default().data("[DONE]")));
        }
        events
    }

    /// The first choice that has not ended.
    pub fn running(&self) -> Option<usize> {
        self.ended.iter().position(Option::is_none)
    }

    fn chunk(&self, choice: Value) -> Value {
        let mut chunk = self.around(vec![choice]);
        if self.includes_usage {
            chunk["usage"] = Value::Null;
        }
        chunk
    }

    fn around(&self, choices: Vec<Value>) -> Value {
        let mut body = json!({ "id": self.id, "object": self.object, "created": self.created, "model": *self.model });
        body["choices"] = choices.into();
        body
    }

    fn usage(&self, replies: &[&Reply]) -> Value {
        let Usage { prompt, cached, generated } = Usage::of(replies, self.choices_per_prompt);
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": { "cached_tokens": cached },
        })
    }
}

/// An unfinished choice that holds `content` under `key`.
pub(super) fn choice(index: usize, key: &str, content: Value, logprobs: Value) -> Value {
    let mut choice = json!({ "index": index, key: null, "logprobs": null, "finish_reason": null });
    (choice[key], choice["logprobs"]) = (content, logprobs);
    choice
}

/// Adds why the choice ended, and the seed that repeats it.
pub(super) fn finished(mut choice: Value, reason: &FinishReason, reply: &Reply) -> Value {
    choice["finish_reason"] = match reason {
        FinishReason::End | FinishReason::StopString(_) => "stop",
        FinishReason::ToolCalls => "tool_calls",
        FinishReason::Length => "length",
    }
    .into();
    choice["seed"] = reply.seed.into();
    choice
}

/// A token's text. One that is not whole characters is written as bytes, as OpenAI does, so that no two look alike.
pub(super) fn token_text(tokenizer: &Tokenizer, id: u32) -> Cow<'_, str> {
    let bytes = tokenizer.token_bytes(id);
    str::from_utf8(bytes).map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()).into(), Cow::from)
}

/// Without the start token, which is no part of the text and is added to it again.
pub(super) fn prompt_text(tokenizer: &Tokenizer, Prompt { tokens, .. }: &Prompt) -> String {
    tokenizer.decode(tokens.strip_prefix(tokenizer.start_token().as_slice()).unwrap_or(tokens))
}
