//! One rule: its pattern, and the same pattern for a text that ends too soon.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Capture, Hir, HirKind, Look, Repetition};

use crate::one_line;

/// An unfinished secret longer than this has already matched as a whole one.
const UNFINISHED_BYTES: usize = 512;
/// With no `secret` group to go by, fewer bytes of a match are as likely the start of a word.
const TELLING_BYTES: usize = 6;

/// Values that stand for a secret: `$NAME`, `${name}`, `{name}`, `<name>`, `%s`, `%(name)s`, `****`, `...`.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"^(?:\$(?:[A-Z_]+|[a-z_]+|[{(].*)|\{[\w.{ ]*(?:[}:!\[].*)?|<[\w -]+>?|%(?:\(\w+\))?s|[*.]+)$")
        .expect("it is valid")
});

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub name: String,
    whole: Regex,
    /// Matches every start of a match that reaches the end of the text.
    unfinished: Regex,
}

impl Rule {
    pub fn parse(line: &str) -> Result<Self, String> {
        let (name, pattern) = line.split_once(char::is_whitespace).ok_or("it needs a name and a regular expression")?;
        let pattern = pattern.trim_start();
        let tree = ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).map_err(one_line)?;
        if tree.properties().minimum_len() == Some(0) {
            return Err("it matches empty text".to_owned());
        }
        let unfinished = Hir::concat(vec![or_cut_short(&tree), Hir::look(Look::End)]);
        Ok(Self { name: name.to_owned(), whole: compile(pattern)?, unfinished: compile(&unfinished.to_string())? })
    }

    /// Where the first match starts.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        self.whole.captures_iter(text).find(|found| !is_harmless(found)).map(|found| found.get_match().start())
    }

    /// Where a match starts that the text cuts short after some of its secret.
    pub fn find_unfinished(&self, text: &[u8]) -> Option<usize> {
        let found = self.unfinished.captures_at(text, text.len().saturating_sub(UNFINISHED_BYTES))?;
        let has_begun = match found.name("secret") {
            Some(value) => !value.is_empty(),
            None => found.get_match().len() >= TELLING_BYTES,
        };
        (has_begun && !is_harmless(&found)).then(|| found.get_match().start())
    }
}

fn is_harmless(found: &Captures) -> bool {
    found.name("harmless").is_some() || found.name("secret").is_some_and(|value| PLACEHOLDER.is_match(value.as_bytes()))
}

/// Over bytes, since tokens need not spell whole characters. Classes such as `\w` are ASCII.
fn compile(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(pattern).unicode(false).build().map_err(one_line)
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
