//! What a value looks like: a key, a placeholder for one, or code.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::words::{is_among, pattern, words};

/// `$NAME`, `${name}`, `{name}`, `<name>`, `[NAME]`, `%NAME%`, `%s`, `%(name)s`, `****`, `...`.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:\$(?:[A-Z_][A-Z_0-9]*|[a-z_]+|[a-z]+[A-Z][a-z]+|[0-9]|env:\w+|[{(].*|)|[#@]?\{[\w.{ ]*(?:[}:!\[(|].*)?",
        r"|<[\w -]+>?|<%.*|\[[\w -]+\]|%\w+%|%(?:\(\w+\))?[sv]|[*.]+|(?:\xE2\x80[\xA2\xA6])+)$"
    ))
});
static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:(?:~|\.\.?)?/[\w.]|[A-Za-z]:[\\/\s]|\w+://)"));
static TYPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?i:[uif]|u?int|float|bytes|base|sha|utf)-?\d+(?:_t|array)?$"));

/// One of these words makes a placeholder of the whole value.
const PLACEHOLDERS: &str = "here placeholder changeme redacted example dummy fake todo replace insert paste";
/// A value made of these words alone names a secret, a type or a variable.
const GENERIC: &str = "password passwd pass pwd pw secret token key apikey api access auth authentication bearer \
    credentials my the a some new old current db user username client name value change me this test sample id x \
    mypassword mypass mysecret none null nil nullptr undefined true false yes no on off empty default required optional \
    hidden masked string str bytes text bool boolean int number any unknown object char varchar option input data \
    email self return raise continue break await async not if lambda function ok";
const KEYWORDS: [&str; 5] = ["pass", "pwd", "secret", "token", "key"];

/// Whether it is a variable or a mask in a secret's place.
pub(super) fn is_reference(value: &[u8]) -> bool {
    REFERENCE.is_match(value)
}

/// Whether it stands for a secret, as `your-key-here`, `xxxx` and `$TOKEN` do.
pub(super) fn is_placeholder(value: &[u8]) -> bool {
    let is_telling = |word: &[u8]| {
        is_among(word, PLACEHOLDERS)
            || word.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"your"))
            || (word.len() >= 3 && word.iter().all(|letter| letter.eq_ignore_ascii_case(&b'x')))
    };
    let is_worded = || words(value).any(is_telling) || words(value).all(|word| is_among(word, GENERIC));
    is_reference(value) || (!is_random(value) && is_worded())
}

/// Whether letters and digits are mixed as a generator mixes them, and as no name or sentence does.
pub(super) fn is_random(value: &[u8]) -> bool {
    let is_change = |pair: &&[u8]| match (pair[0], pair[1]) {
        (one, next) if !one.is_ascii_alphanumeric() || !next.is_ascii_alphanumeric() => false,
        (one, next) if one.is_ascii_lowercase() && next.is_ascii_uppercase() => true,
        (one, next) => one.is_ascii_digit() != next.is_ascii_digit(),
    };
    let changes = value.windows(2).filter(is_change).count();
    let has_long_run = value.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| run.len() >= 16 && has_digit(run));
    has_long_run
        || is_scrambled(value)
        || (changes >= 4 && changes * if has_digit(value) { 5 } else { 4 } >= value.len())
}

/// A password generator mixes in symbols too.
fn is_scrambled(value: &[u8]) -> bool {
    let symbols = b"!#$%&*+;<=>?@[]^{|}~".iter().filter(|symbol| value.contains(symbol)).count();
    let longest_word = value.split(|byte| !byte.is_ascii_alphabetic()).map(<[u8]>::len).max().unwrap_or(0);
    value.len() >= 16 && symbols >= 4 && has_digit(value) && longest_word * 6 <= value.len()
}

pub(super) fn has_digit(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit)
}

pub(super) fn has_letter(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_alphabetic)
}

/// A file's path, or a URL. Base64 may begin with a slash too.
pub(super) fn is_path(value: &[u8]) -> bool {
    PATH.is_match(value) && !(value.starts_with(b"/") && is_random(value) && value.iter().any(u8::is_ascii_uppercase))
}

pub(super) fn is_type(value: &[u8]) -> bool {
    TYPE.is_match(value)
}

/// Whether it speaks of a secret, as `hashedPassword`, `API_TOKEN` and `Wrong password` do.
pub(super) fn mentions_secret(value: &[u8]) -> bool {
    let value = value.to_ascii_lowercase();
    KEYWORDS.iter().any(|keyword| memchr::memmem::find(&value, keyword.as_bytes()).is_some())
}

/// Whether it is a secret's name of several words, as `DB_PASSWORD` and `x-auth-token` are.
pub(super) fn names_secret(value: &[u8]) -> bool {
    let is_keyword = |word| is_among(word, "password passwd pass pwd secret token key");
    !has_digit(value) && words(value).last().is_some_and(is_keyword)
}
