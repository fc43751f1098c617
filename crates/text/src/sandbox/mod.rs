//! Runs Jinja templates within bounds on memory, time and stack. A model's template comes with a download, and must
//! not be able to end the process.
//!
//! minijinja's fuel pays for instructions and for new data. But values share their parts: a list that holds another
//! twice, thirty levels deep, costs a few instructions to build and gigabytes to print, and one instruction cannot be
//! interrupted. So the source is instrumented, and every value passes the meter before any operation sees it:
//!
//! - **Memory.** No value may be larger, with its shared parts counted each time, than a few times the input.
//! - **Time.** Each operation on such values is short, and the meter reads the clock between them. A template is never
//!   abandoned: when the refusal is returned, its work has ended.
//! - **Stack.** Data has a limited depth and no cycles, and the work runs on a thread whose stack suits the source.

mod frozen;
mod instrument;
mod lexer;
mod meter;

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use minijinja::{Environment, Error, ErrorKind, Value};

use self::frozen::{Frozen, Items, Size};
use self::instrument::instrument;
use self::meter::{APPLY_FILTER, METER, Meter, apply_filter};
pub(crate) use self::meter::{BYTES_PER_FUEL, check_call};

/// Shown in error messages. Having no extension, it turns on no escaping.
const NAME: &str = "template";
/// minijinja's compiler recurses once for each link of a chain such as `a + a + …` or of `elif`s, however long.
const STACK_BYTES_PER_TOKEN: usize = 5_000;
const BASE_STACK_BYTES: usize = 8 << 20;
/// A real template renders 5,000 messages in under a tenth of a second.
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// A unit of fuel buys one instruction or 64 bytes of new data. Each byte of input adds a unit.
const BASE_FUEL: usize = 1_000_000;
const MAX_FUEL: usize = 16_000_000;
/// An item of an input list, such as a message, earns the fuel and the output of this many bytes.
const ITEM_OVERHEAD: usize = 2_000;
/// Enough for the longest `range`.
const BASE_VALUE_BYTES: usize = 4 << 20;
const VALUE_GROWTH: usize = 4;
const BASE_OUTPUT_BYTES: usize = 1 << 20;
const OUTPUT_GROWTH: usize = 8;

/// A compiled Jinja template whose memory, time and stack are bounded.
#[derive(Clone, Debug)]
pub struct SandboxedTemplate {
    pub(crate) environment: Environment<'static>,
    source_bytes: usize,
    stack_bytes: usize,
}

impl SandboxedTemplate {
    /// Compiles `source` in `environment`, which must have Jinja's usual delimiters.
    pub fn new(mut environment: Environment<'static>, source: &str) -> Result<Self, TemplateError> {
        // Both would print every variable at once.
        environment.set_debug(false);
        environment.remove_global("debug");
        environment.add_filter(APPLY_FILTER, apply_filter);
        let (instrumented, tokens) = instrument(source)?;
        let stack_bytes = BASE_STACK_BYTES + STACK_BYTES_PER_TOKEN * tokens;
        with_stack(stack_bytes, || environment.add_template_owned(NAME, instrumented))?;
        Ok(Self { environment, source_bytes: source.len(), stack_bytes })
    }

    /// The names that it reads and does not assign.
    pub fn variables(&self) -> Result<HashSet<String>, TemplateError> {
        let find = || Ok(self.environment.get_template(NAME)?.undeclared_variables(false));
        let mut names = with_stack(self.stack_bytes, find)?;
        names.remove(METER);
        Ok(names)
    }

    /// Its text with these variables. The bounds grow with their size.
    pub fn render(&self, variables: Vec<(&str, Value)>) -> Result<String, TemplateError> {
        with_stack(self.stack_bytes, || self.render_within(TIME_LIMIT, variables))
    }

    fn render_within(&self, time_limit: Duration, mut variables: Vec<(&str, Value)>) -> Result<String, Error> {
        let (mut bytes, mut items) = (self.source_bytes, 0);
        let unlimited = Meter::new(usize::MAX, usize::MAX, TIME_LIMIT);
        for (_, value) in &mut variables {
            let (frozen, size) = unlimited.measure(value)?;
            bytes += size.bytes();
            items += frozen.as_object().and_then(|object| object.enumerator_len()).unwrap_or(0);
            *value = frozen;
        }
        let allowance = bytes + ITEM_OVERHEAD * items;
        let fuel = (BASE_FUEL + allowance).min(MAX_FUEL);
        let meter = Meter::new(BASE_VALUE_BYTES + VALUE_GROWTH * bytes, fuel * BYTES_PER_FUEL, time_limit);
        // The meter is looked up most often, so it comes first. Of two variables with one name, the later counts.
        let mut context = vec![(Value::from(METER), Value::from_object(meter))];
        for (name, value) in variables.into_iter().rev() {
            if context.iter().all(|(known, _)| known.as_str() != Some(name)) {
                context.push((name.into(), value));
            }
        }
        let context = Value::from_object(Frozen { items: Items::map(context), size: Size::default() });

        let mut environment = self.environment.clone();
        environment.set_fuel(Some(fuel as u64));
        let text = environment.get_template(NAME)?.render(context)?;
        let limit = BASE_OUTPUT_BYTES + OUTPUT_GROWTH * allowance;
        if text.len() > limit {
            return Err(refusal(format!("it writes {} bytes, and the limit is {limit}", text.len())));
        }
        Ok(text)
    }
}

/// Why a template could not be compiled or rendered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}{}", line.map(|line| format!(" (line {line})")).unwrap_or_default())]
pub struct TemplateError {
    /// What went wrong.
    pub problem: String,
    /// The line of the source, from 1, if the fault is in what that line says.
    pub line: Option<usize>,
}

impl From<Error> for TemplateError {
    fn from(error: Error) -> Self {
        let (problem, line) = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => ("it does too much work".to_owned(), None),
            // `raise_exception` and the meter speak for themselves.
            (ErrorKind::InvalidOperation, Some(detail)) => (detail.to_owned(), None),
            (kind, Some(detail)) => (format!("{kind}: {detail}"), error.line()),
            (kind, None) => (kind.to_string(), error.line()),
        };
        Self { problem, line }
    }
}

fn with_stack<T: Send>(bytes: usize, work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, TemplateError> {
    let run = thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(bytes).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| refusal(format!("it gets no thread: {error}")))?;
        thread.join().map_err(|_| refusal("the template engine failed on it"))?
    });
    Ok(run?)
}

fn refusal(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_template_that_is_out_of_time_has_stopped_and_freed_its_data_when_it_is_refused() {
        let held = Arc::new(());
        let (mut environment, copy) = (Environment::new(), held.clone());
        environment.add_function("work", move || Arc::strong_count(&copy));
        let template = SandboxedTemplate::new(environment, "{% for _ in range(9) %}{{ work() }}{% endfor %}").unwrap();
        let error = template.render_within(Duration::ZERO, Vec::new()).unwrap_err();
        assert_eq!(error.detail(), Some("it takes over 0ns"));
        assert_eq!(template.render(Vec::new()).unwrap(), "222222222");
        drop(template);
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
