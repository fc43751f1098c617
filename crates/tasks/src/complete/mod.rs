//! Fill-in-the-middle: from a cursor to a running suggestion.

mod completion;
mod drafts;
mod fill;
mod guess;
#[cfg(feature = "repo")]
mod repository;
#[cfg(feature = "repo")]
mod warm;
mod workspace;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use skipfill_context::{Assembler, Infill, InfillRequest, Vicinity};
use skipfill_engine::{Engine, Request};
use skipfill_text::Prompt;

pub use self::completion::Completion;
use self::drafts::{DraftSources, DraftsByCaller};
pub use self::fill::{Caller, Fill, Workspace};
use self::guess::Guesser;
use crate::{Error, Layout, Stops};

/// Suggests text at a cursor, with prompts that stay cached while someone types. Clones share their history.
#[derive(Clone)]
pub struct Completer(Arc<Shared>);

struct Shared {
    engine: Engine,
    assembler: Assembler,
    #[cfg(feature = "repo")]
    repository: Option<repository::Repository>,
    drafts: DraftsByCaller,
    guesser: OnceLock<Arc<Guesser>>,
}

/// An assembled prompt, which may be started any number of times.
pub struct Prepared {
    engine: Engine,
    infill: Infill,
    path: Option<String>,
    chosen_paths: Vec<String>,
    draft_sources: DraftSources,
    /// Present if the prompts near the cursor are to be guessed after the suggestion.
    guessing: Option<(Arc<Guesser>, Vicinity)>,
    caller: Caller,
    max_tokens: usize,
    stops: Stops,
    time_limit: Option<Duration>,
}

impl Shared {
    fn new(engine: Engine) -> Self {
        // Otherwise the first keystroke would wait for it.
        engine.prepare_healing();
        let assembler = Assembler::new(engine.shared_tokenizer(), engine.context_length());
        Self {
            engine,
            assembler,
            #[cfg(feature = "repo")]
            repository: None,
            drafts: DraftsByCaller::new(),
            guesser: OnceLock::new(),
        }
    }
}

impl Completer {
    /// A completer that sees only what each request sends.
    pub fn new(engine: Engine) -> Self {
        Self(Arc::new(Shared::new(engine)))
    }

    /// The engine that it runs on.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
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
        let Fill { cursor, chunks, chunk_times, chunks_are_trimmed, layout, max_tokens, .. } = *fill;
        self.engine().check_text_length(chunks.iter().map(|chunk| chunk.text.len()).sum())?;
        let (namespace, path) = (&fill.caller.name(), fill.path.map(|path| path.to_string_lossy()));
        let request = InfillRequest {
            path: path.as_deref().or(fill.name),
            chunks,
            chunk_times,
            chunks_are_trimmed,
            namespace,
            layout,
            max_tokens,
            ..InfillRequest::new(cursor)
        };
        if let Some(workspace) = fill.workspace {
            return self.prepare_with(workspace, fill, request);
        }
        #[cfg(feature = "repo")]
        if let Some(repository) = self.repository_for(&fill.caller) {
            return self.prepare_in(repository, fill, request);
        }
        self.assemble(fill, &request)
    }

    fn assemble(&self, fill: &Fill, request: &InfillRequest) -> Result<Prepared, Error> {
        let infill = self.0.assembler.assemble(request)?;
        let guesser = self.0.guesser.get().filter(|_| fill.max_tokens > 0 && fill.layout == Layout::Anchored);
        Ok(Prepared {
            engine: self.engine().clone(),
            guessing: guesser.map(|guesser| (guesser.clone(), infill.vicinity(request))),
            infill,
            path: request.path.map(str::to_owned),
            chosen_paths: request.files.iter().map(|file| file.path.to_owned()).collect(),
            draft_sources: self.0.drafts.of(request.namespace),
            caller: fill.caller.clone(),
            max_tokens: fill.max_tokens,
            stops: fill.stops.clone(),
            time_limit: fill.time_limit,
        })
    }
}

impl Prepared {
    /// The prompt. It lacks the last few bytes before the cursor, which token healing makes the reply start with.
    pub fn prompt(&self) -> &Prompt {
        &self.infill.prompt
    }

    /// The same without the chunks that only earlier requests sent, which may have been another editor's.
    pub fn own_prompt(&self) -> Prompt {
        self.infill.own_prompt()
    }

    /// The name that the prompt gives the cursor's file.
    pub fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    /// The files that were chosen from the repository.
    pub fn chosen_paths(&self) -> impl Iterator<Item = &str> {
        self.chosen_paths.iter().map(String::as_str)
    }

    /// Starts a suggestion with the settings that `request` gives the prompt, its sampling among them. The length, the
    /// stop strings and the caller are the [`Fill`]'s.
    pub fn start(&self, request: impl FnOnce(Prompt) -> Request) -> Result<Completion, Error> {
        let request = request(self.infill.prompt.clone()).stop(&self.stops.strings).max_tokens(self.max_tokens);
        let request = if self.max_tokens == 0 {
            request.background()
        } else {
            let [repository, last_suggestion] = self.draft_sources.drafts();
            request.spell_first(&*self.infill.healed).draft_from(repository).draft_from(last_suggestion)
        };
        let keystroke =
            self.guessing.as_ref().map(|(guesser, vicinity)| guesser.start(vicinity.clone(), self.caller.clone()));
        let generation = self.engine.generate(self.caller.scope(request))?;
        let log = self.draft_sources.log_suggestion(&self.infill.prompt.tokens);
        Ok(Completion::new(generation, self.infill.suggestion(&self.stops), self.time_limit, log, keystroke))
    }
}
