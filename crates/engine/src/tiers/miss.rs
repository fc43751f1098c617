//! Why reuse ended where it did.

use std::fmt;
use std::time::Duration;

use skipfill_cache::Ending;
use skipfill_cache::disk::End;
use skipfill_text::{Label, Place, Prompt, Role};

use super::Ticket;
use crate::CacheUse;

/// Unrelated prompts share fewer tokens than this by chance, as in "What is the" or "You are a".
const TELLING_TOKENS: usize = 8;

/// Why a request had to compute a part of its prompt. It rests on the request's own namespace and salt alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Miss {
    /// No cached prompt starts as this one does, but for a template's opening and a few words.
    Cold,
    /// The prompt goes on where an earlier one, or its reply, ended.
    Appended,
    /// An earlier prompt had other text from this place on.
    Changed(Place),
    /// The next tokens were cached, and had to make room or were cleaned away.
    Evicted,
    /// The next tokens were on disk, and went unused for too long.
    Expired,
    /// The prompt is on disk for other weights, formats, kernels or block size.
    OtherModel,
    /// The next tokens hold a secret or follow one, so they were never written to disk.
    Secret,
    /// The next block on disk failed its checksum, or the shared store's failed its authentication.
    Damaged,
    /// The shared store served the tokens up to here and no more. It holds whole blocks, and cannot say why.
    Unshared,
    /// The request asked not to use the cache, or for the logits of its prompt, which are not cached.
    Bypassed,
}

impl Miss {
    /// One word for the kind, which holds nothing of the prompt.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Cold => "cold",
            Self::Appended => "appended",
            Self::Changed(_) => "changed",
            Self::Evicted => "evicted",
            Self::Expired => "expired",
            Self::OtherModel => "other_model",
            Self::Secret => "secret",
            Self::Damaged => "damaged",
            Self::Unshared => "unshared",
            Self::Bypassed => "bypassed",
        }
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(place) => write!(formatter, "changed at {place}"),
            Self::OtherModel => formatter.write_str("cached for another model or numerics"),
            Self::Secret => formatter.write_str("a secret keeps the rest off the disk"),
            Self::Unshared => formatter.write_str("the rest is not shared"),
            _ => formatter.write_str(self.name()),
        }
    }
}

/// What each tier said of a prompt. The scheduler only notes it down: [`Ticket::explain`] runs on other threads.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lookup {
    /// The position at which computing began, and why RAM held no more.
    pub ram: Option<(usize, Ending)>,
    /// Tokens that came back to a card from RAM.
    pub restored_tokens: usize,
    pub(super) disk: Option<DiskEnd>,
    pub disk_tokens: usize,
    pub(super) shared: Option<SharedEnd>,
    pub shared_tokens: usize,
    pub time: Duration,
    /// What a token of prefill costs, as measured here or by whoever wrote the blocks.
    pub token_seconds: Option<f32>,
    /// The same for the reused tokens alone, as measured here. They lie less deep, and so cost less.
    pub reused_token_seconds: Option<f32>,
}

/// Where the disk's match ended, and why.
#[derive(Clone, Debug)]
pub(super) struct DiskEnd {
    pub position: usize,
    pub end: End,
    /// Whether any stored tokens that follow were generated.
    pub is_in_reply: bool,
}

/// Where the shared store's blocks ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct SharedEnd {
    pub position: usize,
    pub is_damaged: bool,
}

impl Lookup {
    /// How long the prefill of so many reused tokens would take.
    pub fn cost_of(&self, tokens: usize) -> Duration {
        let seconds = self.reused_token_seconds.or(self.token_seconds).unwrap_or(0.0);
        Duration::try_from_secs_f32(tokens as f32 * seconds).unwrap_or_default()
    }
}

impl Ticket {
    /// `None` if all was reused that can be.
    pub fn explain(&self, cache: &CacheUse, lookup: &Lookup) -> Option<Miss> {
        if !self.use_cache || self.options.prompt_logprobs.is_some() {
            return Some(Miss::Bypassed);
        }
        if cache.reused > 0 && cache.reused + usize::from(self.options.max_tokens > 0) >= cache.prompt {
            return None;
        }
        let (position, ram) = lookup.ram.unwrap_or((cache.reused, Ending::Exhausted));
        // A disk that fell short of RAM has nothing to add.
        let disk = lookup.disk.as_ref().filter(|disk| disk.position >= position);
        let has_secret = || disk.is_some() && self.prompt_secret().is_some_and(|secret| secret <= position);
        if let Some(shared) = lookup.shared.filter(|shared| shared.position >= position) {
            if shared.is_damaged {
                return Some(Miss::Damaged);
            } else if lookup.shared_tokens > 0 {
                let has_secret = self.prompt_secret().is_some_and(|secret| secret < position + self.root.block_size);
                return Some(if has_secret { Miss::Secret } else { Miss::Unshared });
            }
        }
        Some(match (ram, disk.map(|disk| (disk.end, disk.is_in_reply))) {
            (_, Some((End::Damaged, _))) => Miss::Damaged,
            (_, Some((End::Expired, _))) => Miss::Expired,
            (Ending::Evicted, _) | (_, Some((End::Evicted, _))) => Miss::Evicted,
            (_, Some((End::OtherModel, _))) => Miss::OtherModel,
            (Ending::OtherPrompt, _) if position > 0 => self.changed_or_cold(position)?,
            _ if has_secret() => Miss::Secret,
            _ if position == 0 => Miss::Cold,
            (_, Some((End::Diverged, false))) if ram != Ending::OtherReply => self.changed_or_cold(position)?,
            // To leave a reply aside is no change, unless the prompt sets out to repeat it.
            (Ending::OtherReply, _) | (_, Some((End::Diverged, _))) => match self.place(position)? {
                place @ Place { label: Label::Message { role: Role::Assistant, .. }, .. } => Miss::Changed(place),
                _ => Miss::Appended,
            },
            _ => Miss::Appended,
        })
    }

    /// A prompt that parts from the others within its first words is a new one, unless those are a file or a clock.
    fn changed_or_cold(&self, position: usize) -> Option<Miss> {
        let place = self.place(position)?;
        let first = self.prompt.spans.iter().find(|span| span.label != Label::Template || span.tokens.end > position);
        let is_at_start = first.is_some_and(|span| position < span.tokens.end.min(span.tokens.start + TELLING_TOKENS));
        let could_be_chance = match place.label {
            Label::Template => true,
            Label::Raw | Label::Message { .. } => place.line == 1,
            Label::File { .. } => false,
        };
        Some(if is_at_start && could_be_chance && !place.is_clock { Miss::Cold } else { Miss::Changed(place) })
    }

    fn place(&self, position: usize) -> Option<Place> {
        let tokenizer = &self.prompts.text.tokenizer;
        let here = self.prompt.place(tokenizer, position);
        // A message that got shorter shows as a change in the template's text just after it.
        let before = || self.prompt.place(tokenizer, position.checked_sub(1)?);
        // Outside a chat, the template's text is the heading of the file that follows it.
        let headed = || {
            let spans = &self.prompt.spans;
            let is_chat = spans.iter().any(|span| matches!(span.label, Label::Message { .. }));
            let next = spans.iter().find(|span| span.tokens.start > position && span.label != Label::Template);
            self.prompt.place(tokenizer, next.filter(|_| !is_chat)?.tokens.start)
        };
        let is_own = |place: &Place| place.label != Label::Template;
        let own = here.clone().filter(is_own).or_else(|| before().filter(is_own)).or_else(headed);
        let own = own.or_else(before).or(here);
        own.or_else(|| Prompt::from_tokens(self.prompt.tokens.clone()).place(tokenizer, position))
    }
}
