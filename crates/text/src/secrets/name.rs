//! What a name says of its value: `DB_PASSWORD` holds a password, `cache_key` nothing worth hiding.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::words::{is_among, pattern, words};

/// Every name that [`Kind::of`] knows holds one of these.
static KEYWORD: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i)pass|pwd|_pw|secret|token|key|credential|auth|salt|psk"));
/// grep puts `FILE-LINE-` before a line of context, which would pass for a part of the name.
static GREP_PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:.*-)?\d+-"));

/// Only so much of a long run of name characters, such as base64, is taken for the name.
const MAX_BYTES: usize = 128;
/// These may follow the telling word, as in `SECRET_KEY_BASE` and `KEY_B64`.
const SUFFIXES: &str = "base b data value str string plain plaintext prod production dev staging live";
/// Before any telling word, these make the name a limit, a switch or a message.
const DISCLAIMERS: &str =
    "max min num total invalid bad wrong incorrect missing forgot show hide has is use no allow enable need needs";
/// Before `key`, these name a thing that is public.
const PUBLIC_KEYS: &str =
    "public pub publishable site host cache foreign sort partition object idempotency routing row lookup start end";
/// Before `token`, these name a page of results or a model's marker, unless it is a variable of the environment.
const PUBLIC_TOKENS: &str = "page next continuation cursor sync eos bos pad unk sep cls mask start end stop";
/// Before `secret`, these make it the name of a Kubernetes object.
const SECRET_OBJECTS: &str = "existing pull tls";
/// Before `key` or `token`, these leave no doubt.
const QUALIFIERS: &str = "api access secret private encryption signing master license auth client account app \
    subscription hmac jwt aes admin refresh bearer bot oauth";

/// How much its name tells of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// `password` or `secret`: any literal is one.
    Password,
    /// `pass` or `pwd`, which also name a test's result or a folder.
    ShortPassword,
    /// `api_key` or `access_token`.
    Credential,
    /// Any other `key` or `token`: only its value can tell.
    Key,
}

pub(super) struct Name<'a> {
    pub start: usize,
    pub text: &'a [u8],
    pub kind: Kind,
}

impl<'a> Name<'a> {
    /// The names in `text` that could be a secret's.
    pub fn find_all(text: &'a [u8]) -> impl Iterator<Item = Self> {
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
        let mut end = 0;
        std::iter::from_fn(move || {
            loop {
                let keyword = KEYWORD.find_at(text, end)?;
                let start = keyword.start()
                    - text[end..keyword.start()].iter().rev().take(MAX_BYTES).take_while(is_part).count();
                end = keyword.end() + text[keyword.end()..].iter().take(MAX_BYTES).take_while(is_part).count();
                let start = start + GREP_PREFIX.find(&text[start..keyword.start()]).map_or(0, |prefix| prefix.end());
                if let Some(kind) = Kind::of(&text[start..end]) {
                    return Some(Self { start, text: &text[start..end], kind });
                }
            }
        })
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// As environment variables and constants are written.
    pub fn is_upper_case(&self) -> bool {
        !self.text.iter().any(u8::is_ascii_lowercase)
    }

    /// Whether it is a single word.
    pub fn is_bare(&self) -> bool {
        words(self.text).nth(1).is_none()
    }
}

impl Kind {
    fn of(name: &[u8]) -> Option<Self> {
        let words: Vec<&[u8]> = words(name).collect();
        let mut backwards = words.iter().rev().map(|word| without_number(word));
        let last = backwards.find(|word| !word.is_empty() && !is_among(word, SUFFIXES))?.to_ascii_lowercase();
        let previous = backwards.next().unwrap_or_default();
        let ends = |endings: &[&str]| endings.iter().find_map(|ending| last.strip_suffix(ending.as_bytes()));
        let kind = if ends(&["password", "passwd", "passphrase", "passcode", "secret"]).is_some() {
            Self::Password
        } else if let Some(start) = ends(&["pass", "pwd", "pw", "psk"]) {
            (start.is_empty() || is_among(start, "db ssh require store key root admin"))
                .then_some(Self::ShortPassword)?
        } else if let Some(start) = ends(&["key", "token"]) {
            match start {
                b"" | b"secret" if last.ends_with(b"key") && (is_among(previous, "secret") || !start.is_empty()) => {
                    Self::Password
                }
                b"" if !is_among(previous, QUALIFIERS) => Self::Key,
                b"" => Self::Credential,
                _ => is_among(start, QUALIFIERS).then_some(Self::Credential)?,
            }
        } else {
            is_among(&last, "credential credentials auth masterauth salt").then_some(Self::Key)?
        };
        let harmless = match &last[..] {
            b"key" => PUBLIC_KEYS,
            b"token" if name.iter().any(u8::is_ascii_lowercase) => PUBLIC_TOKENS,
            b"secret" => SECRET_OBJECTS,
            _ => DISCLAIMERS,
        };
        (!is_among(previous, DISCLAIMERS) && !is_among(previous, harmless)).then_some(kind)
    }

    /// What a reply calls the rule.
    pub fn rule(self) -> &'static str {
        match self {
            Self::Password | Self::ShortPassword => "password",
            Self::Credential | Self::Key => "key-assignment",
        }
    }
}

fn without_number(word: &[u8]) -> &[u8] {
    &word[..word.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)]
}
