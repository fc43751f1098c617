//! What a caller asks for.

#[cfg(feature = "repo")]
use crate::repo::Repo;
use crate::{Cursor, File};

/// How the text around the cursor is laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// The window's start and split stay while they can, and the text from the split to the cursor comes last. A
    /// keystroke then changes only the prompt's end.
    #[default]
    Anchored,
    /// The textbook layout: a window that slides with the cursor, split at the cursor.
    Classic,
}

/// A cursor, and what else the model should see. Set the fields that differ from [`InfillRequest::new`].
#[derive(Clone, Copy, Debug)]
pub struct InfillRequest<'a> {
    /// Where the suggestion goes.
    pub cursor: Cursor<'a>,
    /// The path of the cursor's file.
    pub path: Option<&'a str>,
    /// The name of its repository. A prompt with chunks leaves it out.
    pub repository: Option<&'a str>,
    /// Files that skipfill chose, stablest first. One that the context has no room for is left out.
    pub files: &'a [File<'a>],
    /// Chunks that the client sent, oldest first. If the context has no room for them, the request is refused.
    pub chunks: &'a [File<'a>],
    /// When the client picked those chunks, in any notation. They tell its requests from those of another client with
    /// the same chunks. Without them, only the text around the cursor does.
    pub chunk_times: &'a [&'a str],
    /// Whether the client cuts the chunks' ends to fit a budget. One that shrinks is then shown shorter, to stay cached.
    pub chunks_are_trimmed: bool,
    /// Chunks of files that this repository [excludes](Repo::excludes) stay out, also those of earlier requests.
    #[cfg(feature = "repo")]
    pub screened_by: Option<&'a Repo>,
    /// Only earlier requests of the same namespace shape the prompt.
    pub namespace: &'a str,
    /// How the text around the cursor is laid out.
    pub layout: Layout,
    /// Text that the prompt can do without leaves room for this many new tokens, up to half the context.
    pub max_tokens: usize,
}

impl<'a> InfillRequest<'a> {
    /// An anchored request with no names and no other text, in the namespace `""`, for 256 new tokens.
    pub fn new(cursor: Cursor<'a>) -> Self {
        let (path, repository, files, chunks, chunk_times, namespace, layout) = Default::default();
        Self {
            cursor,
            path,
            repository,
            files,
            chunks,
            chunk_times,
            chunks_are_trimmed: false,
            #[cfg(feature = "repo")]
            screened_by: None,
            namespace,
            layout,
            max_tokens: 256,
        }
    }
}
