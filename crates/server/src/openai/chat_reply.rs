//! `/v1/chat/completions`: translates a reply's [`ChatEvent`]s into deltas, or into one message if it is not streamed.

use serde::Serialize;
use serde_json::{Map, Value, json};
use skipfill_engine::{Engine, Logprobs, Reply};
use skipfill_tasks::{AssistantTurn, ChatEvent, ReplyParser, ToolCall};

use super::envelope::{Envelope, choice, finished, token_text};
use crate::choice::Update;
use crate::failure::Protocol;
use crate::options::Options;
use crate::respond::{Events, ReplyFormat};
use crate::stamp::new_id;

pub(super) struct ChatReplies {
    envelope: Envelope,
    engine: Engine,
    options: Options,
    /// One for each choice.
    parsers: Vec<ReplyParser>,
    has_sent_role: Vec<bool>,
}

impl ChatReplies {
    pub fn new(envelope: Envelope, engine: Engine, options: Options, parser: ReplyParser) -> Self {
        Self {
            envelope,
            engine,
            parsers: vec![parser; options.choices],
            has_sent_role: vec![false; options.choices],
            options,
        }
    }

    /// A delta with no text. Clients expect the role in a choice's first delta, and in no other.
    fn empty_delta(&mut self, index: usize) -> Events {
        let is_first = !std::mem::replace(&mut self.has_sent_role[index], true);
        let delta = if is_first { json!({ "role": "assistant", "content": "" }) } else { json!({}) };
        vec![self.envelope.event(choice(index, "delta", delta, Value::Null))]
    }

    fn logprobs<'a>(&self, tokens: impl Iterator<Item = (u32, &'a Logprobs)>) -> Value {
        let tokenizer = self.engine.tokenizer();
        let token = |&(id, logprob): &(u32, f32)| {
            let (text, bytes) = (token_text(tokenizer, id), tokenizer.token_bytes(id));
            json!({ "token": text, "logprob": logprob, "bytes": bytes })
        };
        let position = |(id, Logprobs { chosen, top }): (u32, &Logprobs)| {
            let mut position = token(&(id, *chosen));
            position["top_logprobs"] = top.iter().map(token).collect();
            position
        };
        let logprobs = |_| Value::from_iter([("content", tokens.map(position).collect()), ("refusal", Value::Null)]);
        self.options.logprobs.map(logprobs).into()
    }
}

impl ReplyFormat for ChatReplies {
    const PROTOCOL: Protocol = Protocol::OpenAi;

    fn options(&self) -> &Options {
        &self.options
    }

    fn whole<'a>(&'a self, replies: &'a [Reply]) -> impl Serialize {
        let translate = |(index, reply): (usize, &Reply)| {
            let mut parser = self.parsers[index].clone();
            let (events, (last_events, reason)) = (parser.push(&reply.text), parser.finish(&reply.finish));
            let message = message(events.into_iter().chain(last_events).collect());
            let logprobs = self.logprobs(reply.tokens.iter().copied().zip(&reply.logprobs));
            finished(choice(index, "message", message, logprobs), &reason, reply)
        };
        self.envelope.whole(replies.iter().enumerate().map(translate).collect(), replies)
    }

    fn update(&mut self, index: usize, update: Update) -> Events {
        let chunk = |delta: Map<_, _>, logprobs| choice(index, "delta", delta.into(), logprobs);
        match &update {
            Update::Start { .. } => self.empty_delta(index),
            Update::Piece(piece) => {
                let delta = delta(self.parsers[index].push(&piece.text));
                let logprobs = self.logprobs(piece.logprobs.iter().map(|logprobs| (piece.token, logprobs)));
                let is_empty = self.options.logprobs.is_none() && delta.is_empty();
                Vec::from_iter((!is_empty).then(|| self.envelope.event(chunk(delta, logprobs))))
            }
            Update::End(reply) => {
                let (events, reason) = self.parsers[index].finish(&reply.finish);
                let rest = (!events.is_empty()).then(|| self.envelope.event(chunk(delta(events), Value::Null)));
                let last = finished(chunk(Map::new(), Value::Null), &reason, reply);
                rest.into_iter().chain(self.envelope.end(index, last, reply)).collect()
            }
        }
    }

    /// Qwen Code does not count a comment as a sign of life.
    fn keep_alive(&mut self) -> Events {
        self.envelope.running().map(|index| self.empty_delta(index)).unwrap_or_default()
    }
}

fn message(AssistantTurn { reasoning, content, calls }: AssistantTurn) -> Value {
    let content = (!content.is_empty() || calls.is_empty()).then_some(content);
    let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
    if !reasoning.is_empty() {
        message["reasoning_content"] = reasoning.into();
    }
    if !calls.is_empty() {
        let translate = |ToolCall { name, arguments, .. }| new_call(&name, &arguments);
        message["tool_calls"] = calls.into_iter().map(translate).collect();
    }
    message
}

/// Only the first delta of a call has its id, type and name.
fn delta(events: Vec<ChatEvent>) -> Map<String, Value> {
    let (mut delta, mut calls) = (Map::new(), Vec::<Value>::new());
    for event in events {
        match event {
            ChatEvent::Reasoning(text) => append(delta.entry("reasoning_content").or_insert(Value::Null), &text),
            ChatEvent::Content(text) => append(delta.entry("content").or_insert(Value::Null), &text),
            ChatEvent::Call { index, name } => {
                let mut call = new_call(&name, "");
                call["index"] = index.into();
                calls.push(call);
            }
            ChatEvent::Arguments { index, json } => match calls.last_mut() {
                Some(call) => append(&mut call["function"]["arguments"], &json),
                None => calls.push(json!({ "index": index, "function": { "arguments": json } })),
            },
        }
    }
    delta.extend((!calls.is_empty()).then(|| ("tool_calls".to_owned(), calls.into())));
    delta
}

fn new_call(name: &str, arguments: &str) -> Value {
    json!({ "id": new_id("call_"), "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn append(string: &mut Value, text: &str) {
    *string = [string.as_str().unwrap_or_default(), text].concat().into();
}
