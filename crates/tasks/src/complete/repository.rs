//! Adds a repository's other files to a completion's prompt.

use std::sync::Arc;

use skipfill_context::InfillRequest;
use skipfill_context::repo::{Budget, Current, Repo};
use skipfill_engine::Engine;

use super::{Caller, Completer, Fill, Prepared, Shared};
use crate::Error;

/// A CPU computes these in a few seconds, which is what opening a file may cost.
const REPO_TOKENS: usize = 1024;
/// A GPU computes a prompt many times as fast.
const GPU_REPO_TOKENS: usize = 8192;

pub(super) struct Repository {
    /// The completers of several models may share one index.
    pub repo: Arc<Repo>,
    /// The most tokens that its files take in a prompt.
    tokens: usize,
}

impl Completer {
    /// A completer that also shows the model other files of `repo`, of `tokens` in all. The default is 1,024, or an
    /// eighth of the context if that is less. On a GPU it is 8,192, or a quarter.
    pub fn with_repo(engine: Engine, repo: impl Into<Arc<Repo>>, tokens: Option<usize>) -> Self {
        let (most, share) = if engine.gpu().is_some() { (GPU_REPO_TOKENS, 4) } else { (REPO_TOKENS, 8) };
        let tokens = tokens.unwrap_or(most.min(engine.context_length() / share));
        Self(Arc::new(Shared { repository: Some(Repository { repo: repo.into(), tokens }), ..Shared::new(engine) }))
    }

    /// The repository, if it has one.
    pub fn repo(&self) -> Option<&Repo> {
        self.0.repository.as_ref().map(|repository| &*repository.repo)
    }

    pub(super) fn repository_for(&self, caller: &Caller) -> Option<&Repository> {
        self.0.repository.as_ref().filter(|_| !caller.hide_repo)
    }

    pub(super) fn prepare_in(
        &self,
        repository: &Repository,
        fill: &Fill,
        request: InfillRequest,
    ) -> Result<Prepared, Error> {
        let (repo, before, after) = (&*repository.repo, fill.cursor.before(), fill.cursor.after());
        let request = InfillRequest { screened_by: Some(repo), ..request };
        // With neither text nor a path, it counts as being in the caller's latest file. That suits an editor's
        // warm-up, but a suggestion may be for an empty file of another project.
        if fill.path.is_none() && before.is_empty() && after.is_empty() && fill.max_tokens > 0 {
            return self.assemble(fill, &request);
        }
        let current = Current { path: fill.path, before, after, is_whole: fill.is_whole_file };
        let client = self.repository_client(&fill.caller);
        let selection = self.within_budget(repository, |budget| repo.choose(&client, &current, &fill.editor, budget));
        let request = InfillRequest {
            path: selection.path.as_deref().or(request.path),
            repository: selection.path.is_some().then(|| repo.name()),
            files: &selection.as_files(),
            ..request
        };
        let prepared = self.assemble(fill, &request)?;
        prepared.draft_sources.follow(repo, &selection, self.engine().tokenizer());
        Ok(prepared)
    }

    /// Each model has its own choices in a shared index, since they are fitted to its tokenizer and context.
    pub(super) fn repository_client(&self, caller: &Caller) -> String {
        format!("{}\0{}", self.engine().model_name(), caller.name())
    }

    pub(super) fn within_budget<T>(&self, repository: &Repository, choose: impl FnOnce(&Budget) -> T) -> T {
        choose(&Budget { tokens: repository.tokens, count: &|file| self.0.assembler.count(file) })
    }
}
