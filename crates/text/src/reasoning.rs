//! Tells a model's reasoning from its answer.

use std::mem;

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

/// Sorts a turn's text into [`Sections`] while it is written. No byte is lost.
#[derive(Clone, Debug)]
pub(crate) struct ReasoningSplitter {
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
#[derive(Default)]
pub(crate) struct Sections {
    /// `<think>`, with the white space before it.
    pub opening: String,
    pub reasoning: String,
    /// `</think>`, with the white space after it.
    pub closing: String,
    pub answer: String,
}

impl ReasoningSplitter {
    pub fn new(reasoning: Reasoning) -> Self {
        let section = match reasoning {
            Reasoning::Absent => Section::Answer,
            Reasoning::Possible => Section::Opening,
            Reasoning::Begun => Section::Reasoning,
        };
        Self { section, held: String::new() }
    }

    /// With `is_last`, nothing is held back.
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
