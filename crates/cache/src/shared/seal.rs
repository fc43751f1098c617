//! Names and seals objects, so that without the team key none can be read, recognized, forged or moved.

use std::str::FromStr;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

use super::Error;
use crate::Key;

/// The tag and the nonce, which follow the ciphertext.
pub(super) const OVERHEAD: usize = 16 + NONCE_LEN;

/// The secret of those who share a store. It is parsed from 64 hex digits.
#[derive(Clone)]
pub struct TeamKey([u8; 32]);

impl FromStr for TeamKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        blake3::Hash::from_hex(text.trim()).map(|key| Self(key.into())).map_err(|_| Error::TeamKey)
    }
}

impl TeamKey {
    /// The first two digits are a folder, so that none grows too large on a file server.
    pub(super) fn name(&self, key: Key) -> String {
        let digits = blake3::Hash::from(self.derive("skipfill shared name 1", key)).to_hex();
        format!("{}/{}", &digits[..2], &digits[2..])
    }

    pub(super) fn seal(&self, key: Key, mut payload: Vec<u8>) -> Vec<u8> {
        payload.reserve_exact(OVERHEAD);
        let sealed = self.cipher(key).seal_in_place_append_tag(Aad::empty(), &mut payload);
        payload.extend(sealed.expect("a payload is far below the cipher's limit").as_ref());
        payload
    }

    /// `None` unless `object` is, byte for byte, what a holder of this key sealed for `key`.
    pub(super) fn open(&self, key: Key, mut object: Vec<u8>) -> Option<Vec<u8>> {
        let (sealed, nonce) = object.split_last_chunk_mut::<NONCE_LEN>()?;
        let length = self.cipher(key).open_in_place(Nonce::from(&*nonce), Aad::empty(), sealed).ok()?.len();
        object.truncate(length);
        Some(object)
    }

    /// Each object has its own, which ties it to its name and leaves random nonces no chance to collide.
    fn cipher(&self, key: Key) -> RandomizedNonceKey {
        let secret = self.derive("skipfill shared cipher 1", key);
        RandomizedNonceKey::new(&AES_256_GCM, &secret).expect("the key has the cipher's length")
    }

    fn derive(&self, purpose: &str, key: Key) -> [u8; 32] {
        blake3::derive_key(purpose, [self.0, *key.as_bytes()].as_flattened())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change here hides every object from colleagues who have not upgraded, so it needs new numbers in the contexts.
    #[test]
    fn an_object_of_version_1_is_still_found_and_opened() {
        let (team_key, key) = (TeamKey([1; 32]), Key::from_bytes([3; 32]));
        let object =
            blake3::Hash::from_hex("d0f2bbf5bbd651156d2c3f3525c54b754b67f131323e71597f3e8ef0fc8994e8").unwrap();
        assert_eq!(team_key.name(key), "2e/5d44f8a3e60d1c3525736f96bfa43f87c66e8df3af350dbcc5a0ea748b63b1");
        assert_eq!(team_key.open(key, object.as_bytes().to_vec()), Some(b"data".to_vec()));
    }

    #[test]
    fn an_object_opens_only_whole_and_unchanged_under_its_own_name_and_team_key() {
        let (ours, theirs) = (TeamKey([1; 32]), TeamKey([2; 32]));
        let (key, other_key) = (Key::from_bytes([3; 32]), Key::from_bytes([4; 32]));
        let object = ours.seal(key, b"payload".to_vec());
        assert_eq!((ours.open(key, object.clone()), object.len()), (Some(b"payload".to_vec()), 7 + OVERHEAD));
        assert_eq!((theirs.open(key, object.clone()), ours.open(other_key, object.clone())), (None, None));
        for index in 0..object.len() {
            let mut flipped = object.clone();
            flipped[index] ^= 1;
            assert_eq!((ours.open(key, flipped), ours.open(key, object[..index].to_vec())), (None, None));
        }
        assert_ne!(ours.seal(key, b"payload".to_vec()), object);
        assert!(ours.name(key) != theirs.name(key) && ours.name(key) != ours.name(other_key));
    }
}
