//! Results go to stdout, and all else to stderr. Unlike `println!`, nothing here panics on a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// Nobody reads stdout any more.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("stdout is closed")
    }
}

/// Writes a result, or part of one, at once.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => anyhow!(Closed),
        _ => anyhow!("cannot write to stdout: {error}"),
    })
}

/// Writes one line to stderr, even if it quotes a file name that holds a line break.
pub fn note(message: impl Display) {
    _ = io::stderr().write_all((one_line(message) + "\n").as_bytes());
}

/// Writes text to stderr as it is.
pub fn aside(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

/// `text` with no character that could break a line or steer a terminal.
pub fn one_line(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

/// Says why a file of a folder is left out.
pub fn skipped(path: impl AsRef<Path>, reason: impl Display) {
    note(format_args!("skipped {}: {reason}", path.as_ref().display()));
}

/// Reports an error. Each of ours names its cause in its own message, so the chain of sources is not followed.
pub fn error(error: impl Display) {
    note(format_args!("error: {error}"));
}

/// Sends the warnings of skipfill's own crates to stderr.
pub fn show_warnings() {
    let format = tracing_subscriber::fmt::layer().with_writer(|| Warnings).with_ansi(false).event_format(Labelled);
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("skipfill", Level::WARN)).init();
}

/// Does `work`, and shows the warnings that came meanwhile only after it.
pub fn holding_warnings<T>(work: impl FnOnce() -> T) -> T {
    let swap = |held| std::mem::replace(&mut *HELD.lock().unwrap_or_else(PoisonError::into_inner), held);
    swap(Some(Vec::new()));
    let outcome = work();
    _ = io::stderr().write_all(&swap(None).unwrap_or_default());
    outcome
}

static HELD: Mutex<Option<Vec<u8>>> = Mutex::new(None);

/// Stderr, unless warnings are being held.
struct Warnings;

impl Write for Warnings {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(held) => held.write(bytes),
            None => io::stderr().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes an event as the program's other warnings and errors are written.
struct Labelled;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Labelled {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        writer.write_str(if *event.metadata().level() == Level::ERROR { "error: " } else { "warning: " })?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
