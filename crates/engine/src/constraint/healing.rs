//! Token healing: a prompt that ends in the middle of a token, as in `pri`, is cut back, and the reply must begin with
//! the bytes that were cut. The model can then choose the token `print`.

use skipfill_text::Tokenizer;

use super::Mask;
use crate::Error;
use crate::prompts::Prompts;

/// The tokens that stand for text, in the order of their bytes.
pub(crate) struct SortedTokens(Vec<u32>);

impl SortedTokens {
    pub fn new(tokenizer: &Tokenizer, vocabulary: usize) -> Self {
        let tokens = (0..vocabulary as u32).map(|id| (tokenizer.token_bytes(id), id));
        let mut tokens: Vec<_> = tokens.filter(|&(bytes, id)| !bytes.is_empty() && !tokenizer.is_control(id)).collect();
        tokens.sort_unstable();
        Self(tokens.into_iter().map(|(_, id)| id).collect())
    }

    /// The tokens that are a prefix of `bytes`, and those of which `bytes` is a prefix.
    fn agreeing_with(&self, bytes: &[u8], tokenizer: &Tokenizer) -> Vec<u32> {
        let (mut shorter, mut matching) = (Vec::new(), &self.0[..]);
        for (offset, byte) in bytes.iter().enumerate() {
            let before =
                |limit: Option<&u8>| matching.partition_point(|&id| tokenizer.token_bytes(id).get(offset) <= limit);
            shorter.extend(&matching[..before(None)]);
            matching = &matching[before(byte.checked_sub(1).as_ref())..before(Some(byte))];
            if matching.is_empty() {
                break;
            }
        }
        shorter.extend(matching);
        shorter
    }
}

pub(crate) struct Healing {
    /// The bytes that the reply must still produce.
    pub(super) bytes: Vec<u8>,
    pub(super) mask: Mask,
}

impl Healing {
    pub(super) fn new(bytes: Vec<u8>, prompts: &Prompts) -> Result<Self, Error> {
        let tokenizer = &prompts.text.tokenizer;
        let mut mask = Mask::alloc(prompts.vocabulary);
        prompts.sorted_tokens().agreeing_with(&bytes, tokenizer).into_iter().for_each(|id| mask.allow_token(id));
        if mask.is_zero() {
            return Err(Error::InvalidRequest(format!("the model has no token to spell the byte {:#04x}", bytes[0])));
        }
        Ok(Self { bytes, mask })
    }
}
