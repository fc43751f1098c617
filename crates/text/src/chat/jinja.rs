//! minijinja, set up as transformers sets up jinja2.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

use super::input::Chat;
use super::tojson::tojson;
use crate::sandbox::{SandboxedTemplate, check_call};
use crate::{Error, Message, one_line};

/// Qwen3's has 4,000, and the longest in use about 50,000.
const MAX_SOURCE_BYTES: usize = 100_000;

#[derive(Clone, Debug)]
pub(super) struct Jinja {
    pub template: SandboxedTemplate,
}

impl Jinja {
    pub fn new(source: &str, bos_token: Option<String>, eos_token: Option<String>) -> Result<Self, Error> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(invalid(format!("its {} bytes are over the limit of {MAX_SOURCE_BYTES}", source.len())));
        }
        let mut environment = dialect().map_err(invalid)?;
        for (name, token) in [("bos_token", bos_token), ("eos_token", eos_token)] {
            if let Some(token) = token {
                environment.add_global(name, token);
            }
        }
        // jinja2 reads every line end as "\n".
        let source = source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n");
        if source.trim().is_empty() {
            return Err(invalid("it is empty"));
        }
        Ok(Self { template: SandboxedTemplate::new(environment, &source).map_err(invalid)? })
    }

    pub fn render(&self, chat: Chat) -> Result<String, Error> {
        let settings = chat.variables.into_iter().flatten().map(|(name, value)| (name.as_str(), Serde(value).into()));
        let mut variables: Vec<(&str, Value)> = settings.collect();
        // Of two entries with one name, the later wins.
        variables.extend([
            ("messages", chat.messages.iter().map(message).collect()),
            ("add_generation_prompt", true.into()),
            ("tools", Serde((!chat.tools.is_empty()).then_some(chat.tools)).into()),
            ("documents", ().into()),
        ]);
        self.template.render(variables).map_err(|error| Error::Render(one_line(error)))
    }
}

fn dialect() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(call_python_method);
    environment.add_filter("tojson", tojson);
    // Templates ask `tools is iterable`, and minijinja alone would say so of none.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", raise_exception);
    Ok(environment)
}

pub(super) fn call_python_method(
    state: &mut State,
    receiver: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, minijinja::Error> {
    check_call(state, method, receiver, arguments)?;
    pycompat::unknown_method_callback(state, receiver, method, arguments)
}

fn message(Message { role, content, details }: &Message) -> Value {
    let own = [("role", role.name()), ("content", content)].map(|(key, text)| (key, Value::from(text)));
    let details = details.iter().map(|(key, value)| (key.as_str(), Value::from(Serde(value))));
    Value::from_pairs(own.into_iter().chain(details))
}

fn raise_exception(message: &Value) -> Result<Value, minijinja::Error> {
    Err(minijinja::Error::new(ErrorKind::InvalidOperation, message.to_string()))
}

fn invalid(cause: impl ToString) -> Error {
    Error::InvalidTemplate(one_line(cause))
}
