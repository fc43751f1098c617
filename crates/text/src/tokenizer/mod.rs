//! Text to token ids, and ids to bytes.

mod added;
mod description;
mod gguf;
mod json;
mod table;

use std::fmt;

use serde_json::{Map, Value};
use tokenizers::pipeline::{PreTokenize, normalize_all};
use tokenizers::{EncodeOptions, Token};

use self::added::AddedTokens;
pub use self::gguf::GgufVocabulary;
use self::table::TokenTable;
use crate::{Error, one_line};

/// A byte-level BPE tokenizer, as Qwen, SmolLM2 and Llama 3 have.
///
/// A *marker* is an added token that gives a prompt its structure, such as `<|im_start|>`, `<|fim_prefix|>` or
/// `<think>`, whether or not the checkpoint calls it special. Only [`encode_raw`](Self::encode_raw) and a chat
/// template's own text yield one.
pub struct Tokenizer {
    /// Knows no added tokens, so no text can make it produce a marker.
    encoder: tokenizers::Tokenizer,
    added: AddedTokens,
    table: TokenTable,
    start_token: Option<u32>,
}

impl Tokenizer {
    /// Loads the contents of a `tokenizer.json`.
    pub fn from_json(tokenizer_json: &str) -> Result<Self, Error> {
        Self::from_json_with_added(tokenizer_json, &Map::new())
    }

    /// The same, with the `added_tokens_decoder` of the `tokenizer_config.json` beside it. As in transformers, tokens
    /// that only it has are added.
    pub fn from_json_with_added(
        tokenizer_json: &str,
        added_tokens_decoder: &Map<String, Value>,
    ) -> Result<Self, Error> {
        json::describe(tokenizer_json, added_tokens_decoder)?.build()
    }

    /// Loads a GGUF file's vocabulary. It gives the ids that the model's `tokenizer.json` gives.
    pub fn from_vocabulary(vocabulary: GgufVocabulary) -> Result<Self, Error> {
        gguf::describe(vocabulary)?.build()
    }

    /// Encodes a user's text: marker text in it stays text. No start token is added.
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode(text, |_| false)
    }

    /// Encodes text in which marker text becomes the marker's token. No start token is added.
    pub fn encode_raw(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode(text, |_| true)
    }

    /// The length in bytes of the last pre-token of `text`, once normalized. That is a word, a run of white space or the
    /// like: no token reaches across two.
    pub fn last_piece_length(&self, text: &str) -> Result<usize, Error> {
        let failed = |error| Error::Encode(one_line(error));
        let text = normalize_all(self.encoder.get_normalizers(), text).map_err(failed)?;
        let mut pieces = Vec::new();
        self.encoder.get_pre_tokenizer().pre_tokenize(&text, &mut Default::default(), &mut pieces).map_err(failed)?;
        Ok(pieces.last().map_or(0, |piece| piece.range().len()))
    }

    /// The text of `tokens`, markers included, with U+FFFD for bytes that are no whole character.
    pub fn decode(&self, tokens: &[u32]) -> String {
        String::from_utf8_lossy(&self.bytes_and_offsets(tokens).0).into_owned()
    }

    /// The token that the model expects before any text, if there is one.
    pub fn start_token(&self) -> Option<u32> {
        self.start_token
    }

    /// The bytes that a token stands for, which need not be whole characters. Empty for an id that has no token,
    /// such as a padding row of the model's embeddings.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.table.bytes(id)
    }

    /// The id of the added token with this text.
    pub fn marker(&self, text: &str) -> Option<u32> {
        self.added.id(text)
    }

    /// Whether the token is kept out of generated text. `<|im_end|>` is; `<think>` and `<tool_call>` are not.
    pub fn is_control(&self, id: u32) -> bool {
        self.added.is_control(id)
    }

    /// One more than the highest token id. A model may have more embedding rows.
    pub fn vocabulary_size(&self) -> usize {
        self.table.len()
    }

    /// The bytes of `tokens`, with the offset at which each begins and then the total.
    pub(crate) fn bytes_and_offsets(&self, tokens: &[u32]) -> (Vec<u8>, Vec<usize>) {
        let (mut text, mut offsets) = (Vec::new(), vec![0]);
        for &id in tokens {
            text.extend(self.token_bytes(id));
            offsets.push(text.len());
        }
        (text, offsets)
    }

    /// Whether `text` holds a marker's text anywhere.
    pub(crate) fn has_marker(&self, text: &str) -> bool {
        self.added.has_marker(text)
    }

    /// The characters with which markers begin.
    pub(crate) fn marker_openers(&self) -> &[char] {
        self.added.openers()
    }

    /// Encodes `text`, in which a marker counts only if `is_marker` accepts the byte offset of its start.
    /// The text is cut nowhere else, since any other cut could change the ids.
    pub(crate) fn encode(&self, text: &str, is_marker: impl Fn(usize) -> bool) -> Result<Vec<u32>, Error> {
        let options = EncodeOptions::no_specials();
        let encode_plain = |plain: &str, tokens: &mut Vec<Token>| {
            // Unlike `encode`, this stays on the calling thread, away from the cores that run the model.
            self.encoder.encode_into(plain, &options, tokens).map_err(|error| Error::Encode(one_line(error)))
        };
        let mut tokens = Vec::new();
        let mut done = 0;
        while let Some((found, id)) = self.added.find(text, done, &is_marker) {
            encode_plain(&text[done..found.start], &mut tokens)?;
            tokens.push(id.into());
            done = found.end;
        }
        encode_plain(&text[done..], &mut tokens)?;
        Ok(tokens.into_iter().map(Token::id).collect())
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tokenizer").field("vocabulary_size", &self.vocabulary_size()).finish_non_exhaustive()
    }
}

fn invalid(cause: impl ToString) -> Error {
    Error::InvalidTokenizer(one_line(cause))
}

fn unsupported(cause: impl ToString) -> Error {
    Error::UnsupportedTokenizer(one_line(cause))
}
