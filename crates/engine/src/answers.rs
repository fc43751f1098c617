//! Whole replies to repeatable requests, kept in RAM, on disk and in the shared store.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;
use serde::{Deserialize, Serialize};
use skipfill_cache::Key;
use skipfill_cache::lower::{LowerTiers, TierRequest};
use skipfill_text::{Detokenizer, Label};

use crate::miss::Lookup;
use crate::output::{Options, Sampling};
use crate::provenance::{Origin, Provenance};
use crate::reply::{CacheUse, Finish, Piece};
use crate::request_state::RequestState;
use crate::stats::Tier;

const MAX_BYTES: usize = 32 << 20;
/// Only a long list of log probabilities is larger.
const MAX_BYTES_EACH: usize = 1 << 20;
/// A prompt with fewer tokens, its template's aside, is too trivial to keep an answer to on disk.
const MIN_PROMPT_TOKENS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub pieces: Vec<Piece>,
    pub finish: Finish,
    pub origin: Option<Origin>,
    /// Whether it passed the last check that was made of it.
    pub verified: bool,
}

impl Answer {
    /// The reply that a request has just computed, unless it was cut short.
    pub fn new(request: &RequestState, pieces: &[Piece], finish: &Finish) -> Option<Self> {
        let origin = request.caching.provenance.as_ref().map(Provenance::origin);
        let is_whole = !matches!(finish, Finish::TimedOut | Finish::Interrupted);
        is_whole.then(|| Self { pieces: pieces.to_vec(), finish: finish.clone(), origin, verified: false })
    }

    fn serves(&self, request: &RequestState) -> bool {
        let provenance = request.caching.provenance.as_ref().zip(self.origin.as_ref());
        !provenance.is_some_and(|(new, old)| new.finds_stale(old))
            && self.obeys(request.options.detokenizer(&request.prompt, &request.config.prompts))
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

pub(crate) struct AnswerCache {
    recent: Arc<RecentAnswers>,
    lower: Arc<LowerTiers>,
}

/// The answers in RAM, for all of a runtime's models.
pub(crate) struct RecentAnswers(Mutex<Recent>);

impl Default for RecentAnswers {
    fn default() -> Self {
        Self(Mutex::new(Recent { answers: LruCache::unbounded(), bytes: 0 }))
    }
}

/// Each has its size. The least recently used goes first.
struct Recent {
    answers: LruCache<Key, (Arc<Answer>, usize)>,
    bytes: usize,
}

impl AnswerCache {
    pub fn new(recent: Arc<RecentAnswers>, lower: Arc<LowerTiers>) -> Self {
        Self { recent, lower }
    }

    pub fn tier(&self) -> Tier {
        Tier { name: "answer", used_bytes: self.recent().bytes as u64, capacity_bytes: MAX_BYTES as u64 }
    }

    /// The stored answer to a request, if there is one and it is wanted. It may read one small file, and ask the
    /// shared store once.
    pub fn find(&self, request: &Arc<RequestState>) -> Option<(Arc<Answer>, CacheUse)> {
        let key = answer_key(request).filter(|_| !request.caching.refresh)?;
        let in_ram = self.recent().answers.get(&key).map(|(answer, _)| answer.clone());
        let (answer, is_local) = match in_ram.filter(|answer| answer.serves(request)) {
            Some(answer) => (answer, true),
            None if !may_leave_ram(request) => return None,
            None => {
                let (answer, is_local) =
                    self.lower.read_answer(&**request, key, |answer: &Answer| answer.serves(request))?;
                (Arc::new(answer), is_local)
            }
        };
        self.store(request, key, answer.clone(), |tier_is_local| tier_is_local && !is_local);
        let prompt = request.prompt.tokens.len();
        let cache =
            CacheUse { prompt, reused: prompt, answer: prompt, answer_is_shared: !is_local, ..CacheUse::default() };
        Lookup { time: request.arrived.elapsed(), ..Lookup::default() }.record(
            request.clone(),
            cache.clone(),
            &self.lower,
        );
        Some((answer, cache))
    }

    /// Stores a request's answer in place of any that it has, if the request would get the same one again.
    pub fn keep(&self, request: &Arc<RequestState>, answer: Answer) {
        if let Some(key) = answer_key(request).filter(|_| answer.bytes() <= MAX_BYTES_EACH) {
            self.store(request, key, Arc::new(answer), |_| true);
        }
    }

    fn store(&self, request: &Arc<RequestState>, key: Key, answer: Arc<Answer>, is_new_to_tier: impl Fn(bool) -> bool) {
        self.recent().put(key, answer.clone());
        if may_leave_ram(request) {
            let owner = request.clone();
            let json_unless_secret = move || {
                let reply = answer.pieces.iter().map(|piece| piece.token);
                let tokens: Vec<u32> = owner.prompt.tokens.iter().copied().chain(reply).collect();
                serde_json::value::to_raw_value(&*answer)
                    .ok()
                    .filter(|_| owner.persistable_length(&tokens, true) == tokens.len())
            };
            self.lower.write_answer(&request.root, key, Arc::new(json_unless_secret), is_new_to_tier);
        }
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Recent {
    fn put(&mut self, key: Key, answer: Arc<Answer>) {
        let bytes = answer.bytes();
        let replaced = self.answers.put(key, (answer, bytes)).map_or(0, |(_, bytes)| bytes);
        self.bytes = self.bytes + bytes - replaced;
        while self.bytes > MAX_BYTES
            && let Some((_, (_, freed))) = self.answers.pop_lru()
        {
            self.bytes -= freed;
        }
    }
}

/// `None` unless the request is repeatable. One for no tokens is meant to fill the cache, so it must run.
fn answer_key(request: &RequestState) -> Option<Key> {
    let Options { sampling, max_tokens, prompt_logprobs, .. } = request.options;
    let is_greedy = sampling.temperature == 0.0;
    if max_tokens == 0 || prompt_logprobs.is_some() || !is_greedy && sampling.seed.is_none() {
        return None;
    }
    let sampling = Sampling { seed: sampling.seed.filter(|_| !is_greedy), ..sampling };
    // The debug form is exact, and leaves out no option that is added later.
    let options = format!("{} {:?}", env!("CARGO_PKG_VERSION"), Options { sampling, ..request.options.clone() });
    let mut hasher = blake3::Hasher::new_derive_key("skipfill answer 1");
    hasher.update(request.root_key()?.child(&request.prompt.tokens).as_bytes());
    hasher.update(&request.config.prompts.fingerprint);
    if let Some(Provenance { template, template_hash, .. }) = &request.caching.provenance {
        hasher.update(format!("{template:?} {template_hash:?}").as_bytes());
    }
    if let Some(grammar) = &request.lazy_grammar {
        hasher.update(format!("{grammar:?}").as_bytes());
    }
    Some(Key::from_bytes(hasher.update(options.as_bytes()).finalize().into()))
}

/// Whether a request's answer is worth a lower tier. It has yet to be scanned for secrets.
fn may_leave_ram(request: &RequestState) -> bool {
    let template = request.prompt.spans.iter().filter(|span| span.label == Label::Template);
    let template: usize = template.map(|span| span.tokens.len()).sum();
    request.volatile_start().is_none() && request.prompt.tokens.len() >= template + MIN_PROMPT_TOKENS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_answer_makes_room() {
        let piece = Piece { token: 0, text: "x".repeat(MAX_BYTES / 4), logprobs: None };
        let answer = Arc::new(Answer { pieces: vec![piece], finish: Finish::Length, origin: None, verified: false });
        let (mut recent, key) =
            (Recent { answers: LruCache::unbounded(), bytes: 0 }, |number| Key::from_bytes([number; 32]));
        [1, 1, 2, 3].into_iter().for_each(|number| recent.put(key(number), answer.clone()));
        recent.answers.get(&key(1));
        recent.put(key(4), answer.clone());
        assert_eq!([1, 2, 3, 4].map(|number| recent.answers.contains(&key(number))), [true, false, true, true]);
        assert_eq!(recent.bytes, 3 * answer.bytes());
    }

    /// A change here turns every stored answer into a miss.
    #[test]
    fn options_enter_the_key_as_they_did_in_the_first_release() {
        let expected = "Options { max_tokens: 0, sampling: Sampling { temperature: 0.8, top_k: 40, top_p: 0.95, \
            min_p: 0.05, repeat_penalty: 1.0, presence_penalty: 0.0, frequency_penalty: 0.0, penalty_window: 64, \
            infill: false, seed: None }, choice: 0, stop: [], logprobs: None, prompt_logprobs: None, \
            ignore_end: false, logit_bias: [], spell_first: [], grammar: None }";
        assert_eq!(format!("{:?}", Options::default()), expected);
    }
}
