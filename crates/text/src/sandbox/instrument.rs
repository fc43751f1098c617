//! Rewrites a template so that every value passes the meter: `a + b | trim` becomes, in effect,
//! `meter[meter[a] + meter[b] | apply_filter('trim')]`. It renders the same text, and keeps its line numbers.
//!
//! minijinja has no hook for operators or literals, so this parses its grammar. Code that is not understood is refused,
//! never passed on.

use super::TemplateError;
use super::lexer::{Lexer, Tag, Token, syntax_error};
use super::meter::{APPLY_FILTER, METER};

/// The longest chat template in use has about 50,000 bytes.
const MAX_TOKENS: usize = 100_000;
const MAX_NESTING: usize = 50;

type Code = Result<String, TemplateError>;

/// The instrumented source, and how many tokens its tags had.
pub(super) fn instrument(source: &str) -> Result<(String, usize), TemplateError> {
    let (mut lexer, mut instrumented, mut total) = (Lexer::new(source), String::new(), 0);
    while let Some(Tag { lead, is_statement, line, tokens, close }) = lexer.next_tag()? {
        total += 1 + tokens.len();
        if total > MAX_TOKENS {
            return Err(syntax_error(&format!("its tags are over the limit of {MAX_TOKENS} tokens"), line));
        } else if tokens.iter().any(|token| token.text == METER) {
            return Err(syntax_error(&format!("the name {METER} is reserved"), line));
        }
        let mut parser = Parser { tokens: &tokens, line, nesting: 0 };
        let code = if is_statement { parser.statement() } else { parser.expression() }?;
        if !parser.tokens.is_empty() {
            return Err(parser.unexpected());
        }
        instrumented.extend([lead, " ", &code, close]);
    }
    Ok((instrumented + lexer.rest, total))
}

/// A subscript is the one form of call for which minijinja charges no fuel by the size of the value.
fn metered(code: &str) -> String {
    format!("{METER}[{code}] ")
}

/// For a value that will be stored. In a list, the meter accepts only data.
fn metered_as_data(code: &str) -> String {
    format!("{METER}[[{code}]][0] ")
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}

fn is_string(token: &str) -> bool {
    token.starts_with(['"', '\''])
}

fn is_number(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_digit())
}

/// Each method consumes one rule of the grammar, and gives its instrumented code.
struct Parser<'a> {
    tokens: &'a [Token<'a>],
    line: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Code {
        let keyword = self.peek();
        let start = self.expect(is_name)?;
        let rest = match keyword {
            "if" | "elif" | "autoescape" => self.expression()?,
            "for" => self.loop_head()?,
            "set" => self.assignment()?,
            "with" => {
                self.separated("", |parser| Ok(parser.targets() + &parser.token("=")? + &parser.expression()?))?
            }
            "macro" => self.expect(is_name)? + &self.parameters()?,
            "call" if self.peek() == "(" => self.parameters()? + &self.postfix_chain()?,
            "call" | "do" => self.postfix_chain()?,
            "filter" => self.filter()? + &self.filters()?,
            // transformers marks the assistant's text for training with it. It renders as a plain scope.
            "generation" | "endgeneration" => return Ok(start.replace("generation", "with")),
            "include" | "import" | "from" | "extends" => {
                return Err(syntax_error(&format!("`{keyword}` needs another template, and there is none"), self.line));
            }
            // `else`, `break`, `block NAME`, `endif` and their like hold no expression.
            _ => self.take_while(is_name),
        };
        Ok(start + &rest)
    }

    fn loop_head(&mut self) -> Code {
        let mut code = self.targets() + &self.token("in")? + &self.logic()?;
        if self.peek() == "if" {
            code += &(self.take() + &self.expression()?);
        }
        Ok(code + &self.take_while(|token| token == "recursive"))
    }

    fn assignment(&mut self) -> Code {
        let targets = self.targets();
        if self.peek() != "=" {
            return Ok(targets + &self.filters()?);
        }
        let (equals, value) = (self.take(), self.separated("", Self::expression)?);
        // Several values make a tuple, with or without brackets.
        let value = format!("({value})");
        Ok(format!(
            "{targets}{equals}{}",
            if targets.contains('.') { metered_as_data(&value) } else { metered(&value) }
        ))
    }

    fn targets(&mut self) -> String {
        self.take_while(|token| token != "in" && (is_name(token) || matches!(token, "," | "." | "(" | ")")))
    }

    fn parameters(&mut self) -> Code {
        self.enclosed("(", ")", |parser| {
            let name = parser.expect(is_name)?;
            Ok(if parser.peek() == "=" { name + &parser.take() + &parser.expression()? } else { name })
        })
    }

    fn expression(&mut self) -> Code {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(syntax_error("an expression is nested too deeply", self.line));
        }
        let mut code = self.logic()?;
        while self.peek() == "if" {
            code += &(self.take() + &self.logic()?);
            if self.peek() == "else" {
                code += &(self.take() + &self.expression()?);
            }
        }
        self.nesting -= 1;
        Ok(code)
    }

    /// These operators give an operand or a truth value, so their precedence does not matter here.
    fn logic(&mut self) -> Code {
        let mut code = String::new();
        loop {
            code += &(self.take_while(|token| token == "not") + &self.sum()?);
            match self.peek() {
                "not" => code += &(self.take() + &self.token("in")?),
                "and" | "or" | "in" | "==" | "!=" | "<" | "<=" | ">" | ">=" => code += &self.take(),
                _ => return Ok(code),
            }
        }
    }

    /// minijinja binds `~` tighter than `+`, but its result is text, which fuel has paid for.
    fn sum(&mut self) -> Code {
        let (operators, mut code) = (["+", "-", "~"], self.product()?);
        if !operators.contains(&self.peek()) {
            return Ok(code);
        }
        while operators.contains(&self.peek()) {
            code += &(self.take() + &self.product()?);
        }
        Ok(metered(&code))
    }

    fn product(&mut self) -> Code {
        let (operators, mut code) = (["*", "/", "//", "%", "**"], self.filtered()?);
        if !operators.contains(&self.peek()) {
            return Ok(code);
        }
        // If both sides were constants, the compiler would work out `'x' * 99999999` with no bound.
        code = metered(&code);
        while operators.contains(&self.peek()) {
            code += &(self.take() + &self.filtered()?);
        }
        Ok(metered(&code))
    }

    fn filtered(&mut self) -> Code {
        let mut code = self.operand()?;
        loop {
            code += &match self.peek() {
                "|" => self.filters()?,
                "is" => self.test()?,
                _ => return Ok(code),
            };
        }
    }

    fn filters(&mut self) -> Code {
        let mut code = String::new();
        while self.peek() == "|" {
            code += &(self.take() + &self.filter()?);
        }
        Ok(code)
    }

    fn filter(&mut self) -> Code {
        let name = self.peek();
        let line_breaks = self.expect(is_name)?.replace(name, "");
        let arguments = if self.peek() == "(" { self.arguments(false)?.replacen('(', "", 1) } else { ")".to_owned() };
        Ok(format!("{line_breaks}{APPLY_FILTER}('{name}', {arguments} "))
    }

    fn test(&mut self) -> Code {
        let code = self.take() + &self.take_while(|token| token == "not") + &self.expect(is_name)?;
        Ok(match self.peek() {
            "(" => code + &self.arguments(false)?,
            "and" | "or" | "else" | "is" | "if" => code,
            next if is_name(next) || is_string(next) || is_number(next) || matches!(next, "-" | "[" | "{") => {
                code + &self.operand()?
            }
            _ => code,
        })
    }

    fn operand(&mut self) -> Code {
        let signs = self.take_while(|token| token == "-");
        let (first, before) = (self.peek(), self.tokens.len());
        let code = self.postfix_chain()?;
        let is_literal = self.tokens.len() + 1 == before && (is_string(first) || is_number(first));
        Ok(signs + &if is_literal { code } else { metered(&code) })
    }

    fn postfix_chain(&mut self) -> Code {
        let (mut code, mut is_new) = (self.primary()?, false);
        let mut is_attribute = false;
        while let next @ ("." | "[" | "(") = self.peek() {
            // A call or a slice makes a value, where an attribute or an index only picks from one.
            if is_new {
                code = metered(&code);
            }
            let (link, makes_value) = match next {
                "." => (self.take() + &self.expect(|token| is_name(token) || is_number(token))?, false),
                "[" => self.subscript()?,
                _ => (self.arguments(is_attribute)?, true),
            };
            (is_new, is_attribute) = (makes_value, next == ".");
            code += &link;
        }
        Ok(code)
    }

    fn primary(&mut self) -> Code {
        match self.peek() {
            "(" => self.enclosed("(", ")", Self::expression),
            "[" => self.enclosed("[", "]", Self::expression),
            "{" => self
                .enclosed("{", "}", |parser| Ok(parser.expression()? + &parser.token(":")? + &parser.expression()?)),
            next if is_string(next) => Ok(self.take_while(is_string)),
            _ => self.expect(|token| is_name(token) || is_number(token)),
        }
    }

    /// Also gives whether it is a slice.
    fn subscript(&mut self) -> Result<(String, bool), TemplateError> {
        let (mut code, mut is_slice) = (self.take(), false);
        loop {
            if !matches!(self.peek(), ":" | "]") {
                code += &self.expression()?;
            }
            if self.peek() != ":" {
                return Ok((code + &self.token("]")?, is_slice));
            }
            code += &self.take();
            is_slice = true;
        }
    }

    /// A method may store its arguments, as `loop.changed` does.
    fn arguments(&mut self, of_method: bool) -> Code {
        self.enclosed("(", ")", |parser| {
            let prefix = match parser.tokens {
                [name, equals, ..] if is_name(name.text) && equals.text == "=" => parser.take() + &parser.take(),
                _ => parser.take_while(|token| matches!(token, "*" | "**")),
            };
            let value = parser.expression()?;
            Ok(prefix + &if of_method { metered_as_data(&value) } else { value })
        })
    }

    fn enclosed(&mut self, open: &str, close: &str, item: impl Fn(&mut Self) -> Code) -> Code {
        Ok(self.token(open)? + &self.separated(close, item)? + &self.token(close)?)
    }

    /// Items with commas between them, up to the token `end`.
    fn separated(&mut self, end: &str, item: impl Fn(&mut Self) -> Code) -> Code {
        let mut code = String::new();
        while self.peek() != end {
            code += &item(self)?;
            if self.peek() != end {
                code += &self.token(",")?;
            }
        }
        Ok(code)
    }

    /// The next token, which is empty at the tag's end.
    fn peek(&self) -> &'a str {
        self.tokens.first().map_or("", |token| token.text)
    }

    fn take(&mut self) -> String {
        let Some((token, rest)) = self.tokens.split_first() else { return String::new() };
        (self.tokens, self.line) = (rest, self.line + token.line_breaks + token.text.matches('\n').count());
        format!("{}{} ", "\n".repeat(token.line_breaks), token.text)
    }

    fn take_while(&mut self, accepts: impl Fn(&str) -> bool) -> String {
        let mut code = String::new();
        while accepts(self.peek()) {
            code += &self.take();
        }
        code
    }

    fn expect(&mut self, accepts: impl Fn(&str) -> bool) -> Code {
        if accepts(self.peek()) { Ok(self.take()) } else { Err(self.unexpected()) }
    }

    fn token(&mut self, text: &str) -> Code {
        self.expect(|token| token == text)
    }

    fn unexpected(&self) -> TemplateError {
        match self.tokens.first() {
            Some(token) => syntax_error(&format!("unexpected `{}`", token.text), self.line + token.line_breaks),
            None => syntax_error("unexpected end of a tag", self.line),
        }
    }
}
