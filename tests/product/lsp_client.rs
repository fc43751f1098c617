//! An editor's end of `skipfill lsp`.

use std::io::{BufReader, BufWriter};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use lsp_server::{Message, Notification, Request};
use serde_json::{Value, json};
use url::Url;

use crate::harness::Home;

/// A message that takes longer is stuck.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A running language server, which is killed on drop.
pub struct Editing {
    child: Child,
    stdin: BufWriter<ChildStdin>,
    inbox: Receiver<Value>,
    root: PathBuf,
    last_id: i32,
    /// All that the server has sent, as far as it was waited for.
    pub heard: Vec<Value>,
    pub capabilities: Value,
}

/// Those of Neovim that matter here.
pub fn neovim() -> Value {
    json!({
        "general": { "positionEncodings": ["utf-8", "utf-16"] },
        "textDocument": { "inlineCompletion": {} },
        "window": { "workDoneProgress": true },
    })
}

impl Home {
    /// Starts `lsp` with these flags for the folder `repo`, and waits until it has the model and the index.
    pub fn edit(&self, flags: &str) -> Editing {
        let mut editing = Editing::start(self, &mut self.command(&format!("lsp -t 1 {flags}"), &[]), neovim());
        for token in [1, 2] {
            editing.wait_for(|message| message["params"] == json!({ "token": token, "value": { "kind": "end" } }));
        }
        editing
    }
}

impl Editing {
    pub fn start(home: &Home, command: &mut Command, capabilities: Value) -> Self {
        let (mut child, root) = (command.spawn().unwrap(), home.path("repo"));
        std::fs::create_dir_all(&root).unwrap();
        let (mut stdout, (sender, inbox)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            while let Ok(Some(message)) = Message::read(&mut stdout) {
                _ = sender.send(json!(message));
            }
        });
        let stdin = BufWriter::new(child.stdin.take().unwrap());
        let mut editing = Self { child, stdin, inbox, root, last_id: 0, heard: Vec::new(), capabilities: Value::Null };
        let params = json!({ "capabilities": capabilities, "rootUri": editing.uri(""), "trace": "messages" });
        editing.capabilities = editing.call("initialize", params)["result"]["capabilities"].take();
        editing.notify("initialized", json!({}));
        editing
    }

    pub fn uri(&self, name: &str) -> String {
        Url::from_file_path(self.root.join(name)).unwrap().into()
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        Message::from(Notification::new(method.to_owned(), params)).write(&mut self.stdin).unwrap();
    }

    /// Gives the request's id.
    pub fn send(&mut self, method: &str, params: Value) -> i32 {
        self.last_id += 1;
        Message::from(Request::new(self.last_id.into(), method.to_owned(), params)).write(&mut self.stdin).unwrap();
        self.last_id
    }

    #[track_caller]
    pub fn wait_for(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(message) = self.heard.iter().find(|message| is_wanted(message)) {
                return message.clone();
            }
            let Ok(message) = self.inbox.recv_timeout(TIMEOUT) else { panic!("it is not among {:#?}", self.heard) };
            self.heard.push(message);
        }
    }

    #[track_caller]
    pub fn response(&mut self, id: i32) -> Value {
        self.wait_for(|message| message["id"] == id && message["method"].is_null())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    pub fn open(&mut self, name: &str, text: &str) {
        let document = json!({ "uri": self.uri(name), "languageId": "python", "version": 1, "text": text });
        self.notify("textDocument/didOpen", json!({ "textDocument": document }));
    }

    pub fn insert(&mut self, name: &str, line: usize, character: usize, text: &str) {
        let at = json!({ "line": line, "character": character });
        let changes = json!([{ "range": { "start": at, "end": at }, "text": text }]);
        self.notify(
            "textDocument/didChange",
            json!({ "textDocument": { "uri": self.uri(name) }, "contentChanges": changes }),
        );
    }

    pub fn close(&mut self, name: &str) {
        self.notify("textDocument/didClose", json!({ "textDocument": { "uri": self.uri(name) } }));
    }

    pub fn cursor(&self, name: &str, line: usize, character: usize) -> Value {
        json!({ "textDocument": { "uri": self.uri(name) }, "position": { "line": line, "character": character } })
    }

    /// Asks for an inline completion, and does not wait for it.
    pub fn ask(&mut self, name: &str, line: usize, character: usize) -> i32 {
        self.send("textDocument/inlineCompletion", self.cursor(name, line, character))
    }

    /// The text of an inline completion, which is empty if there is none.
    #[track_caller]
    pub fn suggest(&mut self, name: &str, line: usize, character: usize) -> String {
        let id = self.ask(name, line, character);
        let response = self.response(id);
        let items = response["result"]["items"].as_array().unwrap_or_else(|| panic!("{response}"));
        items.iter().map(|item| item["insertText"].as_str().unwrap()).collect()
    }

    /// The `message` of each notification of this method so far.
    pub fn messages(&self, method: &str) -> Vec<&str> {
        let sent = self.heard.iter().filter(|message| message["method"] == method);
        sent.map(|message| message["params"]["message"].as_str().unwrap()).collect()
    }

    /// Tokens reused and computed for the last suggestion.
    pub fn token_counts(&self) -> (usize, usize) {
        let words = Vec::from_iter(self.messages("$/logTrace").last().unwrap().split(' '));
        (words[0].parse().unwrap(), words[3].parse().unwrap())
    }

    pub fn shut_down(mut self) -> ExitStatus {
        assert_eq!(self.call("shutdown", Value::Null).get("result"), Some(&Value::Null));
        self.notify("exit", Value::Null);
        self.child.wait().unwrap()
    }
}

impl Drop for Editing {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
