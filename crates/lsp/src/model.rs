//! Where suggestions come from.

use std::path::Path;

use futures_util::FutureExt;
use skipfill_tasks::{Completer, Cursor, File, Fill, Workspace};

use crate::query::{Query, Running, Suggestion};
use crate::remote::Remote;

/// What writes the suggestions. Both kinds are given the same prompts.
pub enum Model {
    /// A model in this process.
    Local(Completer),
    /// A running `skipfill serve`.
    Remote(Remote),
}

impl Model {
    /// Starts a greedy suggestion. There is no time limit, since the cache must not change the text.
    pub(crate) fn start(&self, query: &Query) -> Running {
        match self {
            Self::Local(completer) => complete(completer, query),
            Self::Remote(remote) => remote.complete(query),
        }
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self, Self::Remote(remote) if remote.is_gone())
    }
}

/// The prompt is assembled at once, so later prompts do not depend on whether this one is cancelled in time.
fn complete(completer: &Completer, query: &Query) -> Running {
    let [files, unsaved] = [false, true].map(|unsaved| {
        let files = query.workspace.files.iter().filter(|file| file.unsaved == unsaved);
        Vec::from_iter(files.map(|file| File { path: &file.path, text: &file.text }))
    });
    let started = completer.complete(&Fill {
        path: query.path.as_deref().map(Path::new),
        workspace: Some(Workspace { name: query.workspace.name.as_deref(), files: &files, unsaved: &unsaved }),
        max_tokens: query.max_tokens,
        ..Fill::new(Cursor::between(query.before, query.after))
    });
    let finish = async {
        let reply =
            started.map_err(|error| error.to_string())?.finish_async().await.map_err(|error| error.to_string())?;
        Ok(Suggestion {
            reused_tokens: reply.cache.reused,
            computed_tokens: reply.cache.computed,
            engine_time: reply.timings.first_token + reply.timings.generation,
            text: reply.text,
        })
    };
    finish.boxed()
}
