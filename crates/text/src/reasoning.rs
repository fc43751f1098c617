//! Tells a model's reasoning from its answer.

use std::mem;

use serde::Deserialize;

pub(crate) const THINK: &str = "<think>";
pub(crate) const END_THINK: &str = "</think>";

/// Whether an assistant's turn starts with reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reasoning {
    /// The model does not reason, or the prompt has closed its thoughts.
    Absent,
    /// The model may open with `<think>`.
    Possible,
    /// The prompt has opened it.
    Begun,
}

/// How long a model should reason. A template knows some of these, or none.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Effort {
    /// Turns reasoning off.
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Effort {
    /// The template's variable for it.
    pub const VARIABLE: &str = "reasoning_effort";
    pub(crate) const LEVELS: [Self; 6] = [Self::Minimal, Self::Low, Self::Medium, Self::High, Self::XHigh, Self::Max];

    /// The name that clients and templates know it by.
    pub fn name(self) -> &'static str {
        ["none", "minimal", "low", "medium", "high", "xhigh", "max"][self as usize]
    }
}

/// Sorts a turn's text into [`Sections`] while it is written. No byte is lost.
#[derive(Clone, Debug)]
pub struct ReasoningSplitter {
    section: Section,
    /// Text that may turn out to begin a tag.
    held: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Section {
    Opening,
    Reasoning,
    Closing,
    Answer,
}

/// The new text of each section, in the order in which they are written.
#[derive(Debug, Default)]
pub struct Sections {
    /// `<think>`, with the white space before it.
    pub opening: String,
    /// The text between the tags.
    pub reasoning: String,
    /// `</think>`, with the white space after it.
    pub closing: String,
    /// All that follows.
    pub answer: String,
}

impl ReasoningSplitter {
    /// For one turn.
    pub fn new(reasoning: Reasoning) -> Self {
        let section = match reasoning {
            Reasoning::Absent => Section::Answer,
            Reasoning::Possible => Section::Opening,
            Reasoning::Begun => Section::Reasoning,
        };
        Self { section, held: String::new() }
    }

    /// Takes more text, and returns what is now certain. With `is_last`, nothing is held back.
    pub fn push(&mut self, text: &str, is_last: bool) -> Sections {
        let mut sections = Sections::default();
        self.held += text;
        if self.section == Section::Opening {
            let visible = self.held.trim_start();
            if let Some(rest) = visible.strip_prefix(THINK) {
                sections.opening = self.take(self.held.len() - rest.len());
                self.section = Section::Reasoning;
            } else if is_last || !THINK.starts_with(visible) {
                self.section = Section::Answer;
            }
        }
        if self.section == Section::Reasoning {
            if let Some(end) = self.held.find(END_THINK) {
                sections.reasoning = self.take(end);
                sections.closing = self.take(END_THINK.len());
                self.section = Section::Closing;
            } else {
                let begun_tag = self.held.rfind('<').filter(|&at| !is_last && END_THINK.starts_with(&self.held[at..]));
                sections.reasoning = self.take(begun_tag.unwrap_or(self.held.len()));
            }
        }
        if self.section == Section::Closing {
            sections.closing += &self.take(self.held.len() - self.held.trim_start().len());
            if !self.held.is_empty() {
                self.section = Section::Answer;
            }
        }
        if self.section == Section::Answer {
            sections.answer = mem::take(&mut self.held);
        }
        sections
    }

    fn take(&mut self, length: usize) -> String {
        self.held.drain(..length).collect()
    }
}
