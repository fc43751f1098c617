//! Fill-in-the-middle: from a cursor to a running suggestion.

mod completion;
mod drafts;
mod fill;
mod warm;

use std::sync::Arc;
use std::time::Duration;

use skipfill_context::repo::{Budget, Current, Selection};
use skipfill_context::{Assembler, Infill, InfillRequest};
use skipfill_engine::{Engine, Request};
use skipfill_text::Prompt;

pub use self::completion::Completion;
use self::drafts::{Drafts, Memory};
pub use self::fill::{Caller, Fill};
use crate::{Error, Repo, Stops};

/// A CPU computes these in a few seconds, which is what opening a file may cost.
const REPO_TOKENS: usize = 1024;
/// A GPU computes a prompt many times as fast.
const GPU_REPO_TOKENS: usize = 8192;

/// Suggests text at a cursor, with prompts that stay cached while someone types. Clones share their history.
#[derive(Clone)]
pub struct Completer(Arc<Shared>);

struct Shared {
    engine: Engine,
    assembler: Assembler,
    repo: Option<Repo>,
    repo_tokens: usize,
    drafts: Drafts,
}

/// An assembled prompt, which may be started any number of times.
pub struct Prepared {
    engine: Engine,
    infill: Infill,
    path: Option<String>,
    selection: Option<Arc<Selection>>,
    memory: Memory,
    caller: Caller,
    max_tokens: usize,
    stops: Stops,
    time_limit: Option<Duration>,
}

impl Completer {
    /// A completer that sees only what each request sends.
    pub fn new(engine: Engine) -> Self {
        Self::build(engine, None, None)
    }

    /// A completer that also shows the model other files of `repo`, of `tokens` in all. The default is 1,024, or an
    /// eighth of the context if that is less. On a GPU it is 8,192, or a quarter.
    pub fn with_repo(engine: Engine, repo: Repo, tokens: Option<usize>) -> Self {
        Self::build(engine, Some(repo), tokens)
    }

    fn build(engine: Engine, repo: Option<Repo>, repo_tokens: Option<usize>) -> Self {
        // Otherwise the first keystroke would wait for it.
        engine.prepare_spelling();
        let assembler = Assembler::new(engine.shared_tokenizer(), engine.context_length());
        let (most, share) = if engine.gpu().is_some() { (GPU_REPO_TOKENS, 4) } else { (REPO_TOKENS, 8) };
        let repo_tokens = repo_tokens.unwrap_or(most.min(engine.context_length() / share));
        Self(Arc::new(Shared { engine, assembler, repo, repo_tokens, drafts: Drafts::new() }))
    }

    /// The engine that it runs on.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// The repository, if it has one.
    pub fn repo(&self) -> Option<&Repo> {
        self.0.repo.as_ref()
    }

    /// Whether the model has fill-in-the-middle markers. Without them it only continues the text before the cursor.
    pub fn fills_middle(&self) -> bool {
        self.0.assembler.fills_middle()
    }

    /// Assembles the prompt on this thread, and starts the suggestion.
    pub fn complete(&self, fill: &Fill) -> Result<Completion, Error> {
        self.prepare(fill)?.start(|prompt| Request::prompt(prompt).sampling(fill.sampling))
    }

    /// The first half of [`complete`](Self::complete), for a caller that wants the prompt, several suggestions, or
    /// more of the engine's settings. Later prompts are laid out as if this one had been computed.
    pub fn prepare(&self, fill: &Fill) -> Result<Prepared, Error> {
        let Fill { cursor, chunks, layout, max_tokens, time_limit, .. } = *fill;
        let (name, repo) = (fill.caller.name(), self.repo_for(&fill.caller));
        self.engine().check_text_length(chunks.iter().map(|chunk| chunk.text.len()).sum())?;

        let (before, after) = (cursor.before(), cursor.after());
        let current = Current { path: fill.path, before, after, is_whole: fill.is_whole_file };
        // With neither text nor a path, it counts as being in the caller's latest file. That suits an editor's
        // warm-up, but a suggestion may be for an empty file of another project.
        let is_nowhere = fill.path.is_none() && before.is_empty() && after.is_empty() && max_tokens > 0;
        let choose = |repo: &Repo| self.within_budget(|budget| repo.choose(&name, &current, &fill.editor, budget));
        let selection = repo.filter(|_| !is_nowhere).map(choose);
        let found_path = selection.as_ref().and_then(|selection| selection.path.clone());
        let repository = repo.filter(|_| found_path.is_some()).map(Repo::name);
        let path = found_path.or_else(|| Some(fill.path?.to_string_lossy().into_owned()));
        let infill = self.0.assembler.assemble(&InfillRequest {
            cursor,
            path: path.as_deref(),
            repository,
            files: &selection.as_deref().map(Selection::as_files).unwrap_or_default(),
            chunks,
            screened_by: repo,
            namespace: &name,
            layout,
            max_tokens,
        })?;

        let memory = self.0.drafts.of(&name);
        if let Some((repo, selection)) = repo.zip(selection.as_ref()) {
            memory.follow(repo, selection, self.engine().tokenizer());
        }
        let (engine, caller, stops) = (self.engine().clone(), fill.caller.clone(), fill.stops.clone());
        Ok(Prepared { engine, infill, path, selection, memory, caller, max_tokens, stops, time_limit })
    }

    fn repo_for(&self, caller: &Caller) -> Option<&Repo> {
        self.repo().filter(|_| !caller.hide_repo)
    }

    fn within_budget<T>(&self, choose: impl FnOnce(&Budget) -> T) -> T {
        choose(&Budget { tokens: self.0.repo_tokens, count: &|file| self.0.assembler.count(file) })
    }
}

impl Prepared {
    /// The prompt. It lacks the last few bytes before the cursor, which the first new tokens are made to spell.
    pub fn prompt(&self) -> &Prompt {
        &self.infill.prompt
    }

    /// The name that the prompt gives the cursor's file.
    pub fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    /// The files that were chosen from the repository.
    pub fn chosen_paths(&self) -> impl Iterator<Item = &str> {
        self.selection.iter().flat_map(|selection| &selection.files).map(|file| file.path.as_str())
    }

    /// Starts a suggestion with the settings that `request` gives the prompt, its sampling among them. The length, the
    /// stop strings and the caller are the [`Fill`]'s.
    pub fn start(&self, request: impl FnOnce(Prompt) -> Request) -> Result<Completion, Error> {
        let request = request(self.infill.prompt.clone()).stop(&self.stops.strings).max_tokens(self.max_tokens);
        let request = match self.max_tokens {
            0 => request.background(),
            _ => self.memory.drafts().into_iter().fold(request.spell_first(&*self.infill.healed), Request::draft_from),
        };
        let generation = self.engine.generate(self.caller.scope(request))?;
        let trail = self.memory.trail(&self.infill.prompt.tokens);
        Ok(Completion::new(generation, self.infill.suggestion(&self.stops), self.time_limit, trail))
    }
}
