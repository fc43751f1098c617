//! One client's stay in one file, and the rule for when its other files are chosen again.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::choice::{ChosenContext, Focus};
use super::identify::Evidence;
use super::imports::Imports;
use super::index::Index;
use super::{Budget, Current, Editor, Selection};

/// More lines than any window holds; beyond it the oldest drafts are not worth keeping.
const MAX_REMEMBERED_LINES: usize = 16_384;

#[derive(Clone)]
pub(super) struct Session {
    pub client: String,
    /// `None` for text that is from no file of the repository.
    pub path: Option<String>,
    /// Hashes of the lines that requests without a path have shown.
    pub lines: HashSet<u32>,
    /// As it was at the last choice.
    pub editor: Editor,
    imports: Imports,
    choice: Option<ChosenContext>,
}

/// One request, as far as a session needs it.
pub(super) struct Visit<'a> {
    pub current: &'a Current<'a>,
    pub editor: &'a Editor,
    pub budget: &'a Budget<'a>,
    /// Present if the request named no file.
    pub evidence: Option<Evidence<'a>>,
    /// Whether the client's last request was in another file.
    pub is_return: bool,
}

impl Session {
    pub fn new(client: &str, path: Option<String>) -> Self {
        let (lines, editor, imports) = Default::default();
        Self { client: client.to_owned(), path, lines, editor, imports, choice: None }
    }

    pub fn serve(&mut self, index: &Index, visit: &Visit) -> Arc<Selection> {
        if let Some(evidence) = &visit.evidence {
            if self.lines.len() > MAX_REMEMBERED_LINES {
                self.lines.clear();
            }
            self.lines.extend(&evidence.lines);
        }
        let text = [visit.current.before, visit.current.after].concat();
        let path = self.path.as_deref();
        let imports_changed = path.is_some_and(|path| self.imports.follow(index, path, visit.current, &text));
        let differ = |old: &[PathBuf], new: &[PathBuf]| {
            let others =
                |files| -> BTreeSet<_> { located(index, files).filter(|file| Some(&**file) != path).collect() };
            old != new && others(old) != others(new)
        };
        let is_outdated = imports_changed
            || differ(&self.editor.open, &visit.editor.open)
            || visit.is_return && differ(&self.editor.edited, &visit.editor.edited);

        let choice = match self.choice.take().filter(|choice| !is_outdated && choice.budget == visit.budget.tokens) {
            Some(kept) => kept,
            None => {
                self.editor.edited.clone_from(&visit.editor.edited);
                self.choose(index, visit, text)
            }
        };
        self.editor.open.clone_from(&visit.editor.open);
        self.choice.insert(choice).selection(index, visit.budget)
    }

    fn choose(&self, index: &Index, visit: &Visit, text: String) -> ChosenContext {
        // The saved file, unlike a window, is the same wherever the cursor is and in whichever process: so a choice
        // made to warm the cache is the one that the editor gets.
        let saved = self.path.as_deref().filter(|_| !visit.current.is_whole).and_then(|path| index.text(path));
        let focus = Focus {
            path: self.path.as_deref(),
            text: &saved.unwrap_or(text),
            imported: &self.imports.files,
            edited: located(index, &visit.editor.edited).collect(),
            open: located(index, &visit.editor.open).collect(),
            suspects: visit.evidence.as_ref().map(Evidence::suspects).unwrap_or_default(),
        };
        ChosenContext::make(index, &focus, visit.budget)
    }
}

fn located<'a>(index: &'a Index, files: &'a [PathBuf]) -> impl Iterator<Item = String> + 'a {
    files.iter().filter_map(|file| index.locate(file))
}
