//! Fills a template's text in. It is Jinja with no functions, so it can reach neither a clock nor a random value.

use std::collections::HashSet;

use minijinja::{Environment, UndefinedBehavior};
use skipfill_text::{SandboxedTemplate, TemplateError};

use crate::File;
use crate::file::{clean, single_line};

const VARIABLES: [&str; 4] = ["files", "path", "text", "prompt"];
/// Files come first, so that a second question about them finds them cached.
const DEFAULT_USER: &str = "{{ files }}\n\n{{ prompt }}";

/// The text of the user's message, with its variables still in it.
#[derive(Clone, Debug)]
pub(super) struct Body {
    template: SandboxedTemplate,
    uses: HashSet<String>,
}

impl Body {
    pub fn new(source: Option<String>) -> Result<Self, String> {
        let (template, uses) = compile("user", source.as_deref().unwrap_or(DEFAULT_USER))?;
        match uses.iter().filter(|name| !VARIABLES.contains(&name.as_str())).min() {
            Some(name) => Err(format!("`user` names `{name}`, and the only variables are {}", VARIABLES.join(", "))),
            None => Ok(Self { template, uses }),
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
        let mut variables = vec![("prompt", clean(prompt).into())];
        if uses("files") {
            variables.push(("files", files.iter().map(File::fenced).collect::<Vec<_>>().join("\n\n").into()));
        }
        if takes_one_file {
            variables.push(("path", single_line(files[0].path).into()));
            variables.push(("text", clean(files[0].text).trim_end_matches('\n').into()));
        }
        let text = self.template.render(variables).map_err(|error| explain("user", error))?;
        Ok(text.trim_start_matches('\n').trim_end().to_owned())
    }
}

/// Renders a `field` that belongs to the stable part.
pub(super) fn constant(field: &str, source: &str) -> Result<String, String> {
    let (template, uses) = compile(field, source)?;
    if let Some(name) = uses.iter().min() {
        return Err(format!(
            "`{field}` names `{name}`, but must stay the same to stay cached: only `user` has variables"
        ));
    }
    template.render(Vec::new()).map_err(|error| explain(field, error))
}

/// Also gives the variables that it uses.
fn compile(field: &str, source: &str) -> Result<(SandboxedTemplate, HashSet<String>), String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    let template = SandboxedTemplate::new(environment, source).map_err(|error| explain(field, error))?;
    let uses = template.variables().map_err(|error| explain(field, error))?;
    Ok((template, uses))
}

fn explain(field: &str, TemplateError { problem, line }: TemplateError) -> String {
    format!("{}`{field}`: {problem}", line.map(|line| format!("line {line} of ")).unwrap_or_default())
}
