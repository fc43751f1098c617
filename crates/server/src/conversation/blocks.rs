//! A reply as a list of blocks, each of which opens, grows and closes before the next. Anthropic calls them content
//! blocks, and OpenAI output items.

use skipfill_engine::Finish;
use skipfill_tasks::{ChatEvent, FinishReason, ReplyParser};

use crate::stamp::new_id;

#[derive(Clone, PartialEq)]
pub(crate) enum BlockKind {
    Reasoning,
    Text,
    Call { name: String },
}

#[derive(Clone)]
pub(crate) struct Block {
    pub kind: BlockKind,
    /// Unique, and without a protocol's prefix.
    pub id: String,
    /// Of a call, the arguments.
    pub text: String,
}

pub(crate) enum Step {
    Open,
    Delta(String),
    Close,
}

#[derive(Clone)]
pub(crate) struct Blocks {
    parser: ReplyParser,
    pub list: Vec<Block>,
}

impl Blocks {
    pub fn new(parser: ReplyParser) -> Self {
        Self { parser, list: Vec::new() }
    }

    /// Takes more of the reply's text. Each step comes with the index of its block.
    pub fn push(&mut self, text: &str) -> Vec<(usize, Step)> {
        let events = self.parser.push(text);
        self.add(events)
    }

    pub fn finish(&mut self, finish: &Finish) -> (Vec<(usize, Step)>, FinishReason) {
        let (events, reason) = self.parser.finish(finish);
        let mut steps = self.add(events);
        steps.extend(self.close());
        (steps, reason)
    }

    fn add(&mut self, events: Vec<ChatEvent>) -> Vec<(usize, Step)> {
        let mut steps = Vec::new();
        for event in events {
            let unless_open = |kind| Some(kind).filter(|kind| self.list.last().is_none_or(|last| last.kind != *kind));
            let (opened, text) = match event {
                ChatEvent::Reasoning(text) => (unless_open(BlockKind::Reasoning), Some(text)),
                ChatEvent::Content(text) => (unless_open(BlockKind::Text), Some(text)),
                ChatEvent::Call { name, .. } => (Some(BlockKind::Call { name }), None),
                ChatEvent::Arguments { json, .. } => (None, Some(json)),
            };
            if let Some(kind) = opened {
                steps.extend(self.close());
                steps.push((self.list.len(), Step::Open));
                self.list.push(Block { kind, id: new_id(""), text: String::new() });
            }
            if let Some((text, block)) = text.zip(self.list.last_mut()) {
                block.text += &text;
                steps.push((self.list.len() - 1, Step::Delta(text)));
            }
        }
        steps
    }

    fn close(&self) -> Option<(usize, Step)> {
        Some((self.list.len().checked_sub(1)?, Step::Close))
    }
}
