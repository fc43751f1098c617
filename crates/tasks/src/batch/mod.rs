//! One template, put to each of many files.

mod files;
mod output;
#[cfg(feature = "repo")]
mod sources;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use skipfill_context::{Manifest, Template};
use skipfill_engine::{Engine, Finish, Generation, Reply, Request, Sampling};
use skipfill_text::{Reasoning, ReasoningSplitter};

pub use self::files::prompt_path;
pub(crate) use self::files::read_text;
pub use self::output::OutputFolder;
#[cfg(feature = "repo")]
pub use self::sources::Sources;
use crate::chat::json_answer;
use crate::{Error, File, Question, Validator, template_sampling};

/// The engine decodes these together, for little more than the time of one.
const IN_FLIGHT: usize = 4;

/// Asks the same of each file. Every answer is repeatable, so one that is stored is not computed again.
pub struct Batch<'a> {
    /// Where the answers come from.
    pub engine: &'a Engine,
    /// What is asked. Without a seed of its own, it has the seed 0.
    pub template: &'a Template,
    /// The template's `prompt`.
    pub words: &'a str,
    /// What the manifests name as the commit.
    pub commit: Option<&'a str>,
    /// Fresh and stored answers alike must pass all of these. With any, only those that do are stored, as verified.
    /// The first schema among them also constrains what the model writes.
    pub validators: &'a [Validator],
    /// Takes the place of the template's `max_tokens`.
    pub max_tokens: Option<usize>,
    /// Computes every answer, even if it is stored.
    pub refresh: bool,
}

/// The answer about one file.
#[derive(Clone, Debug)]
pub struct Answered {
    /// The answer, and what it cost. Its text leaves out the model's reasoning.
    pub reply: Reply,
    /// What went into its prompt.
    pub manifest: Manifest,
}

impl Batch<'_> {
    /// The outcome for each of `paths`, in their order. One that fails does not stop the others.
    pub fn run<'p>(&self, paths: &'p [PathBuf]) -> impl Iterator<Item = (&'p Path, Result<Answered, Error>)> {
        let (mut waiting, mut running) = (paths.iter(), VecDeque::new());
        std::iter::from_fn(move || {
            let more = waiting.by_ref().take(IN_FLIGHT.min(self.engine.queue_limit().max(1)) - running.len());
            running.extend(more.map(|path| (path.as_path(), self.start(path))));
            let (path, started) = running.pop_front()?;
            Some((path, started.and_then(|(generation, manifest)| self.finish(path, generation, manifest))))
        })
    }

    fn start(&self, path: &Path) -> Result<(Generation, Manifest), Error> {
        let file = File { path: &path.to_string_lossy(), text: &read_text(path)? };
        let question = Question::new(self.engine, self.template, &[file], self.words, self.commit)?;
        let sampling = template_sampling(self.template);
        let request = question.request().sampling(Sampling { seed: sampling.seed.or(Some(0)), ..sampling });
        let request = if let Some(tokens) = self.max_tokens { request.max_tokens(tokens) } else { request };
        Ok((self.generate(request.refresh(self.refresh), question.prompt.kind.reasoning())?, question.manifest))
    }

    fn generate(&self, request: Request, reasoning: Reasoning) -> Result<Generation, skipfill_engine::Error> {
        let Some(schema) = self.validators.iter().find_map(Validator::enforceable_schema) else {
            return self.engine.generate(request);
        };
        // The answer starts at once, unless the prompt has already opened the reasoning.
        let reasoning = if reasoning == Reasoning::Begun { reasoning } else { Reasoning::Absent };
        match self.engine.generate(request.clone().grammar(json_answer(schema.clone(), reasoning))) {
            // A sound schema may still be no grammar, as when it refers to another file.
            Err(skipfill_engine::Error::Grammar(_)) => {
                self.engine.generate(request.grammar(json_answer(serde_json::json!({}), reasoning)))
            }
            started => started,
        }
    }

    fn finish(&self, path: &Path, generation: Generation, manifest: Manifest) -> Result<Answered, Error> {
        let reasoning = generation.prompt().kind.reasoning();
        let answer = |reply: &Reply| ReasoningSplitter::new(reasoning).push(&reply.text, true).answer;
        let check = |reply: &Reply| match reply.finish {
            Finish::TimedOut => Err(Error::TimedOut),
            _ if !reply.text.is_empty() && answer(reply).is_empty() => Err(Error::OnlyReasoning),
            _ => self.validators.iter().try_for_each(|validator| validator.check(&answer(reply), path)),
        };
        let mut reply = match self.validators {
            [] => generation.finish().map_err(Error::from).and_then(|reply| check(&reply).map(|()| reply))?,
            _ => generation.finish_verified(check)?,
        };
        reply.text = answer(&reply);
        Ok(Answered { reply, manifest })
    }
}
