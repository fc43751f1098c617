//! What the disk and the shared store hold for a block: the backend's bytes, then two facts that explain a later hit.
//! For a snapshot they hold the state, then the same for the partial block before it.

/// A snapshot in mid-conversation is stored at once only if the blocks computed for it take this many times its bytes.
const BLOCK_BYTES_PER_SNAPSHOT_BYTE: usize = 2;

/// The sizes of what one model caches.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Tokens in a block.
    pub block_size: usize,
    /// Bytes in a block.
    pub block_bytes: usize,
    /// Bytes in a recurrent state: 0 for a dense model.
    pub state_bytes: usize,
}

impl Sizes {
    /// Whether a prefill of so many tokens is worth storing its snapshot at once.
    pub fn is_long_prefill(self, tokens: usize) -> bool {
        tokens / self.block_size * self.block_bytes >= BLOCK_BYTES_PER_SNAPSHOT_BYTE * self.state_bytes
    }

    pub(super) fn snapshot_bytes(self) -> usize {
        self.state_bytes + self.block_bytes + Trailer::BYTES
    }
}

/// No machine takes this long over a token of prefill.
const MAX_TOKEN_SECONDS: f32 = 60.0;

/// Little-endian, in this order. A change to it needs a new number in the context of `Key::root`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Trailer {
    /// Tokens in the prompt of the request that wrote the block. Later ones were generated.
    pub prompt_length: u32,
    /// What a token of prefill cost that request's engine, or 0 if that is unknown.
    pub token_seconds: f32,
}

impl Trailer {
    pub const BYTES: usize = 8;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u64::from(self.token_seconds.to_bits()) << 32 | u64::from(self.prompt_length)).to_le_bytes()
    }

    /// Cuts the trailer off a payload, unless what is left would not be a block.
    pub fn take(payload: &mut Vec<u8>, block_bytes: usize) -> Option<Self> {
        let bits = u64::from_le_bytes(payload.get(block_bytes..)?.try_into().ok()?);
        payload.truncate(block_bytes);
        // It sets how long the shared store is waited for, and a writer that was suspended measures hours.
        let seconds =
            Some(f32::from_bits((bits >> 32) as u32)).filter(|seconds| (0.0..MAX_TOKEN_SECONDS).contains(seconds));
        Some(Self { prompt_length: bits as u32, token_seconds: seconds.unwrap_or(0.0) })
    }
}

#[cfg(test)]
mod tests {
    use super::Trailer;

    #[test]
    fn a_trailer_has_its_stored_layout_and_an_absurd_time_is_unknown() {
        let trailer = Trailer { prompt_length: 258, token_seconds: 0.5 };
        assert_eq!(trailer.to_bytes(), [2, 1, 0, 0, 0, 0, 0, 0x3f]);
        for (written, read) in [(0.5, 0.5), (f32::NAN, 0.0), (-1.0, 0.0), (1e15, 0.0)] {
            let mut payload = [&[7][..], &Trailer { token_seconds: written, ..trailer }.to_bytes()].concat();
            assert_eq!(Trailer::take(&mut payload, 2), None);
            assert_eq!(Trailer::take(&mut payload, 1), Some(Trailer { token_seconds: read, ..trailer }));
            assert_eq!(payload, [7]);
        }
    }
}
