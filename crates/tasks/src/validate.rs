//! Checks on an answer.

use std::io::{self, Read, Write};
use std::path::{self, Path};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;
use url::Url;

use crate::Error;
use crate::batch::read_text;
use crate::schema::as_far_as_enforceable;

/// How much of a command's output a rejection quotes.
const MAX_REASON_BYTES: u64 = 400;
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A command that has ended may have left a process behind that keeps its output open.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// Decides whether an answer is acceptable.
pub struct Validator(Check);

enum Check {
    Schema(Schemas, SchemaIndex, Value),
    Command(String, Duration),
}

impl Validator {
    /// Accepts JSON that the JSON Schema in this file allows. A `$ref` may name another file, and never a host.
    pub fn json_schema(path: &Path) -> Result<Self, Error> {
        let invalid = |problem: String| Error::Validator(format!("{} is no JSON Schema: {problem}", path.display()));
        let schema: Value = serde_json::from_str(&read_text(path)?).map_err(|error| invalid(error.to_string()))?;
        let enforceable = as_far_as_enforceable(schema.clone());
        let location = path::absolute(path).ok().and_then(|path| Url::from_file_path(path).ok());
        let location = location.ok_or_else(|| Error::file("read", path, "it has no absolute path"))?.to_string();
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        let explain = |error| invalid(one_line(&format!("{error:#}")));
        compiler.add_resource(&location, schema).map_err(explain)?;
        let index = compiler.compile(&location, &mut schemas).map_err(explain)?;
        Ok(Self(Check::Schema(schemas, index, enforceable)))
    }

    /// Accepts an answer if this shell command, with the answer on stdin, exits with 0 within `time_limit`. The
    /// variable `SKIPFILL_SOURCE` holds the path of the file that the answer is about.
    pub fn command(command: impl Into<String>, time_limit: Duration) -> Self {
        Self(Check::Command(command.into(), time_limit))
    }

    /// The part of its schema that a grammar can hold the model to. The rest is checked in the answer.
    pub(crate) fn enforceable_schema(&self) -> Option<&Value> {
        if let Check::Schema(.., schema) = &self.0 { Some(schema) } else { None }
    }

    /// Fails with [`Error::Rejected`], and the reason, unless `answer` passes.
    pub fn check(&self, answer: &str, source: &Path) -> Result<(), Error> {
        let verdict = match &self.0 {
            Check::Schema(schemas, index, _) => check_json(schemas, *index, answer),
            Check::Command(command, time_limit) => {
                let started = Instant::now();
                run(command, answer, source, *time_limit, || started.elapsed())
                    .map_err(|error| Error::Validator(format!("cannot run the validator: {error}")))?
            }
        };
        verdict.map_err(|reason| Error::Rejected(one_line(&reason)))
    }
}

fn check_json(schemas: &Schemas, index: SchemaIndex, answer: &str) -> Result<(), String> {
    let value = serde_json::from_str(answer).map_err(|error| format!("it is not JSON: {error}"))?;
    schemas.validate(&value, index).map_err(|error| error.causes.first().unwrap_or(&error).to_string())
}

/// `elapsed` tells how long the command has run.
fn run(
    command: &str,
    answer: &str,
    source: &Path,
    time_limit: Duration,
    elapsed: impl Fn() -> Duration,
) -> io::Result<Result<(), String>> {
    let (mut output, writer) = io::pipe()?;
    // A file's name must not become an option of the command that it is handed to.
    let source = if source.to_string_lossy().starts_with('-') { &Path::new(".").join(source) } else { source };
    let mut child = shell(command)
        .env("SKIPFILL_SOURCE", source)
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;

    // A command may read nothing, or write without end, so each pipe has a thread that is never waited for.
    let (stdin, answer) = (child.stdin.take(), answer.to_owned());
    thread::Builder::new().spawn(move || stdin.map(|mut stdin| stdin.write_all(answer.as_bytes())))?;
    let (sender, said) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut start = Vec::new();
        _ = output.by_ref().take(MAX_REASON_BYTES).read_to_end(&mut start);
        _ = sender.send(start);
        io::copy(&mut output, &mut io::sink())
    })?;

    Ok(match wait(&mut child, || elapsed() >= time_limit)? {
        Some(status) if status.success() => Ok(()),
        Some(status) => {
            let said = said.recv_timeout(OUTPUT_TIMEOUT).unwrap_or_default();
            Err(format!("the validator ended with {status}. {}", String::from_utf8_lossy(&said)))
        }
        None => Err(format!("the validator ran past its limit of {time_limit:?}")),
    })
}

/// `None` if the time ran out, and the command was killed.
fn wait(child: &mut Child, is_overdue: impl Fn() -> bool) -> io::Result<Option<ExitStatus>> {
    loop {
        match child.try_wait()? {
            None if !is_overdue() => thread::sleep(POLL_INTERVAL),
            None => return kill(child).and_then(|()| child.wait()).map(|_| None),
            status => return Ok(status),
        }
    }
}

#[cfg(unix)]
fn shell(command: &str) -> Command {
    use std::os::unix::process::CommandExt;

    let mut shell = Command::new("/bin/sh");
    // In a group of its own, so that all that it starts can be killed with it.
    shell.args(["-c", command]).process_group(0);
    shell
}

#[cfg(unix)]
fn kill(child: &mut Child) -> io::Result<()> {
    use nix::sys::signal::{Signal, killpg};

    Ok(killpg(nix::unistd::Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?)
}

#[cfg(windows)]
fn shell(command: &str) -> Command {
    use std::os::windows::process::CommandExt;

    let mut shell = Command::new("cmd");
    shell.arg("/C").raw_arg(command);
    shell
}

#[cfg(windows)]
fn kill(child: &mut Child) -> io::Result<()> {
    // Unlike `kill`, this reaches all that the shell has started.
    Command::new("taskkill").args(["/F", "/T", "/PID", &child.id().to_string()]).output()?;
    child.kill()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::File;
    use std::sync::OnceLock;

    use super::*;

    #[test]
    fn past_its_limit_a_command_is_killed_with_what_it_started() {
        let folder = tempfile::tempdir().unwrap();
        let (path, pipe) = (folder.path().join("pipe"), OnceLock::new());
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        // The time is up as soon as the command's child has opened the pipe.
        let elapsed = || {
            pipe.get_or_init(|| File::open(&path).unwrap());
            Duration::MAX
        };
        let endless = r#"tail -f /dev/null > "$SKIPFILL_SOURCE" & wait"#;
        let verdict = run(endless, "", &path, Duration::from_secs(2), elapsed).unwrap();
        assert_eq!(verdict.unwrap_err(), "the validator ran past its limit of 2s");
        // The pipe ends only when that child does.
        assert_eq!(io::read_to_string(pipe.get().unwrap()).unwrap(), "");
    }
}
