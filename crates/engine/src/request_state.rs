//! What all threads know of one request, and how much of it may leave RAM.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use skipfill_cache::Key;
use skipfill_cache::disk::{Root, check_namespace};
use skipfill_cache::lower::TierRequest;
use skipfill_text::{Boundary, Label, Prompt, PromptKind, Role, SecretMatch, Tokenizer};

use crate::error::Error;
use crate::output::{LazyGrammar, Options};
use crate::prompts::Prompts;
use crate::request::{Caching, Hints, Request};
use crate::secret_scan::SecretScan;

/// What all of one engine's requests have in common.
pub(crate) struct RequestConfig {
    pub prompts: Arc<Prompts>,
    /// What the commands that list the cache call the model.
    pub model_name: String,
    /// The cache's root key before any namespace or salt.
    pub model_root: Key,
    pub block_size: usize,
    pub namespace: String,
    pub timeout: Option<Duration>,
    /// `None` where there is no tier below RAM to keep secrets from.
    pub secrets: Option<SecretScan>,
}

pub(crate) struct RequestState {
    pub config: Arc<RequestConfig>,
    pub prompt: Prompt,
    pub options: Options,
    pub lazy_grammar: Option<Arc<dyn LazyGrammar>>,
    pub caching: Caching,
    pub hints: Hints,
    pub root: Root,
    pub arrived: Instant,
    pub deadline: Option<Instant>,
    /// Set when the caller has gone or has seen enough.
    pub is_stopped: AtomicBool,
    volatile_start: Option<usize>,
    turn_ends: Vec<usize>,
    prompt_secret: OnceLock<Option<SecretMatch>>,
}

impl RequestState {
    /// Checks and tokenizes a request.
    pub fn new(request: Request, config: Arc<RequestConfig>, arrived: Instant) -> Result<Arc<Self>, Error> {
        let (Request { input, options, lazy_grammar, mut caching, hints }, prompts) = (request, &config.prompts);
        let namespace = caching.namespace.take().unwrap_or_else(|| config.namespace.clone());
        check_namespace(&namespace).map_err(Error::InvalidRequest)?;
        let mut prompt = prompts.prepare(input)?;
        options.check(prompt.tokens.len(), prompts.context, prompts.vocabulary)?;
        for (path, text) in caching.files.drain(..) {
            prompt.label_file(&prompts.text.tokenizer, &path, &text)?;
        }
        let audience = Key::audience(&namespace, &caching.salt);
        let (key, model) = (config.model_root.within(audience), config.model_name.clone());
        Ok(Arc::new(Self {
            root: Root { key, audience, namespace, model, block_size: config.block_size },
            deadline: config.timeout.and_then(|timeout| arrived.checked_add(timeout)),
            volatile_start: prompt.volatile_start(&prompts.text.tokenizer),
            turn_ends: prompt.turn_ends(&prompts.text.tokenizer),
            is_stopped: AtomicBool::new(false),
            prompt_secret: OnceLock::new(),
            config,
            prompt,
            options,
            lazy_grammar,
            caching,
            hints,
            arrived,
        }))
    }

    /// What its first block hangs from, unless it bypasses the cache.
    pub fn root_key(&self) -> Option<Key> {
        (!self.caching.bypass).then_some(self.root.key)
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.config.prompts.text.tokenizer
    }

    /// The position of the prompt's first secret. The first call scans for it.
    pub fn prompt_secret(&self) -> Option<usize> {
        self.scan(&[]).map(|secret| secret.position)
    }

    /// The secret that keeps the rest of the prompt or of `reply` from the lower tiers. It scans them.
    pub fn secret(&self, reused: usize, reply: &[u32]) -> Option<SecretMatch> {
        match self.volatile_start {
            _ if self.caching.bypass => None,
            // A keystroke is spared the scan. The request that computed its context has reported any secret in it.
            Some(volatile) if reused >= volatile => None,
            Some(volatile) => self.scan(&[]).filter(|secret| secret.position < volatile),
            None => self.scan(&[]).or_else(|| self.scan(reply)),
        }
    }

    /// Whether it may be a turn of a conversation, rather than a keystroke or a template's input.
    fn may_go_on(&self) -> bool {
        self.volatile_start.is_none() && self.caching.provenance.is_none()
    }

    fn scan(&self, reply: &[u32]) -> Option<SecretMatch> {
        let scan = || self.config.secrets.as_ref()?.find(self.root.key, self.tokenizer(), &self.prompt, reply);
        if reply.is_empty() { self.prompt_secret.get_or_init(scan).clone() } else { scan() }
    }
}

impl TierRequest for RequestState {
    fn root(&self) -> &Root {
        &self.root
    }

    fn prompt(&self) -> &[u32] {
        &self.prompt.tokens
    }

    fn volatile_start(&self) -> Option<usize> {
        self.volatile_start
    }

    /// Until the request has ended, the rest of a line could still make a secret of its start.
    fn persistable_length(&self, tokens: &[u32], has_ended: bool) -> usize {
        let secret = self.scan(tokens.get(self.prompt.tokens.len()..).unwrap_or_default());
        let secrets = secret.map(|secret| secret.position).into_iter().chain(self.caching.inherited_secret);
        let clean = self.before_volatile(secrets.fold(tokens.len(), usize::min));
        if has_ended {
            return clean;
        }
        let bytes = |at: usize| self.tokenizer().token_bytes(tokens[at]);
        let last_break = (0..tokens.len()).rfind(|&at| bytes(at).contains(&b'\n'));
        // A token may hold the start of the next line too.
        clean.min(last_break.map_or(0, |at| at + usize::from(bytes(at).ends_with(b"\n"))))
    }

    fn max_tokens(&self) -> usize {
        self.options.max_tokens
    }

    fn shared_ends(&self) -> Vec<usize> {
        let of_chat = self.prompt.boundaries().iter().filter(|(_, kind)| *kind != Boundary::MessageEnd);
        // The next question may be about the same files. A template's files change from request to request.
        let files = self.prompt.spans.iter().rfind(|span| matches!(span.label, Label::File { .. }));
        let files = files.filter(|_| self.may_go_on()).map(|span| span.tokens.end);
        of_chat.map(|&(at, _)| at).chain(files.filter(|&end| end < self.prompt.tokens.len())).collect()
    }

    fn turn_ends(&self) -> &[usize] {
        if self.may_go_on() { &self.turn_ends } else { &[] }
    }

    fn opens_conversation(&self) -> bool {
        let is_later_turn = |label: &Label| matches!(label, Label::Message { role: Role::Assistant | Role::Tool, .. });
        self.may_go_on()
            && matches!(self.prompt.kind, PromptKind::Chat(_))
            && !self.prompt.spans.iter().any(|span| is_later_turn(&span.label))
    }

    fn message_ends(&self) -> Vec<usize> {
        self.prompt.message_ends()
    }
}
