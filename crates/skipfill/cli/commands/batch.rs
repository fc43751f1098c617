//! `skipfill batch`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use glob::Pattern;
use serde_json::json;
use skipfill::tasks::{Answered, OutputFolder, Validator};
use skipfill::{Error, File, Finish, TaskError, Template, catalog, tasks};

use crate::flags::{ModelFlags, parse_seconds};
use crate::{answer, input, model, output, progress, shutdown, template};

const EXAMPLES: &str = "\
Examples:
  skipfill batch -m smollm2-135m --template explain -n 64 Cargo.toml
  skipfill batch --template docstring src/ --out-dir answers --validate 'grep -q \"///\"'";

/// Put a question or a template to each of many files
///
/// A file that fails does not stop the others, and a second run computes only what changed. Sources are never written.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Batch {
    /// Files, or folders of them, less what is ignored, hidden, private or not text
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Of a folder's files, take only those whose path matches, such as '*.rs'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    include: Vec<Pattern>,
    /// Leave out a folder's files whose path matches, such as tests or 'src/gen/*'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<Pattern>,
    /// A template's name, or the path of its file
    #[arg(long, value_name = "NAME", value_hint = ValueHint::FilePath, required_unless_present = "prompt")]
    template: Option<String>,
    /// The question about each file, or the words that the template takes as its `prompt`
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Write each answer to DIR/PATH.TEMPLATE.md, or .json with --schema [default: JSON Lines on stdout]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Hold each answer to this JSON Schema
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Accept only answers for which this shell command succeeds. It gets the answer on stdin, and the file's path in
    /// SKIPFILL_SOURCE
    #[arg(long, value_name = "COMMAND")]
    validate: Option<String>,
    /// How long that command may take for one answer
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, default_value = "30", requires = "validate")]
    validate_timeout: Duration,
    /// The most tokens in an answer [default: the template's, or 4096]
    #[arg(short = 'n', long, value_name = "N", help_heading = "Answer")]
    max_tokens: Option<usize>,
    /// Compute every answer, even if it is stored
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Default)]
struct Tally {
    computed: usize,
    stored: usize,
    failed: usize,
}

impl Batch {
    pub fn run(self) -> Result<()> {
        let template = match &self.template {
            Some(name) => template::find(name)?,
            None => Template::parse("answer", b"version = 1")?,
        };
        let words = self.prompt.as_deref().unwrap_or_default();
        // A template with no place for its input would fail on every file.
        template.render(&[File { path: "", text: "" }], words)?;
        let validators = self.validators()?;
        let suffix = format!("{}.{}", template.name, if self.schema.is_some() { "json" } else { "md" });
        let mut folder = self.out_dir.as_deref().map(|folder| OutputFolder::create(folder, &suffix)).transpose()?;
        let is_source = |file: &Path| self.selects(file) && !folder.as_ref().is_some_and(|folder| folder.holds(file));
        let files = input::sources(&self.paths, is_source)?;
        folder.iter_mut().for_each(|folder| folder.protect(&files));

        let engine = model::load(&self.model, catalog::DEFAULT_INSTRUCT)?;
        shutdown::close_on_signal()?;
        ensure!(engine.has_chat_template(), Error::NoChatTemplate);
        let commit = template::commit_of(&files);
        let batch = tasks::Batch {
            engine: &engine,
            template: &template,
            words,
            commit: commit.as_deref(),
            validators: &validators,
            max_tokens: self.max_tokens,
            refresh: self.refresh,
        };
        let (bar, mut tally) = (progress::count(&template.name, files.len()), Tally::default());
        for (path, outcome) in bar.wrap_iter(batch.run(&files)) {
            let outcome = outcome.and_then(|answered| {
                folder.iter_mut().try_for_each(|folder| folder.write(path, &answered.reply.text)).map(|()| answered)
            });
            bar.suspend(|| {
                tally.report(path, &outcome);
                if folder.is_some() {
                    Ok(())
                } else {
                    output::print(&json_line(path, &outcome, !validators.is_empty()))
                }
            })?;
        }
        drop(bar);
        let Tally { computed, stored, failed } = tally;
        output::note(format_args!("{computed} computed, {stored} from stored answers, {failed} failed"));
        ensure!(failed == 0, "{failed} of {} files failed", files.len());
        Ok(())
    }

    /// A model that is asked about an empty file makes something up.
    fn selects(&self, file: &Path) -> bool {
        let matches = |pattern: &Pattern| {
            pattern.matches_path(file) || file.iter().any(|name| pattern.matches_path(name.as_ref()))
        };
        let is_included = self.include.is_empty() || self.include.iter().any(matches);
        is_included && !self.exclude.iter().any(matches) && !input::is_empty(file)
    }

    fn validators(&self) -> Result<Vec<Validator>> {
        let schema = self.schema.as_deref().map(Validator::json_schema).transpose()?;
        let command = self.validate.as_ref().map(|command| Validator::command(command, self.validate_timeout));
        Ok(schema.into_iter().chain(command).collect())
    }
}

impl Tally {
    fn report(&mut self, path: &Path, outcome: &Result<Answered, TaskError>) {
        match outcome {
            Ok(Answered { reply, .. }) => {
                *(if reply.cache.answer > 0 { &mut self.stored } else { &mut self.computed }) += 1;
                if is_cut_short(&reply.finish) {
                    output::note(format_args!("warning: {}: the answer is cut short at a limit", path.display()));
                }
                if let Some(secret) = &reply.cache.secret {
                    output::note(format_args!("{}: {}", path.display(), answer::secret_note(secret)));
                }
            }
            Err(error) => {
                self.failed += 1;
                match error {
                    TaskError::File { .. } => output::error(error),
                    _ => output::error(format_args!("{}: {error}", path.display())),
                }
            }
        }
    }
}

fn is_cut_short(finish: &Finish) -> bool {
    matches!(finish, Finish::Length | Finish::ContextFull)
}

fn json_line(path: &Path, outcome: &Result<Answered, TaskError>, is_verified: bool) -> String {
    let path = path.to_string_lossy();
    let line = match outcome {
        Ok(Answered { reply, manifest }) => json!({
            "path": path,
            "answer": reply.text,
            "cut_short": is_cut_short(&reply.finish),
            "stored": reply.cache.answer > 0,
            "verified": is_verified,
            "manifest": manifest,
        }),
        Err(error) => json!({ "path": path, "error": error.to_string() }),
    };
    format!("{line}\n")
}
