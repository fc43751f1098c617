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
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Z0-9_]+_(?:TOKEN|KEY|SECRET|PASSWORD)$"));
static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:(?:~|\.\.?)?/[\w.]|[A-Za-z]:[\\/\s]|\w+://)"));
static FILE_OR_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:[\w./-]+\.(?:pem|key|crt|pub|p12|pfx|jks|json|ya?ml|toml|txt|csv|pdf|png|jpg)|[\^~]?\d+\.\d+\.\d+)$")
});
static TYPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?i:[uif]|u?int|float|bytes|base|sha|utf)-?\d+(?:_t|array)?$"));

/// One of these words makes a placeholder of the whole value.
const PLACEHOLDERS: &str = "here placeholder changeme redacted example dummy fake todo replace insert paste change generate required needed enter random tbd";
/// A value made of these words alone names a secret, a type or a variable.
const GENERIC: &str = "password passwd pass pwd pw secret token key apikey api access auth authentication bearer \
    credentials my the a some new old current db user username client name value me this test sample id x \
    dbpassword dbpass mypassword mypass mysecret none null nil nullptr undefined true false yes no on off empty default optional \
    hidden masked string str bytes text bool boolean int number any unknown object char varchar option input data \
    email self return raise continue break await async not if lambda function ok passed failed skipped";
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
    let is_elided = value.ends_with(b"...") || value.ends_with("…".as_bytes());
    let is_worded = || is_elided || VARIABLE.is_match(value) || words(value).any(is_telling) || is_generic(value);
    is_reference(value) || is_from_manual(value) || (!is_random(value) && is_worded())
}

/// Whether all its words name a secret, a type or a variable.
pub(super) fn is_generic(value: &[u8]) -> bool {
    words(value).all(|word| is_among(word, GENERIC))
}

/// Whether letters and digits are mixed as a generator mixes them, and as no name or sentence does.
pub(super) fn is_random(value: &[u8]) -> bool {
    let is_change = |pair: &&[u8]| match (pair[0], pair[1]) {
        (one, next) if !one.is_ascii_alphanumeric() || !next.is_ascii_alphanumeric() => false,
        (one, next) if one.is_ascii_lowercase() && next.is_ascii_uppercase() => true,
        (one, next) => one.is_ascii_digit() != next.is_ascii_digit(),
    };
    let changes = value.windows(2).filter(is_change).count();
    let has_long_run = value
        .split(|byte| !byte.is_ascii_alphanumeric())
        .any(|run| run.len() >= 16 && has_digit(run) && !is_camel_case(run));
    has_long_run
        || is_generated(value)
        || (changes >= 4 && changes * if has_digit(value) { 5 } else { 4 } >= value.len())
}

/// As `X509RequestOptions` is: mostly words with a capital.
fn is_camel_case(run: &[u8]) -> bool {
    letters_in_words(run, 3) * 3 >= run.len() * 2
        && words(run).nth(1).is_some()
        && run.first().is_some_and(u8::is_ascii_uppercase)
}

/// Whether it is so long, and mixes both cases with so few words, that only a generator writes it.
pub(super) fn is_generated(value: &[u8]) -> bool {
    let class = |byte: u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase(), byte.is_ascii_digit());
    let changes = value.windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    let spaces = value.iter().filter(|&&byte| byte == b' ').count();
    let has_both_cases = value.iter().any(u8::is_ascii_uppercase) && value.iter().any(u8::is_ascii_lowercase);
    let is_mixed = has_both_cases && changes * 5 >= value.len() * 2 && letters_in_words(value, 4) * 5 < value.len() * 2;
    let is_interpolated = [b"${", b"$(", b"{{", b"<%"].iter().any(|start| value.starts_with(*start))
        && value.last().is_some_and(|last| b"})>".contains(last));
    value.len() >= 16 && value.is_ascii() && spaces * 10 <= value.len() && is_mixed && !is_interpolated
}

/// The letters in lower-case runs of at least `shortest`.
fn letters_in_words(value: &[u8], shortest: usize) -> usize {
    value.split(|byte| !byte.is_ascii_lowercase()).map(<[u8]>::len).filter(|&length| length >= shortest).sum()
}

/// Whether it has more kinds of symbol than a name, a path or a template would.
pub(super) fn has_symbols(value: &[u8]) -> bool {
    b"!#$%&*+;<=>?@[]^{|}~".iter().filter(|symbol| value.contains(symbol)).count() >= 4
}

/// The keys in AWS's manuals look random, and end like this.
pub(super) fn is_from_manual(value: &[u8]) -> bool {
    value.ends_with(b"EXAMPLE") || value.ends_with(b"EXAMPLEKEY")
}

pub(super) fn has_digit(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit)
}

pub(super) fn has_letter(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_alphabetic)
}

/// A file's path, a URL or a package's version. Base64 may begin with a slash too.
pub(super) fn is_location(value: &[u8]) -> bool {
    let is_base64 = value.starts_with(b"/") && is_random(value) && value.iter().any(u8::is_ascii_uppercase);
    PATH.is_match(value) && !is_base64 || FILE_OR_VERSION.is_match(value)
}

pub(super) fn is_type(value: &[u8]) -> bool {
    TYPE.is_match(value)
}

/// Whether it speaks of a secret, as `hashedPassword`, `API_TOKEN` and `Wrong password` do.
pub(super) fn mentions_secret(value: &[u8]) -> bool {
    let starts_with = |word: &[u8], keyword: &str| {
        word.get(..keyword.len()).is_some_and(|start| start.eq_ignore_ascii_case(keyword.as_bytes()))
    };
    words(value).any(|word| KEYWORDS.iter().any(|keyword| starts_with(word, keyword)))
}

/// Whether it only repeats its name, as in `RESET_PASSWORD = "reset-password"`.
pub(super) fn repeats(value: &[u8], name: &[u8]) -> bool {
    words(value).all(|word| is_among(word, GENERIC) || words(name).any(|known| known.eq_ignore_ascii_case(word)))
}
