//! Why reuse ended where it did, for the reply and for the stored metrics. The runner only notes down what each tier
//! said: the reason is worked out on other threads.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use skipfill_cache::disk::{End, Metric};
use skipfill_cache::lower::{Fetched, LowerTiers};
use skipfill_cache::{Ending, widest_gap};
use skipfill_text::{Label, Place, Role};

use crate::reply::{CacheUse, Miss};
use crate::request_state::RequestState;

/// What each tier said of a prompt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lookup {
    /// How far the blocks matched, and why memory held no more.
    pub memory: Option<(usize, Ending)>,
    /// Tokens that came back to a GPU from RAM.
    pub restored_tokens: usize,
    /// Tokens whose blocks matched, and that a hybrid computed again for lack of a snapshot.
    pub without_snapshot: usize,
    pub fetched: Fetched,
    /// What it all took.
    pub time: Duration,
}

impl Lookup {
    /// `None` if all was reused that can be.
    pub fn explain(&self, request: &RequestState, cache: &CacheUse) -> Option<Miss> {
        if request.caching.bypass || request.options.prompt_logprobs.is_some() {
            return Some(Miss::Bypassed);
        }
        if cache.reused > 0 && cache.reused + usize::from(request.options.max_tokens > 0) >= cache.prompt {
            return None;
        }
        let miss = self.explain_blocks(request, cache).unwrap_or(Miss::Appended);
        // Before a change, a hybrid is expected to compute a little more than what follows it.
        let after_match = cache.prompt - self.memory.map_or(0, |(matched, _)| matched);
        let expected = match miss {
            _ if after_match <= 1 => 0,
            Miss::Appended => 1,
            _ => widest_gap(after_match),
        };
        let has_other_cause = matches!(miss, Miss::Damaged | Miss::Secret);
        Some(if self.without_snapshot > expected && !has_other_cause { Miss::NoSnapshot } else { miss })
    }

    fn explain_blocks(&self, request: &RequestState, cache: &CacheUse) -> Option<Miss> {
        let (position, memory) = self.memory.unwrap_or((cache.reused, Ending::Exhausted));
        // A tier that fell short of memory has nothing to add.
        let [disk, shared] =
            [self.fetched.disk, self.fetched.shared].map(|hit| hit.reach.filter(|reach| reach.position >= position));
        let has_secret_before = |end| request.prompt_secret().is_some_and(|secret| secret < end);
        let changed_or_new = || changed_or_new(request, position, cache);
        match shared {
            Some(reach) if reach.end == End::Damaged => return Some(Miss::Damaged),
            Some(_) if self.fetched.shared.tokens > 0 => {
                return Some(if has_secret_before(position + request.root.block_size) {
                    Miss::Secret
                } else {
                    Miss::Unshared
                });
            }
            _ => {}
        }
        Some(match (memory, disk.map(|reach| (reach.end, reach.is_in_reply))) {
            (_, Some((End::Damaged, _))) => Miss::Damaged,
            (_, Some((End::Expired, _))) => Miss::Expired,
            (Ending::Evicted, _) | (_, Some((End::Evicted, _))) => Miss::Evicted,
            (_, Some((End::OtherModel, _))) => Miss::OtherModel,
            (Ending::OtherPrompt, _) if position > 0 => changed_or_new()?,
            (_, Some(_)) if has_secret_before(position + 1) => Miss::Secret,
            _ if position == 0 => cold_or_new(cache),
            (_, Some((End::Diverged, false))) if memory != Ending::OtherReply => changed_or_new()?,
            // To leave a reply aside is no change, unless the prompt sets out to repeat it.
            (Ending::OtherReply, _) | (_, Some((End::Diverged, _))) => {
                match request.prompt.place_of_change(request.tokenizer(), position)? {
                    place @ Place { label: Label::Message { role: Role::Assistant, .. }, .. } => Miss::Changed(place),
                    _ => Miss::Appended,
                }
            }
            _ => Miss::Appended,
        })
    }

    /// Has a request's metrics stored.
    pub fn record(self, request: Arc<RequestState>, cache: CacheUse, lower: &LowerTiers) {
        let (answer, shared) = cache.local_answer_and_shared();
        lower.record(request.root.namespace.clone(), move || Metric {
            time: SystemTime::now(),
            model: request.root.model.clone(),
            template: request.caching.provenance.as_ref().map(|provenance| provenance.template.clone()),
            reason: self.explain(&request, &cache).as_ref().map_or("hit", Miss::name).to_owned(),
            prompt: cache.prompt as u64,
            gpu: cache.gpu as u64,
            ram: cache.ram as u64,
            disk: cache.disk as u64,
            shared: shared as u64,
            answer: answer as u64,
            without_snapshot: cache.without_snapshot as u64,
            lookup: self.time,
        });
    }
}

fn cold_or_new(cache: &CacheUse) -> Miss {
    if cache.reused == 0 { Miss::Cold } else { Miss::New }
}

fn changed_or_new(request: &RequestState, position: usize, cache: &CacheUse) -> Option<Miss> {
    let place = request.prompt.place_of_change(request.tokenizer(), position)?;
    Some(if request.prompt.is_chance_match(position, &place) { cold_or_new(cache) } else { Miss::Changed(place) })
}
