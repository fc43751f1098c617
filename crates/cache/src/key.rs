//! The names of blocks.

/// Names a run of tokens, all the tokens before it, and the arithmetic that turns them into a KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

impl Key {
    /// The parent of every sequence's first block. `model` is a fingerprint of the weights and their configuration.
    pub fn root(model: &[u8; 32], numerics_id: &str, block_size: usize) -> Self {
        // A mode of its own, so that no root can equal the key of a block.
        let mut hasher = blake3::Hasher::new_derive_key("skipfill cache root 1");
        hasher.update(model).update(&(block_size as u64).to_le_bytes()).update(numerics_id.as_bytes());
        Self(hasher.finalize().into())
    }

    /// Names those who may share blocks. Nothing but this hash is kept of the salt.
    pub fn audience(namespace: &str, salt: &str) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("skipfill cache audience 1");
        hasher.update(&(namespace.len() as u64).to_le_bytes()).update(namespace.as_bytes()).update(salt.as_bytes());
        Self(hasher.finalize().into())
    }

    /// This root, for one [`audience`](Self::audience) alone.
    pub fn within(&self, audience: Self) -> Self {
        Self(blake3::derive_key("skipfill cache root for an audience 1", [self.0, audience.0].as_flattened()))
    }

    /// The keys of the whole blocks of `tokens`, which follow this one.
    pub fn chain(&self, tokens: &[u32], block_size: usize) -> impl Iterator<Item = Self> {
        tokens.chunks_exact(block_size).scan(*self, |key, tokens| {
            *key = key.child(tokens);
            Some(*key)
        })
    }

    /// The key with these bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The bytes that name it in a store.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Its first bytes, for uses where a collision costs only time or a wrong explanation.
    pub(crate) fn short(&self) -> i64 {
        i64::from_le_bytes(*self.0.first_chunk().expect("a key has 32 bytes"))
    }

    /// The key of the block that holds `tokens` and follows this one.
    pub fn child(&self, tokens: &[u32]) -> Self {
        let bytes: Vec<u8> = tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
        Self(blake3::keyed_hash(&self.0, &bytes).into())
    }

    /// The key of the recurrent state after `tail`, the tokens of a partial block that follows this whole block or
    /// root. `tail` may be empty.
    pub fn snapshot(&self, tail: &[u32]) -> Self {
        // A hash domain of its own, or it would equal the key of the partial block.
        Self(blake3::derive_key("skipfill cache snapshot 1", &self.child(tail).0))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::Key;

    /// A change here turns every stored block into a miss, so it must come with a new number in the context.
    #[test]
    fn keys_are_those_of_version_1() {
        let key = Key::root(&[1; 32], "numerics", 32).within(Key::audience("team", "salt")).child(&[1, 2, 3]);
        assert_eq!(
            blake3::Hash::from(key.0).to_string(),
            "dbbc9aa7b0e23b58c9f45b21fda3fa49f4d41479b2b73e444e7f59c4417be3a3"
        );
    }

    #[test]
    fn snapshot_keys_are_those_of_version_1_and_no_blocks() {
        let block = Key::from_bytes([1; 32]);
        assert_eq!(
            blake3::Hash::from(block.snapshot(&[1, 2, 3]).0).to_string(),
            "6554acc3b9209124dfaf3c3c64c599bf1e9eaa4e9b5f38912bb34c5b9460ed00"
        );
        let tails: [&[u32]; 3] = [&[], &[1], &[1, 0]];
        let keys =
            tails.iter().flat_map(|tail| [block.snapshot(tail), block.child(tail), block.child(&[1]).snapshot(tail)]);
        assert_eq!(keys.chain([block]).collect::<HashSet<Key>>().len(), 10);
    }

    #[test]
    fn no_two_audiences_share_a_root() {
        let audiences = [("", ""), ("a", ""), ("", "a"), ("ab", "c"), ("a", "bc")];
        let root = Key::root(&[0; 32], "a", 32);
        let roots = HashSet::from(audiences.map(|(namespace, salt)| root.within(Key::audience(namespace, salt))));
        assert_eq!(roots.len(), audiences.len());
    }

    #[test]
    fn every_input_changes_the_key() {
        let roots = [(0, "a", 32), (1, "a", 32), (0, "b", 32), (0, "a", 16)];
        let roots = roots.map(|(model, numerics_id, block_size)| Key::root(&[model; 32], numerics_id, block_size));
        let runs: [&[u32]; 7] = [&[1], &[1, 0], &[1, 2], &[3, 2], &[2, 1], &[1, 2 + (1 << 16)], &[1, 2 + (1 << 31)]];
        let children = roots.iter().flat_map(|root| runs.map(|tokens| root.child(tokens)));
        let split = roots[0].child(&[1]).child(&[2]);
        let keys: HashSet<Key> = children.chain(roots).chain([split]).collect();
        assert_eq!(keys.len(), roots.len() * (runs.len() + 1) + 1);
    }
}
