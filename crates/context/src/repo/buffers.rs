//! Text that an editor holds and has not saved.

use std::collections::HashMap;
use std::sync::Mutex;

use super::lock;

/// The texts, by their paths inside the repository.
#[derive(Debug, Default)]
pub(super) struct Buffers(Mutex<HashMap<String, String>>);

impl Buffers {
    /// Returns whether that changed anything.
    pub fn set(&self, path: &str, text: Option<&str>) -> bool {
        let old = match text {
            Some(text) => lock(&self.0).insert(path.to_owned(), text.to_owned()),
            None => lock(&self.0).remove(path),
        };
        old.as_deref() != text
    }

    pub fn text(&self, path: &str) -> Option<String> {
        lock(&self.0).get(path).cloned()
    }

    pub fn contains(&self, path: &str) -> bool {
        lock(&self.0).contains_key(path)
    }
}
