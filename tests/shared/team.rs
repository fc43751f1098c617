//! Machines that have a model, a team key and a store in common, and nothing else.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};

use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub type Object = (Path, Vec<u8>);

pub struct Team {
    pub url: String,
    /// A later one overrides an earlier one.
    pub variables: Vec<(&'static str, String)>,
    /// A program and its arguments, under which skipfill runs.
    pub launcher: Vec<String>,
    /// It is long where the store is sound, so that a busy machine causes no miss.
    pub max_wait_ms: u64,
    /// `tiny` or `hybrid`.
    pub model: &'static str,
    home: TempDir,
    /// The store as someone without the key sees it.
    objects: Box<dyn ObjectStore>,
    runtime: Runtime,
}

/// What one machine answered.
pub struct Visit {
    pub replies: Vec<Value>,
    pub warnings: Vec<String>,
}

impl Team {
    pub fn new(url: String, objects: impl ObjectStore) -> Self {
        let home = tempfile::tempdir().unwrap();
        Spec { context_length: 8192, ..Spec::tiny() }.write(&home.path().join("tiny")).unwrap();
        Spec::tiny_hybrid().write(&home.path().join("hybrid")).unwrap();
        // Were the program ever to look for a role's credentials, it would not leave this machine.
        let variables =
            vec![("SKIPFILL_SHARED_KEY", "5a".repeat(32)), ("AWS_METADATA_ENDPOINT", format!("http://{}", unused()))];
        let (objects, runtime) = (Box::new(objects), Runtime::new().unwrap());
        Self { url, variables, launcher: Vec::new(), max_wait_ms: 60_000, model: "tiny", home, objects, runtime }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The program with `words` split at spaces, of which `SHARED` names the store. Its cache folder is new, unless
    /// the words name one.
    pub fn command(&self, words: &str) -> Command {
        let words = words.replace("SHARED", &format!("--shared-cache {}", self.url));
        let words = format!("{words} -m {} -t 1 --max-wait-ms {}", self.model, self.max_wait_ms);
        let mut line = self.launcher.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_skipfill")]);
        let mut command = Command::new(line.next().unwrap());
        command.args(line).args(words.split_whitespace()).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).envs(self.variables.iter().cloned());
        command.env("SKIPFILL_CACHE_DIR", tempfile::tempdir_in(&self.home).unwrap().keep());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts a server, sends it all `prompts` at once, and ends it.
    pub fn visit(&self, flags: &str, prompts: &[&str]) -> Visit {
        let machine = self.start(flags);
        let replies = std::thread::scope(|scope| {
            let asking: Vec<_> = prompts.iter().map(|prompt| scope.spawn(|| machine.ask(prompt))).collect();
            asking.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        Visit { replies, warnings: machine.end() }
    }

    pub fn start(&self, flags: &str) -> Machine {
        let mut child = self.command(&format!("serve --port 0 {flags}")).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut machine = Machine { child, stderr, log: String::new(), url: String::new() };
        machine.await_line("listening on");
        machine.url = machine.log.trim_end().rsplit_once("listening on ").unwrap().1.to_owned();
        machine
    }

    /// Runs `batch` over three files with a common start, and returns its answers and its log.
    pub fn batch(&self, flags: &str) -> (Vec<Value>, String) {
        for name in ["a", "b", "c"] {
            fs::write(self.path(name), lines(5) + name).unwrap();
        }
        let output = self.command(&format!("batch --template explain -n 8 a b c {flags}")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        (lines.map(|line| line.unwrap()["answer"].take()).collect(), String::from_utf8(output.stderr).unwrap())
    }

    /// Every object, by name.
    pub fn objects(&self) -> Vec<Object> {
        let read = self.objects.list(None).and_then(async |object| {
            let bytes = self.objects.get(&object.location).await?.bytes().await?;
            Ok((object.location, bytes.to_vec()))
        });
        let mut objects: Vec<_> = self.runtime.block_on(read.try_collect()).unwrap();
        objects.sort();
        objects
    }

    pub fn put(&self, name: &Path, bytes: Vec<u8>) {
        self.runtime.block_on(self.objects.put(name, bytes.into())).unwrap();
    }

    pub fn delete(&self, name: &Path) {
        self.runtime.block_on(self.objects.delete(name)).unwrap();
    }
}

/// A running server, which is killed on drop.
pub struct Machine {
    child: Child,
    stderr: BufReader<ChildStderr>,
    log: String,
    pub url: String,
}

impl Machine {
    /// Greedy, with every token's probability, so that equal replies mean equal logits.
    pub fn ask(&self, prompt: &str) -> Value {
        let body = json!({ "prompt": prompt, "n_predict": 2, "n_probs": 272, "temperature": 0, "ignore_eos": true });
        let agent = ureq::config::Config::builder().proxy(None).build().new_agent();
        agent.post(format!("{}/completion", self.url)).send_json(body).unwrap().body_mut().read_json().unwrap()
    }

    /// Returns once its log holds `text`.
    pub fn await_line(&mut self, text: &str) {
        while !self.log.contains(text) {
            assert_ne!(self.stderr.read_line(&mut self.log).unwrap(), 0, "the server ended: {}", self.log);
        }
    }

    /// Lets it finish its uploads, and returns its warnings.
    pub fn end(mut self) -> Vec<String> {
        signal(&self.child, "TERM");
        self.stderr.read_to_string(&mut self.log).unwrap();
        self.log.lines().filter(|line| line.contains("warning: ")).map(str::to_owned).collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Visit {
    /// A field of the first reply's account of the cache.
    pub fn cache(&self, field: &str) -> &Value {
        &self.replies[0]["cache"][field]
    }

    /// Its logits are those of `expected`, and it has one warning with each of these causes.
    #[track_caller]
    pub fn matches(self, expected: &Self, causes: &[&str]) -> Self {
        let logits = |visit: &Self| -> Vec<_> {
            visit.replies.iter().map(|reply| reply["completion_probabilities"].as_array().unwrap().clone()).collect()
        };
        assert!(logits(&self) == logits(expected), "the logits differ");
        let are_named = self.warnings.iter().zip(causes).all(|(warning, cause)| warning.contains(cause));
        assert!(self.warnings.len() == causes.len() && are_named, "{:?} are not {causes:?}", self.warnings);
        self
    }
}

/// Numbered lines of ten tokens each.
pub fn lines(count: usize) -> String {
    (1..=count).map(|line| format!("line {line:04}\n")).collect()
}

pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -s {name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// A loopback address on which nothing listens.
fn unused() -> std::net::SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}
