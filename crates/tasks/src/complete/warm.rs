//! Computes the start of a file's prompt before anyone types in it.

use std::path::Path;
use std::sync::{Arc, Weak, mpsc};
use std::thread;

use skipfill_context::InfillRequest;
use skipfill_engine::{Generation, Request};

use super::{Caller, Completer, Shared};
use crate::{Cursor, Editor, Error};

/// Saving a file changes the prompts of those that import it, which are most likely among the last few edited.
const RECENT_FILES: usize = 4;

impl Completer {
    /// Starts to cache all that a prompt for the saved file `path` has before the text around the cursor. The work
    /// yields to every other request, and changes no later prompt. Without an `editor`, its last known state counts.
    pub fn warm(&self, path: &Path, editor: Option<&Editor>, caller: &Caller) -> Result<Generation, Error> {
        let repository = self.repository_for(caller).ok_or(Error::NoRepository)?;
        let (name, repo) = (caller.name(), &repository.repo);
        let selection = self
            .within_budget(repository, |budget| repo.preview(&self.repository_client(caller), path, editor, budget));
        let selection = selection.ok_or_else(|| Error::NotIndexed(path.to_owned()))?;
        let prompt = self.0.assembler.opening(&InfillRequest {
            path: selection.path.as_deref(),
            repository: Some(repo.name()),
            files: &selection.as_files(),
            namespace: &name,
            ..InfillRequest::new(Cursor::between("", ""))
        })?;
        Ok(self.engine().generate(caller.scope(Request::prompt(prompt).max_tokens(0).background()))?)
    }

    /// Keeps the files that were edited last warm for each of `callers`: now, and after each edit that a
    /// [watching](crate::Repo::watch) repository sees. Its thread ends with the last clone of this completer.
    ///
    /// After each round, the receiver gets the number of tokens in the prompts that are now cached. It may be dropped.
    pub fn keep_warm(&self, callers: Vec<Caller>) -> Result<mpsc::Receiver<usize>, Error> {
        let (warmed, rounds) = mpsc::channel();
        let edits = self.repo().ok_or(Error::NoRepository)?.edits();
        let shared = Arc::downgrade(&self.0);
        let follow = move || {
            while let Some(tokens) = warm_recent(&shared, &callers) {
                _ = warmed.send(tokens);
                let Ok(_) = edits.recv() else { return };
                edits.try_iter().for_each(drop);
            }
        };
        let thread = thread::Builder::new().name("skipfill-warmer".to_owned()).spawn(follow);
        Ok(thread.map(|_| rounds).map_err(skipfill_engine::Error::Thread)?)
    }
}

/// The tokens of the prompts that it warmed, or `None` once the completer has been dropped.
fn warm_recent(shared: &Weak<Shared>, callers: &[Caller]) -> Option<usize> {
    let mut tokens = 0;
    let recent = Completer(shared.upgrade()?).repo()?.recently_edited(RECENT_FILES);
    for (path, caller) in recent.iter().flat_map(|path| callers.iter().map(move |caller| (path, caller))) {
        let started = Completer(shared.upgrade()?).warm(path.as_ref(), None, caller);
        // The file may be gone or the engine busy, and nobody is waiting to be told.
        match started.and_then(|generation| Ok(generation.finish()?)) {
            Ok(reply) => tokens += reply.cache.prompt,
            Err(error) => tracing::debug!("a file was not warmed: {error}"),
        }
    }
    Some(tokens)
}
