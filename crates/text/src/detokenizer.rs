//! Generated tokens to text. This is the one place where stop rules are applied.

use std::sync::Arc;

use crate::reasoning::{END_THINK, ReasoningSplitter, Sections};
use crate::{PromptKind, Reasoning, TextStream, Tokenizer};

/// A model that writes one of these has gone on to another speaker's turn.
const TURN_OPENERS: [&str; 2] = ["<|im_start|>", "<|start_header_id|>"];

/// Where a reply ends, its length aside.
#[derive(Clone, Copy, Debug, Default)]
pub struct StopRules<'a> {
    /// What the reply is. A chat turn also ends where another begins, and a fill-in at any control token.
    pub kind: PromptKind,
    /// The model's end tokens.
    pub end_tokens: &'a [u32],
    /// Lets a chat turn run on into the next.
    pub ignore_end: bool,
    /// The reply ends just before the first of these. In a model's reasoning, only those that hold a marker count.
    pub strings: &'a [String],
    /// Token healing: so many bytes at the start belong to the prompt. They are neither returned nor searched.
    pub healed_bytes: usize,
}

/// The rule that ended a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The model wrote a token that ends it.
    EndToken,
    /// The text reached this stop string.
    String(String),
}

/// Turns a reply's tokens into text as they arrive, and says when the reply has ended. Control tokens have no text.
#[derive(Clone, Debug)]
pub struct Detokenizer {
    tokenizer: Arc<Tokenizer>,
    kind: PromptKind,
    end_tokens: Vec<u32>,
    healed_bytes: usize,
    has_end_token: bool,
    /// Matches the stop strings that count anywhere.
    whole: TextStream,
    /// Matches the others, once the reasoning is over.
    answer: Option<(ReasoningSplitter, TextStream)>,
}

impl Detokenizer {
    /// For one reply.
    pub fn new(tokenizer: Arc<Tokenizer>, rules: StopRules) -> Self {
        let StopRules { kind, strings, healed_bytes, .. } = rules;
        let mut end_tokens = rules.end_tokens.to_vec();
        if matches!(kind, PromptKind::Chat(_)) && !rules.ignore_end {
            end_tokens.extend(TURN_OPENERS.iter().filter_map(|text| tokenizer.marker(text)));
        }
        let reasoning = kind.reasoning();
        let counts_anywhere =
            |text: &String| reasoning == Reasoning::Absent || text.contains(END_THINK) || tokenizer.has_marker(text);
        let (anywhere, in_answer): (Vec<_>, Vec<_>) = strings.iter().cloned().partition(counts_anywhere);
        let answer = (!in_answer.is_empty()).then(|| (ReasoningSplitter::new(reasoning), TextStream::new(&in_answer)));
        let whole = TextStream::new(&anywhere);
        Self { tokenizer, kind, end_tokens, healed_bytes, has_end_token: false, whole, answer }
    }

    /// Takes the next token, and returns the text that is now certain. `is_last` says that a limit allows no more.
    pub fn push(&mut self, token: u32, is_last: bool) -> String {
        let (bytes, is_control) = (self.tokenizer.token_bytes(token), self.tokenizer.is_control(token));
        self.has_end_token = self.end_tokens.contains(&token) || (is_control && self.kind == PromptKind::Infill);
        let mut text = if is_control || self.has_end_token {
            self.whole.push_marker(&String::from_utf8_lossy(bytes))
        } else {
            let healed = bytes.len().min(self.healed_bytes);
            self.healed_bytes -= healed;
            self.whole.push(&bytes[healed..])
        };
        let is_last = is_last || self.has_end_token || self.whole.stopped().is_some();
        if is_last {
            text += &self.whole.finish();
        }
        if let Some((splitter, stream)) = &mut self.answer {
            let Sections { opening, reasoning, closing, answer } = splitter.push(&text, is_last);
            text = [opening, reasoning, closing, stream.push(answer.as_bytes())].concat();
            if is_last {
                text += &stream.finish();
            }
        }
        text
    }

    /// Why the reply has ended, if it has. No more tokens may then be pushed.
    pub fn stop(&self) -> Option<Stop> {
        if self.has_end_token {
            return Some(Stop::EndToken);
        }
        let in_answer = self.answer.as_ref().and_then(|(_, stream)| stream.stopped());
        in_answer.or(self.whole.stopped()).map(|text| Stop::String(text.to_owned()))
    }
}
