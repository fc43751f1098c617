//! Which files go with the current one, and how the budget is shared among them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::features::{self, SimHash};
use super::fit::Fitter;
use super::index::Index;
use super::{Budget, ChosenFile, Relation, Selection, graph, language, similar};
use crate::File;

/// Each candidate is read and parsed, which bounds the time of a choice.
const MAX_CANDIDATES: usize = 48;
const MAX_SIMILAR: usize = 4;

/// However many files are waiting, each may take this fraction of the budget: scraps of many help less than a few.
const LEAST_SHARE: usize = 6;

/// What the choice is made for.
pub(super) struct Focus<'a> {
    pub path: Option<&'a str>,
    pub text: &'a str,
    /// The most used first.
    pub imported: &'a [String],
    /// The latest first.
    pub edited: Vec<String>,
    pub open: BTreeSet<String>,
    /// Files that might be the current one.
    pub suspects: Vec<String>,
}

#[derive(Clone)]
pub(super) struct ChosenContext {
    pub budget: usize,
    /// The current file's words, which decide what a shortened outline keeps.
    used: Arc<HashSet<String>>,
    selection: Arc<Selection>,
}

impl ChosenContext {
    pub fn make(index: &Index, focus: &Focus, budget: &Budget) -> Self {
        let used: Arc<HashSet<String>> = Arc::new(features::words(focus.text).map(str::to_owned).collect());
        let mut packer = Packer {
            fitter: Fitter { index, used: &used, count: budget.count },
            least_share: budget.tokens / LEAST_SHARE,
            left: budget.tokens,
            considered: focus.suspects.iter().cloned().chain(focus.path.map(str::to_owned)).collect(),
            taken: vec![SimHash::of(focus.text)],
            files: Vec::new(),
        };
        packer.pack(close_candidates(focus));
        // Text from no file of the repository may be another project's, and gets only what its editor names.
        if let Some(path) = focus.path
            && packer.left > packer.least_share
        {
            let imported = packer.files.iter().filter(|file| file.relation == Relation::Import);
            let imported: Vec<String> = imported.map(|file| file.path.clone()).collect();
            packer.pack(distant_candidates(index, File { path, text: focus.text }, &imported, &packer.considered));
        }
        let mut files = packer.files;
        files.sort_by_cached_key(|file| (Reverse(file.relation.depth()), file.path.clone()));
        let selection = Arc::new(Selection { path: focus.path.map(str::to_owned), files });
        Self { budget: budget.tokens, used, selection }
    }

    /// The chosen files as they are now. One that changed is fitted again in its place, and the others stay as they
    /// were, so that the prompt before it stays cached.
    pub fn selection(&mut self, index: &Index, budget: &Budget) -> Arc<Selection> {
        let is_current = |file: &ChosenFile| index.content_hash(&file.path) == Some(file.content_hash);
        if !self.selection.files.iter().all(is_current) {
            let fitter = Fitter { index, used: &self.used, count: budget.count };
            let mut left = self.budget - self.selection.tokens();
            let mut refit = |old: &ChosenFile| {
                left += old.tokens;
                let new = fitter.fit(&old.path, old.relation, &index.text(&old.path)?, left)?;
                left -= new.tokens;
                Some(new)
            };
            let files = self.selection.files.iter();
            let files =
                files.filter_map(|file| if is_current(file) { Some(file.clone()) } else { refit(file) }).collect();
            self.selection = Arc::new(Selection { path: self.selection.path.clone(), files });
        }
        Arc::clone(&self.selection)
    }
}

/// Imports and the editor's files take turns, so that neither crowds the other out.
fn close_candidates(focus: &Focus) -> Vec<(Relation, String)> {
    let relation_of = |path: &String| match path {
        _ if focus.imported.contains(path) => Relation::Import,
        _ if focus.edited.contains(path) => Relation::Edited,
        _ => Relation::Open,
    };
    let ranked = focus.imported.iter().enumerate().chain(focus.edited.iter().chain(&focus.open).enumerate());
    let mut ranked: Vec<(usize, &String)> = ranked.collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, path)| (relation_of(path), path.clone())).collect()
}

/// Similar files, in turn with what the `imported` files import.
fn distant_candidates(
    index: &Index,
    current: File,
    imported: &[String],
    considered: &HashSet<String>,
) -> Vec<(Relation, String)> {
    let imports_of = |path: &String| Some(graph::dependencies(index, path, &index.syntax(path)?.imports));
    let indirect: Vec<String> = imported.iter().filter_map(imports_of).flatten().collect();
    let similar = similar::files_like(index, current.text, current.path).into_iter().map(str::to_owned);
    let is_new = |path: &String| !considered.contains(path);
    let similar = similar.filter(is_new).take(MAX_SIMILAR).enumerate();
    let mut ranked: Vec<(usize, String)> =
        similar.chain(indirect.iter().filter(|path| is_new(path)).cloned().enumerate()).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    let relation_of =
        |path: &String| if indirect.contains(path) { Relation::IndirectImport } else { Relation::Similar };
    ranked.into_iter().map(|(_, path)| (relation_of(&path), path)).collect()
}

struct Packer<'a> {
    fitter: Fitter<'a>,
    least_share: usize,
    left: usize,
    considered: HashSet<String>,
    /// Fingerprints of the current file and of those taken.
    taken: Vec<SimHash>,
    files: Vec<ChosenFile>,
}

impl Packer<'_> {
    /// Gives each candidate in turn a fair share, and then what is left to those that wanted more.
    fn pack(&mut self, mut candidates: Vec<(Relation, String)>) {
        let index = self.fitter.index;
        candidates.retain(|(_, path)| index.get(path).is_some() && self.considered.insert(path.clone()));
        candidates.truncate(MAX_CANDIDATES);
        let mut placed = Vec::new();
        for (position, (relation, path)) in candidates.iter().enumerate() {
            if self.left < self.least_share / 4 || self.left == 0 {
                break;
            }
            let Some(text) = self.admit(path) else { continue };
            let share = (self.left / (candidates.len() - position)).max(self.least_share).min(self.left);
            let fitted = self.fitter.fit(path, *relation, &text, share);
            self.left -= fitted.as_ref().map_or(0, |fitted| fitted.tokens);
            placed.push((*relation, path, text, fitted));
        }
        for (relation, path, text, mut fitted) in placed {
            if fitted.as_ref().is_none_or(|fitted| fitted.is_outline) {
                let allowance = self.left + fitted.as_ref().map_or(0, |fitted| fitted.tokens);
                fitted = self.fitter.fit(path, relation, &text, allowance).or(fitted);
                self.left = allowance - fitted.as_ref().map_or(0, |fitted| fitted.tokens);
            }
            self.files.extend(fitted);
        }
    }

    /// The text of a candidate, unless it is blank, unparsable or nearly one already taken.
    fn admit(&mut self, path: &str) -> Option<String> {
        let index = self.fitter.index;
        let text = index.text(path).filter(|text| !text.trim().is_empty())?;
        let fingerprint = SimHash::of(&text);
        let is_duplicate = self.taken.iter().any(|&taken| fingerprint.is_near(taken));
        if is_duplicate || language::of(path).is_some() && index.syntax(path).is_none() {
            return None;
        }
        self.taken.push(fingerprint);
        Some(text)
    }
}
