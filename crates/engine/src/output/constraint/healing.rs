//! Token healing: a prompt that ends in the middle of a token, as in `pri`, is cut back, and the reply must begin with
//! the bytes that were cut. The model can then choose the token `print`.

use std::sync::{Arc, OnceLock};

use llguidance::toktrie::SimpleVob as Mask;

use crate::error::Error;
use crate::prompts::Prompts;

/// The tokens that stand for text, in the order of their bytes. They are sorted on first use.
pub(super) struct SortedTokens {
    prompts: Arc<Prompts>,
    ids: OnceLock<Vec<u32>>,
}

impl SortedTokens {
    pub fn new(prompts: Arc<Prompts>) -> Self {
        Self { prompts, ids: OnceLock::new() }
    }

    pub fn ids(&self) -> &[u32] {
        self.ids.get_or_init(|| {
            let tokenizer = &self.prompts.text.tokenizer;
            let tokens = (0..self.prompts.vocabulary as u32).map(|id| (tokenizer.token_bytes(id), id));
            let mut tokens: Vec<_> =
                tokens.filter(|&(bytes, id)| !bytes.is_empty() && !tokenizer.is_control(id)).collect();
            tokens.sort_unstable();
            tokens.into_iter().map(|(_, id)| id).collect()
        })
    }

    /// The tokens that are a prefix of `bytes`, and those of which `bytes` is a prefix.
    fn agreeing_with(&self, bytes: &[u8]) -> Vec<u32> {
        let (tokenizer, mut shorter, mut matching) = (&self.prompts.text.tokenizer, Vec::new(), self.ids());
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
    tokens: Arc<SortedTokens>,
}

impl Healing {
    pub(super) fn new(bytes: Vec<u8>, tokens: Arc<SortedTokens>) -> Result<Self, Error> {
        let mut mask = Mask::alloc(tokens.prompts.vocabulary);
        tokens.agreeing_with(&bytes).into_iter().for_each(|id| mask.allow_token(id));
        if mask.is_zero() {
            return Err(Error::InvalidRequest(format!("the model has no token to spell the byte {:#04x}", bytes[0])));
        }
        Ok(Self { bytes, mask, tokens })
    }

    /// What is left to heal after `token`.
    pub(super) fn after(&self, token: u32) -> Result<Option<Self>, Error> {
        let rest = self.bytes.get(self.tokens.prompts.text.tokenizer.token_bytes(token).len()..);
        rest.filter(|rest| !rest.is_empty()).map(|rest| Self::new(rest.to_vec(), self.tokens.clone())).transpose()
    }
}
