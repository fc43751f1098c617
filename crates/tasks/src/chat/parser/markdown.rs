//! Follows a reply's Markdown far enough to tell what it quotes. It takes a character at a time, so how the text is cut
//! into pieces changes nothing.

/// A shorter run of backticks marks code within a line.
const MIN_FENCE_LENGTH: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Markdown {
    /// What opened the code that the text is in.
    code: Option<Run>,
    /// The run that the text ends with, which may still grow.
    run: Option<Run>,
    line: Line,
}

/// Backticks or tildes in a row.
#[derive(Clone, Copy, Debug)]
struct Run {
    character: char,
    length: usize,
    starts_line: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Line {
    /// Whether it has more than indentation and the marks of lists and block quotes.
    has_text: bool,
    is_block_quote: bool,
    has_fence_opener: bool,
}

impl Markdown {
    pub fn push(&mut self, text: &str) {
        text.chars().for_each(|character| self.push_character(character));
    }

    /// Whether the last character is in code or in a block quote.
    pub fn is_quoted(&self) -> bool {
        self.code.is_some() || self.line.is_block_quote
    }

    pub fn is_in_fence(&self) -> bool {
        self.code.is_some_and(Run::is_fence)
    }

    fn push_character(&mut self, character: char) {
        if let Some(run) = self.run.as_mut().filter(|run| run.character == character) {
            run.length += 1;
            return;
        }
        if let Some(run) = self.run.take() {
            self.end_run(run, character);
        }
        let starts_line = !self.line.has_text;
        if character == '\n' {
            (self.code, self.line) = (self.code.filter(|opener| opener.is_fence()), Line::default());
            return;
        } else if character == '`' || (character == '~' && starts_line) {
            self.run = Some(Run { character, length: 1, starts_line });
        }
        self.line.is_block_quote |= starts_line && character == '>';
        self.line.has_text |=
            !(character.is_whitespace() || character.is_ascii_digit() || "-*+.)>".contains(character));
    }

    /// Models also open a fence after other text, and close one at the end of a line of code.
    fn end_run(&mut self, run: Run, next: char) {
        let Some(opener) = self.code else {
            self.code = Some(run).filter(|run| run.character == '`' || run.is_fence());
            self.line.has_fence_opener = run.is_fence();
            return;
        };
        let closes = if opener.is_fence() {
            // A fence that names a language opens another block, which this one only shows.
            let is_alone = run.starts_line && !next.is_alphanumeric();
            run.length >= opener.length && (is_alone || matches!(next, '\r' | '\n') || self.line.has_fence_opener)
        } else {
            run.length == opener.length
        };
        if closes && run.character == opener.character {
            self.code = None;
        }
    }
}

impl Run {
    fn is_fence(self) -> bool {
        self.length >= MIN_FENCE_LENGTH
    }
}
