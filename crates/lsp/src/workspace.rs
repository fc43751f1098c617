//! The editor's folders and open documents, and what of them a prompt may show.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};

use skipfill_context::repo::{Budget, Current, Repo, Selection};
use skipfill_context::{Editor, File, holds_private_key, is_private};

use crate::document::Document;
use crate::protocol::{Change, Resource};
use crate::query::{OtherFile, OtherFiles, Query, window};

/// The model and its tokenizer may be in another process, so the tokens of other files are estimated.
const BYTES_PER_TOKEN: usize = 4;
/// An index serves only this editor.
const CLIENT: &str = "editor";
const MAX_EDITED_FILES: usize = 8;
/// Edits this close to the cursor are typing, for which the rest of the file is not searched for imports again.
const TYPING_REACH_BYTES: usize = 1024;

pub(crate) enum Index {
    Pending,
    Ready(Repo),
    Failed,
}

pub(crate) struct Workspace {
    folders: BTreeMap<PathBuf, Index>,
    buffers: BTreeMap<Resource, Buffer>,
    /// The latest first.
    edited: Vec<PathBuf>,
    /// Where the last suggestion was asked for.
    typed_in: Option<Resource>,
    repo_tokens: usize,
}

struct Buffer {
    path: Option<PathBuf>,
    document: Document,
    /// Whether the indexes have its latest text.
    is_indexed: bool,
    /// The bytes from the last request's cursor to the furthest edits since.
    touched: Range<usize>,
}

impl Workspace {
    pub fn new(repo_tokens: usize) -> Self {
        let (folders, buffers, edited, typed_in) = Default::default();
        Self { folders, buffers, edited, typed_in, repo_tokens }
    }

    /// Returns whether the folder is new, and so has to be indexed.
    pub fn add_folder(&mut self, root: &Path) -> bool {
        !self.folders.contains_key(root) && self.folders.insert(root.to_owned(), Index::Pending).is_none()
    }

    pub fn remove_folder(&mut self, root: &Path) {
        self.folders.remove(root);
    }

    pub fn set_index(&mut self, root: &Path, index: Index) {
        if let Some(slot) = self.folders.get_mut(root) {
            *slot = index;
            self.buffers.values_mut().for_each(|buffer| buffer.is_indexed = false);
            self.index_buffers(|_| true);
        }
    }

    pub fn open(&mut self, resource: Resource, document: Document) {
        self.buffers.insert(
            resource.clone(),
            Buffer { path: resource.path(), document, is_indexed: false, touched: 0..usize::MAX },
        );
        self.index_buffers(|_| true);
    }

    pub fn change(&mut self, resource: &Resource, changes: Vec<Change>) {
        let Some(buffer) = self.buffers.get_mut(resource) else { return };
        for change in changes {
            let edit = buffer.document.apply(change);
            buffer.touched = buffer.touched.start.min(edit.start)..buffer.touched.end.max(edit.end);
        }
        buffer.is_indexed = false;
        if let Some(path) = &buffer.path {
            self.edited.retain(|edited| edited != path);
            self.edited.insert(0, path.clone());
            self.edited.truncate(MAX_EDITED_FILES);
        }
    }

    pub fn save(&mut self, resource: &Resource) {
        if let Some(buffer) = self.buffers.get_mut(resource) {
            buffer.is_indexed = false;
            self.index_buffers(|other| other == resource);
        }
    }

    pub fn close(&mut self, resource: &Resource) {
        if let Some(path) = self.buffers.remove(resource).and_then(|buffer| buffer.path) {
            repos(&self.folders).for_each(|repo| repo.set_buffer(&path, None));
        }
    }

    pub fn document(&self, resource: &Resource) -> Option<&Document> {
        self.buffers.get(resource).map(|buffer| &buffer.document)
    }

    /// Until its folder is indexed, it is not known whether a document is ignored.
    pub fn is_indexing(&self, resource: &Resource) -> bool {
        let path = self.buffers.get(resource).and_then(|buffer| buffer.path.as_deref());
        matches!(path.and_then(|path| self.index_of(path)), Some(Index::Pending))
    }

    /// The query for a suggestion at the byte `cursor`. `None` in a document that must stay out of prompts.
    pub fn query(&mut self, resource: &Resource, cursor: usize, max_tokens: usize) -> Option<Query<'_>> {
        // Indexing takes milliseconds, so the buffer that is being typed in waits until the user has left it.
        let is_switch = self.typed_in.replace(resource.clone()).as_ref() != Some(resource);
        self.index_buffers(|other| is_switch || other != resource);
        let touched = mem::replace(&mut self.buffers.get_mut(resource)?.touched, cursor..cursor);
        let buffer = &self.buffers[resource];
        let (path, text) = (buffer.path.as_deref(), buffer.document.text());
        let (before, after) = window(text, cursor);
        if self.excludes(buffer) || holds_private_key(&text[cursor - before.len()..cursor + after.len()]) {
            return None;
        }
        let is_typing = [touched.start, touched.end].iter().all(|edge| edge.abs_diff(cursor) <= TYPING_REACH_BYTES);
        let searched =
            if is_typing { buffer.document.lines_around(cursor, 2 * TYPING_REACH_BYTES) } else { 0..text.len() };
        // Without `is_whole`, the choice goes by the indexed text and the imports typed since, as its
        // warm-up did.
        let current = Current {
            path,
            before: &text[searched.start..cursor],
            after: &text[cursor..searched.end],
            is_whole: false,
        };
        let chosen =
            self.repo_of(buffer).map(|repo| (repo, repo.choose(CLIENT, &current, &self.editor(), &self.budget())));
        let (path, workspace) = match chosen {
            Some((repo, selection)) if selection.path.is_some() => {
                (selection.path.clone(), other_files(repo, &selection))
            }
            _ => {
                (path.and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned()), OtherFiles::default())
            }
        };
        Some(Query { before, after, path, workspace, max_tokens })
    }

    /// The query that caches the other files of a document, if it has any.
    pub fn warm_up(&self, resource: &Resource) -> Option<Query<'static>> {
        let buffer = self.buffers.get(resource).filter(|buffer| !self.excludes(buffer))?;
        let repo = self.repo_of(buffer)?;
        let selection = repo.preview(CLIENT, buffer.path.as_ref()?, Some(&self.editor()), &self.budget())?;
        let (path, workspace) = (selection.path.clone(), other_files(repo, &selection));
        (!workspace.files.is_empty()).then_some(Query { before: "", after: "", path, workspace, max_tokens: 0 })
    }

    fn index_buffers(&mut self, is_due: impl Fn(&Resource) -> bool) {
        for (_, buffer) in self.buffers.iter_mut().filter(|(resource, buffer)| !buffer.is_indexed && is_due(resource)) {
            if let Some(path) = &buffer.path {
                repos(&self.folders).for_each(|repo| repo.set_buffer(path, Some(buffer.document.text())));
            }
            buffer.is_indexed = true;
        }
    }

    fn excludes(&self, buffer: &Buffer) -> bool {
        let Some(path) = &buffer.path else { return false };
        is_private(path) || self.repo_of(buffer).is_some_and(|repo| repo.excludes(path))
    }

    fn repo_of(&self, buffer: &Buffer) -> Option<&Repo> {
        self.index_of(buffer.path.as_deref()?)?.repo()
    }

    /// That of the innermost folder that holds `path`. An editor may follow a link to the folder in one name only.
    fn index_of(&self, path: &Path) -> Option<&Index> {
        let holds = |(root, index): &(&PathBuf, &Index)| {
            path.starts_with(root) || index.repo().is_some_and(|repo| path.starts_with(repo.root()))
        };
        self.folders.iter().rfind(holds).map(|(_, index)| index)
    }

    fn editor(&self) -> Editor {
        let open = self.buffers.values().filter_map(|buffer| buffer.path.clone()).collect();
        Editor { open, edited: self.edited.clone() }
    }

    fn budget(&self) -> Budget<'static> {
        Budget { tokens: self.repo_tokens, count: &estimate_tokens }
    }
}

impl Index {
    fn repo(&self) -> Option<&Repo> {
        if let Self::Ready(repo) = self { Some(repo) } else { None }
    }
}

fn repos(folders: &BTreeMap<PathBuf, Index>) -> impl Iterator<Item = &Repo> {
    folders.values().filter_map(Index::repo)
}

fn estimate_tokens(file: File) -> usize {
    1 + (file.path.len() + file.text.len()).div_ceil(BYTES_PER_TOKEN)
}

fn other_files(repo: &Repo, selection: &Selection) -> OtherFiles {
    let files = selection.files.iter().map(|file| OtherFile {
        path: file.path.clone(),
        text: file.text.clone(),
        unsaved: repo.is_unsaved(&file.path),
    });
    OtherFiles { name: Some(repo.name().to_owned()), files: files.collect() }
}
