//! The files that may serve as context, findable by path, by name, by their lines and by their words.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use serde_json::Value;

use super::entry::{Entry, Stamp};
use super::folder::{Folder, MAX_FILES};
use super::postings::{FileId, Postings};
use super::syntax::Syntax;
use super::{SkipReason, Skipped, language, paths};

pub(super) struct Index {
    pub folder: Folder,
    /// Grows whenever a file comes, goes or changes.
    pub generation: u64,
    pub lines: Postings,
    pub terms: Postings,
    entries: HashMap<FileId, Entry>,
    by_path: BTreeMap<String, FileId>,
    by_name: HashMap<String, BTreeSet<FileId>>,
    skipped: BTreeMap<String, SkipReason>,
    next_id: FileId,
}

/// What became of a path on disk.
pub(super) enum Change {
    Read(Entry),
    Skipped(SkipReason),
    Gone,
}

impl Index {
    pub fn new(folder: Folder) -> Self {
        Self {
            folder,
            generation: 0,
            lines: Postings::default(),
            terms: Postings::default(),
            entries: HashMap::new(),
            by_path: BTreeMap::new(),
            by_name: HashMap::new(),
            skipped: BTreeMap::new(),
            next_id: 0,
        }
    }

    /// Applies `changes`, and returns the files whose text is new.
    pub fn apply(&mut self, changes: Vec<(String, Change)>) -> Vec<String> {
        let mut added = Vec::new();
        for (path, change) in changes {
            if let Change::Read(new) = &change
                && let Some(old) = self.by_path.get(&path).and_then(|id| self.entries.get_mut(id))
                && old.content_hash == new.content_hash
            {
                old.stamp = new.stamp;
                continue;
            }
            self.remove(&path);
            match change {
                Change::Read(entry) if self.len() < MAX_FILES => added.push(self.insert(entry)),
                Change::Read(_) => _ = self.skipped.insert(path, SkipReason::IndexFull),
                Change::Skipped(reason) => _ = self.skipped.insert(path, reason),
                Change::Gone => {}
            }
        }
        let added = added.iter().filter_map(|id| Some((*id, self.entries.get(id)?)));
        self.lines.add(added.clone().map(|(id, entry)| (id, &*entry.lines)));
        self.terms.add(added.clone().map(|(id, entry)| (id, &*entry.terms)));
        added.map(|(_, entry)| entry.path.clone()).collect()
    }

    fn insert(&mut self, entry: Entry) -> FileId {
        let id = self.next_id;
        self.next_id += 1;
        self.generation += 1;
        self.by_path.insert(entry.path.clone(), id);
        self.by_name.entry(paths::name(&entry.path).to_owned()).or_default().insert(id);
        self.entries.insert(id, entry);
        id
    }

    fn remove(&mut self, path: &str) {
        self.skipped.remove(path);
        let Some((id, entry)) = self.by_path.remove(path).and_then(|id| self.entries.remove_entry(&id)) else { return };
        self.generation += 1;
        self.lines.remove(id, &entry.lines);
        self.terms.remove(id, &entry.terms);
        let name = paths::name(path);
        if self.by_name.get_mut(name).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_name.remove(name);
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn entry(&self, id: FileId) -> &Entry {
        &self.entries[&id]
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.by_path.get(path).map(|&id| self.entry(id))
    }

    pub fn content_hash(&self, path: &str) -> Option<u64> {
        self.get(path).map(|entry| entry.content_hash)
    }

    /// The file at `relative` from `folder`.
    pub fn find(&self, folder: &str, relative: &str) -> Option<&str> {
        self.get(&paths::join(folder, relative)?).map(|entry| entry.path.as_str())
    }

    /// The nearest file called `name` in the folders that hold `path`.
    pub fn find_above(&self, path: &str, name: &str) -> Option<&str> {
        paths::ancestors(path).find_map(|folder| self.find(folder, name))
    }

    /// The files called `name`, in no set order.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.by_name.get(name).into_iter().flatten().map(|&id| self.entry(id).path.as_str())
    }

    /// The files directly in `folder`, by name.
    pub fn files_in(&self, folder: &str) -> Vec<&str> {
        under(&self.by_path, folder).filter(|path| paths::parent(path) == folder).collect()
    }

    /// The indexed and skipped paths at or under `scope`, each with its stamp if it has one.
    pub fn known<'a>(&'a self, scope: &'a str) -> impl Iterator<Item = (String, Option<Stamp>)> {
        let paths = under(&self.by_path, scope).chain(under(&self.skipped, scope)).chain([scope]);
        paths.map(|path| (path.to_owned(), self.get(path).map(|entry| entry.stamp)))
    }

    /// The path inside the repository of a file that an editor names. An indexed file costs no system call.
    pub fn locate(&self, path: &Path) -> Option<String> {
        self.folder.spelled(path).filter(|path| self.by_path.contains_key(path)).or_else(|| self.folder.resolved(path))
    }

    /// The text of an indexed file.
    pub fn text(&self, path: &str) -> Option<String> {
        self.folder.read(&self.get(path)?.path).ok()
    }

    /// `None` for a file in no known language, and for one that cannot be parsed.
    pub fn syntax(&self, path: &str) -> Option<&Syntax> {
        let language = language::of(path)?;
        let parse = || {
            let syntax = Syntax::parse(language, path, &self.folder.read(path)?);
            syntax.filter(|syntax| !syntax.is_garbled).map(Box::new).ok_or(SkipReason::Unparsable)
        };
        self.get(path)?.syntax.get_or_init(parse).as_deref().ok()
    }

    /// The contents of a TOML or JSON file, or any other file's text as one string. Null if it is absent or broken.
    pub fn settings(&self, path: &str) -> &Value {
        let parse = || {
            let text = self.text(path)?;
            match paths::extension(path) {
                "toml" => toml::from_str(&text).ok(),
                "json" => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok(),
                _ => Some(Value::String(text)),
            }
        };
        self.get(path).map_or(&Value::Null, |entry| entry.settings.get_or_init(|| parse().unwrap_or_default().into()))
    }

    pub fn skip_reason(&self, path: &str) -> Option<&SkipReason> {
        self.skipped.get(path)
    }

    pub fn skipped(&self) -> Vec<Skipped> {
        let unparsed = self.entries().filter_map(|entry| Some((&entry.path, entry.syntax.get()?.as_ref().err()?)));
        let broken = self.entries().filter(|entry| entry.settings.get().is_some_and(|settings| settings.is_null()));
        let broken = broken.map(|entry| (&entry.path, &SkipReason::Unparsable));
        let sorted: BTreeMap<_, _> = self.skipped.iter().chain(unparsed).chain(broken).collect();
        sorted.into_iter().map(|(path, reason)| Skipped { path: path.clone(), reason: reason.clone() }).collect()
    }
}

fn under<'a, T>(map: &'a BTreeMap<String, T>, folder: &str) -> impl Iterator<Item = &'a str> + use<'a, T> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    map.range(prefix.clone()..).map(|(path, _)| path.as_str()).take_while(move |path| path.starts_with(&prefix))
}
