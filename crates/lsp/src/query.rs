//! What the model is asked, and what it answers.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

/// More than the layout shows before the cursor, which is 2,048 tokens at most.
const BYTES_BEFORE: usize = 24 << 10;
/// More than the 254 tokens that it shows after the cursor.
const BYTES_AFTER: usize = 4 << 10;

/// It serializes as the fields of `/infill`.
#[derive(Serialize)]
pub(crate) struct Query<'a> {
    #[serde(rename = "input_prefix")]
    pub before: &'a str,
    #[serde(rename = "input_suffix")]
    pub after: &'a str,
    /// Relative to its folder. Outside any, it is the file's name alone.
    pub path: Option<String>,
    pub workspace: OtherFiles,
    /// With 0 the prompt is only cached, when nothing else wants the engine.
    #[serde(rename = "n_predict")]
    pub max_tokens: usize,
}

#[derive(Default, Serialize)]
pub(crate) struct OtherFiles {
    /// The folder's name.
    pub name: Option<String>,
    pub files: Vec<OtherFile>,
}

#[derive(Serialize)]
pub(crate) struct OtherFile {
    pub path: String,
    pub text: String,
    pub unsaved: bool,
}

pub(crate) struct Suggestion {
    pub text: String,
    pub reused_tokens: usize,
    pub computed_tokens: usize,
    pub engine_time: Duration,
}

/// Dropping it cancels the work.
pub(crate) type Running = BoxFuture<'static, Result<Suggestion, String>>;

/// The text before and after `cursor` that a prompt can hold.
pub(crate) fn window(text: &str, cursor: usize) -> (&str, &str) {
    let start = text.floor_char_boundary(cursor.saturating_sub(BYTES_BEFORE));
    (&text[start..cursor], &text[cursor..text.floor_char_boundary(cursor + BYTES_AFTER)])
}
