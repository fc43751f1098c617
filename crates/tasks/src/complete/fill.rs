//! What a caller asks for.

use std::path::Path;
use std::time::Duration;

use skipfill_engine::{Request, Sampling};

use crate::{Cursor, Editor, File, Layout, Rendered, Stops};

/// A cursor, what else the model should see, and where the suggestion ends. Set the fields that differ from
/// [`Fill::new`].
#[derive(Clone, Debug)]
pub struct Fill<'a> {
    /// Where the suggestion goes.
    pub cursor: Cursor<'a>,
    /// Whether the cursor's text is the whole file. Around a window, the rest is taken from the repository.
    pub is_whole_file: bool,
    /// The cursor's file: absolute, or relative to the repository. Without one, it is found there by its text.
    pub path: Option<&'a Path>,
    /// What the prompt calls that file, if neither `path` nor the repository names it.
    pub name: Option<&'a str>,
    /// Text from other files that the editor sends, oldest first.
    pub chunks: &'a [File<'a>],
    /// When the editor picked those chunks, in any notation. They tell it from another editor with the same chunks.
    pub chunk_times: &'a [&'a str],
    /// Whether the editor cuts those chunks' ends to fit a budget. One that shrinks is then shown shorter, to stay cached.
    pub chunks_are_trimmed: bool,
    /// The editor's open files and recent edits, which the repository's choice favours.
    pub editor: Editor,
    /// Other files that the client chose. They take the place of the completer's repository.
    pub workspace: Option<Workspace<'a>>,
    /// Whose request it is.
    pub caller: Caller,
    /// How the text around the cursor is laid out.
    pub layout: Layout,
    /// The most tokens in the suggestion. With 0 the prompt is only cached, when nothing else wants the engine.
    pub max_tokens: usize,
    /// How each token is chosen.
    pub sampling: Sampling,
    /// Where the suggestion ends.
    pub stops: Stops,
    /// Once this much time has passed since the first token, the line being written is the last.
    pub time_limit: Option<Duration>,
}

impl<'a> Fill<'a> {
    /// A greedy, anchored request for up to 256 tokens, in a window of an unnamed file.
    pub fn new(cursor: Cursor<'a>) -> Self {
        let (is_whole_file, path, chunks, chunk_times, editor, caller, layout, stops, time_limit) = Default::default();
        let (max_tokens, sampling) = (256, Sampling::greedy());
        Self {
            cursor,
            is_whole_file,
            path,
            name: None,
            chunks,
            chunk_times,
            chunks_are_trimmed: false,
            editor,
            workspace: None,
            caller,
            layout,
            max_tokens,
            sampling,
            stops,
            time_limit,
        }
    }

    /// The same for a prompt that an editor rendered itself.
    pub fn rendered(rendered: &'a Rendered) -> Self {
        Self { name: rendered.name, chunks: &rendered.chunks, chunks_are_trimmed: true, ..Self::new(rendered.cursor) }
    }
}

/// What a client that has an index of its own chose from its project, as the language server does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Workspace<'a> {
    /// The project's name.
    pub name: Option<&'a str>,
    /// Saved files, the stablest first. One that the context has no room for is left out.
    pub files: &'a [File<'a>],
    /// Unsaved files, which follow those. Like the text around the cursor, they are cached only in memory.
    pub unsaved: &'a [File<'a>],
}

/// Whose request it is. Callers that differ share no cache, and do not shape each other's prompts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// Takes the place of the engine's namespace.
    pub namespace: Option<String>,
    /// Divides a namespace further.
    pub salt: String,
    /// Keeps the repository's text and names out of the prompt.
    pub hide_repo: bool,
}

impl Caller {
    /// The key under which this caller's history is kept. Different callers have different debug forms.
    pub(super) fn name(&self) -> String {
        format!("{self:?}")
    }

    /// Makes a request this caller's.
    pub fn scope(&self, request: Request) -> Request {
        let request = request.cache_salt(&self.salt);
        if let Some(namespace) = &self.namespace { request.namespace(namespace) } else { request }
    }
}
