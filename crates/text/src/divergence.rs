//! Where other prompts are likely to part from this one, and how to describe the place where one did.

use crate::{Boundary, Label, Place, Prompt, Role, Tokenizer};

/// Unrelated prompts share fewer tokens than this by chance, as in "What is the" or "You are a".
const TELLING_TOKENS: usize = 8;

impl Prompt {
    /// Where the text begins that changes with every request, such as that around a cursor.
    pub fn volatile_start(&self, tokenizer: &Tokenizer) -> Option<usize> {
        let labelled = self.spans.iter().filter(|span| span.volatile).map(|span| span.tokens.start);
        let marker =
            tokenizer.marker("<|fim_prefix|>").and_then(|id| self.tokens.iter().position(|&token| token == id));
        labelled.chain(marker).min()
    }

    /// Where a chat's messages end, ascending.
    pub fn message_ends(&self) -> Vec<usize> {
        self.boundaries().iter().filter(|(_, kind)| *kind == Boundary::MessageEnd).map(|&(at, _)| at).collect()
    }

    /// Where a conversation's next prompt may part from this one: at the end of the last message, or before the last
    /// token of other prompts. If reasoning follows the user's last message, that message's end comes first, since
    /// templates drop the reasoning once the user writes again.
    pub fn turn_ends(&self, tokenizer: &Tokenizer) -> Vec<usize> {
        let ends = self.message_ends();
        let last = ends.last().copied().unwrap_or(self.tokens.len().saturating_sub(1));
        let user = self.spans.iter().rfind(|span| matches!(span.label, Label::Message { role: Role::User, .. }));
        let has_reasoning = |&end: &usize| {
            let text: Vec<u8> =
                self.tokens[end..last].iter().flat_map(|&id| tokenizer.token_bytes(id)).copied().collect();
            String::from_utf8_lossy(&text).contains("</think>")
        };
        let user_end = user.and_then(|span| ends.into_iter().find(|&end| end >= span.tokens.end));
        user_end.filter(has_reasoning).into_iter().chain([last]).collect()
    }

    /// The place in the user's own text that a change at the token `position` stands for.
    pub fn place_of_change(&self, tokenizer: &Tokenizer, position: usize) -> Option<Place> {
        let here = self.place(tokenizer, position);
        // A message that got shorter shows as a change in the template's text just after it.
        let before = || self.place(tokenizer, position.checked_sub(1)?);
        // Outside a chat, the template's text is the heading of the file that follows it.
        let headed = || {
            let is_chat = self.spans.iter().any(|span| matches!(span.label, Label::Message { .. }));
            let next = self.spans.iter().find(|span| span.tokens.start > position && span.label != Label::Template);
            self.place(tokenizer, next.filter(|_| !is_chat)?.tokens.start)
        };
        let is_own = |place: &Place| place.label != Label::Template;
        let own = here.clone().filter(is_own).or_else(|| before().filter(is_own)).or_else(headed);
        let own = own.or_else(before).or(here);
        own.or_else(|| Self::from_tokens(self.tokens.clone()).place(tokenizer, position))
    }

    /// Whether another prompt that agrees up to `position`, which is at `place`, may do so by chance. That is so within
    /// the first words, unless those are a file or a clock.
    pub fn is_chance_match(&self, position: usize, place: &Place) -> bool {
        let first = self.spans.iter().find(|span| span.label != Label::Template || span.tokens.end > position);
        let is_at_start = first.is_some_and(|span| position < span.tokens.end.min(span.tokens.start + TELLING_TOKENS));
        let could_be_chance = match place.label {
            Label::Template => true,
            Label::Raw | Label::Message { .. } => place.line == 1,
            Label::File { .. } => false,
        };
        is_at_start && could_be_chance && !place.is_clock
    }
}
