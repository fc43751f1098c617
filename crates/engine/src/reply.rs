//! What a caller gets back.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skipfill_text::{Place, SecretMatch, Span, Stop};

/// One generated token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// Its id. An end token has a piece too.
    pub token: u32,
    /// The text that it completes. Half a character, or what may begin a stop string, waits for a later piece.
    pub text: String,
    /// Present if the request asked for them.
    pub logprobs: Option<Logprobs>,
}

/// Natural logarithms of the model's own probabilities, untouched by any sampling setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logprobs {
    /// That of the token that was chosen.
    pub chosen: f32,
    /// The likeliest tokens with theirs, best first, and the lowest id first on a tie.
    pub top: Vec<(u32, f32)>,
}

/// A finished request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The text of all pieces.
    pub text: String,
    /// The token of each piece.
    pub tokens: Vec<u32>,
    /// One for each token, if the request asked for them.
    pub logprobs: Vec<Logprobs>,
    /// One for each token of the prompt but the first, if the request asked for them.
    pub prompt_logprobs: Vec<Logprobs>,
    /// Why the reply ended.
    pub finish: Finish,
    /// The seed that repeats this reply.
    pub seed: u64,
    /// The files and messages that the prompt is made of.
    pub spans: Vec<Span>,
    /// What the cache saved.
    pub cache: CacheUse,
    /// What speculation tried, which shapes nothing but the time.
    pub drafts: Drafts,
    /// How long it took.
    pub timings: Timings,
}

/// Why a reply ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finish {
    /// The model chose an end token, or in a chat began another turn.
    End,
    /// The text reached this stop string, which is left out of it.
    Stop(String),
    /// The reply has its `max_tokens`.
    Length,
    /// The prompt and the reply together fill the context.
    ContextFull,
    /// The request's time ran out, perhaps before its first token.
    TimedOut,
    /// The caller had seen enough, and called [`Generation::stop`](crate::Generation::stop).
    Interrupted,
}

impl From<Stop> for Finish {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::EndToken => Self::End,
            Stop::String(text) => Self::Stop(text),
        }
    }
}

/// Tokens that were guessed ahead, to be checked several in a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drafts {
    /// Those that were checked.
    pub proposed: usize,
    /// Those that were right, and each spared a step.
    pub accepted: usize,
}

/// How much of a prompt came from the cache.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheUse {
    /// Tokens in the prompt.
    pub prompt: usize,
    /// Those that came from any tier. Logits are not stored, so only a stored answer spares the last one.
    pub reused: usize,
    /// Those that this request computed: the rest, unless its time ran out first.
    pub computed: usize,
    /// Those whose blocks were on the GPU.
    pub gpu: usize,
    /// Those whose blocks were in RAM.
    pub ram: usize,
    /// Those whose blocks were read from disk.
    pub disk: usize,
    /// Those whose blocks came from the shared store.
    pub shared: usize,
    /// All of them if the reply is a stored answer, and otherwise none.
    pub answer: usize,
    /// Whether that answer came from the shared store.
    pub answer_is_shared: bool,
    /// Those among the computed whose blocks were cached, but for which a hybrid had no snapshot of its state.
    pub without_snapshot: usize,
    /// Why no more were reused, or `None` if no more could be.
    pub miss: Option<Miss>,
    /// The first secret in the prompt or the reply. Only the text before it reaches the disk and the shared store.
    pub secret: Option<SecretMatch>,
}

impl CacheUse {
    /// The reused tokens by their tier's name, in the prompt's order. A shared answer counts as `shared`.
    pub fn by_tier(&self) -> impl Iterator<Item = (&'static str, usize)> + use<> {
        let (answer, shared) = self.local_answer_and_shared();
        [("answer", answer), ("gpu", self.gpu), ("ram", self.ram), ("disk", self.disk), ("shared", shared)].into_iter()
    }

    /// The tokens of an answer that this machine had, and all those from the shared store.
    pub(crate) fn local_answer_and_shared(&self) -> (usize, usize) {
        if self.answer_is_shared { (0, self.answer) } else { (self.answer, self.shared) }
    }
}

/// Why a request had to compute a part of its prompt. It rests on the request's own namespace and salt alone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Miss {
    /// No cached prompt starts as this one does, so nothing was reused.
    Cold,
    /// It shares only a template's opening, and perhaps a few words, with the cached prompts.
    New,
    /// The prompt goes on where an earlier one, or its reply, ended.
    Appended,
    /// An earlier prompt had other text from this place on.
    Changed(Place),
    /// The next tokens were cached, and had to make room or were cleaned away.
    Evicted,
    /// The blocks of the next tokens are cached, but a hybrid has no snapshot of its recurrent state that far.
    NoSnapshot,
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
            Self::New => "new",
            Self::Appended => "appended",
            Self::Changed(_) => "changed",
            Self::Evicted => "evicted",
            Self::NoSnapshot => "no_snapshot",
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
            Self::New => formatter.write_str("a new prompt"),
            Self::NoSnapshot => formatter.write_str("no snapshot of the recurrent state"),
            Self::OtherModel => formatter.write_str("cached for another model or numerics"),
            Self::Secret => formatter.write_str("a secret keeps the rest off the disk"),
            Self::Unshared => formatter.write_str("the rest is not shared"),
            _ => formatter.write_str(self.name()),
        }
    }
}

/// Where a request's time went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    /// The part of `first_token` spent on finding and reading cached blocks, or waiting for another process's.
    pub lookup: Duration,
    /// From the call of `generate` to the first token, or to the end of the prompt if no token was wanted.
    pub first_token: Duration,
    /// From the first token to the last.
    pub generation: Duration,
}
