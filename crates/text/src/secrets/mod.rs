//! Finds keys, tokens and passwords in text, so that they can be kept off the disk.

mod assignment;
mod found;
mod key_body;
mod name;
mod rule;
mod unescape;
mod value;
mod words;

use std::sync::LazyLock;

pub use self::found::{Secret, SecretMatch};
use self::rule::{IsPlaceholder, Rule};
use self::unescape::Unescaped;
use crate::{Error, Place, Prompt, Tokenizer};

/// A secret that new text completes may have begun this many tokens earlier. A private key has about 3,000.
const OVERLAP_TOKENS: usize = 4096;

/// Compiled on first use, which a caller can arrange to be on a thread that nobody waits for.
static BUILT_IN: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    parse(include_str!("built_in.rules"), value::is_placeholder).expect("the built-in rules are valid")
});

/// The built-in rules, and any that the user adds.
///
/// ```
/// let mut rules = skipfill_text::SecretRules::default();
/// rules.extend("badge  BADGE-(?<secret>[0-9]{12})")?;
/// assert_eq!(rules.find(b"my BADGE-4711").map(|secret| (secret.start, secret.rule)), Some((3, "badge")));
/// assert_eq!(rules.find(b"password = input()"), None);
/// # Ok::<(), skipfill_text::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct SecretRules {
    added: Vec<Rule>,
}

impl SecretRules {
    /// Adds rules, one a line: a name, white space and a regular expression. Lines that begin with `#` are comments.
    pub fn extend(&mut self, rules: &str) -> Result<(), Error> {
        self.added.extend(parse(rules, value::is_reference)?);
        Ok(())
    }

    /// The first secret in `text`, which may be one that the text ends in the middle of.
    pub fn find(&self, text: &[u8]) -> Option<Secret<'_>> {
        self.find_with_ends(text, &[text.len()])
    }

    /// The first secret in a prompt and its `reply`.
    ///
    /// An unfinished secret counts wherever a text ends: at the end of each span and of the reply, and before a marker.
    pub fn find_in_prompt(&self, tokenizer: &Tokenizer, prompt: &Prompt, reply: &[u32]) -> Option<SecretMatch> {
        self.find_after_clean_start(tokenizer, prompt, reply, 0)
    }

    /// The same, where an earlier search has found no secret in the first `clean` tokens. Of a chat, it skips the
    /// messages that end well before those do.
    pub fn find_after_clean_start(
        &self,
        tokenizer: &Tokenizer,
        prompt: &Prompt,
        reply: &[u32],
        clean: usize,
    ) -> Option<SecretMatch> {
        let skipped = prompt.message_ends().into_iter().rfind(|end| end + OVERLAP_TOKENS <= clean).unwrap_or(0);
        let tokens = [&prompt.tokens[skipped..], reply].concat();
        let (mut text, offsets) = tokenizer.bytes_and_offsets(&tokens);
        let mut ends: Vec<usize> =
            prompt.spans.iter().filter_map(|span| span.tokens.end.checked_sub(skipped)).collect();
        ends.extend([prompt.tokens.len() - skipped, tokens.len()]);
        for position in (0..tokens.len()).filter(|&position| tokenizer.is_control(tokens[position])) {
            // A marker's name is no part of the value before it.
            text[offsets[position]..offsets[position + 1]].fill(b'\n');
            ends.push(position);
        }
        let ends: Vec<usize> = ends.into_iter().filter_map(|position| offsets.get(position).copied()).collect();
        let Secret { start, rule } = self.find_with_ends(&text, &ends)?;
        let position = skipped + offsets.partition_point(|&offset| offset <= start) - 1;
        let place = prompt.place(tokenizer, position).map(|place| Place { is_clock: false, ..place });
        Some(SecretMatch { rule: rule.to_owned(), position, place })
    }

    fn find_with_ends(&self, original: &[u8], ends: &[usize]) -> Option<Secret<'_>> {
        let unescaped = Unescaped::new(original);
        let (text, text_ends) = (&unescaped.text, ends.iter().map(|&end| unescaped.to_unescaped(end)));
        let text_ends = trimmed(text, text_ends);
        let by_rule = BUILT_IN.iter().chain(&self.added).filter_map(|rule| rule.find(text, &text_ends));
        let first = by_rule.chain(assignment::find(text, &text_ends)).chain(key_body::find(text)).min();
        let first = first.map(|secret| Secret { start: unescaped.to_original(secret.start), ..secret });

        // A user's rule may be about backslashes, as in `CORP\tom`.
        let ends = trimmed(original, ends.iter().copied());
        let as_written =
            self.added.iter().filter(|_| unescaped.differs()).filter_map(|rule| rule.find(original, &ends));
        as_written.chain(first).min()
    }
}

/// The distinct `ends` in order, each moved back over white space.
fn trimmed(text: &[u8], ends: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut ends: Vec<usize> = ends.collect();
    ends.sort_unstable();
    // Each stretch is looked at once, however many ends lie in a long run of white space.
    let (mut start, mut trimmed) = (0, Vec::new());
    for end in ends {
        let length = text[start..end].trim_ascii_end().len();
        trimmed.extend((length > 0).then_some(start + length));
        start = end;
    }
    trimmed
}

fn parse(rules: &str, is_placeholder: IsPlaceholder) -> Result<Vec<Rule>, Error> {
    // A lone CR ends a line too, or a comment would swallow the rules after it.
    let lines = rules
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(str::trim)
        .zip(1..)
        .filter(|(text, _)| !text.is_empty() && !text.starts_with('#'));
    let parse =
        |(text, line)| Rule::parse(text, is_placeholder).map_err(|problem| Error::InvalidSecretRule { line, problem });
    lines.map(parse).collect()
}
