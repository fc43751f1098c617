//! A token's place in a prompt, in the user's terms.

use std::fmt;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::{Label, Prompt, Span, Tokenizer};

/// A time of day, a date in figures or in English, or seconds since 1970.
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let figures = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?|\d{4}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\b[12]\d{9,12}\b";
    let weekday = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ";
    let month = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*";
    let words = format!(r"(?:{weekday})?(?:\d\d? {month}|{month} \d\d?[a-z]*),? \d{{4}}");
    Regex::new(&format!("(?-u){figures}|{words}")).expect("it is valid")
});

/// Where a token stands: in which file or message, and where in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// What the token is a part of.
    pub label: Label,
    /// The line in that file or message, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
    /// Whether the token is part of a time or a date.
    pub is_clock: bool,
}

impl Prompt {
    /// The place of the token at `position`, or `None` if no span covers it.
    pub fn place(&self, tokenizer: &Tokenizer, position: usize) -> Option<Place> {
        let span = self.spans.iter().find(|span| span.tokens.contains(&position))?;
        // A message goes on after a file that it quotes.
        let start = match span.label {
            Label::Message { .. } | Label::Raw => self.spans.iter().find(|first| first.label == span.label)?,
            Label::File { .. } | Label::Template => span,
        };
        let (text, offsets) = tokenizer.bytes_and_offsets(self.tokens.get(start.tokens.start..span.tokens.end)?);
        let offset = *offsets.get(position.checked_sub(start.tokens.start)?)?;
        let token_end = offsets[position - start.tokens.start + 1];
        let before = String::from_utf8_lossy(&text[..offset]);
        let first_line = if let Label::File { first_line, .. } = span.label { first_line } else { 1 };
        Some(Place {
            label: span.label.clone(),
            line: first_line + before.matches('\n').count(),
            column: 1 + before.chars().rev().take_while(|&character| character != '\n').count(),
            is_clock: CLOCK.find_iter(&text).any(|clock| clock.start() < token_end && offset < clock.end()),
        })
    }

    /// Finds `text` in the raw text or the messages, and labels its tokens as the file `path`. The search starts after
    /// the last file that is already labelled. If the text is not there, nothing changes.
    pub fn label_file(&mut self, tokenizer: &Tokenizer, path: &str, text: &str) -> Result<(), crate::Error> {
        // Normalizing leaves at least a third of a text, so a longer one cannot be in the prompt and is not encoded.
        if text.len() / 3 > self.tokens.iter().map(|&id| tokenizer.token_bytes(id).len()).sum() {
            return Ok(());
        }
        let (wanted, _) = tokenizer.bytes_and_offsets(&tokenizer.encode_text(text)?);
        let after_files = self.spans.iter().rposition(|span| matches!(span.label, Label::File { .. }));
        let candidates = self.spans.iter().enumerate().skip(after_files.map_or(0, |index| index + 1));
        let found = candidates.filter(|(_, span)| span.label != Label::Template).find_map(|(index, span)| {
            let (decoded, offsets) = tokenizer.bytes_and_offsets(self.tokens.get(span.tokens.clone())?);
            let start = memchr::memmem::find(&decoded, &wanted).filter(|_| !wanted.is_empty())?;
            let first = offsets.partition_point(|&offset| offset <= start) - 1;
            let end = offsets.partition_point(|&offset| offset < start + wanted.len());
            Some((index, span.tokens.start + first..span.tokens.start + end))
        });
        if let Some((index, file)) = found {
            let around = self.spans[index].clone();
            let parts = [
                Span { tokens: around.tokens.start..file.start, ..around.clone() },
                Span { tokens: file.clone(), label: Label::File { path: path.to_owned(), first_line: 1 }, ..around },
                Span { tokens: file.end..around.tokens.end, ..around },
            ];
            self.spans.splice(index..=index, parts.into_iter().filter(|part| !part.tokens.is_empty()));
        }
        Ok(())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { label, line, column, is_clock } = self;
        match label {
            Label::Template => formatter.write_str("the template's own text"),
            Label::Raw => write!(formatter, "the prompt, line {line}, column {column}"),
            Label::Message { index, role } => {
                write!(formatter, "message {} ({}), line {line}, column {column}", index + 1, role.name())
            }
            Label::File { path, .. } => write!(formatter, "{path}, line {line}, column {column}"),
        }?;
        formatter.write_str(if *is_clock { ", in a time or date" } else { "" })
    }
}
