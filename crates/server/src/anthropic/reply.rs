//! Writes a reply's blocks as a message, or as the events that add up to it.

use std::mem;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value, json};
use skipfill_engine::{Finish, Reply};
use skipfill_tasks::{FinishReason, PreparedChat, Usage};

use crate::choice::Update;
use crate::conversation::{Block, BlockKind, Blocks, Step};
use crate::failure::{Failure, Protocol};
use crate::incoming::Incoming;
use crate::options::Options;
use crate::report::timings;
use crate::respond::{Events, ReplyFormat, named_event};
use crate::stamp::new_id;

pub(super) struct MessageReply {
    id: String,
    model: Arc<str>,
    options: Options,
    prompt_tokens: usize,
    blocks: Blocks,
    has_started: bool,
}

impl MessageReply {
    pub fn new(incoming: &Incoming, options: Options, chat: &PreparedChat) -> Self {
        let (id, model, prompt_tokens) = (new_id("msg_"), incoming.served.name.clone(), chat.prompt().tokens.len());
        Self { id, model, options, prompt_tokens, blocks: Blocks::new(chat.parser()), has_started: false }
    }

    fn message(&self, content: Vec<Value>, (reason, sequence): (Option<&str>, Option<&str>), tokens: Usage) -> Value {
        json!({
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": *self.model,
            "content": content,
            "stop_reason": reason,
            "stop_sequence": sequence,
            "usage": usage(tokens),
        })
    }

    /// The stream's first event. A keep-alive sends it before the cache's share is known, so the last delta has the
    /// whole usage again.
    fn start(&mut self, cached: usize) -> Option<Value> {
        let tokens = Usage { prompt: self.prompt_tokens, cached, generated: 0 };
        (!mem::replace(&mut self.has_started, true))
            .then(|| json!({ "type": "message_start", "message": self.message(Vec::new(), (None, None), tokens) }))
    }

    fn step(&self, (index, step): (usize, Step)) -> Value {
        let block = &self.blocks.list[index];
        match step {
            Step::Open => json!({ "type": "content_block_start", "index": index, "content_block": content(block, "") }),
            Step::Delta(text) => {
                let (kind, key) = match block.kind {
                    BlockKind::Reasoning => ("thinking_delta", "thinking"),
                    BlockKind::Text => ("text_delta", "text"),
                    BlockKind::Call { .. } => ("input_json_delta", "partial_json"),
                };
                json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, key: text } })
            }
            Step::Close => json!({ "type": "content_block_stop", "index": index }),
        }
    }
}

impl ReplyFormat for MessageReply {
    const PROTOCOL: Protocol = Protocol::Anthropic;

    fn options(&self) -> &Options {
        &self.options
    }

    fn whole<'a>(&'a self, replies: &'a [Reply]) -> impl Serialize {
        let (mut blocks, reply) = (self.blocks.clone(), &replies[0]);
        blocks.push(&reply.text);
        let (_, reason) = blocks.finish(&reply.finish);
        let contents = blocks.list.iter().map(|block| content(block, &block.text)).collect();
        let mut message = self.message(contents, stop(&reason, reply), Usage::of(&[reply], 1));
        message["timings"] = timings(reply);
        message
    }

    fn update(&mut self, _: usize, update: Update) -> Events {
        let events = match update {
            Update::Start { cache, .. } => Vec::from_iter(self.start(cache.map_or(0, |cache| cache.reused))),
            Update::Piece(piece) => self.blocks.push(&piece.text).into_iter().map(|step| self.step(step)).collect(),
            Update::End(reply) => {
                let (steps, reason) = self.blocks.finish(&reply.finish);
                let (reason, sequence) = stop(&reason, &reply);
                let delta = json!({
                    "type": "message_delta",
                    "delta": { "stop_reason": reason, "stop_sequence": sequence },
                    "usage": usage(Usage::of(&[&reply], 1)),
                    "timings": timings(&reply),
                });
                steps
                    .into_iter()
                    .map(|step| self.step(step))
                    .chain([delta, json!({ "type": "message_stop" })])
                    .collect()
            }
        };
        events.into_iter().map(named_event).collect()
    }

    fn keep_alive(&mut self) -> Events {
        self.start(0).into_iter().chain([json!({ "type": "ping" })]).map(named_event).collect()
    }

    fn failure(&mut self, failure: &Failure) -> Events {
        vec![named_event(Self::PROTOCOL.body(failure))]
    }
}

/// A content block with so much of its text.
fn content(block: &Block, text: &str) -> Value {
    match &block.kind {
        BlockKind::Reasoning => json!({ "type": "thinking", "thinking": text, "signature": "" }),
        BlockKind::Text => json!({ "type": "text", "text": text }),
        BlockKind::Call { name } => {
            json!({ "type": "tool_use", "id": format!("toolu_{}", block.id), "name": name, "input": input(text) })
        }
    }
}

/// It must be an object. Arguments that were cut short or damaged must not pass for a call that has none.
fn input(arguments: &str) -> Value {
    match serde_json::from_str::<Map<String, Value>>(arguments) {
        Ok(object) => object.into(),
        Err(_) if arguments.is_empty() => json!({}),
        Err(_) => json!({ "INVALID_JSON": arguments }),
    }
}

/// `stop_reason` and `stop_sequence`.
fn stop<'a>(reason: &'a FinishReason, reply: &Reply) -> (Option<&'static str>, Option<&'a str>) {
    match reason {
        FinishReason::End => (Some("end_turn"), None),
        FinishReason::StopString(text) => (Some("stop_sequence"), Some(text)),
        FinishReason::ToolCalls => (Some("tool_use"), None),
        FinishReason::Length if reply.finish == Finish::ContextFull => (Some("model_context_window_exceeded"), None),
        FinishReason::Length => (Some("max_tokens"), None),
    }
}

/// Clients add the three kinds of input up to learn how full the context is, so no token is in two of them.
fn usage(Usage { prompt, cached, generated }: Usage) -> Value {
    json!({
        "input_tokens": prompt - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": generated,
    })
}
