//! What a caller asks for.

use std::sync::Arc;

use skipfill_cache::shared_start;
use skipfill_text::{Message, Prompt};

use crate::output::{Grammar, LazyGrammar, Options, Sampling};
use crate::prompts::Input;
use crate::provenance::Provenance;
use crate::reply::Reply;

const COMPLETION_TOKENS: usize = 256;
/// They are searched at every step.
const MAX_DRAFT_TOKENS: usize = 1 << 17;

/// A prompt, and how to continue it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) input: Input,
    pub(crate) options: Options,
    pub(crate) lazy_grammar: Option<Arc<dyn LazyGrammar>>,
    pub(crate) caching: Caching,
    pub(crate) hints: Hints,
}

/// What a request tells the scheduler. It shapes nothing but the time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hints {
    pub is_background: bool,
    pub draft_sources: Vec<Vec<u32>>,
}

/// How a request uses the cache. None of it shapes the reply.
#[derive(Clone, Debug, Default)]
pub(crate) struct Caching {
    pub bypass: bool,
    pub refresh: bool,
    pub namespace: Option<String>,
    pub salt: String,
    /// The path and text of each file that the prompt quotes.
    pub files: Vec<(String, String)>,
    pub provenance: Option<Provenance>,
    /// From this position on, the prompt may repeat a secret of the request that it follows.
    pub inherited_secret: Option<usize>,
}

impl Request {
    /// The most tokens in the answer to a chat, unless set.
    pub const CHAT_TOKENS: usize = 4096;

    /// Continues raw text. Markers in it, such as `<|im_start|>`, become their tokens.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Input::Text(text.into()), COMPLETION_TOKENS)
    }

    /// Continues exactly these token ids.
    pub fn tokens(ids: impl Into<Vec<u32>>) -> Self {
        Self::prompt(Prompt::from_tokens(ids.into()))
    }

    /// Answers a conversation, laid out by the model's own template. Marker text in a message stays text.
    pub fn chat(messages: impl Into<Vec<Message>>) -> Self {
        Self::new(Input::Chat(messages.into()), Self::CHAT_TOKENS)
    }

    /// Continues a prompt that is already assembled.
    pub fn prompt(prompt: Prompt) -> Self {
        Self::new(Input::Prompt(prompt), COMPLETION_TOKENS)
    }

    fn new(input: Input, max_tokens: usize) -> Self {
        let options = Options { max_tokens, ..Options::default() };
        Self { input, options, lazy_grammar: None, caching: Caching::default(), hints: Hints::default() }
    }

    /// The most tokens to generate: 256 unless set, or 4,096 for a chat. With 0 the prompt is only cached.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.options.max_tokens = tokens;
        self
    }

    /// How each token is chosen.
    pub fn sampling(mut self, sampling: Sampling) -> Self {
        self.options.sampling = sampling;
        self
    }

    /// Which of several replies to one prompt and seed this is. Each index draws on its own; the default is 0.
    pub fn choice(mut self, index: u32) -> Self {
        self.options.choice = index;
        self
    }

    /// Ends the reply just before the first of these strings: at most 256 of them, of 1,024 bytes each. One may spell
    /// a marker, such as `<|im_start|>`. In a chat, the others apply to the answer and not to the reasoning before it.
    pub fn stop(mut self, strings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.stop = strings.into_iter().map(Into::into).collect();
        self
    }

    /// Reports the log probability of each generated token, and of the `top` likeliest in its place.
    pub fn logprobs(mut self, top: usize) -> Self {
        self.options.logprobs = Some(top);
        self
    }

    /// Reports the same for each token of the prompt but the first. The whole prompt is then computed, since the
    /// cache holds no logits, and the reply is not stored.
    pub fn prompt_logprobs(mut self, top: usize) -> Self {
        self.options.prompt_logprobs = Some(top);
        self
    }

    /// Adds to the logits of these token ids before anything else. Minus infinity bans a token, unless nothing else
    /// may come.
    pub fn logit_bias(mut self, biases: impl IntoIterator<Item = (u32, f32)>) -> Self {
        self.options.logit_bias = biases.into_iter().collect();
        self
    }

    /// Adds a [bias](Self::logit_bias) of minus infinity for one more token.
    pub fn ban_token(mut self, id: u32) -> Self {
        self.options.logit_bias.push((id, f32::NEG_INFINITY));
        self
    }

    /// Token healing: the first tokens must spell `bytes`, which the caller took off the end of the prompt so that
    /// the model may tokenize them together with what follows. They are left out of the reply's text, and a token
    /// that holds nothing more does not count against [`max_tokens`](Self::max_tokens).
    pub fn spell_first(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.options.spell_first = bytes.into();
        self
    }

    /// Allows only text that matches `grammar`, and an end token only where that text is complete.
    pub fn grammar(mut self, grammar: Grammar) -> Self {
        self.options.grammar = Some(grammar);
        self
    }

    /// Holds parts of the reply to grammars that its own text triggers. Within them, [`grammar`](Self::grammar) does
    /// not apply.
    pub fn lazy_grammar(mut self, grammar: Arc<dyn LazyGrammar>) -> Self {
        self.lazy_grammar = Some(grammar);
        self
    }

    /// A background request that caches `next`, a prompt that is expected after this request and its `reply`. It has
    /// this request's namespace and salt, and writes no more to disk than this one may.
    ///
    /// It is `None` if this request does not use the cache, was not made by [`prompt`](Self::prompt), or has computed
    /// `next` already.
    pub fn warm_up(&self, reply: &Reply, next: Prompt) -> Option<Self> {
        let Input::Prompt(prompt) = &self.input else { return None };
        let computed = shared_start(&[&prompt.tokens[..], &reply.tokens].concat(), &next.tokens);
        if self.caching.bypass || computed == next.tokens.len() {
            return None;
        }
        // Reasoning that names a password may be dropped, while an answer that only repeats it stays.
        let inherited_secret = reply.cache.secret.as_ref().map(|secret| secret.position.min(computed));
        let caching = Caching { inherited_secret, ..self.caching.clone() };
        Some(Self { caching, ..Self::prompt(next).max_tokens(0).background() })
    }

    /// Runs only while the engine has no other request, as a warm-up should.
    pub fn background(mut self) -> Self {
        self.hints.is_background = true;
        self
    }

    /// Offers text that the reply may repeat, beside the prompt, for speculation to draft from. The reply is the
    /// same. Each call adds a text, and tokens past a total of 131,072 are left out.
    pub fn draft_from(mut self, tokens: impl Into<Vec<u32>>) -> Self {
        let mut tokens = tokens.into();
        tokens.truncate(MAX_DRAFT_TOKENS - self.hints.draft_sources.iter().map(Vec::len).sum::<usize>());
        self.hints.draft_sources.push(tokens);
        self
    }

    /// Never chooses an end token, like llama.cpp's `ignore_eos`.
    pub fn ignore_end(mut self, ignore: bool) -> Self {
        self.options.ignore_end = ignore;
        self
    }

    /// With `false`, the request neither reads nor writes the cache. The reply is the same.
    pub fn use_cache(mut self, use_cache: bool) -> Self {
        self.caching.bypass = !use_cache;
        self
    }

    /// With `true`, the reply is computed even if an answer is stored, and replaces it. Blocks are still reused.
    pub fn refresh(mut self, refresh: bool) -> Self {
        self.caching.refresh = refresh;
        self
    }

    /// Uses this namespace in place of the [engine's](crate::EngineBuilder::namespace).
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.caching.namespace = Some(name.into());
        self
    }

    /// Shares blocks and answers only with requests of the same namespace and salt. Only a hash of it is stored.
    pub fn cache_salt(mut self, salt: impl Into<String>) -> Self {
        self.caching.salt = salt.into();
        self
    }

    /// Says which template the request came from. Its stored answer keeps that, and may go stale.
    pub fn provenance(mut self, provenance: Provenance) -> Self {
        self.caching.provenance = Some(provenance);
        self
    }

    /// Says that the prompt quotes `text` from the start of the file `path`, so that a miss there can name the file.
    /// Call it for each file in their order. It adds nothing to the prompt.
    pub fn quotes_file(mut self, path: impl Into<String>, text: impl Into<String>) -> Self {
        self.caching.files.push((path.into(), text.into()));
        self
    }
}
