//! One rule: its pattern, and the same pattern for a text that ends too soon.

use regex::bytes::{Captures, Regex};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Capture, Hir, HirKind, Look, Repetition};

use super::found::Secret;
use super::words::compile;
use crate::one_line;

/// An unfinished secret longer than this has already matched as a whole one.
const UNFINISHED_BYTES: usize = 512;
/// With no `secret` group to go by, fewer bytes of a match are as likely the start of a word.
const TELLING_BYTES: usize = 6;

/// Whether the text of a `secret` group only stands for one.
pub(super) type IsPlaceholder = fn(&[u8]) -> bool;

#[derive(Clone, Debug)]
pub(super) struct Rule {
    name: String,
    whole: Regex,
    /// Matches every start of a match that reaches the end of the text.
    unfinished: Regex,
    /// Finds where `unfinished` could begin at the earliest. That one is slow to search backward through ordinary text.
    opening: Regex,
    is_placeholder: IsPlaceholder,
}

impl Rule {
    pub fn parse(line: &str, is_placeholder: IsPlaceholder) -> Result<Self, String> {
        let (name, pattern) = line.split_once(char::is_whitespace).ok_or("it needs a name and a regular expression")?;
        let pattern = pattern.trim_start();
        let tree = ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).map_err(one_line)?;
        if tree.properties().minimum_len() == Some(0) {
            return Err("it matches empty text".to_owned());
        }
        let unfinished = Hir::concat(vec![or_cut_short(&tree), Hir::look(Look::End)]);
        let (whole, unfinished) = (compile(pattern)?, compile(&unfinished.to_string())?);
        let prefixes = Extractor::new().extract(&tree);
        let prefixes =
            prefixes.literals().map(|all| all.iter().map(|prefix| Hir::literal(prefix.as_bytes())).collect());
        let opening = compile(&or_cut_short(&prefixes.map_or_else(Hir::empty, Hir::alternation)).to_string())?;
        Ok(Self { name: name.to_owned(), whole, unfinished, opening, is_placeholder })
    }

    /// The first match in `text`, which also counts as ending at each of the offsets `ends`.
    pub fn find(&self, text: &[u8], ends: &[usize]) -> Option<Secret<'_>> {
        let whole = self.whole.captures_iter(text).find(|found| !self.is_harmless(found));
        let unfinished = ends.iter().filter_map(|&end| self.find_unfinished(&text[..end]));
        Some(Secret { start: unfinished.chain(whole.map(|found| found.get_match().start())).min()?, rule: &self.name })
    }

    /// Where a match starts that the text cuts short after some of its secret.
    fn find_unfinished(&self, text: &[u8]) -> Option<usize> {
        // Groups are slow to find, and at most ends nothing has begun.
        let opening = self.opening.find_at(text, text.len().saturating_sub(UNFINISHED_BYTES))?;
        let begun = self.unfinished.find_at(text, Some(opening.start()).filter(|&start| start < text.len())?)?;
        let found = self.unfinished.captures_at(text, Some(begun).filter(|begun| !begun.is_empty())?.start())?;
        let has_begun = match found.name("secret") {
            Some(value) => !value.is_empty(),
            None => begun.len() >= TELLING_BYTES,
        };
        (has_begun && !self.is_harmless(&found)).then_some(begun.start())
    }

    fn is_harmless(&self, found: &Captures) -> bool {
        found.name("harmless").is_some()
            || found.name("secret").is_some_and(|value| (self.is_placeholder)(value.as_bytes()))
    }
}

/// The same pattern, with the end of the text accepted in place of each character.
fn or_cut_short(tree: &Hir) -> Hir {
    let or_end = |atom| Hir::alternation(vec![atom, Hir::look(Look::End)]);
    match tree.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => or_end(tree.clone()),
        HirKind::Literal(literal) => Hir::concat(literal.0.iter().map(|&byte| or_end(Hir::literal([byte]))).collect()),
        HirKind::Repetition(repeated) => {
            Hir::repetition(Repetition { sub: or_cut_short(&repeated.sub).into(), ..repeated.clone() })
        }
        HirKind::Capture(group) => Hir::capture(Capture { sub: or_cut_short(&group.sub).into(), ..group.clone() }),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(or_cut_short).collect()),
        HirKind::Alternation(choices) => Hir::alternation(choices.iter().map(or_cut_short).collect()),
    }
}
