//! `FILE:LINE:COLUMN`, and the request for a suggestion there.

use std::path::{self, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};
use skipfill::{Completer, Cursor, Editor, Fill, Layout, Repo, catalog};

use super::{EditorFlags, ModelFlags, RepoFlags};
use crate::{input, model, template};

/// What shapes the prompt at a cursor.
#[derive(Args)]
pub struct CursorFlags {
    /// How the text around the cursor is laid out
    #[arg(long, value_enum, default_value_t)]
    layout: LayoutFlag,
    #[command(flatten)]
    repo: RepoFlags,
    #[command(flatten)]
    editor: EditorFlags,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LayoutFlag {
    /// Stays cached while one types
    #[default]
    Anchored,
    /// The textbook layout, split at the cursor
    Classic,
}

/// A cursor that is known to be in its file.
pub struct FileCursor {
    pub path: PathBuf,
    pub text: String,
    line: usize,
    column: usize,
    layout: Layout,
    editor: Editor,
}

impl CursorFlags {
    /// Reads the file and checks the cursor, and only then loads the model.
    pub fn open(&self, position: &str, model: &ModelFlags) -> Result<(FileCursor, Completer)> {
        let (path, line, column) = parse(position).with_context(|| format!("{position:?} is not FILE:LINE:COLUMN"))?;
        let text = input::file_with_line_ends(&path)?;
        Cursor::at(&text, line, column).map_err(|error| anyhow!("{}: {error}", template::name_of(&path)))?;
        let layout = match self.layout {
            LayoutFlag::Anchored => Layout::Anchored,
            LayoutFlag::Classic => Layout::Classic,
        };
        let repo = self.repo.index(Repo::open)?;
        let path = if repo.is_some() && !input::is_stdin(&path) { path::absolute(path)? } else { path };
        let cursor = FileCursor { path, text, line, column, layout, editor: self.editor.editor()? };
        Ok((cursor, self.repo.completer(model::load(model, catalog::DEFAULT_BASE)?, repo)))
    }
}

impl FileCursor {
    pub fn fill(&self) -> Result<Fill<'_>> {
        Ok(Fill {
            is_whole_file: true,
            path: (!input::is_stdin(&self.path)).then_some(&self.path),
            editor: self.editor.clone(),
            layout: self.layout,
            ..Fill::new(Cursor::at(&self.text, self.line, self.column)?)
        })
    }
}

/// From the right, since a path may hold colons.
fn parse(position: &str) -> Option<(PathBuf, usize, usize)> {
    let (rest, column) = position.rsplit_once(':')?;
    let (path, line) = rest.rsplit_once(':')?;
    Some((path.into(), line.parse().ok()?, column.parse().ok()?))
}
