//! Reads the text of files and of stdin.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::{Result, anyhow, ensure};
use skipfill::tasks::Sources;
use skipfill_text::{MAX_FILE_BYTES, decode_file, decode_file_with_line_ends, read_file};

use crate::{output, progress, report};

/// A pipe that is still open after this long may be one that a parent process merely left open.
const PIPE_NOTICE: Duration = Duration::from_secs(1);

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn text(path: &Path) -> Result<String> {
    read(path, decode_file)
}

/// For a file with one entry on each line, which must not run together where lines end in CR alone.
pub fn list(path: &Path) -> Result<String> {
    Ok(text(path)?.replace('\r', "\n"))
}

/// The files that go into one prompt. One file's limit holds for all of them together.
pub fn files(paths: &[PathBuf]) -> Result<Vec<String>> {
    let (mut texts, mut bytes) = (Vec::new(), 0);
    for path in paths {
        let text = text(path)?;
        bytes += text.len() as u64;
        ensure!(bytes <= MAX_FILE_BYTES, "the files together are over the limit of {}", report::size(MAX_FILE_BYTES));
        // An empty `__init__.py` is no error, but a model that is asked about a failed export makes something up.
        if text.trim().is_empty() {
            output::note(format_args!("warning: --file {} is empty", path.display()));
        }
        texts.push(text);
    }
    Ok(texts)
}

/// Puts each folder's source files in its place, and says which they are. The most recently changed come last, so
/// that the others stay cached while the user works on those.
pub fn with_folders_expanded(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut expanded = Vec::new();
    for path in paths {
        if !path.is_dir() {
            expanded.push(path.clone());
            continue;
        }
        let mut files = sources(slice::from_ref(path), |file| !is_empty(file))?;
        files.sort_by_cached_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
        output::note(format_args!("read from {}: {}", path.display(), listed(&files)));
        expanded.append(&mut files);
    }
    Ok(expanded)
}

fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}

pub fn is_empty(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.len() == 0)
}

/// The files that `paths` stand for and that are wanted. It says what their folders hold besides.
pub fn sources(paths: &[PathBuf], is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let spinner = progress::waiting("listing the files");
    let Sources { files, skipped } = Sources::gather(paths, is_wanted)?;
    drop(spinner);
    skipped.iter().for_each(|(path, reason)| output::skipped(path, reason));
    ensure!(!files.is_empty(), "there are no files to work through in {}", listed(paths));
    Ok(files)
}

/// For a caller that writes text to go into the file.
pub fn file_with_line_ends(path: &Path) -> Result<String> {
    read(path, decode_file_with_line_ends)
}

pub fn stdin() -> Result<String> {
    read(Path::new("-"), decode_file)
}

/// The next line of stdin, or `None` at its end.
pub fn line() -> Result<Option<String>> {
    let mut bytes = Vec::new();
    let count = io::stdin().lock().take(MAX_FILE_BYTES + 1).read_until(b'\n', &mut bytes);
    let line = decoded("stdin", count.and_then(|_| read_file(&bytes[..])), decode_file)?;
    Ok((!bytes.is_empty()).then_some(line))
}

type Decode = fn(&[u8]) -> Result<String, skipfill_text::Error>;

fn read(path: &Path, decode: Decode) -> Result<String> {
    if is_stdin(path) {
        return decoded("stdin", read_file(io::stdin()), decode);
    }
    decoded(path.display(), File::open(path).and_then(read_file), decode)
}

fn decoded(name: impl Display, bytes: io::Result<Vec<u8>>, decode: Decode) -> Result<String> {
    let text = bytes.and_then(|bytes| decode(&bytes).map_err(io::Error::other));
    text.map_err(|error| anyhow!("cannot read {name}: {error}"))
}

/// Stdin, where it is unknown whether anything will come. It is read while the model loads.
pub struct Piped {
    started: Instant,
    text: mpsc::Receiver<Result<String>>,
}

impl Piped {
    /// `None` on a terminal.
    pub fn start() -> Option<Self> {
        (!io::stdin().is_terminal()).then(|| {
            let (sender, text) = mpsc::channel();
            thread::spawn(move || sender.send(stdin()));
            Self { started: Instant::now(), text }
        })
    }

    /// All of the input, however long it takes.
    pub fn finish(self) -> Result<String> {
        if let Ok(text) = self.text.recv_timeout(PIPE_NOTICE.saturating_sub(self.started.elapsed())) {
            return text;
        }
        let nothing = if cfg!(windows) { "NUL" } else { "/dev/null" };
        output::note(format_args!("waiting for stdin to end; to skip it, add `< {nothing}` to the command"));
        self.text.recv()?
    }
}
