//! What all threads know of one request, and how much of it may reach the disk.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use skipfill_cache::Key;
use skipfill_cache::disk::Root;
use skipfill_text::{Detokenizer, Prompt, SecretMatch, StopRules, Tokenizer};

use super::{Answer, Tiers, check_namespace};
use crate::prompts::Prompts;
use crate::request::{Hints, Options};
use crate::{Error, Provenance, Request};

pub(crate) struct Ticket {
    pub prompt: Prompt,
    pub options: Options,
    pub hints: Hints,
    pub use_cache: bool,
    /// Set by a caller that has seen enough.
    pub is_stopped: AtomicBool,
    pub arrived: Instant,
    pub deadline: Option<Instant>,
    pub prompts: Arc<Prompts>,
    pub(super) tiers: Arc<Tiers>,
    pub(super) root: Root,
    pub(super) refresh: bool,
    pub(super) provenance: Option<Provenance>,
    /// The position of the first volatile token.
    pub(super) volatile: Option<usize>,
    /// Set once the disk has refused one of its blocks, since all later ones hang from that.
    pub(super) is_refused: AtomicBool,
    /// How long it took to learn that no answer is stored.
    pub(super) answer_lookup: OnceLock<Duration>,
    prompt_secret: OnceLock<Option<SecretMatch>>,
}

impl Ticket {
    /// Checks and tokenizes a request.
    pub fn new(request: Request, prompts: Arc<Prompts>, tiers: Arc<Tiers>) -> Result<Arc<Self>, Error> {
        let arrived = Instant::now();
        let Request { input, options, caching, hints } = request;
        caching.namespace.as_deref().map_or(Ok(()), check_namespace).map_err(Error::InvalidRequest)?;
        let mut prompt = prompts.prepare(input)?;
        options.check(prompt.tokens.len(), prompts.context, prompts.vocabulary)?;
        for (path, text) in &caching.files {
            prompt.label_file(&prompts.text.tokenizer, path, text)?;
        }
        Ok(Arc::new(Self {
            volatile: first_volatile(&prompt, &prompts.text.tokenizer),
            root: tiers.root(caching.namespace, &caching.salt),
            deadline: tiers.settings.timeout.and_then(|timeout| arrived.checked_add(timeout)),
            use_cache: !caching.bypass,
            refresh: caching.refresh,
            provenance: caching.provenance,
            is_stopped: AtomicBool::new(false),
            is_refused: AtomicBool::new(false),
            answer_lookup: OnceLock::new(),
            prompt_secret: OnceLock::new(),
            prompt,
            options,
            hints,
            arrived,
            prompts,
            tiers,
        }))
    }

    /// What turns its reply into text, and ends it.
    pub fn detokenizer(&self) -> Detokenizer {
        let rules = StopRules {
            kind: self.prompt.kind,
            end_tokens: &self.prompts.text.end_tokens,
            ignore_end: self.options.ignore_end,
            strings: &self.options.stop,
            healed_bytes: self.options.spell_first.len(),
        };
        Detokenizer::new(self.prompts.text.tokenizer.clone(), rules)
    }

    /// What its first block hangs from, unless it bypasses the cache.
    pub fn root_key(&self) -> Option<Key> {
        self.use_cache.then_some(self.root.key)
    }

    /// Names the namespace and the salt.
    pub fn audience(&self) -> Key {
        self.root.audience
    }

    pub fn is_on_card(&self) -> bool {
        self.tiers.settings.places.is_some()
    }

    pub fn has_shared_tier(&self) -> bool {
        self.tiers.shared.is_some()
    }

    pub(super) fn answer_lookup(&self) -> Duration {
        self.answer_lookup.get().copied().unwrap_or_default()
    }

    /// How many of the prompt's first `length` tokens come before any volatile one.
    pub(super) fn before_volatile(&self, length: usize) -> usize {
        length.min(self.volatile.unwrap_or(length))
    }

    /// How many of `tokens`, the prompt and any reply so far, may reach the disk. It scans them.
    ///
    /// Until the request has ended, the rest of a line could still make a secret of its start.
    pub fn durable(&self, tokens: &[u32], has_ended: bool) -> usize {
        let secret = match tokens.get(self.prompt.tokens.len()..) {
            None | Some([]) => self.prompt_secret(),
            Some(reply) => self.scan(reply).map(|secret| secret.position),
        };
        let clean = self.before_volatile(secret.unwrap_or(tokens.len()));
        if has_ended {
            return clean;
        }
        let tokenizer = &self.prompts.text.tokenizer;
        let last_break = tokens.iter().rposition(|&id| tokenizer.token_bytes(id).contains(&b'\n'));
        // A token may hold the start of the next line too.
        let lines = last_break.map_or(0, |at| at + usize::from(tokenizer.token_bytes(tokens[at]).ends_with(b"\n")));
        clean.min(lines)
    }

    /// Whether all of the prompt and of `answer` may leave RAM. It scans them.
    pub(super) fn is_durable(&self, answer: &Answer) -> bool {
        let tokens: Vec<u32> = self.prompt.tokens.iter().copied().chain(answer.tokens()).collect();
        self.durable(&tokens, true) == tokens.len()
    }

    /// The position of the prompt's first secret.
    pub(super) fn prompt_secret(&self) -> Option<usize> {
        self.prompt_secret.get_or_init(|| self.scan(&[])).as_ref().map(|secret| secret.position)
    }

    /// The secret that keeps the rest of the prompt or of `reply` from the lower tiers. It scans them.
    pub fn secret(&self, reply: &[u32]) -> Option<SecretMatch> {
        if !self.use_cache || !self.tiers.has_lower_tier() {
            return None;
        }
        let in_prompt = self.prompt_secret.get_or_init(|| self.scan(&[])).clone();
        match self.volatile {
            Some(volatile) => in_prompt.filter(|secret| secret.position < volatile),
            None if in_prompt.is_some() || reply.is_empty() => in_prompt,
            None => self.scan(reply),
        }
    }

    fn scan(&self, reply: &[u32]) -> Option<SecretMatch> {
        self.tiers.settings.secrets.find_in_prompt(&self.prompts.text.tokenizer, &self.prompt, reply)
    }
}

fn first_volatile(prompt: &Prompt, tokenizer: &Tokenizer) -> Option<usize> {
    let labelled = prompt.spans.iter().filter(|span| span.volatile).map(|span| span.tokens.start);
    let marker = tokenizer.marker("<|fim_prefix|>").and_then(|id| prompt.tokens.iter().position(|&token| token == id));
    labelled.chain(marker).min()
}
