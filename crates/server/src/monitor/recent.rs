//! The latest requests, as counts and the names of files and messages. None of a prompt's text is kept.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use skipfill_engine::{Miss, Reply};
use skipfill_text::{Label, Place, Span};

use super::{reason, sources};

const MAX_ROWS: usize = 50;
const MAX_PARTS: usize = 24;
const MAX_PATH_BYTES: usize = 160;

/// Newest first. Rows are shared, so that a copy holds up no request.
#[derive(Clone, Default)]
pub(super) struct Recent(VecDeque<Arc<Row>>);

#[derive(Serialize)]
pub(super) struct Row {
    /// Since 1970.
    ended_milliseconds: u128,
    route: String,
    model: String,
    reason: &'static str,
    /// Where the prompt changed.
    place: Option<String>,
    prompt: usize,
    reused: usize,
    /// Each tier with its tokens, then those computed.
    sources: Vec<(&'static str, usize)>,
    /// Each file or message with its tokens.
    parts: Vec<(String, usize)>,
    first_token_seconds: f64,
}

impl Recent {
    pub fn push(&mut self, row: Arc<Row>) {
        self.0.truncate(MAX_ROWS - 1);
        self.0.push_front(row);
    }

    pub fn rows(&self) -> Vec<&Row> {
        self.0.iter().map(Arc::as_ref).collect()
    }
}

impl Row {
    /// A salt hides a prompt from others in its namespace, and so its names and places too.
    pub fn new(route: &str, model: &str, reply: &Reply, is_salted: bool) -> Self {
        let Reply { cache, spans, timings, .. } = reply;
        let place = match &cache.miss {
            Some(Miss::Changed(place)) if !is_salted => Some(describe(place)),
            _ => None,
        };
        Self {
            ended_milliseconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(),
            route: route.to_owned(),
            model: model.to_owned(),
            reason: reason(reply),
            place,
            prompt: cache.prompt,
            reused: cache.reused,
            sources: sources(reply).filter(|&(_, tokens)| tokens > 0).collect(),
            parts: if is_salted { vec![("salted prompt".to_owned(), cache.prompt)] } else { parts(spans) },
            first_token_seconds: timings.first_token.as_secs_f64(),
        }
    }
}

/// A template's text counts to the file or message that it leads up to. Of too many parts, the earliest become one.
fn parts(spans: &[Span]) -> Vec<(String, usize)> {
    let own: Vec<&Span> = spans.iter().filter(|span| span.label != Label::Template).collect();
    let length = spans.last().map_or(0, |span| span.tokens.end);
    let first = own.len().saturating_sub(MAX_PARTS);
    let mut start = 0;
    let part = |(index, span): (usize, &&Span)| {
        let end = if index + 1 == own.len() { length } else { span.tokens.end };
        let name = if index == first && first > 0 { format!("{} parts", first + 1) } else { name(&span.label) };
        (name, end - std::mem::replace(&mut start, end))
    };
    own.iter().enumerate().skip(first).map(part).collect()
}

fn name(label: &Label) -> String {
    match label {
        Label::Raw | Label::Template => "prompt".to_owned(),
        Label::Message { role, .. } => role.name().to_owned(),
        Label::File { path, .. } => shortened(path),
    }
}

fn describe(place: &Place) -> String {
    let label = match &place.label {
        Label::File { path, first_line } => Label::File { path: shortened(path), first_line: *first_line },
        label => label.clone(),
    };
    Place { label, ..*place }.to_string()
}

/// A client may send a path of any length. Its end says the most.
fn shortened(path: &str) -> String {
    match path.ceil_char_boundary(path.len().saturating_sub(MAX_PATH_BYTES)) {
        0 => path.to_owned(),
        start => format!("…{}", &path[start..]),
    }
}

#[cfg(test)]
mod tests {
    use skipfill_text::Prompt;

    use super::*;

    fn file(path: &str) -> Label {
        Label::File { path: path.to_owned(), first_line: 1 }
    }

    fn parts_of(labels: impl IntoIterator<Item = (Label, usize)>) -> Vec<(String, usize)> {
        let mut prompt = Prompt::default();
        labels.into_iter().for_each(|(label, tokens)| prompt.push(&vec![0; tokens], label, false));
        parts(&prompt.spans)
    }

    #[test]
    fn a_templates_text_counts_to_a_neighbour() {
        let template = |tokens| (Label::Template, tokens);
        let parts = parts_of([template(1), (file("a"), 10), template(2), (file("b"), 20), template(4)]);
        assert_eq!(parts, [("a".to_owned(), 11), ("b".to_owned(), 26)]);
    }

    #[test]
    fn a_row_is_small_whatever_the_prompt() {
        let parts = parts_of(vec![(file(&("語".repeat(1000) + ".rs")), 2); 100]);
        assert_eq!((parts.len(), &parts[0]), (MAX_PARTS, &("77 parts".to_owned(), 154)));
        assert_eq!(parts[1], (format!("…{}.rs", "語".repeat(52)), 2));
        assert_eq!(parts_of(vec![(file("a"), 2); MAX_PARTS]), vec![("a".to_owned(), 2); MAX_PARTS]);
    }
}
