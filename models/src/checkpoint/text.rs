//! The parts of a checkpoint that deal with text.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use skipfill_text::{ChatTemplate, GgufVocabulary, Tokenizer};

use super::{
    file::{OpenFile, SETTINGS_LIMIT, is_present, read_json, read_text},
    folder::{CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS, TOKENIZER, TOKENIZER_CONFIG},
    gguf_header::GgufHeader,
    gguf_metadata::Metadata,
};
use crate::error::{InFile, Result};

/// The most bytes in a `tokenizer.json`. Llama 3's has 17 million.
const TOKENIZER_LIMIT: u64 = 100_000_000;

/// These end a text, a turn or a file in every model that has them, as in llama.cpp. A GGUF names just one or two, and
/// a base model's configuration leaves out those with which it ends a turn or the middle that it filled in.
const END_MARKERS: [&str; 8] = [
    "<|endoftext|>",
    "<|im_end|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
];

/// What turns text into a model's tokens and back.
pub struct ModelText {
    /// The tokenizer.
    pub tokenizer: Arc<Tokenizer>,
    /// The chat template, if the checkpoint has one. An invalid one fails when it is rendered.
    pub chat_template: Option<ChatTemplate>,
    /// The tokens that end a reply, ascending.
    pub end_tokens: Vec<u32>,
}

impl ModelText {
    pub(super) fn new(tokenizer: Tokenizer, chat_template: Option<ChatTemplate>, mut end_tokens: Vec<u32>) -> Self {
        end_tokens.extend(END_MARKERS.iter().filter_map(|text| tokenizer.marker(text)));
        end_tokens.sort_unstable();
        end_tokens.dedup();
        Self { tokenizer: Arc::new(tokenizer), chat_template, end_tokens }
    }
}

/// `tokenizer_config.json`, or the `special_tokens_map.json` that older checkpoints keep beside it.
#[derive(Default, Deserialize)]
struct TokenizerSettings {
    bos_token: Option<SpecialToken>,
    eos_token: Option<SpecialToken>,
    chat_template: Option<Templates>,
    added_tokens_decoder: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a token must be a string, or an object with a content")]
enum SpecialToken {
    Text(String),
    Described { content: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "chat_template must be a string, or a list of names and templates")]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

/// `config.json` or `generation_config.json`.
#[derive(Default, Deserialize)]
struct EndSettings {
    eos_token_id: Option<Ids>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "eos_token_id must be an id or a list of ids")]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

pub(super) fn from_folder(folder: &Path) -> Result<ModelText> {
    let settings: TokenizerSettings = read_optional_json(&folder.join(TOKENIZER_CONFIG))?;
    let (path, added) = (folder.join(TOKENIZER), settings.added_tokens_decoder.unwrap_or_default());
    let tokenizer = Tokenizer::from_json_with_added(&read_text(&path, TOKENIZER_LIMIT)?, &added).in_file(&path)?;

    let older: TokenizerSettings = read_optional_json(&folder.join(SPECIAL_TOKENS))?;
    let [bos, eos] = [settings.bos_token.or(older.bos_token), settings.eos_token.or(older.eos_token)]
        .map(|token| token.map(|(SpecialToken::Text(content) | SpecialToken::Described { content })| content));

    let mut end_tokens = Vec::from_iter(eos.as_deref().and_then(|text| tokenizer.marker(text)));
    for name in [CONFIG, GENERATION_CONFIG] {
        match read_optional_json::<EndSettings>(&folder.join(name))?.eos_token_id {
            Some(Ids::One(id)) => end_tokens.push(id),
            Some(Ids::Many(ids)) => end_tokens.extend(ids),
            None => {}
        }
    }

    let path = folder.join(CHAT_TEMPLATE);
    let source = match settings.chat_template {
        _ if is_present(&path) => Some(read_text(&path, SETTINGS_LIMIT)?),
        Some(Templates::One(source)) => Some(source),
        Some(Templates::Named(all)) => all.into_iter().find(|one| one.name == "default").map(|one| one.template),
        None => None,
    };
    let chat_template = source.map(|source| compile_template(source, bos, eos)).transpose().in_file(folder)?;
    Ok(ModelText::new(tokenizer, chat_template, end_tokens))
}

/// Completion needs no template, so one that does not compile is replaced by one that refuses each chat with the reason.
/// Even that fails where the system has no memory or thread to spare.
fn compile_template(
    source: String,
    bos: Option<String>,
    eos: Option<String>,
) -> std::result::Result<ChatTemplate, skipfill_text::Error> {
    ChatTemplate::new(source, bos, eos).or_else(|error| {
        let reason = Value::from(error.to_string());
        ChatTemplate::new(format!("{{{{ raise_exception({reason}) }}}}"), None, None)
    })
}

fn read_optional_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    if is_present(path) { read_json(path) } else { Ok(T::default()) }
}

/// Reads the header again, so that an open checkpoint need not hold on to a vocabulary.
pub(super) fn from_gguf(file: OpenFile) -> Result<ModelText> {
    let path = file.path.clone();
    from_metadata(GgufHeader::read(file)?.metadata).in_file(&path)
}

fn from_metadata(mut metadata: Metadata) -> std::result::Result<ModelText, Box<dyn std::error::Error>> {
    let vocabulary = GgufVocabulary {
        model: metadata.required("tokenizer.ggml.model")?,
        pre: metadata.optional("tokenizer.ggml.pre")?,
        tokens: metadata.required("tokenizer.ggml.tokens")?,
        token_types: metadata.optional("tokenizer.ggml.token_type")?.unwrap_or_default(),
        merges: metadata.optional("tokenizer.ggml.merges")?.unwrap_or_default(),
        bos: metadata.optional("tokenizer.ggml.bos_token_id")?,
        add_bos: metadata.optional("tokenizer.ggml.add_bos_token")?,
    };
    let ends = ["eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"].into_iter();
    let ends = ends.map(|name| metadata.optional::<u32>(&format!("tokenizer.ggml.{name}_token_id")));
    let ends = ends.collect::<std::result::Result<Vec<_>, _>>()?;
    let [bos, eos] = [vocabulary.bos, ends[0]].map(|id| vocabulary.tokens.get(id? as usize).cloned());
    let source = metadata.optional("tokenizer.chat_template")?;
    drop(metadata);
    let chat_template = source.map(|source| compile_template(source, bos, eos)).transpose()?;
    Ok(ModelText::new(Tokenizer::from_vocabulary(vocabulary)?, chat_template, ends.into_iter().flatten().collect()))
}
