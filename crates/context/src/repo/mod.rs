//! Chooses the other files of a repository that a completion sees.
//!
//! A [`Repo`] indexes a folder by hashes alone, and parses a file only when it becomes a candidate. Its choice for a
//! file stands while that file is typed in, so the start of the prompt stays cached.

mod buffers;
mod choice;
mod entry;
mod features;
mod fit;
mod folder;
mod graph;
mod identify;
mod imports;
mod index;
mod language;
mod outline;
mod paths;
mod postings;
mod request;
mod session;
mod similar;
mod skip;
mod syntax;
mod tracker;

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::folder::MAX_FILES;
use self::identify::Evidence;
pub use self::request::{Budget, ChosenFile, Current, Relation, Selection};
use self::session::{Session, Visit};
pub use self::skip::{SkipReason, Skipped};
use self::tracker::Tracker;
pub use crate::Editor;
use crate::private::is_private;

/// Choices are kept for this many pairs of client and file, so going back to a file finds its prompt cached.
const MAX_SESSIONS: usize = 64;

/// Why a folder cannot serve as a repository. Each message is one line.
#[derive(Debug, thiserror::Error)]
pub enum RepoError {
    /// It is missing, or is no folder, or may not be read.
    #[error("cannot read the repository {path:?}: {cause}")]
    Unreadable {
        /// The folder, as given.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// It holds more files than the index takes.
    #[error("the repository {0:?} has more than {MAX_FILES} files; name a smaller folder, or list some in .ignore")]
    TooManyFiles(PathBuf),
}

/// An indexed folder, which threads may share.
pub struct Repo {
    tracker: Arc<Tracker>,
    /// The latest first.
    sessions: Mutex<VecDeque<Session>>,
}

impl Repo {
    /// Indexes `folder` as it is now. Later edits count after a [`refresh`](Self::refresh).
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, RepoError> {
        Ok(Self { tracker: Tracker::open(folder.as_ref(), false)?, sessions: Mutex::default() })
    }

    /// Indexes `folder` and follows its edits, on a thread that sleeps between them. If the system cannot watch it,
    /// [`watch_error`](Self::watch_error) says why.
    pub fn watch(folder: impl AsRef<Path>) -> Result<Self, RepoError> {
        Ok(Self { tracker: Tracker::open(folder.as_ref(), true)?, sessions: Mutex::default() })
    }

    /// Why some edits go unnoticed until a [`refresh`](Self::refresh), such as the system's limit on watches.
    pub fn watch_error(&self) -> Option<&str> {
        self.tracker.watch_error.get().map(String::as_str)
    }

    /// Brings the index up to date. It looks at every file's time and size, and reads those that changed.
    pub fn refresh(&self) {
        self.tracker.refresh(&BTreeSet::from([String::new()]));
    }

    /// Has an editor's `text` stand in for the file at `path`, or with `None` the file on disk count again. What is
    /// skipped by its name, or is not on disk yet, stays out.
    pub fn set_buffer(&self, path: &Path, text: Option<&str>) {
        let Some(path) = self.tracker.index().locate(path) else { return };
        let folder = &self.tracker.folder;
        if folder.unsaved.set(&path, text.filter(|text| !folder.has_saved(&path, text))) {
            self.tracker.refresh(&BTreeSet::from([path]));
        }
    }

    /// Whether the text of an indexed file is that of a [buffer](Self::set_buffer), and differed from the saved one.
    pub fn is_unsaved(&self, path: &str) -> bool {
        self.tracker.folder.unsaved.contains(path)
    }

    /// The folder's absolute path.
    pub fn root(&self) -> &Path {
        &self.tracker.folder.root
    }

    /// The folder's name.
    pub fn name(&self) -> &str {
        self.tracker.folder.name()
    }

    /// How many files are indexed.
    pub fn file_count(&self) -> usize {
        self.tracker.index().len()
    }

    /// The paths of the indexed files, in order.
    pub fn files(&self) -> Vec<String> {
        let mut paths: Vec<_> = self.tracker.index().entries().map(|entry| entry.path.clone()).collect();
        paths.sort_unstable();
        paths
    }

    /// The text of an indexed file, with LF line ends.
    pub fn text(&self, path: &str) -> Option<String> {
        self.tracker.index().text(path)
    }

    /// What is left out and why, by path. A file shows as unparsable once it has been a candidate.
    pub fn skipped(&self) -> Vec<Skipped> {
        self.tracker.index().skipped()
    }

    /// Whether the text of `path` must stay out of prompts though an editor sends it: it is private, or ignored in
    /// this repository, under that name or where its links lead.
    pub fn excludes(&self, path: impl AsRef<Path>) -> bool {
        let (path, index) = (path.as_ref(), self.tracker.index());
        let is_excluded = |path: String| {
            is_private(&path)
                || index.skip_reason(&path) == Some(&SkipReason::Private)
                || self.tracker.is_ignored(&path)
        };
        is_private(path) || [index.folder.spelled(path), index.locate(path)].into_iter().flatten().any(is_excluded)
    }

    /// The other files for a completion in `current`, which is never among them.
    ///
    /// The answer depends on the folder and on the earlier requests of `client` alone. It is the same `Arc` until the
    /// current file, its imports, the set of open files or the text of a chosen file changes.
    pub fn choose(&self, client: &str, current: &Current, editor: &Editor, budget: &Budget) -> Arc<Selection> {
        let mut sessions = lock(&self.sessions);
        let index = self.tracker.index();
        let own: Vec<&Session> = sessions.iter().filter(|session| session.client == client).collect();
        let named = current.path.and_then(|path| index.locate(path));
        let evidence = named.is_none().then(|| Evidence::gather(&index, current));
        let (path, may_continue) = evidence.as_ref().map_or((named, true), |evidence| evidence.file(&own));
        // A path outside the folder may be its file as another machine names it, or else another project's.
        let path = path.filter(|found| evidence.is_none() || current.path.is_none_or(|given| given.ends_with(found)));
        let is_return = own.first().is_some_and(|latest| latest.path != path);

        let position = sessions.iter().position(|session| session.client == client && session.path == path);
        let earlier = position.and_then(|position| sessions.remove(position)).filter(|_| may_continue);
        let mut session = earlier.unwrap_or_else(|| Session::new(client, path));
        let selection = session.serve(&index, &Visit { current, editor, budget, evidence, is_return });
        sessions.push_front(session);
        sessions.truncate(MAX_SESSIONS);
        selection
    }

    /// What [`choose`](Self::choose) would give `client` next in the saved file at `path`, for warming the cache. It
    /// changes no later choice. Without an `editor`, the client's last counts. `None` if the file is not indexed.
    pub fn preview(
        &self,
        client: &str,
        path: impl AsRef<Path>,
        editor: Option<&Editor>,
        budget: &Budget,
    ) -> Option<Arc<Selection>> {
        let path = self.tracker.index().locate(path.as_ref())?;
        let (earlier, editor) = {
            let sessions = lock(&self.sessions);
            let mut own = sessions.iter().filter(|session| session.client == client).peekable();
            let editor = editor.or(own.peek().map(|latest| &latest.editor)).cloned().unwrap_or_default();
            (own.find(|session| session.path.as_ref() == Some(&path)).cloned(), editor)
        };
        let index = self.tracker.index();
        index.get(&path)?;
        let mut session = earlier.unwrap_or_else(|| Session::new(client, Some(path)));
        let visit = Visit { current: &Current::default(), editor: &editor, budget, evidence: None, is_return: true };
        Some(session.serve(&index, &visit))
    }

    /// The `count` indexed source files that were saved last, the latest first.
    pub fn recently_edited(&self, count: usize) -> Vec<String> {
        let index = self.tracker.index();
        let mut sources: Vec<_> = index.entries().filter(|entry| language::of(&entry.path).is_some()).collect();
        sources.sort_unstable_by_key(|&entry| (Reverse(entry.stamp.modified), &entry.path));
        sources.iter().take(count).map(|entry| entry.path.clone()).collect()
    }

    /// From now on, the path of each file whose new text has been indexed. Of a burst, such as a checkout, only the
    /// first few arrive. The channel closes when the repository is dropped.
    pub fn edits(&self) -> Receiver<String> {
        self.tracker.listen()
    }
}

impl fmt::Debug for Repo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Repo").field("root", &self.root()).finish_non_exhaustive()
    }
}

/// A panic in a caller's token counter leaves nothing half-changed, so it need not end the repository.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
