//! What the commands that take `--template` share.

use std::path::{self, Path, PathBuf};

use anyhow::Result;
use skipfill::context::head_commit;
use skipfill::tasks::prompt_path;
use skipfill::{Engine, File, Question, Template};

use crate::input;

pub fn find(name: &str) -> Result<Template> {
    Ok(Template::find(name, Template::user_folder().as_deref())?)
}

/// `template` filled in with the file at each of `paths`, whose `texts` have been read, and with `words`.
pub fn question<'a>(
    engine: &Engine,
    template: &'a Template,
    paths: &[PathBuf],
    texts: &[String],
    words: &str,
) -> Result<Question<'a>> {
    let names: Vec<_> = paths.iter().map(|path| name_of(path)).collect();
    let files: Vec<_> = names.iter().zip(texts).map(|(path, text)| File { path, text }).collect();
    Ok(Question::new(engine, template, &files, words, commit_of(paths).as_deref())?)
}

/// What a prompt calls the file at `path`.
pub fn name_of(path: &Path) -> String {
    if input::is_stdin(path) { "stdin".to_owned() } else { prompt_path(path).display().to_string() }
}

/// The commit of the checkout that holds all of `paths`.
pub fn commit_of(paths: &[impl AsRef<Path>]) -> Option<String> {
    let paths = paths.iter().map(|path| path::absolute(path).ok()).collect::<Option<Vec<_>>>()?;
    let holds_all = |folder: &&Path| paths.iter().all(|path| path.starts_with(folder)) && folder.is_dir();
    head_commit(paths.first()?.ancestors().find(holds_all)?)
}
