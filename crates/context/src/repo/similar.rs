//! Files that use the same uncommon words as a text.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::index::Index;
use super::postings::FileId;
use super::{features, language, paths};

/// A word in more files than this says too little to be worth counting.
const MAX_FILES_PER_TERM: usize = 512;
const MIN_SHARED_TERMS: usize = 3;

/// The files in the language of `path` that are like its `text`, the most alike first.
pub(super) fn files_like<'a>(index: &'a Index, text: &str, path: &str) -> Vec<&'a str> {
    let mut shared: HashMap<FileId, (usize, usize)> = HashMap::new();
    let mut total_weight = 0;
    for files in features::terms(text).into_iter().filter_map(|term| index.terms.files(term, MAX_FILES_PER_TERM)) {
        // Inverse document frequency in whole numbers, which are the same on every machine.
        let weight = 1 + (index.len() / files.len().max(1)).max(1).ilog2() as usize;
        total_weight += weight;
        for file in files {
            let (terms, sum) = shared.entry(file).or_default();
            (*terms, *sum) = (*terms + 1, *sum + weight);
        }
    }
    let is_same_language = |other: &str| match language::of(path) {
        Some(language) => language.extensions().contains(&paths::extension(other)),
        None => paths::extension(path) == paths::extension(other),
    };
    let mut alike: Vec<_> = shared
        .into_iter()
        .filter(|&(_, (terms, weight))| terms >= MIN_SHARED_TERMS && weight * 10 >= total_weight)
        .map(|(file, (_, weight))| (Reverse(weight), index.entry(file).path.as_str()))
        .filter(|&(_, other)| other != path && is_same_language(other))
        .collect();
    alike.sort_unstable();
    alike.into_iter().map(|(_, path)| path).collect()
}
