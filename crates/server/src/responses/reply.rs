//! Writes a reply's blocks as a response, or as the events that add up to it.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use skipfill_engine::Reply;
use skipfill_tasks::{FinishReason, PreparedChat, Usage};
use skipfill_text::{Reasoning, Tokenizer};

use super::item::Item;
use super::tools::Names;
use crate::choice::Update;
use crate::conversation::{Blocks, Step};
use crate::failure::{Failure, Protocol};
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::options::Options;
use crate::report::timings;
use crate::respond::{Events, ReplyFormat, named_event};
use crate::stamp::{new_id, unix_seconds};

pub(super) struct ResponseReply {
    /// The response before it has any output.
    begun: Value,
    options: Options,
    names: Names,
    blocks: Blocks,
    tokenizer: Arc<Tokenizer>,
    reasoning: Reasoning,
    sent_events: usize,
}

impl ResponseReply {
    pub fn new(
        incoming: &Incoming,
        fields: &Fields,
        options: Options,
        chat: &PreparedChat,
        names: Names,
    ) -> Result<Self, Failure> {
        let begun = json!({
            "id": new_id("resp_"),
            "object": "response",
            "created_at": unix_seconds(),
            "model": *incoming.served.name,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "output": [],
            "usage": null,
            "store": false,
            "parallel_tool_calls": fields.get("parallel_tool_calls")?.unwrap_or(true),
            "tool_choice": fields.structure("tool_choice")?.unwrap_or(json!("auto")),
            // OpenAI repeats the request's tools. An agent's would add tens of kilobytes to every keep-alive.
            "tools": [],
        });
        let (tokenizer, reasoning) = (incoming.served.engine.shared_tokenizer(), chat.prompt().kind.reasoning());
        Ok(Self { begun, options, names, blocks: Blocks::new(chat.parser()), tokenizer, reasoning, sent_events: 0 })
    }

    fn item<'a>(&'a self, blocks: &'a Blocks, index: usize, is_cut: bool) -> Item<'a> {
        Item::new(&blocks.list[index], &self.names, is_cut && index + 1 == blocks.list.len())
    }

    fn finished(&self, blocks: &Blocks, is_cut: bool, reply: &Reply) -> Value {
        let Usage { prompt, cached, generated } = Usage::of(&[reply], 1);
        let reasoning = Usage::reasoning_tokens(&self.tokenizer, self.reasoning, &reply.tokens);
        let mut response = self.begun.clone();
        response["status"] = status(is_cut).into();
        response["incomplete_details"] = is_cut.then(|| json!({ "reason": "max_output_tokens" })).into();
        response["output"] = (0..blocks.list.len()).map(|index| self.item(blocks, index, is_cut).whole()).collect();
        response["usage"] = json!({
            "input_tokens": prompt,
            "input_tokens_details": { "cached_tokens": cached, "cache_write_tokens": 0 },
            "output_tokens": generated,
            "output_tokens_details": { "reasoning_tokens": reasoning },
            "total_tokens": prompt + generated,
        });
        response["timings"] = timings(reply);
        response
    }

    fn item_events(&self, steps: Vec<(usize, Step)>, is_cut: bool) -> Vec<Value> {
        let mut events = Vec::new();
        for (index, step) in steps {
            for mut event in self.item(&self.blocks, index, is_cut).events(step) {
                event["output_index"] = index.into();
                events.push(event);
            }
        }
        events
    }

    /// Numbers the events. The stream opens with `response.created`, whatever comes first.
    fn send(&mut self, events: Vec<Value>) -> Events {
        let created = (self.sent_events == 0).then(|| lifecycle("created", &self.begun));
        let number = |mut event: Value| {
            event["sequence_number"] = self.sent_events.into();
            self.sent_events += 1;
            named_event(event)
        };
        created.into_iter().chain(events).map(number).collect()
    }
}

impl ReplyFormat for ResponseReply {
    const PROTOCOL: Protocol = Protocol::OpenAi;

    fn options(&self) -> &Options {
        &self.options
    }

    fn whole<'a>(&'a self, replies: &'a [Reply]) -> impl Serialize {
        let (mut blocks, reply) = (self.blocks.clone(), &replies[0]);
        blocks.push(&reply.text);
        let (_, reason) = blocks.finish(&reply.finish);
        self.finished(&blocks, reason == FinishReason::Length, reply)
    }

    fn update(&mut self, _: usize, update: Update) -> Events {
        let events = match update {
            Update::Start { .. } => return self.keep_alive(),
            Update::Piece(piece) => {
                let steps = self.blocks.push(&piece.text);
                self.item_events(steps, false)
            }
            Update::End(reply) => {
                let (steps, reason) = self.blocks.finish(&reply.finish);
                let is_cut = reason == FinishReason::Length;
                let mut events = self.item_events(steps, is_cut);
                events.push(lifecycle(status(is_cut), &self.finished(&self.blocks, is_cut, &reply)));
                events
            }
        };
        self.send(events)
    }

    /// Codex does not count a comment as a sign of life.
    fn keep_alive(&mut self) -> Events {
        self.send(vec![lifecycle("in_progress", &self.begun)])
    }

    fn failure(&mut self, failure: &Failure) -> Events {
        let (mut response, message) = (self.begun.clone(), Self::PROTOCOL.body(failure)["error"]["message"].take());
        (response["status"], response["error"]) =
            ("failed".into(), json!({ "code": "server_error", "message": message }));
        self.send(vec![lifecycle("failed", &response)])
    }
}

fn status(is_cut: bool) -> &'static str {
    if is_cut { "incomplete" } else { "completed" }
}

fn lifecycle(name: &str, response: &Value) -> Value {
    json!({ "type": format!("response.{name}"), "response": response })
}
