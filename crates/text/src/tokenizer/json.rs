//! Reads a `tokenizer.json`.

use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokenizers::models::bpe::{BpeConfig, Vocab};

use super::added::AddedToken;
use super::description::{Description, read_pipeline, split_merge};
use super::{invalid, unsupported};
use crate::Error;

#[derive(Deserialize)]
struct TokenizerFile<'a> {
    version: Option<String>,
    #[serde(default)]
    added_tokens: Vec<Added>,
    normalizer: Option<Value>,
    piece_normalizer: Option<Value>,
    pre_tokenizer: Option<Value>,
    post_processor: Option<Value>,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    // The tables' form depends on the kind, so they are parsed once that is known.
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    #[serde(default)]
    byte_level: bool,
    #[serde(default)]
    ignore_merges: bool,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

#[derive(Deserialize)]
struct Added {
    id: u32,
    #[serde(flatten)]
    text: AddedText,
}

#[derive(Deserialize)]
struct AddedText {
    content: String,
    #[serde(default)]
    special: bool,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
}

pub(super) fn describe(text: &str, added_tokens_decoder: &Map<String, Value>) -> Result<Description, Error> {
    let file: TokenizerFile = serde_json::from_str(text.trim_start_matches('\u{FEFF}')).map_err(invalid)?;
    let (None | Some("BPE"), Some(merges)) = (file.model.kind.as_deref(), file.model.merges) else {
        let kind = file.model.kind.filter(|kind| kind != "BPE").unwrap_or_else(|| "without merges".to_owned());
        return Err(unsupported(format!("its model is {kind}, not byte-level BPE")));
    };
    let mut document = json!({
        "version": file.version.as_deref().unwrap_or("1.0"),
        "normalizer": file.normalizer,
        "pre_tokenizer": file.pre_tokenizer,
        "post_processor": file.post_processor,
        "model": { "type": "BPE", "byte_level": file.model.byte_level },
    });
    if let Some(piece_normalizer) = file.piece_normalizer {
        document["piece_normalizer"] = piece_normalizer;
    }
    let pipeline = read_pipeline(document)?;
    let affixes = [file.model.continuing_subword_prefix, file.model.end_of_word_suffix];
    if let Some(affix) = affixes.iter().flatten().find(|affix| !affix.is_empty()) {
        return Err(unsupported(format!("it marks the edges of words with {affix:?}")));
    }

    let mut model = BpeConfig::default();
    model.ignore_merges = file.model.ignore_merges;
    model.unk_token = file.model.unk_token;
    model.vocab = parse_table("vocab", file.model.vocab)?;
    model.merges = parse_table::<Vec<Merge>>("merges", merges)?.into_iter().map(|Merge(pair)| pair).collect();

    let missing = missing_tokens(added_tokens_decoder, &file.added_tokens, &model.vocab)?;
    let added = file.added_tokens.into_iter().chain(missing).map(Added::into_token).collect::<Result<_, _>>()?;
    Ok(Description { pipeline, model, added })
}

/// The tokens of `listed` whose ids and texts are both new.
fn missing_tokens(listed: &Map<String, Value>, added: &[Added], vocabulary: &Vocab) -> Result<Vec<Added>, Error> {
    let mut missing = Vec::new();
    let texts: HashSet<&String> = added.iter().map(|token| &token.text.content).collect();
    for (id, text) in listed {
        let damaged = |cause: &dyn fmt::Display| invalid(format!("{cause}, at {id:?} of added_tokens_decoder"));
        let text = AddedText::deserialize(text).map_err(|error| damaged(&error))?;
        if !texts.contains(&text.content) && !vocabulary.contains_key(&text.content) {
            missing.push(Added { id: id.parse().map_err(|error| damaged(&error))?, text });
        }
    }
    // Nearly always nothing is missing, and the vocabulary's ids need not be gathered.
    if !missing.is_empty() {
        let taken: HashSet<u32> = vocabulary.values().copied().chain(added.iter().map(|token| token.id)).collect();
        missing.retain(|token| !taken.contains(&token.id));
    }
    Ok(missing)
}

fn parse_table<'a, T: Deserialize<'a>>(name: &str, table: &'a RawValue) -> Result<T, Error> {
    serde_json::from_str(table.get()).map_err(|error| invalid(format!("{error} of `{name}`")))
}

impl Added {
    fn into_token(self) -> Result<AddedToken, Error> {
        let AddedText { content, special, single_word, lstrip, rstrip } = self.text;
        if single_word || lstrip || rstrip {
            return Err(unsupported(format!("its token {content:?} sets single_word, lstrip or rstrip")));
        }
        Ok(AddedToken { id: self.id, text: content, special })
    }
}

/// Older files write `"left right"`, newer ones `["left", "right"]`.
struct Merge((String, String));

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor).map(Merge)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = (String, String);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a merge of two tokens")
    }

    fn visit_str<E: de::Error>(self, merge: &str) -> Result<Self::Value, E> {
        split_merge(merge).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair))
    }
}
