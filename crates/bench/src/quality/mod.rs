//! Hides parts of a repository's lines, and scores what each layout suggests in their place.

mod mask;
mod score;

use std::path::Path;

use serde::Serialize;
use skipfill_tasks::{Completer, Cursor, Fill, Layout, Repo, Stops};

use self::mask::Mask;
pub use self::score::{Comparison, Estimate, Report};

/// Enough for the longest line that is masked.
const MAX_TOKENS: usize = 64;

/// Why there is no report. Each displays as one line.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no repository, or no line in it that is worth masking.
    #[error("there are no lines of source code to mask")]
    NoLines,
    /// A masked file was changed during the run.
    #[error("{0} changed during the run")]
    Changed(String),
    /// A suggestion failed.
    #[error(transparent)]
    Task(#[from] skipfill_tasks::Error),
}

/// One mask, and what each layout made of it.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// The file, relative to the repository.
    pub path: String,
    /// The line, from 1.
    pub line: usize,
    /// What was there.
    pub hidden: String,
    /// The anchored layout's suggestion, up to its first line end.
    pub anchored: String,
    /// The classic layout's.
    pub classic: String,
}

/// Scores greedy suggestions for up to `count` masks in the completer's repository. Equal seeds draw equal masks.
/// `on_progress` is called with the masks done and their total.
pub fn run(
    completer: &Completer,
    count: usize,
    seed: u64,
    on_progress: impl Fn(usize, usize),
) -> Result<Report, Error> {
    let repo = completer.repo().ok_or(Error::NoLines)?;
    let mut paths = repo.recently_edited(usize::MAX);
    paths.sort_unstable();
    let masks = mask::draw(paths.into_iter().filter_map(|path| repo.text(&path).map(|text| (path, text))), count, seed);
    if masks.is_empty() {
        return Err(Error::NoLines);
    }
    let trials = masks.iter().enumerate().map(|(done, mask)| {
        on_progress(done, masks.len());
        try_mask(completer, repo, mask)
    });
    trials.collect::<Result<_, _>>().map(Report::of)
}

fn try_mask(completer: &Completer, repo: &Repo, mask: &Mask) -> Result<Trial, Error> {
    let text = repo.text(&mask.path).unwrap_or_default();
    let parts = (text.get(..mask.typed_from), text.get(mask.hidden.clone()));
    let (Some(untyped), Some(hidden)) = parts else { return Err(Error::Changed(mask.path.clone())) };
    let (before, after) = (&text[..mask.hidden.start], &text[mask.hidden.end..]);
    let fill = |before, layout| Fill {
        is_whole_file: true,
        path: Some(Path::new(&mask.path)),
        layout,
        max_tokens: MAX_TOKENS,
        stops: Stops { strings: vec!["\n".to_owned()], indent: None },
        ..Fill::new(Cursor::between(before, after))
    };
    let suggest = |layout| Ok::<_, skipfill_tasks::Error>(completer.complete(&fill(before, layout))?.finish()?.text);
    // In an editor the anchored layout splits the file where typing began, and the layouts differ most in that case.
    completer.prepare(&fill(untyped, Layout::Anchored))?;
    Ok(Trial {
        path: mask.path.clone(),
        line: 1 + before.matches('\n').count(),
        hidden: hidden.to_owned(),
        anchored: suggest(Layout::Anchored)?,
        classic: suggest(Layout::Classic)?,
    })
}
