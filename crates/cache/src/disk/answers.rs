//! Answers: JSON values under a key.

use serde::{Serialize, de::DeserializeOwned};

use super::address::{Address, Kind};
use super::file::Opened;
use super::{MAX_ANSWER_BYTES, Root, Store};
use crate::Key;

impl Store {
    /// The answer stored under `key`, if it has the shape of a `T`. It counts no use, and so takes no lock.
    pub fn read_answer<T: DeserializeOwned>(&self, root: &Root, key: Key) -> Option<T> {
        let read = |file: Opened| (!self.is_expired(file.used)).then(|| file.payload()).transpose();
        serde_json::from_slice(&self.load(&address(root, key), read).ok()??).ok()
    }

    /// Counts one use of an answer.
    pub fn touch_answer(&self, root: &Root, key: Key) {
        self.or_warn(self.change(|change| change.touch(&address(root, key))));
    }

    /// Stores an answer in place of any under `key`, unless it exceeds [`MAX_ANSWER_BYTES`].
    pub fn write_answer(&self, root: &Root, key: Key, answer: &impl Serialize) {
        if let Some(json) = serde_json::to_vec(answer).ok().filter(|json| json.len() <= MAX_ANSWER_BYTES) {
            let new_file = self.new_file(address(root, key), &root.namespace, &root.model, None, &json);
            self.or_warn(self.change(|change| change.put(&new_file)));
        }
    }
}

/// Bound to the root, whatever the caller put into `key`.
fn address(root: &Root, key: Key) -> Address {
    let key = blake3::derive_key("skipfill stored answer 1", &[*root.key.as_bytes(), *key.as_bytes()].concat());
    Address::new(&root.namespace, Kind::Answer, Key::from_bytes(key))
}
