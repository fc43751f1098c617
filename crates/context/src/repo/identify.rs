//! Finds the file that the text around a cursor is from, though it has been edited since it was saved.
//!
//! The editor may be in another project, so a doubt is settled for "no file of this repository".

use std::cmp::Reverse;
use std::collections::HashMap;

use super::index::Index;
use super::postings::FileId;
use super::session::Session;
use super::{Current, features};

/// A line in more files than this, such as a licence's, identifies none.
const MAX_FILES_PER_LINE: usize = 24;

/// This many lines in common are no accident.
const TELLING_LINES: usize = 5;
/// Nor are this many, in a short file that is mostly there.
const TELLING_LINES_OF_SHORT_FILE: usize = 2;

/// How the lines around a cursor compare with the files on disk.
pub(super) struct Evidence<'a> {
    /// The lines that are rare enough to count.
    pub lines: Vec<u32>,
    /// Those that no two files have. What files share here, such as a licence, another project may have too.
    unshared: Vec<u32>,
    /// The files that have some of them, and how many; the best match first.
    matches: Vec<(&'a str, usize)>,
    /// An editor's warm-up has neither text nor a path.
    is_blank: bool,
    index: &'a Index,
}

impl<'a> Evidence<'a> {
    pub fn gather(index: &'a Index, current: &Current) -> Self {
        let (above, line_start) = current.before.rsplit_once('\n').unwrap_or(("", current.before));
        let (line_end, below) = current.after.split_once('\n').unwrap_or((current.after, ""));
        // The cursor's line changes with each keystroke, so it counts only where there is little else.
        let mut lines = features::line_hashes(above.lines().chain(below.lines()));
        if lines.len() < TELLING_LINES_OF_SHORT_FILE {
            lines.extend(features::line_hashes([[line_start, line_end].concat().as_str()].into_iter()));
        }
        let unshared = lines.iter().copied().filter(|&line| index.lines.files(line, 1).is_some()).collect();
        let mut counts: HashMap<FileId, usize> = HashMap::new();
        let mut rare = lines.clone();
        rare.retain(|&line| {
            let files = index.lines.files(line, MAX_FILES_PER_LINE);
            files.iter().flatten().for_each(|&file| *counts.entry(file).or_default() += 1);
            files.is_some()
        });
        // Common lines find no file, but still tell that the text is not the last request's.
        let lines = if rare.is_empty() { lines } else { rare };
        let most = counts.values().copied().max().unwrap_or_default();
        let close = counts.into_iter().filter(|&(_, count)| count * 10 >= most * 9);
        let mut ranked: Vec<_> = close.map(|(file, count)| (index.entry(file), count)).collect();
        ranked.sort_unstable_by_key(|&(entry, count)| (Reverse(count), entry.lines.len(), &entry.path));
        let matches = ranked.into_iter().map(|(entry, count)| (entry.path.as_str(), count)).collect();
        let is_blank = current.path.is_none() && current.before.is_empty() && current.after.is_empty();
        Self { lines, unshared, matches, is_blank, index }
    }

    /// The file that the cursor is in, and whether one of the client's `sessions` (latest first) is in it already.
    /// The file is `None` if it is not on disk, or not in the repository.
    pub fn file(&self, sessions: &[&Session]) -> (Option<String>, bool) {
        let total = self.lines.len();
        let mut continued = sessions.first().filter(|_| self.is_blank).map(|&latest| (latest, 0));
        for &session in sessions {
            let saved = self.saved_lines(session.path.as_deref());
            let is_known = |line: &u32| session.lines.contains(line) || saved.binary_search(line).is_ok();
            let count = self.count(is_known);
            let fits = count > 0 && count * 2 >= total && (session.path.is_none() || self.is_telling(saved, is_known));
            if fits && continued.is_none_or(|(_, best)| count > best) {
                continued = Some((session, count));
            }
            // On a keystroke the latest session explains everything.
            if fits && count == total {
                break;
            }
        }
        let best = self.matches.first().filter(|&&(path, count)| self.is_convincing(path, count));
        let saved_count = |session: &Session| {
            let saved = self.saved_lines(session.path.as_deref());
            self.count(|line| saved.binary_search(line).is_ok())
        };
        match (continued, best) {
            // Typing makes a file less like its saved self, so another must fit clearly better to take over.
            (Some((session, known)), Some(&(path, count)))
                if count > saved_count(session) && (count > known || count * 10 >= total * 9) =>
            {
                (Some(path.to_owned()), true)
            }
            (Some((session, _)), _) => (session.path.clone(), true),
            (None, Some(&(path, _))) => (Some(path.to_owned()), true),
            // A jump within an unknown file looks like a switch to another, and is far more common.
            (None, None) => (None, sessions.first().is_some_and(|latest| latest.path.is_none())),
        }
    }

    /// The files that might be the current one, and so must not be its context.
    pub fn suspects(&self) -> Vec<String> {
        let likely =
            self.matches.iter().filter(|&&(path, count)| count >= TELLING_LINES || self.is_convincing(path, count));
        likely.map(|&(path, _)| path.to_owned()).collect()
    }

    fn is_convincing(&self, path: &str, count: usize) -> bool {
        let saved = self.saved_lines(Some(path));
        count * 3 >= self.lines.len() && self.is_telling(saved, |line| saved.binary_search(line).is_ok())
    }

    /// Whether the lines that are known from the file with these `saved` lines are more than chance would give.
    fn is_telling(&self, saved: &[u32], is_known: impl Fn(&u32) -> bool + Copy) -> bool {
        let is_most_of_file = self.count(is_known) * 2 >= saved.len();
        let least = if is_most_of_file { TELLING_LINES_OF_SHORT_FILE } else { TELLING_LINES };
        self.unshared.iter().filter(|line| is_known(line)).count() >= least
    }

    fn saved_lines(&self, path: Option<&str>) -> &[u32] {
        path.and_then(|path| self.index.get(path)).map_or(&[], |entry| &entry.lines)
    }

    fn count(&self, is_counted: impl Fn(&u32) -> bool) -> usize {
        self.lines.iter().filter(|line| is_counted(line)).count()
    }
}
