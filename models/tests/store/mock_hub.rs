//! A hub on loopback with one repository, and an environment that points at it and at an empty cache.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;
use tempfile::TempDir;

pub const ID: &str = "maker/tiny";
pub const TOKEN: &str = "let-me-in";

/// What goes wrong when the weights are fetched.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    HangUp,
    ErrorPage,
    Silence,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub commit: u32,
    pub gated: bool,
    pub fault: Option<Fault>,
    /// Such as `GET /api/models/maker/tiny`.
    pub requests: Vec<String>,
    kept_waiting: Vec<TcpStream>,
}

pub struct MockHub {
    state: Arc<Mutex<State>>,
    pub home: TempDir,
}

impl MockHub {
    /// Runs a test against a hub that holds a tiny model. Tests take turns, since they share the environment.
    pub fn run(test: impl FnOnce(&Self)) {
        let hub = Self { state: Arc::default(), home: TempDir::new().unwrap() };
        let original = hub.home.path().join("original");
        Spec::tiny().write(&original).unwrap();
        for entry in original.read_dir().unwrap().map(Result::unwrap) {
            hub.add(entry.file_name().to_str().unwrap(), &fs::read(entry.path()).unwrap());
        }
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), hub.state.clone());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| state.lock().unwrap().serve(stream)));

        let set =
            [("HF_ENDPOINT", &*endpoint), ("HF_HOME", hub.home.path().to_str().unwrap()), ("NO_PROXY", "127.0.0.1")];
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

impl State {
    fn serve(&mut self, mut stream: TcpStream) {
        let head: Vec<_> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let [method, path, _] = head[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{head:?}") };
        self.requests.push(format!("{method} {path}"));
        let has_token = head.iter().any(|line| line.ends_with(&format!("Bearer {TOKEN}")));
        let fault = self.fault.filter(|_| method == "GET" && path.ends_with(".safetensors"));
        let (status, headers, body) = match fault {
            Some(Fault::Silence) => return self.kept_waiting.push(stream),
            Some(Fault::ErrorPage) => (403, String::new(), b"<html>expired</html>".to_vec()),
            _ => self.answer(path, has_token),
        };
        let sent = match fault {
            Some(Fault::HangUp) => body.len() / 2,
            _ if method == "HEAD" => 0,
            _ => body.len(),
        };
        let head =
            format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
        stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).unwrap();
    }

    fn answer(&self, path: &str, has_token: bool) -> (u16, String, Vec<u8>) {
        let commit = format!("{:040}", self.commit);
        let json = |value: Value| (200, String::new(), value.to_string().into_bytes());
        if path == format!("/api/models/{ID}") {
            return json(json!({ "id": ID, "sha": commit }));
        }
        if path.starts_with(&format!("/api/models/{ID}/tree/{commit}")) {
            let entry =
                |(name, bytes): (_, &Vec<u8>)| json!({ "type": "file", "oid": "0", "path": name, "size": bytes.len() });
            return json(self.files.iter().map(entry).collect());
        }
        match path.strip_prefix(&format!("/{ID}/resolve/{commit}/")).map(|name| self.files.get(name)) {
            None => (401, String::new(), Vec::new()),
            Some(_) if self.gated && !has_token => (401, "x-error-code: GatedRepo\r\n".to_owned(), Vec::new()),
            Some(None) => (404, String::new(), Vec::new()),
            Some(Some(bytes)) => {
                (200, format!("etag: \"{}\"\r\nx-repo-commit: {commit}\r\n", blake3::hash(bytes)), bytes.clone())
            }
        }
    }
}
