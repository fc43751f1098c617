//! Decides how much of the model's text belongs at the cursor.

use super::Ending;
use super::nesting::characters;
use super::overlap::{self, Overlap, REPEATED_LINES};
use crate::Cursor;
use crate::cursor::QUOTES;

/// What a suggestion must fit between.
#[derive(Clone, Debug)]
pub(crate) struct Surroundings {
    line_start: String,
    line_rest: String,
    /// Whether `line_rest` holds only closers, or nothing.
    only_closers: bool,
    /// The first lines below that are not blank.
    following: Vec<String>,
    pub(super) uses_crlf: bool,
}

/// Where a line ends a suggestion.
#[derive(Clone, Copy, Debug)]
pub(super) struct LineLimits {
    /// At a line indented less than this.
    pub indent: usize,
    /// At the first line end from this offset on.
    pub last_line: Option<usize>,
}

impl Surroundings {
    pub(crate) fn of(cursor: Cursor) -> Self {
        let following = cursor.after.lines().skip(1).map(str::trim_end).filter(|line| !line.is_empty());
        Self {
            line_start: cursor.line_start().to_owned(),
            line_rest: cursor.line_rest().to_owned(),
            only_closers: cursor.closers().is_some(),
            following: following.take(REPEATED_LINES).map(str::to_owned).collect(),
            uses_crlf: cursor.uses_crlf(),
        }
    }

    /// The limits for an `indent`, which by default is that of the cursor's line.
    pub(super) fn limits(&self, indent: Option<usize>) -> LineLimits {
        let is_amid_text = !self.only_closers && !self.line_start.trim().is_empty();
        let own = self.line_start.chars().chain(self.line_rest.chars()).take_while(is_indentation).count();
        LineLimits { indent: indent.unwrap_or(own), last_line: is_amid_text.then_some(0) }
    }

    /// The part of `text` that is sure to be suggested, and the ending if more text could not add to it. For a
    /// longer `text`, the part only ever grows.
    pub(super) fn fit(&self, text: &str, limits: LineLimits, is_whole: bool) -> (String, Option<Ending>) {
        let (end, ending) = self.first_limit(text, limits).unzip();
        let (text, is_whole) = (&text[..end.unwrap_or(text.len())], is_whole || ending.is_some());
        let overlap = if self.only_closers {
            overlap::with_lines(text, &self.line_start, &self.following, is_whole)
        } else {
            overlap::with_line_rest(text, &self.line_rest, is_whole)
        };
        match overlap {
            Some(Overlap::Certain(start)) if !text[start..].trim().is_empty() || !self.only_closers => {
                (self.join(&text[..start], false), Some(Ending::Overlap))
            }
            Some(Overlap::Possible(start)) => (text[..start].trim_end().to_owned(), None),
            _ if is_whole => (self.join(text, ending == Some(Ending::Closer)), ending),
            _ => (text.trim_end().to_owned(), None),
        }
    }

    fn first_limit(&self, text: &str, limits: LineLimits) -> Option<(usize, Ending)> {
        let closer = self.line_rest.trim_start().chars().next().filter(|_| self.only_closers);
        // The indentation so far, on a new line that has nothing else yet.
        let mut indent = None;
        for at in characters(text, closer.filter(|closer| QUOTES.contains(closer))) {
            let ending = match at.character {
                _ if at.closes_outer && closer.is_some() => Ending::Closer,
                '\n' if limits.last_line.is_some_and(|start| at.offset >= start) => Ending::Line,
                '\n' => {
                    indent = Some(0);
                    continue;
                }
                character if is_indentation(&character) => {
                    indent = indent.map(|count| count + 1);
                    continue;
                }
                _ if indent.take().is_some_and(|count| count < limits.indent) => Ending::Indent,
                _ => continue,
            };
            return Some((at.offset, ending));
        }
        None
    }

    /// Ends `text` with the white space that the rest of the line needs before it.
    fn join(&self, text: &str, reached_closer: bool) -> String {
        let (words, space) = text.split_at(text.trim_end().len());
        let rest_space = &self.line_rest[..self.line_rest.len() - self.line_rest.trim_start().len()];
        if reached_closer {
            [words, space.strip_suffix(rest_space).unwrap_or(space)].concat()
        } else if self.only_closers {
            words.to_owned()
        } else if let Some((lines, _)) = space.rsplit_once('\n') {
            // Whole lines go in above the cursor's, which keeps its indentation.
            [words, lines, "\n", &self.line_start].concat()
        } else {
            text.to_owned()
        }
    }
}

fn is_indentation(character: &char) -> bool {
    matches!(character, ' ' | '\t')
}
