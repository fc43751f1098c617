//! The tokens that a request is said to have used.

use skipfill_engine::{CacheUse, Reply};
use skipfill_text::{Reasoning, ReasoningSplitter, Tokenizer};

/// Token counts of a request's replies together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The tokens of the prompts. A prompt counts once, however many replies it has.
    pub prompt: usize,
    /// Those of them that came from the cache.
    pub cached: usize,
    /// The tokens that were generated, reasoning included.
    pub generated: usize,
}

impl Usage {
    /// `replies` has `per_prompt` replies to the first prompt, then as many to the next, and so on.
    pub fn of(replies: &[&Reply], per_prompt: usize) -> Self {
        let mut usage = Self { generated: replies.iter().map(|reply| reply.tokens.len()).sum(), ..Self::default() };
        for cache in replies.chunks(per_prompt).filter_map(|replies| coldest(replies.iter().map(|reply| &reply.cache)))
        {
            usage.prompt += cache.prompt;
            usage.cached += cache.reused;
        }
        usage
    }

    /// How many of a reply's `tokens` are its reasoning, with the tags around it.
    pub fn reasoning_tokens(tokenizer: &Tokenizer, reasoning: Reasoning, tokens: &[u32]) -> usize {
        let (mut splitter, mut count) = (ReasoningSplitter::new(reasoning), 0);
        for (index, &token) in tokens.iter().enumerate() {
            let sections = splitter.push(&String::from_utf8_lossy(tokenizer.token_bytes(token)), false);
            if [sections.opening, sections.reasoning, sections.closing].iter().any(|text| !text.is_empty()) {
                count = index + 1;
            }
        }
        count
    }
}

/// What the cache did for a prompt with several replies. Any one of them may have computed it, and the others then
/// reuse that work.
pub fn coldest<'a>(replies: impl IntoIterator<Item = &'a CacheUse>) -> Option<&'a CacheUse> {
    replies.into_iter().min_by_key(|cache| cache.reused)
}
