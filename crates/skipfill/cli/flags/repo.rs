//! The flags that say what a completion sees besides its own file.

use std::path::{self, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::builder::Resettable::Reset;
use clap::{Arg, Args};
use skipfill::context::repo::RepoError;
use skipfill::{Completer, Editor, Engine, Repo};

use crate::{output, progress};

#[derive(Args)]
#[command(next_help_heading = "Repository")]
pub struct RepoFlags {
    /// Show the model other files of this folder: imported, open, recently edited and similar ones
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    /// The most tokens of such files [default: 1024, or 8192 on a GPU; less in a small context]
    #[arg(long, value_name = "TOKENS", requires = "repo")]
    repo_tokens: Option<usize>,
}

impl RepoFlags {
    /// Indexes the folder with `open`. It comes before the model, so that a wrong path costs no download.
    pub fn index(&self, open: fn(PathBuf) -> Result<Repo, RepoError>) -> Result<Option<Repo>> {
        let Some(folder) = &self.repo else { return Ok(None) };
        let _spinner = progress::waiting("indexing");
        Ok(Some(open(folder.clone())?))
    }

    /// For a command with one model.
    pub fn completer(&self, engine: Engine, repo: Option<Repo>) -> Completer {
        let completer = self.sharing(engine, repo.map(Arc::new));
        warn_unless_it_fills_middle(&completer);
        completer
    }

    /// A completer whose index other models may use too.
    pub fn sharing(&self, engine: Engine, repo: Option<Arc<Repo>>) -> Completer {
        match repo {
            Some(repo) => Completer::with_repo(engine, repo, self.repo_tokens),
            None => Completer::new(engine),
        }
    }
}

pub fn warn_unless_it_fills_middle(completer: &Completer) {
    if !completer.fills_middle() {
        output::note("the model has no fill-in-the-middle markers, so suggestions ignore the text after the cursor");
    }
}

#[derive(Args)]
#[command(next_help_heading = "Repository")]
pub struct EditorFlags {
    /// A file that is open in the editor; may be repeated
    #[arg(long, value_name = "PATH", requires = "repo")]
    open: Vec<PathBuf>,
    /// A file that was edited recently; may be repeated, the latest first
    #[arg(long, value_name = "PATH", requires = "repo")]
    edited: Vec<PathBuf>,
}

impl EditorFlags {
    /// The paths are relative to the current folder, and a repository would take them as relative to its root.
    pub fn editor(&self) -> Result<Editor> {
        let absolute = |paths: &[PathBuf]| paths.iter().map(path::absolute).collect::<Result<_, _>>();
        Ok(Editor { open: absolute(&self.open)?, edited: absolute(&self.edited)? })
    }
}

/// For a command that always has a repository: `--repo` is the current folder unless it is given.
pub fn in_current_folder(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "repo" => flag.default_value("."),
        "repo_tokens" | "open" | "edited" => flag.requires(Reset),
        _ => flag,
    }
}
