//! Reads a GGUF file's vocabulary.

use serde_json::{Value, json};
use tokenizers::models::bpe::BpeConfig;

use super::added::AddedToken;
use super::description::{Description, read_pipeline, split_merge};
use super::{invalid, unsupported};
use crate::Error;

/// The `tokenizer.ggml.*` entries of a GGUF file.
#[derive(Clone, Debug, Default)]
pub struct GgufVocabulary {
    /// `model`: `gpt2` for byte-level BPE.
    pub model: String,
    /// `pre`, which names the rules for splitting text.
    pub pre: Option<String>,
    /// `tokens`, by id.
    pub tokens: Vec<String>,
    /// `token_type`, by id.
    pub token_types: Vec<i32>,
    /// `merges`, each as `"left right"`.
    pub merges: Vec<String>,
    /// `bos_token_id`.
    pub bos: Option<u32>,
    /// `add_bos_token`.
    pub add_bos: Option<bool>,
}

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

/// A GGUF file names its family, and leaves out what the family's `tokenizer.json` says of it.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Qwen2,
    Qwen35,
    SmolLm,
    Llama3,
}

impl Family {
    fn of(vocabulary: &GgufVocabulary) -> Result<Self, Error> {
        match (vocabulary.model.as_str(), vocabulary.pre.as_deref()) {
            ("gpt2", Some("qwen2" | "deepseek-r1-qwen")) => Ok(Self::Qwen2),
            ("gpt2", Some("qwen35")) => Ok(Self::Qwen35),
            ("gpt2", Some("smollm")) => Ok(Self::SmolLm),
            ("gpt2", Some("llama-bpe" | "llama3" | "llama-v3")) => Ok(Self::Llama3),
            ("gpt2", None | Some("" | "default")) => {
                Err(unsupported("the file does not say how text is split (tokenizer.ggml.pre); convert it again"))
            }
            ("gpt2", Some(pre)) => {
                Err(unsupported(format!("tokenizer.ggml.pre is {pre:?}, not qwen2, qwen35, smollm or llama-bpe")))
            }
            ("llama", _) => Err(unsupported("it is SentencePiece, not byte-level BPE")),
            (model, _) => Err(unsupported(format!("tokenizer.ggml.model is {model:?}, not byte-level BPE (gpt2)"))),
        }
    }

    fn pipeline(self) -> Value {
        let words = |letter: &str, letters: &str, digits: &str| {
            let word = format!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{letter}+");
            let others = format!(r" ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+");
            json!({ "type": "Split", "pattern": { "Regex": format!("{word}|{digits}|{others}") } })
        };
        let split = match self {
            Self::Qwen2 => words(r"\p{L}", r"\p{L}", r"\p{N}"),
            // Combining marks, such as the vowel signs of Hindi and Thai, count as letters.
            Self::Qwen35 => words(r"[\p{L}\p{M}]", r"\p{L}\p{M}", r"\p{N}"),
            Self::Llama3 => words(r"\p{L}", r"\p{L}", r"\p{N}{1,3}"),
            Self::SmolLm => json!({ "type": "Digits", "individual_digits": true }),
        };
        let byte_level = json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": self == Self::SmolLm });
        json!({
            "version": "1.0",
            "normalizer": matches!(self, Self::Qwen2 | Self::Qwen35).then(|| json!({ "type": "NFC" })),
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": [split, byte_level] },
            "model": { "type": "BPE" },
        })
    }
}

pub(super) fn describe(vocabulary: GgufVocabulary) -> Result<Description, Error> {
    let family = Family::of(&vocabulary)?;
    let GgufVocabulary { tokens, token_types, merges, bos, add_bos, .. } = vocabulary;
    if tokens.len() != token_types.len() {
        return Err(invalid(format!("it has {} tokens but {} token types", tokens.len(), token_types.len())));
    }
    if merges.is_empty() && tokens.iter().zip(&token_types).any(|(text, &kind)| kind == NORMAL && is_merged(text)) {
        return Err(invalid("its merges are missing"));
    }
    let mut pipeline = read_pipeline(family.pipeline())?;
    pipeline.start_token = match add_bos.unwrap_or(family == Family::Llama3) {
        true => Some(bos.ok_or_else(|| invalid("it asks for a start token but names none"))?),
        false => None,
    };

    let mut model = BpeConfig::default();
    // Qwen3.5 has 201 tokens that no merge makes. Looking whole words up would give those, which the model never saw.
    model.ignore_merges = family == Family::Llama3;
    model.vocab.reserve(tokens.len());
    let mut added = Vec::new();
    for ((text, kind), id) in tokens.into_iter().zip(token_types).zip(0..) {
        match kind {
            NORMAL => {
                if let Some(earlier) = model.vocab.insert(text, id) {
                    return Err(invalid(format!("tokens {earlier} and {id} are the same")));
                }
            }
            UNUSED => {}
            // Older converters gave this type to the padding after the last token.
            USER_DEFINED if text == format!("[PAD{id}]") => {}
            UNKNOWN | CONTROL | USER_DEFINED => added.push(AddedToken { id, text, special: kind != USER_DEFINED }),
            _ => return Err(invalid(format!("token {id} has type {kind}, which byte-level BPE does not use"))),
        }
    }
    model.merges = merges.into_iter().map(|merge| split_merge(&merge)).collect::<Result<_, _>>().map_err(invalid)?;
    Ok(Description { pipeline, model, added })
}

/// A token of more than one byte.
fn is_merged(token: &str) -> bool {
    token.chars().nth(1).is_some()
}
