//! `/v1/chat/completions`: the reply. An unstreamed message is the sum of the deltas that a stream would have had.

use serde::Serialize;
use serde_json::{Value, json};
use skipfill_engine::{Engine, Logprobs, Reply};
use skipfill_text::{Part, ReplyParser};

use super::envelope::{Envelope, choice, new_id, token_text};
use crate::choice::Update;
use crate::failure::Dialect;
use crate::options::Options;
use crate::respond::{Events, Wording};

pub(super) struct ChatReplies {
    envelope: Envelope,
    engine: Engine,
    options: Options,
    turns: Vec<Turn>,
}

/// One choice, as far as it has been read.
#[derive(Clone)]
struct Turn {
    parser: ReplyParser,
    calls: usize,
    max_calls: usize,
}

/// A stretch of a turn.
#[derive(Default, Serialize)]
struct Delta {
    #[serde(skip_serializing_if = "String::is_empty")]
    content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<CallDelta>,
}

/// Only the first delta of a call has its id, type and name.
#[derive(Default, Serialize)]
struct CallDelta {
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    function: FunctionDelta,
}

#[derive(Default, Serialize)]
struct FunctionDelta {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
}

impl ChatReplies {
    pub fn new(envelope: Envelope, engine: Engine, options: Options, parser: ReplyParser, is_parallel: bool) -> Self {
        let turn = Turn { parser, calls: 0, max_calls: if is_parallel { usize::MAX } else { 1 } };
        Self { envelope, engine, turns: vec![turn; options.choices], options }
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

impl Wording for ChatReplies {
    const DIALECT: Dialect = Dialect::OpenAi;

    fn options(&self) -> &Options {
        &self.options
    }

    fn whole<'a>(&'a self, replies: &'a [Reply]) -> impl Serialize {
        let word = |(index, reply): (usize, &Reply)| {
            let mut turn = self.turns[index].clone();
            let mut delta = turn.read(&reply.text, true);
            delta.tool_calls.iter_mut().for_each(|call| call.index = None);
            let content = (!delta.content.is_empty() || turn.calls == 0).then(|| std::mem::take(&mut delta.content));
            let mut message = json!(delta);
            (message["role"], message["content"]) = ("assistant".into(), content.into());
            message["refusal"] = Value::Null;
            let logprobs = self.logprobs(reply.tokens.iter().copied().zip(&reply.logprobs));
            turn.end(choice(index, "message", message, logprobs, Some(reply)))
        };
        self.envelope.whole(replies.iter().enumerate().map(word).collect(), replies)
    }

    fn update(&mut self, index: usize, update: Update) -> Events {
        let chunk = |delta, logprobs, reply| choice(index, "delta", delta, logprobs, reply);
        match &update {
            Update::Start { .. } => {
                vec![self.envelope.event(chunk(json!({ "role": "assistant", "content": "" }), Value::Null, None))]
            }
            Update::Piece(piece) => {
                let delta = json!(self.turns[index].read(&piece.text, false));
                let logprobs = self.logprobs(piece.logprobs.iter().map(|logprobs| (piece.token, logprobs)));
                let has_news = self.options.logprobs.is_some() || delta != json!({});
                Vec::from_iter(has_news.then(|| self.envelope.event(chunk(delta, logprobs, None))))
            }
            Update::End(reply) => {
                let rest = Some(json!(self.turns[index].read("", true))).filter(|delta| *delta != json!({}));
                let last = self.turns[index].end(chunk(json!({}), Value::Null, Some(reply)));
                let rest = rest.map(|delta| self.envelope.event(chunk(delta, Value::Null, None)));
                rest.into_iter().chain(self.envelope.end(index, last, reply)).collect()
            }
        }
    }
}

impl Turn {
    fn read(&mut self, text: &str, is_last: bool) -> Delta {
        let (mut parts, mut delta) = (self.parser.push(text), Delta::default());
        parts.extend(is_last.then(|| self.parser.finish()).into_iter().flatten());
        for part in parts {
            self.calls += usize::from(matches!(part, Part::Call(_)));
            let index = self.calls.checked_sub(1);
            match part {
                _ if self.calls > self.max_calls => {}
                Part::Reasoning(text) => delta.reasoning_content += &text,
                Part::Content(text) => delta.content += &text,
                Part::Call(name) => delta.tool_calls.push(CallDelta {
                    index,
                    id: Some(new_id("call_")),
                    r#type: Some("function"),
                    function: FunctionDelta { name: Some(name), arguments: String::new() },
                }),
                Part::Arguments(arguments) => match delta.tool_calls.last_mut() {
                    Some(call) => call.function.arguments += &arguments,
                    None => {
                        let function = FunctionDelta { name: None, arguments };
                        delta.tool_calls.push(CallDelta { index, function, ..CallDelta::default() });
                    }
                },
            }
        }
        delta
    }

    /// A turn that was cut short says so even if it has calls, since the last one's arguments may be unfinished.
    fn end(&self, mut choice: Value) -> Value {
        if self.calls > 0 && choice["finish_reason"] == "stop" {
            choice["finish_reason"] = "tool_calls".into();
        }
        choice
    }
}
