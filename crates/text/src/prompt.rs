//! Token ids, and where each came from.

use std::ops::Range;

use crate::{Error, Reasoning, Role, Tokenizer};

/// What the engine computes: token ids, and where they came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt {
    /// The token ids.
    pub tokens: Vec<u32>,
    /// Covers the tokens in order, without gaps. Labels explain a prompt; they never enter a cache key.
    pub spans: Vec<Span>,
    /// What kind of reply it asks for.
    pub kind: PromptKind,
    pub(crate) boundaries: Vec<(usize, Boundary)>,
}

/// What kind of reply a [`Prompt`] asks for. It decides [where the reply ends](crate::StopRules).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PromptKind {
    /// More of the same text.
    #[default]
    Text,
    /// The assistant's next turn.
    Chat(Reasoning),
    /// What belongs at a cursor.
    Infill,
}

/// A position in a chat's prompt at which other chats are likely to begin to differ from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boundary {
    /// The tools end here, along with the template's own words about them.
    ToolsEnd,
    /// The system messages that open the chat end here.
    SystemEnd,
    /// A message ends here, after the marker that closes it.
    MessageEnd,
}

/// A run of a prompt's tokens with one origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Positions in [`Prompt::tokens`]; never empty.
    pub tokens: Range<usize>,
    /// Where they came from.
    pub label: Label,
    /// Whether they change from one request to the next, as the text around a cursor does. Nothing from the first
    /// volatile token onward is written to disk.
    pub volatile: bool,
}

/// The origin of a [`Span`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    /// Ids or raw text, as the caller gave them.
    Raw,
    /// What a chat template writes around the messages.
    Template,
    /// As much of a message's content as the template shows. A blank message has no span.
    Message {
        /// The message's place in the conversation, from 0.
        index: usize,
        /// Who wrote it.
        role: Role,
    },
    /// A file's text, or a part of it.
    File {
        /// The name that the user knows it by.
        path: String,
        /// The file's line on which the span begins, from 1.
        first_line: usize,
    },
}

impl Prompt {
    /// A prompt of exactly these ids.
    pub fn from_tokens(tokens: Vec<u32>) -> Self {
        let mut prompt = Self { tokens, ..Self::default() };
        prompt.label_up_to(prompt.tokens.len(), Label::Raw);
        prompt
    }

    /// A prompt from text that may hold markers. The model's start token comes first, once, even if the text
    /// begins with it; empty text gives an empty prompt.
    pub fn raw(tokenizer: &Tokenizer, text: &str) -> Result<Self, Error> {
        Self::raw_after(tokenizer, "", text)
    }

    /// As [`raw`](Self::raw), after `plain` text such as a file's, in which marker text stays text. The two are
    /// encoded as one.
    pub fn raw_after(tokenizer: &Tokenizer, plain: &str, raw: &str) -> Result<Self, Error> {
        let mut tokens = tokenizer.encode(&[plain, raw].concat(), |offset| offset >= plain.len())?;
        if let Some(start) = tokenizer.start_token()
            && tokens.first().is_some_and(|&first| first != start)
        {
            tokens.insert(0, start);
        }
        Ok(Self::from_tokens(tokens))
    }

    /// Where a chat's tools, system text and messages end, as counts of the tokens before them, in ascending order.
    /// Other prompts have none. Two chats that agree in all that comes before a boundary have the same tokens up to it.
    ///
    /// The tools and the system text come in the template's order, and the later of the two ends just before the first
    /// message's own text.
    pub fn boundaries(&self) -> &[(usize, Boundary)] {
        &self.boundaries
    }

    /// A chat's prompt up to the end of the message before message `index`. It is `None` if either is not shown.
    pub fn before_message(mut self, index: usize) -> Option<Self> {
        let is_it = |span: &&Span| matches!(span.label, Label::Message { index: shown, .. } if shown == index);
        let start = self.spans.iter().find(is_it)?.tokens.start;
        let end = self.message_ends().into_iter().rfind(|&end| end <= start)?;
        self.tokens.truncate(end);
        self.boundaries.retain(|&(position, _)| position < end);
        self.spans.retain(|span| span.tokens.start < end);
        self.spans.last_mut()?.tokens.end = end;
        Some(self)
    }

    /// Appends `tokens` as one span, unless there are none.
    pub fn push(&mut self, tokens: &[u32], label: Label, volatile: bool) {
        let start = self.tokens.len();
        self.tokens.extend(tokens);
        self.spans.extend((!tokens.is_empty()).then_some(Span { tokens: start..self.tokens.len(), label, volatile }));
    }

    /// Labels the tokens before `end` that have no span yet.
    pub(crate) fn label_up_to(&mut self, end: usize, label: Label) {
        let start = self.spans.last().map_or(0, |span| span.tokens.end);
        if start < end {
            self.spans.push(Span { tokens: start..end, label, volatile: false });
        }
    }
}

impl PromptKind {
    /// Whether the reply starts with reasoning.
    pub fn reasoning(self) -> Reasoning {
        if let Self::Chat(reasoning) = self { reasoning } else { Reasoning::Absent }
    }
}
