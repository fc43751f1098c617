//! From generated text to the text that an editor inserts.

mod fit;
mod nesting;
mod overlap;

use self::fit::LineLimits;
pub(crate) use self::fit::Surroundings;

/// Where the client wants a suggestion to stop.
#[derive(Clone, Debug, Default)]
pub struct Stops {
    /// It ends just before the first of these. The healed text is not searched.
    pub strings: Vec<String>,
    /// It ends before a line with fewer leading spaces and tabs than this, as with llama.cpp's `n_indent`; blank
    /// lines do not count. The default is the indentation of the cursor's line, and `Some(0)` sets no limit.
    pub indent: Option<usize>,
}

/// Why a suggestion ended before the reply did. Markers and stop strings end the reply itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It began a line that is indented too little.
    Indent,
    /// It finished the last line that it may have.
    Line,
    /// It reached the closing bracket or quote that follows the cursor.
    Closer,
    /// It ran into the text after the cursor.
    Overlap,
}

/// Shapes a reply as it is generated. The pieces add up to the same text however the model's tokens divide it.
#[derive(Clone, Debug)]
pub struct Suggestion {
    surroundings: Surroundings,
    limits: LineLimits,
    /// All that the model has written after the cursor, with LF line ends.
    written: String,
    /// How many bytes of the suggestion, with LF line ends, have been returned.
    returned: usize,
    ending: Option<Ending>,
}

impl Suggestion {
    pub(crate) fn new(surroundings: Surroundings, stops: &Stops) -> Self {
        let limits = surroundings.limits(stops.indent);
        Self { surroundings, limits, written: String::new(), returned: 0, ending: None }
    }

    /// Takes more of the reply's text, and returns the text that is now certain. After an ending, that is nothing.
    pub fn push(&mut self, text: &str) -> String {
        self.advance(text, false)
    }

    /// Why the suggestion is complete, once it is. Generation should then stop.
    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    /// Makes the line that is being written the last, as when llama.cpp's `t_max_predict_ms` has passed.
    pub fn end_with_line(&mut self) {
        self.limits.last_line.get_or_insert(self.written.len());
    }

    /// Returns what was held back, when generation has stopped.
    pub fn finish(mut self) -> String {
        self.advance("", true)
    }

    fn advance(&mut self, text: &str, is_whole: bool) -> String {
        if self.ending.is_some() {
            return String::new();
        }
        self.written.extend(text.chars().filter(|&character| character != '\r'));
        let (mut certain, ending) = self.surroundings.fit(&self.written, self.limits, is_whole);
        self.ending = ending;
        let new = certain.split_off(self.returned);
        self.returned += new.len();
        if self.surroundings.uses_crlf { new.replace('\n', "\r\n") } else { new }
    }
}
