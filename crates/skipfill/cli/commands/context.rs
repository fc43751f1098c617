//! `skipfill context`

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use skipfill::context::repo::SkipReason;
use skipfill::context::{Manifest, Origin};
use skipfill::{Engine, File, Prompt, Question, Repo, catalog};

use crate::flags::{CursorFlags, ModelFlags};
use crate::{input, model, output, template};

const EXAMPLES: &str = "\
Examples:
  skipfill context -m smollm2-135m --repo . Cargo.toml:2:8
  skipfill context -m smollm2-135m --template explain --json Cargo.toml";

/// Print the prompt that `complete` or a template would compute
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Context {
    /// FILE:LINE:COLUMN, or with --template a file
    #[arg(required_unless_present = "template", value_hint = ValueHint::FilePath, allow_hyphen_values = true)]
    input: Option<String>,
    /// More files for the template
    more: Vec<PathBuf>,
    /// A template's name, or the path of its file
    #[arg(long, value_name = "NAME", value_hint = ValueHint::FilePath, conflicts_with_all = ["repo", "layout"])]
    template: Option<String>,
    /// The words that the template takes as its `prompt`
    #[arg(long, value_name = "TEXT", requires = "template")]
    prompt: Option<String>,
    /// Print a manifest in its place: sources, hashes and token counts, and none of the text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cursor: CursorFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Context {
    pub fn run(self) -> Result<()> {
        match (&self.template, &self.input) {
            (Some(name), _) => self.of_template(name),
            (None, Some(position)) if self.more.is_empty() => self.at_cursor(position),
            (None, _) => bail!("give one FILE:LINE:COLUMN, or a --template for these files"),
        }
    }

    fn at_cursor(&self, position: &str) -> Result<()> {
        let (cursor, completer) = self.cursor.open(position, &self.model)?;
        let prepared = completer.prepare(&cursor.fill()?)?;
        let skipped = completer.repo().map(Repo::skipped).unwrap_or_default();
        for skipped in skipped.iter().filter(|skipped| skipped.reason != SkipReason::Hidden) {
            output::skipped(&skipped.path, &skipped.reason);
        }
        // An outline derives from its whole file.
        let chosen = prepared.chosen_paths().filter_map(|path| Some((path, completer.repo()?.text(path)?)));
        let chosen: Vec<_> = chosen.collect();
        let current = File { path: prepared.path().unwrap_or("stdin"), text: &cursor.text };
        let files: Vec<_> = chosen.iter().map(|(path, text)| File { path, text }).chain([current]).collect();
        let commit = template::commit_of(&[&cursor.path]);
        let origin = Origin { template: None, commit: commit.as_deref(), files: &files };
        let engine = completer.engine();
        self.print(engine, prepared.prompt(), &Manifest::new(engine.tokenizer(), prepared.prompt(), origin))
    }

    fn of_template(&self, name: &str) -> Result<()> {
        let template = template::find(name)?;
        let paths: Vec<PathBuf> = self.input.iter().map(Into::into).chain(self.more.clone()).collect();
        let texts = input::files(&paths)?;
        let engine = model::load(&self.model, catalog::DEFAULT_INSTRUCT)?;
        let words = self.prompt.as_deref().unwrap_or_default();
        let Question { prompt, manifest, .. } = template::question(&engine, &template, &paths, &texts, words)?;
        self.print(&engine, &prompt, &manifest)
    }

    fn print(&self, engine: &Engine, prompt: &Prompt, manifest: &Manifest) -> Result<()> {
        if self.json {
            return output::print(&(serde_json::to_string_pretty(manifest)? + "\n"));
        }
        output::print(&engine.tokenizer().decode(&prompt.tokens))
    }
}
