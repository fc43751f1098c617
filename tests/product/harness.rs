//! Runs the program in a home folder of its own, with no network.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, ExitStatus, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use skipfill::{Engine, Request, Sampling};
use skipfill_models::synthetic::Spec;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::checkpoint::write_checkpoint;
use crate::http::Client;

/// The home and working folder of one test. It holds a checkpoint named `tiny`.
pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        Self::with(&Spec::tiny())
    }

    pub fn with(spec: &Spec) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        write_checkpoint(spec, &home.path("tiny"));
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Puts a checkpoint where `pull` would put the catalog's model of this name.
    pub fn download(&self, name: &str, spec: &Spec) {
        let repository = skipfill::catalog::find(name).unwrap().repository.replace('/', "--");
        write_checkpoint(spec, &self.path(&format!("hf/hub/models--{repository}/snapshots/{}", "a".repeat(40))));
    }

    /// The files in the cache folder, which a running process may be changing.
    pub fn files(&self) -> Vec<PathBuf> {
        let entries = WalkDir::new(self.path("cache")).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    /// Whether any of those files holds `text`, as bytes or as token ids.
    pub fn cache_holds(&self, text: &str) -> bool {
        let ids: Vec<u8> = text.bytes().flat_map(|byte| u32::from(byte).to_le_bytes()).collect();
        let holds = |content: Vec<u8>| {
            [text.as_bytes(), &ids].iter().any(|wanted| content.windows(wanted.len()).any(|found| found == *wanted))
        };
        self.files().iter().flat_map(fs::read).any(holds)
    }

    /// The program with `words` split at spaces, then `arguments` as they are. All its streams are pipes.
    pub fn command(&self, words: &str, arguments: &[&str]) -> Command {
        let closed_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_skipfill"));
        command.args(words.split_whitespace()).args(arguments).current_dir(&self.0).env_clear();
        command
            .env("HOME", self.0.path())
            .env("HF_HOME", self.path("hf"))
            .env("SKIPFILL_CACHE_DIR", self.path("cache"));
        // On a machine with a GPU too, these tests are about the CPU.
        command.env("CUDA_VISIBLE_DEVICES", "");
        // Windows finds the user's configuration whatever `HOME` says.
        command.env("SKIPFILL_CONFIG", "");
        command.env("HF_ENDPOINT", format!("http://{closed_port}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, words: &str, arguments: &[&str]) -> Outcome {
        self.pipe("", words, arguments)
    }

    pub fn pipe(&self, input: &str, words: &str, arguments: &[&str]) -> Outcome {
        let mut child = self.command(words, arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        Outcome::of(child)
    }

    /// Starts `serve` with these flags, and waits until it listens.
    pub fn serve(&self, flags: &str) -> Serving {
        self.serve_on(1, flags)
    }

    pub fn serve_on(&self, threads: usize, flags: &str) -> Serving {
        self.serve_model("tiny", threads, flags)
    }

    pub fn serve_model(&self, model: &str, threads: usize, flags: &str) -> Serving {
        let words = format!("serve -m {model} -t {threads} --port 0 --no-answer-cache {flags}");
        Serving::start(&mut self.command(&words, &[]))
    }

    pub fn engine(&self) -> Engine {
        Engine::builder(self.path("tiny")).device(skipfill::Device::Cpu).threads(1).answer_cache(false).build().unwrap()
    }

    /// The library's greedy text for a request, within the limit of [`GREEDY`].
    pub fn greedy(&self, request: Request) -> skipfill::Reply {
        let reply =
            self.engine().generate(request.sampling(Sampling::greedy()).max_tokens(16)).unwrap().finish().unwrap();
        assert!(!reply.text.is_empty(), "an empty answer would equal that to any other prompt");
        reply
    }
}

/// The flags under which the program writes what [`Home::greedy`] returns.
pub const GREEDY: &str = "-m tiny -t 1 --temperature 0 -n 16 --no-answer-cache";

/// Numbered lines of ten tokens each.
pub fn lines(count: usize) -> String {
    (1..=count).map(|line| format!("line {:04}\n", line % 10_000)).collect()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

#[cfg(unix)]
pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -s {name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// An answer as the program prints it.
pub fn printed(text: &str) -> String {
    format!("{}\n", text.strip_suffix('\n').unwrap_or(text))
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status, stdout, stderr }
    }
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn succeeds(&self) -> &str {
        assert!(self.status.success(), "{self:?}");
        &self.stdout
    }

    /// Exit status 1, no result, and one line of error that holds each of `causes`.
    #[track_caller]
    pub fn fails(&self, causes: &[&str]) {
        let lines: Vec<_> = self.stderr.lines().filter(|line| !line.starts_with("tiny on ")).collect();
        assert_eq!((self.status.code(), self.stdout.as_str(), lines.len()), (Some(1), "", 1), "{self:?}");
        assert!(lines[0].starts_with("error: "), "{self:?}");
        assert!(causes.iter().all(|cause| lines[0].contains(cause)), "{causes:?} are not all in {self:?}");
    }

    /// Tokens reused and computed, for each answer.
    pub fn token_counts(&self) -> Vec<(usize, usize)> {
        let counts =
            self.stderr.lines().filter_map(|line| line.split_once(" computed")?.0.split_once(" tokens reused, "));
        counts.map(|(reused, computed)| (reused.parse().unwrap(), computed.parse().unwrap())).collect()
    }
}

/// A running server, which is killed on drop.
pub struct Serving {
    child: Child,
    stderr: BufReader<ChildStderr>,
    pub client: Client,
}

impl Serving {
    /// Runs a `serve` command, and waits until it listens.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (mut stderr, mut log) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !log.contains("listening on") {
            assert_ne!(stderr.read_line(&mut log).unwrap(), 0, "the server ended: {log}");
        }
        let address = log.trim_end().rsplit_once("http://").unwrap().1.parse().unwrap();
        Self { child, stderr, client: Client::new(address) }
    }

    /// One of the files in which Linux describes the process.
    #[cfg(target_os = "linux")]
    pub fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap()
    }

    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        signal(&self.child, name);
    }

    /// Waits for the end, and returns all that was logged since the server began to listen.
    #[cfg(unix)]
    pub fn wait(&mut self) -> (ExitStatus, String) {
        let mut log = String::new();
        self.stderr.read_to_string(&mut log).unwrap();
        (self.child.wait().unwrap(), log)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
