//! Cuts a template into text and tags, and a tag into tokens, at the same places as minijinja does.

use std::sync::LazyLock;

use regex::Regex;

use super::TemplateError;

/// minijinja's compiler takes time by the square of a chain's length.
const MAX_TAG_TOKENS: usize = 10_000;

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is sound")
}

static OPENER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{[{%#][-+]?"));
static RAW_BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let space = r"[ \t\n\r\x0C]*";
    pattern(&format!(r"(?s)^{space}raw{space}[-+]?%\}}.*?\{{%[-+]?{space}endraw{space}[-+]?%\}}"))
});
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"#;
    let number = r"0[xX][0-9a-fA-F_]*|0[bBoO][0-9_]*|[0-9][0-9_]*(?:\.[0-9_]*)?(?:[eE][-+]?[0-9]+)?";
    pattern(&format!(r"(?s)^(?:{string}|{number}|[A-Za-z_][A-Za-z0-9_]*|//|\*\*|[=!<>]=|[-+*/%.,:~|=<>()\[\]{{}}])"))
});

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    /// The line breaks between it and the token before.
    pub line_breaks: usize,
}

/// A `{{ … }}` or a `{% … %}`.
pub(super) struct Tag<'a> {
    /// The text, comments and raw blocks that come before it, and its opening delimiter.
    pub lead: &'a str,
    pub is_statement: bool,
    pub line: usize,
    pub tokens: Vec<Token<'a>>,
    /// The closing delimiter, with the white space before it.
    pub close: &'a str,
}

pub(super) struct Lexer<'a> {
    /// What follows the latest tag.
    pub rest: &'a str,
    line: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { rest: source, line: 1 }
    }

    pub fn next_tag(&mut self) -> Result<Option<Tag<'a>>, TemplateError> {
        let mut searched = 0;
        while let Some(opener) = OPENER.find_at(self.rest, searched) {
            let (kind, after) = (&opener.as_str()[..2], &self.rest[opener.end()..]);
            if kind == "{#" {
                let length = after.find("#}").ok_or_else(|| {
                    syntax_error("a comment is not closed", self.line + line_breaks(&self.rest[..opener.end()]))
                })?;
                searched = opener.end() + length + "#}".len();
            } else if kind == "{%"
                && let Some(raw) = RAW_BLOCK.find(after)
            {
                searched = opener.end() + raw.end();
            } else {
                let lead = self.take(opener.end());
                return self.tag(lead, kind == "{%").map(Some);
            }
        }
        Ok(None)
    }

    fn tag(&mut self, lead: &'a str, is_statement: bool) -> Result<Tag<'a>, TemplateError> {
        let (line, delimiter) = (self.line, if is_statement { "%}" } else { "}}" });
        let (mut tokens, mut open_brackets) = (Vec::<Token>::new(), 0);
        loop {
            let code = self.rest.trim_ascii_start();
            let after = code.strip_prefix(['-', '+']).unwrap_or(code).strip_prefix(delimiter);
            if let Some(after) = after.filter(|_| open_brackets == 0) {
                let close = self.take(self.rest.len() - after.len());
                return Ok(Tag { lead, is_statement, line, tokens, close });
            }
            let line_breaks = line_breaks(self.take(self.rest.len() - code.len()));
            // In `pairs.0.1`, `0.1` is two indexes.
            let index = code.bytes().take_while(u8::is_ascii_digit).count();
            let length = match TOKEN.find(code) {
                Some(_) if index > 0 && tokens.last().is_some_and(|token| token.text == ".") => index,
                Some(token) => token.end(),
                None if code.is_empty() => return Err(syntax_error("a tag is not closed", line)),
                None if code.starts_with(['"', '\'']) => return Err(syntax_error("a string is not closed", self.line)),
                None => return Err(syntax_error("unexpected character", self.line)),
            };
            let text = self.take(length);
            match text {
                "(" | "[" | "{" => open_brackets += 1,
                ")" | "]" | "}" => open_brackets -= 1,
                _ => {}
            }
            tokens.push(Token { text, line_breaks });
            if tokens.len() > MAX_TAG_TOKENS {
                return Err(syntax_error(&format!("a tag is over the limit of {MAX_TAG_TOKENS} tokens"), line));
            }
        }
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        (self.rest, self.line) = (rest, self.line + line_breaks(taken));
        taken
    }
}

fn line_breaks(text: &str) -> usize {
    text.matches('\n').count()
}

pub(super) fn syntax_error(problem: &str, line: usize) -> TemplateError {
    TemplateError { problem: format!("syntax error: {problem}"), line: Some(line) }
}
