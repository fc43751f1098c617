//! minijinja, set up as transformers sets up jinja2.

use std::time::Duration;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Output, State, Value, context, escape_formatter, filters};
use minijinja_contrib::pycompat;

use super::deadline::Deadline;
use super::fuel::{Budget, check_assigned, pay_for_widths, pay_for_writing};
use super::rewrite::{ON_ASSIGNMENT, rewrite};
use super::tojson::tojson;
use super::{Chat, Message};
use crate::{Error, one_line};

/// Shown in error messages. Having no extension, it turns on no escaping.
const NAME: &str = "chat_template";
/// Qwen3's has 4,000, and the longest in use about 50,000.
const MAX_SOURCE_BYTES: usize = 100_000;
/// minijinja's compiler recurses once for each link of a chain such as `a + a + …`, however long.
const STACK_BYTES_PER_SOURCE_BYTE: usize = 2_500;
const BASE_STACK_BYTES: usize = 8 << 20;
/// A real template compiles in milliseconds, and renders 5,000 messages in under a tenth of a second.
const TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(super) struct Jinja {
    deadline: Deadline,
    pub environment: Environment<'static>,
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
        let stack_bytes = BASE_STACK_BYTES + STACK_BYTES_PER_SOURCE_BYTE * source.len();
        let source = rewrite(&source);
        let compile = move || environment.add_template_owned(NAME, source).map(|()| environment);
        let deadline = Deadline::default();
        let environment = deadline.run(TIME_LIMIT, stack_bytes, compile).map_err(invalid)?.map_err(invalid)?;
        Ok(Self { deadline, environment })
    }

    pub fn render(&self, chat: Chat) -> Result<String, Error> {
        let Budget { fuel, output_bytes } = Budget::of(chat);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(fuel));
        let variables = context! {
            messages => chat.messages.iter().map(message).collect::<Vec<_>>(),
            add_generation_prompt => true,
            tools => Serde((!chat.tools.is_empty()).then_some(chat.tools)),
            documents => (),
            enable_thinking => chat.thinking.map_or(Value::UNDEFINED, Value::from),
        };
        let render = move || environment.get_template(NAME).and_then(|template| template.render(variables));
        let text = self.deadline.run(TIME_LIMIT, BASE_STACK_BYTES, render);
        let text = text.map_err(|error| Error::Render(error.to_string()))?.map_err(explain)?;
        if text.len() > output_bytes {
            return Err(Error::Render(format!("it writes {} bytes, and the limit is {output_bytes}", text.len())));
        }
        Ok(text)
    }
}

fn dialect() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(call_python_method);
    environment.set_formatter(|output: &mut Output, state: &mut State, value: &Value| {
        pay_for_writing(state, value, |_| 0)?;
        escape_formatter(output, state, value)
    });
    environment.add_filter("string", string);
    environment.add_filter("tojson", tojson);
    // Templates ask `tools is iterable`, and minijinja alone would say so of none.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", raise_exception);
    environment.add_function(ON_ASSIGNMENT, check_assigned);
    Ok(environment)
}

pub(super) fn call_python_method(
    state: &mut State,
    receiver: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, minijinja::Error> {
    if let ("format", Some(pattern)) = (method, receiver.as_str()) {
        pay_for_widths(state, pattern)?;
    }
    pycompat::unknown_method_callback(state, receiver, method, arguments)
}

fn message(Message { role, content, details }: &Message) -> Value {
    let own = [("role", role.name()), ("content", content)].map(|(key, text)| (key, Value::from(text)));
    let details = details.iter().map(|(key, value)| (key.as_str(), Value::from(Serde(value))));
    Value::from_pairs(own.into_iter().chain(details))
}

fn string(state: &State, value: &Value) -> Result<Value, minijinja::Error> {
    pay_for_writing(state, value, |_| 0)?;
    filters::string(state, value)
}

fn raise_exception(state: &State, message: &Value) -> Result<Value, minijinja::Error> {
    Err(minijinja::Error::new(ErrorKind::InvalidOperation, string(state, message)?.to_string()))
}

fn invalid(cause: impl ToString) -> Error {
    Error::InvalidTemplate(one_line(cause))
}

fn explain(error: minijinja::Error) -> Error {
    Error::Render(match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it does too much work".to_owned(),
        (ErrorKind::InvalidOperation, Some(detail)) => one_line(detail),
        _ => one_line(error),
    })
}
