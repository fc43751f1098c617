//! The requests that the cache is tried on.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use skipfill_context::repo::Repo;
use skipfill_engine::Engine;

use super::{Settings, Source, agent, typist};
use crate::client::{Answer, Ask};
use crate::{Trace, Window};

/// The tokens of one file that a question quotes, unless the context is small.
const EXCERPT_TOKENS: usize = 768;
/// The longest files, so that excerpts have their full size and the choice does not depend on the clock.
const SOURCES: usize = 32;
const BATCH_FILES: usize = 6;
const RESTART_PROMPTS: usize = 3;
const FILES_PER_RESTART_PROMPT: usize = 3;

const SYSTEM: &str = "You review code. Answer in a few plain sentences, and name the lines that you mean.";
const QUESTIONS: [&str; 8] = [
    "What does this code do?",
    "Which inputs could make it fail?",
    "Which part is hardest to read, and why?",
    "What would you test first?",
    "Where does it do more work than it needs to?",
    "Which names would you change?",
    "What does it assume of its callers?",
    "Sum up your advice in one sentence.",
];

/// A way of using a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Completions at the cursor, as an editor asks for them.
    Typing,
    /// Eight turns about two files.
    Chat,
    /// Two questions about each of six files, after a system message that quotes a seventh.
    Batch,
    /// New questions about three long texts, to an engine that was started after they were first sent.
    Restart,
    /// A coding agent's steps, with its tools and instructions, in three conversations.
    Agent,
}

impl Workload {
    /// Every workload.
    pub const ALL: [Self; 5] = [Self::Typing, Self::Chat, Self::Batch, Self::Restart, Self::Agent];
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The user's files, read before any model is loaded.
pub(super) struct Material {
    sources: Vec<Source>,
    typing: Vec<Window>,
}

/// A workload's requests.
pub(super) struct Script {
    /// Sent untimed to an engine that is then stopped.
    pub before_restart: Vec<Ask>,
    asks: Vec<Ask>,
    /// Whether each request carries on from the ones before it, and from their answers.
    is_conversation: bool,
    pub max_tokens: usize,
}

impl Material {
    pub fn read(settings: &Settings) -> Result<Self> {
        let &Settings { skip, keystrokes, .. } = settings;
        let needs_no_files =
            |&workload| workload == Workload::Agent || (workload == Workload::Typing && settings.trace.is_some());
        let sources = if settings.workloads.iter().all(needs_no_files) { Vec::new() } else { sources(&settings.repo)? };
        let typing: Vec<_> = match &settings.trace {
            Some(path) => Trace::read(path)?.windows(skip).take(keystrokes).collect(),
            None => typist::simulate(&sources, keystrokes),
        };
        ensure!(settings.trace.is_none() || !typing.is_empty(), "the trace has no request after the first {skip}");
        Ok(Self { sources, typing })
    }

    pub fn script(&self, workload: Workload, engine: &Engine) -> Result<Script> {
        let tokens = EXCERPT_TOKENS.min(engine.context_length() / 8);
        let quote = |first: usize, count: usize| -> Result<String> {
            self.sources.iter().cycle().skip(first).take(count).map(|source| excerpt(source, tokens, engine)).collect()
        };
        let chat = |system: &str, user: String| Ask::Chat(vec![("system", system.to_owned()), ("user", user)]);
        let mut script =
            Script { before_restart: Vec::new(), asks: Vec::new(), is_conversation: false, max_tokens: 16 };
        match workload {
            Workload::Typing => {
                script
                    .asks
                    .extend(self.typing.iter().cloned().map(|Window { before, after }| Ask::Infill { before, after }));
            }
            Workload::Chat => {
                script.asks.push(chat(SYSTEM, quote(0, 2)? + QUESTIONS[0]));
                script
                    .asks
                    .extend(QUESTIONS[1..].iter().map(|&question| Ask::Chat(vec![("user", question.to_owned())])));
                (script.is_conversation, script.max_tokens) = (true, 32);
            }
            Workload::Batch => {
                let system = format!("{SYSTEM} This file shows the project's style:\n\n{}", quote(2, 1)?);
                for file in (0..BATCH_FILES).map(|index| quote(3 + index, 1)) {
                    let file = file?;
                    script.asks.extend(QUESTIONS[..2].iter().map(|question| chat(&system, file.clone() + question)));
                }
            }
            Workload::Agent => script.asks = agent::requests(engine)?,
            Workload::Restart => {
                for index in 0..RESTART_PROMPTS {
                    // Numbered, so that they differ from their start even in a repository of one file.
                    let files = format!(
                        "Part {index}\n\n{}",
                        quote(index * FILES_PER_RESTART_PROMPT, FILES_PER_RESTART_PROMPT)?
                    );
                    script.before_restart.push(chat(SYSTEM, files.clone() + QUESTIONS[0]));
                    script.asks.push(chat(SYSTEM, files + QUESTIONS[1]));
                }
            }
        }
        Ok(script)
    }
}

impl Script {
    pub fn requests(&self) -> usize {
        self.asks.len()
    }

    /// The request that follows a server's own `answers`.
    pub fn next(&self, answers: &[Answer]) -> Ask {
        if !self.is_conversation {
            return self.asks[answers.len()].clone();
        }
        let mut messages = Vec::new();
        for (turn, ask) in self.asks[..=answers.len()].iter().enumerate() {
            let Ask::Chat(said) = ask else { unreachable!("a conversation is made of chats") };
            messages.extend_from_slice(said);
            messages.extend(answers.get(turn).map(|answer| ("assistant", answer.text.clone())));
        }
        Ask::Chat(messages)
    }
}

/// Only what a completion may see: no ignored, generated or private files.
fn sources(folder: &Path) -> Result<Vec<Source>> {
    let repo = Repo::open(folder)?;
    let read = |path: String| Some(Source { text: repo.text(&path).filter(|text| !text.trim().is_empty())?, path });
    let mut sources: Vec<_> = repo.recently_edited(usize::MAX).into_iter().filter_map(read).collect();
    ensure!(!sources.is_empty(), "{} has no source files: name a repository with --repo", folder.display());
    sources.sort_by(|left, right| (right.text.len(), &left.path).cmp(&(left.text.len(), &right.path)));
    sources.truncate(SOURCES);
    Ok(sources)
}

fn excerpt(Source { path, text }: &Source, tokens: usize, engine: &Engine) -> Result<String> {
    let mut ids = engine.tokenizer().encode_text(text)?;
    ids.truncate(tokens);
    Ok(format!("{path}\n```\n{}\n```\n\n", engine.tokenizer().decode(&ids)))
}
