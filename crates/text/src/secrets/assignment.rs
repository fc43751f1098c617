//! Finds a literal that is given to a secret's name, in source code, configuration files and commands.
//!
//! It looks from the name onward, and never for the start of a line. So whatever a tool has put in front of each line
//! changes nothing: its number, a diff's sign, or grep's file name.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::found::Secret;
use super::name::{Kind, Name};
use super::value::{self, has_digit, has_letter, is_random};
use super::words::{is_among, pattern, words};

/// A value begins within so many bytes of its name, and so much of it is judged.
const WINDOW_BYTES: usize = 512;
/// What is known of the text before a name.
const CONTEXT_BYTES: usize = 32;

/// How a value follows its name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    /// The value can only be a literal: `PASSWORD=…`, `--password=…`, `<password>…`, `value: …`.
    Setting,
    /// `password: …`, in YAML or in code.
    Colon,
    /// `password = …`, in an INI file or in code.
    Equals,
    /// Only a value in quotes counts: `setPassword(…`, `password: &str = …`.
    Code,
    /// Only a space parts them: `#define PASSWORD "…"`, `setx API_TOKEN …`. A value without quotes must be random.
    Adjacent,
    /// Prose may follow too: `--password …`, `the password is …`.
    Prose,
}

/// The text between a name and its value, with what must come before the name's end. The first that fits counts.
struct Operator {
    syntax: Syntax,
    between: Regex,
    before: Option<Regex>,
}

static OPERATORS: LazyLock<Vec<Operator>> = LazyLock::new(|| {
    let operators = [
        // Kubernetes' `name:` and `value:`, and the same pair in JSON, XML and Terraform.
        (
            Syntax::Setting,
            r#"["']?[ ,{]*(?:#[^\n]*)?(?:\r?\n(?:[^\n#]*#[^\n]*\n){0,3}[^\n#]*?)??["']?\b(?:[Vv]alue|ParameterValue|default)["']? *[:=] *"#,
            r#"(?i:name|key|variable)["']? *[:= ] *["']?[\w.:-]+"#,
        ),
        (Syntax::Setting, r#"" *\{[^}]*?\bdefault *= *"#, r#"variable +"[\w-]+"#),
        (Syntax::Setting, r"</key>[^<]*<string>", ""),
        // A YAML block, on the next line.
        (Syntax::Setting, r":[ \t]+[|>][+-]?[ \t]*\r?\n[^\n]*[ \t]", ""),
        (Syntax::Setting, ">", r"<[\w:.-]+"),
        (Syntax::Setting, r":(?:[-=]|\b)", r"\$\{[\w.-]+"),
        (Syntax::Setting, " +", r"\b(?:ENV +\w+|requirepass|masterauth)"),
        (Syntax::Setting, "=", r"(?:[^\w.]|^)(?:[A-Z0-9_]+|--?[\w.-]+)|[;?&:][\w.-]+"),
        (Syntax::Code, r#"(?: ?: ?[\w&\[][\w&'. |<>?\[\]]{0,24} |: ?(?i:str|string)|\[\d*\] *| string +)= *"#, ""),
        (Syntax::Code, r#" *= *\(?\r?\n(?:[^\n"'`(\[=]{0,120}[^\w\n"'`(\[=])?"#, ""),
        (Syntax::Code, r#"["']?\]? *(?:[=!]==?|=>) *"#, ""),
        (Syntax::Equals, r#"["']?\]?[ \t]*[:?]?=[ \t]*"#, ""),
        // The second and third are Markdown's. In YAML, an anchor or a tag may come before the value.
        (Syntax::Colon, r#"(?:["']? *:|:\*\*|\*\*:)[ \t]+(?:(?:&[\w-]+|!!\w+) +)*"#, ""),
        // The default for a variable of the environment.
        (Syntax::Code, r#"["']?[\])]? (?:\|\||\?\?|or) "#, ""),
        (Syntax::Code, r#"["']?:"#, ""),
        (Syntax::Code, r#"["'], *"#, r#"(?:\b(?i:define|set|put|add|get)\w*|(?i:env|header))\( *["'][\w.-]+"#),
        (Syntax::Code, r"\(", r"(?:\b(?:[Ss]et|[Ww]ith)\w+|\.(?:password|api_?[Kk]ey))"),
        (Syntax::Prose, " +", r"--[\w-]+"),
        (Syntax::Prose, r" is:? | +\| +", ""),
        (Syntax::Adjacent, " +", r"[A-Z_][A-Z0-9_]+|[a-z]Password|_(?:key|token)"),
    ];
    let compile = |(syntax, between, before): (_, &str, &str)| Operator {
        syntax,
        between: pattern(&format!("^(?:{between})")),
        before: (!before.is_empty()).then(|| pattern(&format!("(?:{before})$"))),
    };
    operators.map(compile).into()
});
static OPENING_QUOTE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:[bru@N]#?|[\w:]*(?:String::from|Some|SecretStr|\[\]byte)\()?(?:"""|'''|["'`])"#));
/// The end of a line, a comment, or the end of a string that holds the line.
static LINE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?:[ \t]*(?:[\r\n]|$)|[ \t]+(?:#|;|//)|["'`])"#));
/// A variable's member, or a call, an index or a type's parameters.
static EXPRESSION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[A-Za-z_]\w*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*(?:!?[(\[<{]|[?!]?$)"));

/// What precedes a variable's name where it is declared.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(?:let|mut|var|val|const) [\w.]+$"));

/// The first in `text`, which also counts as ending at each of the sorted offsets `ends`.
pub(super) fn find(text: &[u8], ends: &[usize]) -> Option<Secret<'static>> {
    // So that the first call compiles them, whatever its text.
    LazyLock::force(&OPERATORS);
    let is_assigned = |name: &Name| {
        let limit = text.len().min(name.end() + WINDOW_BYTES);
        let ends = ends[ends.partition_point(|&end| end <= name.end())..].iter().take_while(|&&end| end <= limit);
        let before = &text[name.start.saturating_sub(CONTEXT_BYTES)..name.end()];
        let mut cuts = ends.chain([&limit]);
        cuts.any(|&end| Assignment::parse(name, before, &text[name.end()..end]).is_some_and(|found| found.is_secret()))
    };
    Name::find_all(text).find(is_assigned).map(|name| Secret { start: name.start, rule: name.kind.rule() })
}

struct Assignment<'a> {
    name: &'a Name<'a>,
    syntax: Syntax,
    is_quoted: bool,
    value: &'a [u8],
    /// It is empty if the text ends within the value.
    after: &'a [u8],
}

impl<'a> Assignment<'a> {
    /// `before` ends with the name, and `rest` follows it.
    fn parse(name: &'a Name, before: &[u8], rest: &'a [u8]) -> Option<Self> {
        let (syntax, between) = OPERATORS.iter().find_map(|operator| {
            let between = operator.between.find(rest)?;
            operator.before.as_ref().is_none_or(|known| known.is_match(before)).then_some((operator.syntax, between))
        })?;
        let rest = &rest[between.end()..];
        if let Some(opening) = OPENING_QUOTE.find(rest) {
            let (quote, rest) = (rest[opening.end() - 1], &rest[opening.end()..]);
            let (value, after) = split_at_first(rest, |byte| byte == quote || b"\r\n".contains(&byte));
            // A quote that is never closed may have closed a message, or a tool may have cut the line short.
            let is_string = after.first().is_none_or(|&end| end == quote) || is_random(value) && !value.contains(&b' ');
            return is_string.then_some(Self { name, syntax, is_quoted: true, value, after });
        }
        let closers: &[u8] = match (between.as_bytes(), before[..before.len() - name.text.len()].last()) {
            ([.., b'>'], _) => b"<",
            (_, Some(b'{')) => b"},",
            (b"=", Some(b';' | b'?' | b'&')) => b";&",
            _ if syntax == Syntax::Setting => b"",
            _ => b",;",
        };
        let (value, after) =
            split_at_first(rest, |byte| byte <= b' ' || b"\"'`".contains(&byte) || closers.contains(&byte));
        let is_code = syntax == Syntax::Code || syntax == Syntax::Equals && DECLARATION.is_match(before);
        // In `user:<password>@host` the tag is a placeholder, and in `key: Type = …` the value is a type.
        let is_other = closers == b"<" && !after.is_empty() && !after.starts_with(b"<") && !after.starts_with(b" ")
            || closers == b"<" && value.starts_with(b"@")
            || after.starts_with(b" = ");
        (!is_code && !is_other).then_some(Self { name, syntax, is_quoted: false, value, after })
    }

    fn is_secret(&self) -> bool {
        // By chance it may begin as a path, a variable or a call does.
        let is_certainly_literal = self.is_quoted || self.syntax == Syntax::Setting;
        if is_certainly_literal && value::is_generated(self.value) && !value::is_from_manual(self.value) {
            return self.suits_name();
        }
        let is_literal = if self.is_quoted { self.is_string() } else { self.is_bare_literal() };
        is_literal
            && self.suits_name()
            && !value::repeats(self.value, self.name.text)
            && !value::is_placeholder(self.value)
            && !value::is_location(self.value)
    }

    fn is_unfinished(&self) -> bool {
        self.after.is_empty()
    }

    /// The quote may close a string that holds the name, as in `print("password: ", password, "!")`.
    fn is_string(&self) -> bool {
        let has_space = self.value.contains(&b' ');
        let is_between_strings = self.value.first().is_none_or(|first| b" ,;:)]}+.".contains(first))
            && (has_space || self.value.len() < 8 || self.value.last().is_some_and(|last| b"+.,:([{".contains(last)));
        let is_message = has_space && value::mentions_secret(self.value);
        !is_between_strings && !is_message
    }

    /// Whether a value without quotes is no variable, call, type or prose.
    fn is_bare_literal(&self) -> bool {
        let value = self.value;
        if self.is_expression() {
            return false;
        } else if self.syntax == Syntax::Adjacent {
            return value.len() >= 20 && is_random(value) && has_digit(value);
        } else if self.syntax == Syntax::Setting {
            return !value.starts_with(b"=") && !value.ends_with(b",") && (has_letter(value) || has_digit(value));
        }
        let core = &value[..value.iter().rposition(|byte| !b")]}.:".contains(byte)).map_or(0, |last| last + 1)];
        let ends_line = LINE_END.is_match(self.after) && core.len() == value.len();
        let is_word = core.iter().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(byte) || !byte.is_ascii());
        if !core.first().is_some_and(u8::is_ascii_alphanumeric) {
            core.len() >= 7
                && (has_digit(core) && has_letter(core) || is_random(core))
                && !core.iter().any(|byte| b"([{<".contains(byte))
        } else if core.iter().all(u8::is_ascii_digit) || core.starts_with(b"0x") && core.len() < 20 {
            ends_line && !(self.syntax == Syntax::Equals && self.name.is_upper_case())
        } else if is_word && !is_random(core) {
            let is_member = self.name.text.starts_with(b"self.") || self.name.text.starts_with(b"this.");
            let is_variable = is_member || core.contains(&b'_') || words(core).count() > 1 && !core.contains(&b'-');
            let is_certain = self.syntax == Syntax::Colon || self.syntax == Syntax::Equals && !is_variable;
            ends_line && is_certain && !(is_variable && value::mentions_secret(core))
        } else {
            // A name that ends in a digit or two may be a variable, where it is not alone on its line.
            let is_numbered = core.iter().filter(|byte| !byte.is_ascii_alphabetic() && **byte != b'_').count() <= 2;
            let is_variable = is_numbered
                && !value::is_generated(core)
                && (value::mentions_secret(core) || core.contains(&b'_') || core.len() < 6);
            !value::is_type(core) && (!is_variable || self.is_unfinished() || ends_line && self.syntax == Syntax::Colon)
        }
    }

    fn is_expression(&self) -> bool {
        if self.syntax != Syntax::Setting && memchr::memmem::find(self.value, b"::").is_some() {
            return true;
        }
        let Some(start) = EXPRESSION.find(self.value).map(|start| start.as_bytes()) else { return false };
        let is_member = start.iter().any(|byte| b".:>".contains(byte));
        if !start.last().is_some_and(|last| b"([<{".contains(last)) {
            let is_worded = !has_digit(self.value) || value::mentions_secret(self.value);
            return is_member && self.syntax != Syntax::Setting && !is_random(self.value) && is_worded;
        }
        // A password may have brackets too, as `Tr0ub(4dor` has.
        let arguments = &self.value[start.len()..];
        let is_plain_call = matches!(arguments.first(), None | Some(b')'))
            || start.contains(&b'_')
            || value::is_generic(&start[..start.len() - 1]);
        let is_closed = arguments.last().is_some_and(|last| b")]>}?".contains(last));
        match self.syntax {
            _ if (is_member || is_plain_call) && !is_random(start) => true,
            Syntax::Setting => false,
            Syntax::Colon => !LINE_END.is_match(self.after) || !has_digit(self.value) && is_closed,
            _ => !LINE_END.is_match(self.after) || is_closed,
        }
    }

    /// The less its name tells, the more a value must look like a key.
    fn suits_name(&self) -> bool {
        let Self { name, value, .. } = *self;
        let is_mixed = has_digit(value) && has_letter(value);
        let is_token = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_.~:-".contains(byte));
        let is_setting = self.syntax == Syntax::Setting;
        let has_bytes = |least: usize| value.len() >= least || self.is_unfinished();
        match name.kind {
            Kind::Password => self.is_quoted && self.syntax != Syntax::Prose || has_bytes(4) && self.suits_prose(),
            Kind::ShortPassword => {
                // Test runners print `PASS: name`, and compilers have a `first_pass`.
                let is_result = name.text == b"PASS" && self.syntax == Syntax::Colon;
                let is_stage = words(name.text).any(|word| is_among(word, "first second single multi render compute"));
                has_bytes(4) && has_letter(value) && !is_result && !is_stage && self.suits_prose()
            }
            Kind::Credential if is_setting => has_bytes(4) && (has_letter(value) || value.len() >= 8),
            Kind::Credential if is_mixed => has_bytes(8) && (!value.contains(&b' ') || is_random(value)),
            Kind::Credential => {
                let is_literal = self.is_quoted || self.syntax == Syntax::Colon && !value.contains(&b'_');
                is_random(value) || is_literal && value.len() >= 12 && !value.contains(&b' ')
            }
            // Hashes and ids are often called `key`.
            Kind::Key if name.is_bare() && name.text.ends_with(b"key") => {
                let has_both_cases =
                    value.iter().any(u8::is_ascii_uppercase) && value.iter().any(u8::is_ascii_lowercase);
                is_token && value.len() >= 20 && is_random(value) && has_both_cases
            }
            Kind::Key => {
                let is_one_run = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
                let is_long = value.len() >= 16 && (is_random(value) || is_setting && (is_one_run || is_mixed));
                let is_token_setting = is_setting && name.text.ends_with(b"TOKEN") && is_mixed && value.len() >= 6;
                is_token && (is_long || self.is_unfinished() && is_mixed && is_one_run)
                    || is_token_setting
                    || value::is_generated(value) && value::has_symbols(value)
            }
        }
    }

    /// After `--password` or `the password is`, a plain word is more likely prose.
    fn suits_prose(&self) -> bool {
        self.syntax != Syntax::Prose || self.is_quoted || has_digit(self.value) && has_letter(self.value)
    }
}

fn split_at_first(text: &[u8], is_end: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| is_end(byte)).unwrap_or(text.len()))
}
