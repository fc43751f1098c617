//! Compiles grammars for one model's vocabulary, with llguidance.

use std::sync::{Arc, OnceLock};

use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use skipfill_text::Tokenizer;

use super::compiled::Compiled;
use super::grammar::Grammar;
use crate::error::{Error, grammar_error};
use crate::prompts::Prompts;

/// Parser items, and units of lexer fuel, for one token. llguidance does about 20 million of either in a second, so
/// this matches the time that a token may take. Its defaults would fail a reply halfway through a large schema.
const MAX_WORK: usize = 40_000_000;

pub(super) struct Compiler {
    prompts: Arc<Prompts>,
    /// Built for the first grammar, which takes a while.
    factory: OnceLock<Result<ParserFactory, String>>,
    pub compiled: Compiled,
}

impl Compiler {
    pub fn new(prompts: Arc<Prompts>) -> Self {
        Self { prompts, factory: OnceLock::new(), compiled: Compiled::new() }
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.prompts.text.tokenizer
    }

    fn factory(prompts: &Prompts) -> Result<ParserFactory, String> {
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
        let limits = factory.quiet().limits_mut();
        // A verbose error would quote the reply.
        limits.verbose_errors = false;
        (limits.max_items_in_row, limits.step_max_items) = (MAX_WORK, MAX_WORK);
        limits.step_lexer_fuel = MAX_WORK as u64;
        Ok(factory)
    }

    /// llguidance's own limits bound this work.
    pub(super) fn compile(&self, grammar: &Grammar) -> Result<Matcher, Error> {
        let factory = self.factory.get_or_init(|| Self::factory(&self.prompts)).as_ref().map_err(grammar_error)?;
        Ok(Matcher::new(Ok(factory.create_parser(grammar.to_llguidance()?).map_err(grammar_error)?)).into_cancellable())
    }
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
