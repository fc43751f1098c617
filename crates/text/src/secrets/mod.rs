//! Finds keys, tokens and passwords in text, so that they can be kept off the disk.

mod rule;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use self::rule::Rule;
use crate::{Error, Tokenizer};

/// Compiled on first use, which a caller can arrange to be on a thread that nobody waits for.
static BUILT_IN: LazyLock<Vec<Rule>> =
    LazyLock::new(|| parse(include_str!("built_in.rules")).expect("the built-in rules are valid"));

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

/// Where a rule fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret<'rules> {
    /// The offset of the match's first byte.
    pub start: usize,
    /// The rule's name.
    pub rule: &'rules str,
}

impl SecretRules {
    /// Adds rules, one a line: a name, white space and a regular expression. Lines that begin with `#` are comments.
    pub fn extend(&mut self, rules: &str) -> Result<(), Error> {
        self.added.extend(parse(rules)?);
        Ok(())
    }

    /// The first secret in `text`, which may be one that the text ends in the middle of.
    pub fn find(&self, text: &[u8]) -> Option<Secret<'_>> {
        self.find_with_ends(text, &[text.len()])
    }

    /// The position of the first token that spells a part of a secret.
    ///
    /// An unfinished secret counts wherever a text ends: after the last token, before a marker, and at each of the
    /// positions in `ends`.
    pub fn find_in_tokens(&self, tokenizer: &Tokenizer, tokens: &[u32], ends: &[usize]) -> Option<usize> {
        let (text, offsets) = tokenizer.spell(tokens);
        let markers = (0..tokens.len()).filter(|&position| tokenizer.is_control(tokens[position]));
        let ends = markers.chain(ends.iter().copied()).chain([tokens.len()]);
        let ends: Vec<usize> = ends.filter_map(|position| offsets.get(position).copied()).collect();
        let secret = self.find_with_ends(&text, &ends)?;
        Some(offsets.partition_point(|&offset| offset <= secret.start) - 1)
    }

    fn find_with_ends(&self, text: &[u8], ends: &[usize]) -> Option<Secret<'_>> {
        // A message's end is also the place of the marker after it.
        let ends: BTreeSet<usize> = ends.iter().map(|&end| text[..end].trim_ascii_end().len()).collect();
        let found = BUILT_IN.iter().chain(&self.added).filter_map(|rule| {
            let unfinished = ends.iter().filter_map(|&end| rule.find_unfinished(&text[..end]));
            Some(Secret { start: unfinished.chain(rule.find(text)).min()?, rule: &rule.name })
        });
        found.min()
    }
}

fn parse(rules: &str) -> Result<Vec<Rule>, Error> {
    // A lone CR ends a line too, or a comment would swallow the rules after it.
    let lines = rules
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(str::trim)
        .zip(1..)
        .filter(|(text, _)| !text.is_empty() && !text.starts_with('#'));
    lines.map(|(text, line)| Rule::parse(text).map_err(|problem| Error::InvalidSecretRule { line, problem })).collect()
}
