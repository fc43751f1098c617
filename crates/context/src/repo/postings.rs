//! From a line or a word to the files that have it.

use std::collections::BTreeSet;

/// A file's number in the index.
pub(super) type FileId = u32;

/// Which files have a feature. One ordered set of pairs takes a fraction of the memory of a list for each feature.
#[derive(Default)]
pub(super) struct Postings(BTreeSet<u64>);

impl Postings {
    pub fn add<'a>(&mut self, files: impl Iterator<Item = (FileId, &'a [u32])>) {
        let pairs = files.flat_map(|(file, features)| features.iter().map(move |&feature| pair(feature, file)));
        if self.0.is_empty() {
            // Building from sorted pairs is several times faster than inserting them, and fills the nodes.
            let mut pairs: Vec<u64> = pairs.collect();
            rayon::slice::ParallelSliceMut::par_sort_unstable(&mut pairs[..]);
            self.0 = BTreeSet::from_iter(pairs);
        } else {
            self.0.extend(pairs);
        }
    }

    pub fn remove(&mut self, file: FileId, features: &[u32]) {
        for &feature in features {
            self.0.remove(&pair(feature, file));
        }
    }

    /// The files that have `feature`, unless there are more than `most`.
    pub fn files(&self, feature: u32, most: usize) -> Option<Vec<FileId>> {
        let pairs = self.0.range(pair(feature, 0)..).take_while(|&&pair| (pair >> 32) as u32 == feature);
        let files: Vec<FileId> = pairs.take(most + 1).map(|&pair| pair as FileId).collect();
        (files.len() <= most).then_some(files)
    }
}

fn pair(feature: u32, file: FileId) -> u64 {
    u64::from(feature) << 32 | u64::from(file)
}
