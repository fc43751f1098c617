//! Whole replies to repeatable requests, kept in RAM, on disk and in the shared store.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;
use serde::{Deserialize, Serialize};
use skipfill_cache::Key;
use skipfill_text::{Detokenizer, Label};

use super::provenance::Origin;
use super::writer::{Job, Record};
use super::{Lookup, Ticket, Tier};
use crate::request::Options;
use crate::{CacheUse, Finish, Piece, Provenance, Sampling};

const MAX_BYTES: usize = 32 << 20;
/// Only a long list of log probabilities is larger.
const MAX_BYTES_EACH: usize = 1 << 20;
/// A prompt with fewer tokens, its template's aside, is too trivial to keep an answer to on disk.
const MIN_PROMPT_TOKENS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub pieces: Vec<Piece>,
    pub finish: Finish,
    /// What it would take to compute with nothing cached.
    pub cost: Duration,
    pub origin: Option<Origin>,
    /// Whether it passed the last check that was made of it.
    pub verified: bool,
}

impl Answer {
    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        self.pieces.iter().map(|piece| piece.token)
    }

    /// Whether these stop rules make the same reply of its tokens. A chat and a raw prompt with the same tokens have
    /// the same key, but not the same rules.
    fn obeys(&self, mut detokenizer: Detokenizer) -> bool {
        let is_same = |(piece, count): (&Piece, usize)| {
            detokenizer.stop().is_none() && detokenizer.push(piece.token, count == self.pieces.len()) == piece.text
        };
        let stop = matches!(self.finish, Finish::End | Finish::Stop(_)).then(|| self.finish.clone());
        self.pieces.iter().zip(1..).all(is_same) && detokenizer.stop().map(Finish::from) == stop
    }

    fn bytes(&self) -> usize {
        let top = |piece: &Piece| piece.logprobs.as_ref().map_or(0, |logprobs| size_of_val(&logprobs.top[..]));
        self.pieces.iter().map(|piece| size_of::<Piece>() + piece.text.len() + top(piece)).sum::<usize>()
            + self.origin.as_ref().map_or(0, Origin::bytes)
            + size_of::<(Self, Key)>()
    }
}

/// The answers in RAM. The least recently used goes first.
pub(crate) struct Answers(Mutex<Recent>);

struct Recent {
    /// Each with its size.
    answers: LruCache<Key, (Arc<Answer>, usize)>,
    bytes: usize,
}

impl Answers {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Recent { answers: LruCache::unbounded(), bytes: 0 }))
    }

    pub(super) fn fill(&self) -> Tier {
        Tier { name: "answer", used_bytes: self.recent().bytes as u64, capacity_bytes: MAX_BYTES as u64 }
    }

    fn get(&self, key: Key) -> Option<Arc<Answer>> {
        self.recent().answers.get(&key).map(|(answer, _)| answer.clone())
    }

    fn put(&self, key: Key, answer: Arc<Answer>) {
        let (bytes, mut recent) = (answer.bytes(), self.recent());
        let replaced = recent.answers.put(key, (answer, bytes)).map_or(0, |(_, bytes)| bytes);
        recent.bytes = recent.bytes + bytes - replaced;
        while recent.bytes > MAX_BYTES
            && let Some((_, (_, freed))) = recent.answers.pop_lru()
        {
            recent.bytes -= freed;
        }
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ticket {
    /// The stored answer to this request, if there is one and it is wanted. It may read one small file, and ask the
    /// shared store once.
    pub fn find_answer(self: &Arc<Self>) -> Option<(Arc<Answer>, CacheUse)> {
        let (key, started) = (self.answer_key().filter(|_| !self.refresh)?, Instant::now());
        let disk = self.tiers.disk.as_ref().filter(|_| self.may_write_answer());
        let shared = self.tiers.shared.as_ref().filter(|_| self.may_write_answer());
        let is_fresh = |answer: &Arc<Answer>| {
            !self.provenance.as_ref().zip(answer.origin.as_ref()).is_some_and(|(new, old)| new.finds_stale(old))
                && answer.obeys(self.detokenizer())
        };
        let local = self.tiers.answers.get(key).or_else(|| disk?.store.read_answer(&self.root, key).map(Arc::new));
        let local = local.filter(is_fresh);
        let answer_is_shared = local.is_none();
        let answer = local.or_else(|| shared?.read_answer(self, key).map(Arc::new).filter(is_fresh));
        _ = self.answer_lookup.set(started.elapsed());
        let answer = answer?;

        self.tiers.answers.put(key, answer.clone());
        if answer_is_shared {
            self.tiers.hand_over(Job::Answer(self.clone(), key, answer.clone()));
        } else if self.may_write_answer() {
            self.tiers.hand_over(Job::AnswerUsed(self.clone(), key));
            shared.inspect(|shared| shared.offer_answer(self, key, &answer, false));
        }
        let prompt = self.prompt.tokens.len();
        let cache = CacheUse { prompt, reused: prompt, answer: prompt, answer_is_shared, ..CacheUse::default() };
        let lookup = Lookup { time: self.arrived.elapsed(), ..Lookup::default() };
        self.tiers.hand_over(Job::Record(self.clone(), Record { cache: cache.clone(), lookup }));
        Some((answer, cache))
    }

    /// The reply that this request has just computed, if the request would get the same one again.
    pub fn answer(&self, pieces: &[Piece], finish: &Finish, cost: Duration) -> Option<Answer> {
        self.answer_key().filter(|_| !matches!(finish, Finish::TimedOut | Finish::Interrupted))?;
        let origin = self.provenance.as_ref().map(Provenance::origin);
        Some(Answer { pieces: pieces.to_vec(), finish: finish.clone(), cost, origin, verified: false })
    }

    /// Stores this request's answer, in place of any that it has.
    pub fn keep_answer(self: &Arc<Self>, answer: Answer) {
        let answer = Arc::new(answer);
        if let Some(key) = self.answer_key().filter(|_| answer.bytes() <= MAX_BYTES_EACH) {
            self.tiers.answers.put(key, answer.clone());
            if self.may_write_answer() {
                self.tiers.shared.as_ref().inspect(|shared| shared.offer_answer(self, key, &answer, true));
                self.tiers.hand_over(Job::Answer(self.clone(), key, answer));
            }
        }
    }

    /// `None` unless the request is repeatable. One for no tokens is meant to fill the cache, so it must run.
    fn answer_key(&self) -> Option<Key> {
        let Options { sampling, max_tokens, prompt_logprobs, .. } = self.options;
        let is_greedy = sampling.temperature == 0.0;
        let must_run = max_tokens == 0 || prompt_logprobs.is_some();
        if !self.tiers.settings.answers || !self.use_cache || must_run || !is_greedy && sampling.seed.is_none() {
            return None;
        }
        let sampling = Sampling { seed: sampling.seed.filter(|_| !is_greedy), ..sampling };
        // The debug form is exact, and leaves out no option that is added later.
        let options = format!("{} {:?}", env!("CARGO_PKG_VERSION"), Options { sampling, ..self.options.clone() });
        let mut hasher = blake3::Hasher::new_derive_key("skipfill answer 1");
        hasher.update(self.root.key.child(&self.prompt.tokens).as_bytes()).update(&self.prompts.fingerprint);
        if let Some(Provenance { template, template_hash, .. }) = &self.provenance {
            hasher.update(format!("{template:?} {template_hash:?}").as_bytes());
        }
        Some(Key::from_bytes(hasher.update(options.as_bytes()).finalize().into()))
    }

    /// The writer still has to scan it.
    fn may_write_answer(&self) -> bool {
        let template = self.prompt.spans.iter().filter(|span| span.label == Label::Template);
        let template: usize = template.map(|span| span.tokens.len()).sum();
        self.volatile.is_none() && self.prompt.tokens.len() >= template + MIN_PROMPT_TOKENS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_answer_makes_room() {
        let piece = Piece { token: 0, text: "x".repeat(MAX_BYTES / 4), logprobs: None };
        let (finish, cost) = (Finish::Length, Duration::ZERO);
        let answer = Arc::new(Answer { pieces: vec![piece], finish, cost, origin: None, verified: false });
        let (answers, key) = (Answers::new(), |number| Key::from_bytes([number; 32]));
        [1, 1, 2, 3].into_iter().for_each(|number| answers.put(key(number), answer.clone()));
        answers.get(key(1));
        answers.put(key(4), answer.clone());
        assert_eq!([1, 2, 3, 4].map(|number| answers.get(key(number)).is_some()), [true, false, true, true]);
        assert_eq!(answers.fill().used_bytes, 3 * answer.bytes() as u64);
    }
}
