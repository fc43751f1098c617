//! A suggestion as an inline completion, or as an item for the completion menu.

use serde_json::{Value, json};

use crate::document::Document;
use crate::protocol::{Position, Range};

const KIND_TEXT: u8 = 1;
/// The editor must not indent the lines again.
const INSERT_AS_IS: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Inline,
    Menu,
}

/// Where a suggestion goes, and in which form.
pub(crate) enum Insertion {
    Inline(Position),
    /// A menu hides items that do not match the word before the cursor, so the item replaces that word and repeats it.
    Menu {
        word: String,
        range: Range,
    },
}

impl Insertion {
    pub fn new(form: Form, document: &Document, cursor: usize) -> Self {
        let end = document.position(cursor);
        if form == Form::Inline {
            return Self::Inline(end);
        }
        let before = &document.text()[..cursor];
        let start = before.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_').len();
        Self::Menu { word: before[start..].to_owned(), range: Range { start: document.position(start), end } }
    }

    /// The result of the request.
    pub fn list(&self, suggestion: &str) -> Value {
        if suggestion.trim().is_empty() {
            return empty_list();
        }
        match self {
            // Neovim would keep a CR as a character, and gives new lines the file's own line ends.
            &Self::Inline(at) => {
                let item =
                    json!({ "insertText": suggestion.replace("\r\n", "\n"), "range": Range { start: at, end: at } });
                json!({ "items": [item] })
            }
            Self::Menu { word, range } => {
                let text = format!("{word}{suggestion}");
                let (first_line, more) =
                    text.trim().split_once('\n').map_or((text.trim(), ""), |(line, _)| (line, " …"));
                let item = json!({
                    "label": format!("{}{more}", first_line.trim_end()),
                    "kind": KIND_TEXT,
                    "detail": "skipfill",
                    "documentation": text,
                    "filterText": text.lines().next(),
                    "insertTextMode": INSERT_AS_IS,
                    "textEdit": { "range": range, "newText": text },
                });
                json!({ "isIncomplete": true, "items": [item] })
            }
        }
    }
}

/// It suits both forms, and has a menu ask again at the next key.
pub(crate) fn empty_list() -> Value {
    json!({ "isIncomplete": true, "items": [] })
}
