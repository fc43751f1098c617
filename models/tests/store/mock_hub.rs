//! A hub on loopback with one repository, and an environment that points at it and at an empty cache.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    ops::Range,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;
use tempfile::TempDir;

pub const ID: &str = "maker/tiny";
pub const TOKEN: &str = "let-me-in";

/// What goes wrong when the weights are fetched.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// No byte past this place in the file is sent.
    HangUpAt(usize),
    /// Each answer breaks off after this many bytes.
    HangUpAfter(usize),
    /// Nothing follows this place in the file, but the connection stays open.
    StallAt(usize),
    FlippedBit,
    ErrorPage,
    Silence,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub commit: u32,
    pub gated: bool,
    pub fault: Option<Fault>,
    pub ignores_ranges: bool,
    pub lists_no_hashes: bool,
    /// The bytes of weights that were sent.
    pub sent: usize,
    /// Such as `GET /api/models/maker/tiny`.
    pub requests: Vec<String>,
    kept_waiting: Vec<TcpStream>,
}

pub struct MockHub {
    state: Arc<Mutex<State>>,
    pub home: TempDir,
    pub endpoint: String,
}

impl MockHub {
    /// A hub that holds a tiny model.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let hub = Self { state: Arc::default(), home: TempDir::new().unwrap(), endpoint };
        let original = hub.home.path().join("original");
        Spec::tiny().write(&original).unwrap();
        for entry in original.read_dir().unwrap().map(Result::unwrap) {
            hub.add(entry.file_name().to_str().unwrap(), &fs::read(entry.path()).unwrap());
        }
        let state = hub.state.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| state.lock().unwrap().serve(stream)));
        hub
    }

    /// Runs a test against such a hub. Tests take turns, since they share the environment.
    pub fn run(test: impl FnOnce(&Self)) {
        let hub = Self::start();
        let home = hub.home.path().to_str().unwrap();
        let [ollama, lm_studio, llama_cpp] = ["ollama", "lm-studio", "llama.cpp"].map(|name| format!("{home}/{name}"));
        let set = [
            ("HF_ENDPOINT", &*hub.endpoint),
            ("HF_HOME", home),
            ("NO_PROXY", "127.0.0.1"),
            ("OLLAMA_MODELS", &ollama),
            ("LMSTUDIO_HOME", &lm_studio),
            ("LLAMA_CACHE", &llama_cpp),
        ];
        let unset = [
            "HF_HUB_CACHE",
            "HUGGINGFACE_HUB_CACHE",
            "HF_HUB_OFFLINE",
            "TRANSFORMERS_OFFLINE",
            "HF_TOKEN",
            "HF_TOKEN_PATH",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN",
        ];
        let variables = set.map(|(name, value)| (name, Some(value))).into_iter().chain(unset.map(|name| (name, None)));
        temp_env::with_vars(Vec::from_iter(variables), || test(&hub));
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn add(&self, name: &str, bytes: &[u8]) {
        self.state().files.insert(name.to_owned(), bytes.to_vec());
    }

    /// The repository's folder in the cache.
    pub fn cached(&self) -> PathBuf {
        self.home.path().join("hub/models--maker--tiny")
    }

    pub fn downloads(&self) -> Vec<String> {
        let state = self.state();
        let fetches = state.requests.iter().filter(|request| request.starts_with(&format!("GET /{ID}/")));
        fetches.map(|request| request.rsplit('/').next().unwrap().to_owned()).collect()
    }
}

/// The hub keeps these apart from Git, and sends a client elsewhere for them.
fn is_large(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

/// The hash that the hub lists for a file, which is its blob's name.
pub fn hash(name: &str, bytes: &[u8]) -> String {
    let hash = match is_large(name) {
        true => digest(&SHA256, bytes),
        false => digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()),
    };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A client that has what it wants hangs up, so a write may fail.
fn send(mut stream: &TcpStream, status: u16, headers: &str, length: usize, body: &[u8]) {
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n");
    stream.write_all(&[head.as_bytes(), body].concat()).ok();
}

impl State {
    fn serve(&mut self, stream: TcpStream) {
        let head: Vec<_> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let Some(request) = head.first() else { return };
        let [method, path, _] = request.split(' ').collect::<Vec<_>>()[..] else { panic!("{head:?}") };
        self.requests.push(format!("{method} {path}"));
        if let Some(name) = path.strip_prefix("/storage/") {
            let range = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
            let range = range.map(|(start, last)| start.parse().unwrap()..last.parse::<usize>().unwrap() + 1);
            return self.serve_weights(stream, name, range.filter(|_| !self.ignores_ranges));
        }
        let has_token = head.iter().any(|line| line.ends_with(&format!("Bearer {TOKEN}")));
        let (status, headers, body) = self.answer(path, has_token);
        send(&stream, status, &headers, body.len(), &body);
    }

    fn serve_weights(&mut self, stream: TcpStream, name: &str, range: Option<Range<usize>>) {
        let mut bytes = self.files[name].clone();
        let size = bytes.len();
        let (status, Range { start, end }) = range.map_or((200, 0..size), |range| (206, range));
        let mut stop = end;
        match self.fault {
            Some(Fault::Silence) => return self.kept_waiting.push(stream),
            Some(Fault::ErrorPage) => return send(&stream, 200, "", 20, b"<html>expired</html>"),
            Some(Fault::HangUpAt(place) | Fault::StallAt(place)) => stop = place.clamp(start, end),
            Some(Fault::HangUpAfter(count)) => stop = end.min(start + count),
            Some(Fault::FlippedBit) => bytes[size - 1] ^= 1,
            None => {}
        }
        let headers = format!("content-range: bytes {start}-{}/{size}\r\n", end - 1);
        self.sent += stop - start;
        send(&stream, status, if status == 206 { &headers } else { "" }, end - start, &bytes[start..stop]);
        if matches!(self.fault, Some(Fault::StallAt(_))) {
            self.kept_waiting.push(stream);
        }
    }

    fn answer(&self, path: &str, has_token: bool) -> (u16, String, Vec<u8>) {
        let commit = format!("{:040}", self.commit);
        if path == format!("/api/models/{ID}") {
            return (200, String::new(), json!({ "id": ID, "sha": commit }).to_string().into_bytes());
        }
        if path.starts_with(&format!("/api/models/{ID}/tree/{commit}")) {
            return self.page(path);
        }
        let Some(name) = path.strip_prefix(&format!("/{ID}/resolve/{commit}/")) else {
            return (401, String::new(), Vec::new());
        };
        match self.files.get(name) {
            _ if self.gated && !has_token => (401, "x-error-code: GatedRepo\r\n".to_owned(), Vec::new()),
            None => (404, String::new(), Vec::new()),
            Some(_) if is_large(name) => (302, format!("location: /storage/{name}\r\n"), Vec::new()),
            Some(bytes) => (200, String::new(), bytes.clone()),
        }
    }

    /// Three files of the listing, and a link to the next.
    fn page(&self, path: &str) -> (u16, String, Vec<u8>) {
        let (path, first) = path.split_once("&cursor=").map_or((path, 0), |(path, at)| (path, at.parse().unwrap()));
        let entry = |(name, bytes): (&String, &Vec<u8>)| {
            let mut entry = json!({ "type": "file", "oid": "0", "path": name, "size": bytes.len() });
            match is_large(name) {
                _ if self.lists_no_hashes => {}
                true => entry["lfs"] = json!({ "oid": hash(name, bytes), "size": bytes.len(), "pointerSize": 134 }),
                false => entry["oid"] = hash(name, bytes).into(),
            }
            entry
        };
        let page: Value = self.files.iter().skip(first).take(3).map(entry).collect();
        let link =
            (first + 3 < self.files.len()).then(|| format!("link: <{path}&cursor={}>; rel=\"next\"\r\n", first + 3));
        (200, link.unwrap_or_default(), page.to_string().into_bytes())
    }
}
