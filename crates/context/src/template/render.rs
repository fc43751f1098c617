//! Fills a template's text in. It is Jinja with no functions, so it can reach neither a clock nor a random value.

use std::collections::HashSet;

use minijinja::{Environment, UndefinedBehavior, context};

use crate::File;
use crate::file::{clean, single_line};

const VARIABLES: [&str; 4] = ["files", "path", "text", "prompt"];
/// Files come first, so that a second question about them finds them cached.
const DEFAULT_USER: &str = "{{ files }}\n\n{{ prompt }}";
/// A unit buys one instruction or 64 bytes of data, so this is ample for any context.
const FUEL: u64 = 2_000_000;

/// The text of the user's message, with its variables still in it.
#[derive(Clone, Debug)]
pub(super) struct Body {
    source: String,
    uses: HashSet<String>,
}

impl Body {
    pub fn new(source: Option<String>) -> Result<Self, String> {
        let source = source.unwrap_or_else(|| DEFAULT_USER.to_owned());
        let uses = variables("user", &source)?;
        match uses.iter().filter(|name| !VARIABLES.contains(&name.as_str())).min() {
            Some(name) => Err(format!("`user` names `{name}`, and the only variables are {}", VARIABLES.join(", "))),
            None => Ok(Self { source, uses }),
        }
    }

    pub fn render(&self, files: &[File], prompt: &str) -> Result<String, String> {
        let uses = |name: &str| self.uses.contains(name);
        let (takes_one_file, has_prompt) = (uses("path") || uses("text"), !prompt.trim().is_empty());
        if takes_one_file && files.len() != 1 {
            return Err(format!("it takes one file, and was given {}", files.len()));
        } else if !files.is_empty() && !takes_one_file && !uses("files") {
            return Err("it has no place for a file: add {{ files }} to `user`".to_owned());
        } else if has_prompt && !uses("prompt") {
            return Err("it has no place for a prompt: add {{ prompt }} to `user`".to_owned());
        } else if files.is_empty() && !has_prompt && !self.uses.is_empty() {
            return Err("it was given no file and no prompt".to_owned());
        }
        let variables = context! {
            files => files.iter().map(File::fenced).collect::<Vec<_>>().join("\n\n"),
            path => files.first().map(|file| single_line(file.path)),
            text => files.first().map(|file| clean(file.text).trim_end_matches('\n').to_owned()),
            prompt => clean(prompt),
        };
        let text = environment().render_str(&self.source, variables).map_err(|error| explain("user", &error))?;
        Ok(text.trim_start_matches('\n').trim_end().to_owned())
    }
}

/// Renders a `field` that belongs to the stable part.
pub(super) fn constant(field: &str, source: &str) -> Result<String, String> {
    if let Some(name) = variables(field, source)?.iter().min() {
        return Err(format!(
            "`{field}` names `{name}`, but must stay the same to stay cached: only `user` has variables"
        ));
    }
    environment().render_str(source, context! {}).map_err(|error| explain(field, &error))
}

fn variables(field: &str, source: &str) -> Result<HashSet<String>, String> {
    let environment = environment();
    let template = environment.template_from_str(source).map_err(|error| explain(field, &error))?;
    Ok(template.undeclared_variables(false))
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment
}

fn explain(field: &str, error: &minijinja::Error) -> String {
    let line = error.line().map(|line| format!("line {line} of ")).unwrap_or_default();
    format!("{line}`{field}`: {}", error.detail().map_or_else(|| error.kind().to_string(), str::to_owned))
}
