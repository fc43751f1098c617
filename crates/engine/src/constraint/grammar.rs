//! Grammars, and their compilation by llguidance.

use std::fmt::Display;
use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use skipfill_text::Tokenizer;

use super::numbers;
use crate::Error;
use crate::prompts::Prompts;

/// Bounds the compiler's time and the depth of its recursion.
pub(super) const MAX_BYTES: usize = 256_000;
/// An optional property takes four, so llguidance's own limit would refuse a schema with 500.
const MAX_PARSER_ITEMS: usize = 8000;
/// Enough to indent, while a model that is lost cannot fill its reply with blanks.
const JSON_WHITE_SPACE: &str = r"[ \t]{1,2}|\n{1,2}[ \t]{0,40}";

/// The form that a reply must have. It is compiled when its request starts, and a faulty one is a bad request.
#[derive(Clone, Debug, PartialEq)]
pub struct Grammar(Arc<Source>);

#[derive(Debug, PartialEq)]
enum Source {
    JsonSchema(Value),
    Lark(String),
}

impl Grammar {
    /// JSON that is valid under `schema`. A keyword that cannot be enforced is refused, never ignored.
    /// Bounds wider than 53 bits are narrowed to that.
    pub fn json_schema(schema: Value) -> Self {
        Self(Arc::new(Source::JsonSchema(schema)))
    }

    /// Text that matches the rule `start` of a grammar in llguidance's dialect of Lark, where `%json {…}` embeds a
    /// schema. The literal `"<tool_call>"` matches that added token, and `<|im_start|>` unquoted a control token.
    pub fn lark(text: impl Into<String>) -> Self {
        Self(Arc::new(Source::Lark(text.into())))
    }

    /// Refuses one that is too large, without reading it to its end.
    pub(crate) fn check_size(&self) -> Result<(), Error> {
        let fits = self.size() <= MAX_BYTES;
        if fits { Ok(()) } else { Err(refusal(format!("it is too long, as the limit is {MAX_BYTES} bytes"))) }
    }

    /// Its length as text, or any length past the limit.
    pub(super) fn size(&self) -> usize {
        match &*self.0 {
            Source::Lark(text) => text.len(),
            Source::JsonSchema(schema) => json_size(schema),
        }
    }

    fn to_llguidance(&self) -> Result<TopLevelGrammar, Error> {
        Ok(match &*self.0 {
            Source::Lark(text) => TopLevelGrammar::from_lark(numbers::in_lark(text)?),
            Source::JsonSchema(schema) => {
                let mut schema = if schema == true { json!({}) } else { numbers::in_schema(schema)? };
                let options = schema.as_object_mut().map(|keywords| keywords.entry("x-guidance").or_insert(json!({})));
                if let Some(Value::Object(options)) = options
                    && !options.contains_key("whitespace_flexible")
                {
                    options.entry("whitespace_pattern").or_insert(JSON_WHITE_SPACE.into());
                }
                TopLevelGrammar::from_json_schema(schema)
            }
        })
    }
}

/// Escapes do not count, since finding them would take a pass over a string of any length.
fn json_size(value: &Value) -> usize {
    let add = |sum: usize, size: usize| Some(sum + size + 1).filter(|&sum| sum <= MAX_BYTES);
    let size = match value {
        Value::Array(items) => items.iter().map(json_size).try_fold(1, add),
        Value::Object(entries) => entries.iter().map(|(key, item)| key.len() + 3 + json_size(item)).try_fold(1, add),
        Value::String(text) => Some(text.len() + 2),
        scalar => Some(scalar.to_string().len()),
    };
    size.unwrap_or(MAX_BYTES + 1)
}

/// A vocabulary as llguidance needs it.
pub(crate) struct Compiler(ParserFactory);

impl Compiler {
    fn new(prompts: &Prompts) -> Result<Self, String> {
        let (tokenizer, size) = (prompts.text.tokenizer.clone(), prompts.vocabulary as u32);
        let ends: Vec<u32> = prompts.text.end_tokens.iter().copied().filter(|&id| id < size).collect();
        let info = TokRxInfo::new(size, *ends.first().ok_or("the model has no end token")?);
        let word = |id| {
            let mark = (tokenizer.is_control(id) || ends.contains(&id)).then_some(&TokTrie::SPECIAL_TOKEN_MARKER);
            mark.into_iter().chain(tokenizer.token_bytes(id)).copied().collect()
        };
        let trie = TokTrie::from(&info, &(0..size).map(word).collect::<Vec<_>>()).with_eos_tokens(&ends);
        let vocabulary: TokEnv = Arc::new(Vocabulary { trie, tokenizer });
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|error| error.to_string())?;
        // A verbose error would quote the reply.
        factory.quiet().limits_mut().verbose_errors = false;
        factory.limits_mut().max_items_in_row = MAX_PARSER_ITEMS;
        Ok(Self(factory))
    }
}

/// llguidance's own limits bound the work for the grammar and for each mask, except that on text which is forced.
pub(super) fn compile(grammar: &Grammar, prompts: &Prompts) -> Result<Matcher, Error> {
    let Compiler(factory) = prompts.compiler.get_or_init(|| Compiler::new(prompts)).as_ref().map_err(refusal)?;
    Ok(Matcher::new(Ok(factory.create_parser(grammar.to_llguidance()?).map_err(refusal)?)).into_cancellable())
}

pub(super) fn refusal(cause: impl Display) -> Error {
    // Further lines quote the grammar, or hold a backtrace.
    let cause = cause.to_string();
    Error::Grammar(cause.lines().next().unwrap_or_default().chars().take(300).collect())
}

struct Vocabulary {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// Text that the grammar forces gets the tokens that the model knows it by, unless those spell something else:
    /// the tokenizer normalizes, and makes a control token of its name.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let usual = str::from_utf8(bytes).ok().and_then(|text| self.tokenizer.encode_raw(text).ok());
        let is_faithful = |ids: &Vec<u32>| ids.iter().flat_map(|&id| self.trie.token(id)).eq(bytes);
        usual.filter(is_faithful).unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_is_measured_as_its_text_up_to_the_limit() {
        let schema = json!({ "enum": ["é", -1.5, null, { "key": [true] }], "type": "string" });
        assert_eq!(json_size(&schema), schema.to_string().len());
        assert_eq!(json_size(&json!({ "enum": vec![0; MAX_BYTES] })), MAX_BYTES + 1);
    }
}
