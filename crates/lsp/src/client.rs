//! What the editor can do, and the messages to it.

use std::collections::HashMap;

use crossbeam_channel::Sender;
use lsp_server::{ErrorCode, Message, Notification, Request, RequestId, Response};
use serde_json::{Value, json};

use crate::protocol::{Encoding, Initialize};
use crate::query::Suggestion;

const SYNC_INCREMENTAL: u8 = 2;

#[derive(Clone, Copy)]
pub(crate) enum Severity {
    Error = 1,
    Warning = 2,
    Info = 3,
}

pub(crate) struct Client {
    sender: Sender<Message>,
    pub encoding: Encoding,
    has_inline_completion: bool,
    has_progress: bool,
    is_tracing: bool,
    /// The token of each job that is being reported.
    jobs: HashMap<String, i32>,
    last_token: i32,
    /// The stage of the model that was last shown as a message.
    last_stage: String,
}

impl Client {
    pub fn new(sender: Sender<Message>, Initialize { capabilities, trace, .. }: &Initialize) -> Self {
        let encodings = capabilities["general"]["positionEncodings"].as_array();
        let has_utf8 = encodings.is_some_and(|encodings| encodings.contains(&json!(Encoding::Utf8)));
        Self {
            sender,
            encoding: if has_utf8 { Encoding::Utf8 } else { Encoding::Utf16 },
            // lsp-mode gives it as null.
            has_inline_completion: capabilities["textDocument"].get("inlineCompletion").is_some(),
            has_progress: capabilities["window"]["workDoneProgress"] == true,
            is_tracing: trace.as_ref().is_some_and(|trace| trace != "off"),
            jobs: HashMap::new(),
            last_token: 0,
            last_stage: String::new(),
        }
    }

    /// The result of `initialize`. An editor with inline completion gets no menu items, which would cancel it.
    pub fn greeting(&self) -> Value {
        let mut capabilities = json!({
            "positionEncoding": self.encoding,
            "inlineCompletionProvider": true,
            "textDocumentSync": { "openClose": true, "change": SYNC_INCREMENTAL, "save": true },
            "workspace": { "workspaceFolders": { "supported": true, "changeNotifications": true } },
        });
        if !self.has_inline_completion {
            capabilities["completionProvider"] = json!({ "triggerCharacters": [" ", ".", "(", "[", ":"] });
        }
        json!({ "capabilities": capabilities, "serverInfo": { "name": "skipfill", "version": env!("CARGO_PKG_VERSION") } })
    }

    pub fn answer(&self, id: RequestId, result: Value) {
        self.send(Response { id, response_result: Ok(result) });
    }

    pub fn refuse(&self, id: RequestId, code: ErrorCode, message: impl ToString) {
        self.send(Response::new_err(id, code as i32, message.to_string()));
    }

    pub fn show(&self, severity: Severity, message: &str) {
        self.notify("window/showMessage", json!({ "type": severity as u8, "message": format!("skipfill: {message}") }));
    }

    pub fn set_trace(&mut self, level: &str) {
        self.is_tracing = level != "off";
    }

    pub fn trace(&self, Suggestion { reused_tokens, computed_tokens, engine_time, .. }: &Suggestion) {
        if self.is_tracing {
            let ms = engine_time.as_secs_f64() * 1e3;
            let message =
                format!("{reused_tokens} tokens reused, {computed_tokens} computed, {ms:.3} ms in the engine");
            self.notify("$/logTrace", json!({ "message": message }));
        }
    }

    /// Starts a progress report, if the editor shows them.
    pub fn begin(&mut self, job: &str) {
        if self.has_progress && !self.jobs.contains_key(job) {
            self.last_token += 1;
            let token = self.last_token;
            self.jobs.insert(job.to_owned(), token);
            self.send(Request::new(
                token.into(),
                "window/workDoneProgress/create".to_owned(),
                json!({ "token": token }),
            ));
            self.progress(token, json!({ "kind": "begin", "title": job, "percentage": 0 }));
        }
    }

    /// An editor without progress reports gets a message for each stage.
    pub fn report(&mut self, job: &str, stage: String, percent: u64) {
        if let Some(&token) = self.jobs.get(job) {
            self.progress(token, json!({ "kind": "report", "message": stage, "percentage": percent }));
        } else if stage != self.last_stage {
            self.show(Severity::Info, &stage);
            self.last_stage = stage;
        }
    }

    pub fn end(&mut self, job: &str) {
        if let Some(token) = self.jobs.remove(job) {
            self.progress(token, json!({ "kind": "end" }));
        }
    }

    fn progress(&self, token: i32, value: Value) {
        self.notify("$/progress", json!({ "token": token, "value": value }));
    }

    fn notify(&self, method: &str, params: Value) {
        self.send(Notification { method: method.to_owned(), params });
    }

    /// If the editor is gone, the session learns that from stdin.
    fn send(&self, message: impl Into<Message>) {
        _ = self.sender.send(message.into());
    }
}
