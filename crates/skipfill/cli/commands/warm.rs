//! `skipfill warm`

use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use skipfill::{CacheUse, Caller, Completer, Editor, Finish, Repo, catalog};

use crate::flags::{EditorFlags, ModelFlags, RepoFlags, in_current_folder};
use crate::{input, model, output, progress, shutdown};

const EXAMPLES: &str = "\
Examples:
  skipfill warm -m smollm2-135m Cargo.toml
  skipfill warm --repo . src/";

/// Compute the context of files before they are edited
///
/// Caches on disk the other files that a completion in each would see, for a later `complete` or `serve` with the same
/// model and --repo.
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args(in_current_folder))]
pub struct Warm {
    /// Files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    repo: RepoFlags,
    #[command(flatten)]
    editor: EditorFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Warm {
    pub fn run(self) -> Result<()> {
        let files = input::sources(&self.paths, |_| true)?;
        let (repo, editor) = (self.repo.index(Repo::open)?, self.editor.editor()?);
        let completer = self.repo.completer(model::load(&self.model, catalog::DEFAULT_BASE)?, repo);
        shutdown::close_on_signal()?;

        let (bar, mut warmed, mut reused, mut computed) = (progress::count("warming", files.len()), 0, 0, 0);
        for path in bar.wrap_iter(files.iter()) {
            match warm(&completer, path, &editor) {
                Ok(cache) => {
                    warmed += 1;
                    (reused, computed) = (reused + cache.reused, computed + cache.computed);
                }
                Err(error) => bar.suspend(|| output::error(error)),
            }
        }
        drop(bar);
        output::note(format_args!("{reused} tokens reused, {computed} computed for {warmed} of {} files", files.len()));
        ensure!(warmed == files.len(), "not every file was warmed");
        Ok(())
    }
}

fn warm(completer: &Completer, path: &Path, editor: &Editor) -> Result<CacheUse> {
    let reply = completer.warm(&path::absolute(path)?, Some(editor), &Caller::default())?.finish()?;
    ensure!(reply.finish != Finish::TimedOut, "{} was not warmed within --timeout", path.display());
    Ok(reply.cache)
}
