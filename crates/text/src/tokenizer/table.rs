//! Each token's bytes. Decoding through the library would lose characters that span tokens.

use tokenizers::models::bpe::Vocab;

use super::added::AddedToken;
use super::invalid;
use crate::Error;

/// Far above any real vocabulary; tables are sized by the highest id.
const MAX_TOKENS: usize = 1 << 22;
/// The library panics on a longer token.
const MAX_TOKEN_BYTES: usize = u16::MAX as usize;

pub(super) struct TokenTable {
    bytes: Box<[u8]>,
    /// Token `id` is `bytes[bounds[id]..bounds[id + 1]]`.
    bounds: Box<[usize]>,
}

#[derive(Clone, Copy)]
enum TokenText<'a> {
    ByteLevel(&'a str),
    Literal(&'a str),
}

impl TokenTable {
    pub fn new(vocabulary: &Vocab, added: &[AddedToken]) -> Result<Self, Error> {
        let ids = vocabulary.values().copied().chain(added.iter().map(|token| token.id));
        let count = ids.max().map_or(0, |id| id as usize + 1);
        if count > MAX_TOKENS {
            return Err(invalid(format!("it has the id {}, and ids must be below {MAX_TOKENS}", count - 1)));
        }
        let mut texts = vec![None; count];
        for (text, &id) in vocabulary {
            if texts[id as usize].replace(TokenText::ByteLevel(text)).is_some() {
                return Err(invalid(format!("two tokens have the id {id}")));
            }
        }
        for token in added {
            let earlier = texts[token.id as usize].replace(TokenText::Literal(&token.text));
            if earlier.is_some_and(|(TokenText::ByteLevel(text) | TokenText::Literal(text))| text != token.text) {
                return Err(invalid(format!("two tokens have the id {}", token.id)));
            }
        }

        let alphabet = alphabet();
        let mut bytes = Vec::new();
        let mut bounds = vec![0];
        for (id, written) in texts.into_iter().enumerate() {
            match written {
                Some(TokenText::ByteLevel(text)) => {
                    for character in text.chars() {
                        match alphabet.get(character as usize) {
                            Some(&Some(byte)) => bytes.push(byte),
                            // As the library reads it.
                            _ => bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                        }
                    }
                }
                Some(TokenText::Literal(text)) => bytes.extend_from_slice(text.as_bytes()),
                None => {}
            }
            if bytes.len() - bounds[id] > MAX_TOKEN_BYTES {
                return Err(invalid(format!("token {id} is longer than {MAX_TOKEN_BYTES} bytes")));
            }
            bounds.push(bytes.len());
        }
        Ok(Self { bytes: bytes.into(), bounds: bounds.into() })
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn bytes(&self, id: u32) -> &[u8] {
        match self.bounds.get(id as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }
}

/// The byte that each character of a byte-level vocabulary stands for, by code point: a visible Latin-1 character
/// for itself, and those from U+0100 for the remaining bytes in order.
fn alphabet() -> Vec<Option<u8>> {
    let is_visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
    let visible = (0..=u8::MAX).map(|byte| Some(byte).filter(is_visible));
    visible.chain((0..=u8::MAX).filter(|byte| !is_visible(byte)).map(Some)).collect()
}
