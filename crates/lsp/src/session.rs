//! The loop over the editor's messages, with the one request that is being answered.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, at, never, select, unbounded};
use lsp_server::{ErrorCode, Message, Notification, Request, RequestId};
use serde_json::{Value, json};
use skipfill_context::repo::{Repo, RepoError};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{self, JoinHandle};

use crate::client::{Client, Severity};
use crate::document::Document;
use crate::event::{Event, Progress};
use crate::items::{Form, Insertion, empty_list};
use crate::model::Model;
use crate::protocol::{CursorRequest, Notice, Resource};
use crate::query::Suggestion;
use crate::workspace::{Index, Workspace};
use crate::{Error, Limits};

/// How long a request waits for the model and the index. It covers a load, but not a download.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
const MODEL_JOB: &str = "Starting the model";

type Connect = Arc<dyn Fn(&Progress) -> Result<Model, String> + Send + Sync>;

pub(crate) struct Session {
    client: Client,
    workspace: Workspace,
    limits: Limits,
    connect: Connect,
    model: ModelState,
    pending: Option<Pending>,
    /// The document that was opened last, until its warm-up starts.
    to_warm: Option<Resource>,
    warm_up: Option<JoinHandle<()>>,
    /// The failure that the user has been shown, which is not shown again at each key.
    failure: Option<String>,
    is_shut_down: bool,
    runtime: Runtime,
    outbox: Sender<Event>,
    events: Receiver<Event>,
}

enum ModelState {
    Connecting,
    Ready(Model),
    Failed,
}

/// A request that has no answer yet.
struct Pending {
    id: RequestId,
    resource: Resource,
    cursor: usize,
    insertion: Insertion,
    stage: Stage,
}

enum Stage {
    Waiting { until: Instant },
    Running(JoinHandle<()>),
}

impl Session {
    pub fn start(client: Client, folders: &[Resource], limits: Limits, connect: Connect) -> Result<Self, Error> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (outbox, events) = unbounded();
        let mut session = Self {
            client,
            workspace: Workspace::new(limits.repo_tokens),
            limits,
            connect,
            model: ModelState::Connecting,
            pending: None,
            to_warm: None,
            warm_up: None,
            failure: None,
            is_shut_down: false,
            runtime,
            outbox,
            events,
        };
        session.connect()?;
        session.add_folders(folders)?;
        Ok(session)
    }

    pub fn run(mut self, messages: &Receiver<Message>) -> Result<(), Error> {
        loop {
            let timeout = match self.pending {
                Some(Pending { stage: Stage::Waiting { until }, .. }) => at(until),
                _ => never(),
            };
            select! {
                recv(messages) -> message => match message {
                    Ok(Message::Request(request)) => self.request(request),
                    Ok(Message::Notification(notification)) => self.notification(notification)?,
                    Ok(Message::Response(_)) => {}
                    // The channel closes after `exit`, and at the end of stdin.
                    Err(_) => return if self.is_shut_down { Ok(()) } else { Err(Error::NoShutdown) },
                },
                recv(self.events) -> event => self.event(event.expect("the session holds a sender")),
                recv(timeout) -> _ => self.answer_with_nothing(),
            }
            self.start_work()?;
        }
    }

    fn request(&mut self, Request { id, method, params }: Request) {
        match method.as_str() {
            _ if self.is_shut_down => self.client.refuse(id, ErrorCode::InvalidRequest, "the server has shut down"),
            "textDocument/inlineCompletion" => self.completion(id, Form::Inline, params),
            "textDocument/completion" => self.completion(id, Form::Menu, params),
            "shutdown" => {
                self.cancel_if(|_| true);
                self.is_shut_down = true;
                self.client.answer(id, Value::Null);
            }
            _ => self.client.refuse(id, ErrorCode::MethodNotFound, format_args!("{method} is not supported")),
        }
    }

    fn completion(&mut self, id: RequestId, form: Form, params: Value) {
        let CursorRequest { text_document: resource, position } = match serde_json::from_value(params) {
            Ok(request) => request,
            Err(error) => return self.client.refuse(id, ErrorCode::InvalidParams, error),
        };
        self.cancel_if(|_| true);
        let Some(document) = self.workspace.document(&resource) else {
            return self.client.refuse(id, ErrorCode::InvalidParams, format_args!("{} is not open", resource.uri));
        };
        let (cursor, stage) = (document.offset(position), Stage::Waiting { until: Instant::now() + STARTUP_TIMEOUT });
        self.pending = Some(Pending { id, resource, cursor, insertion: Insertion::new(form, document, cursor), stage });
    }

    /// The protocol has no answer to a notification, so one that is unknown or malformed is passed over.
    fn notification(&mut self, Notification { method, params }: Notification) -> Result<(), Error> {
        let Ok(notice) = serde_json::from_value(json!({ "method": method, "params": params })) else { return Ok(()) };
        match notice {
            Notice::Open { text_document: opened } => {
                self.cancel_if(|pending| pending.resource == opened.resource);
                self.workspace.open(opened.resource.clone(), Document::new(opened.text, self.client.encoding));
                self.to_warm = Some(opened.resource);
            }
            Notice::Change { text_document, content_changes } => {
                // A menu filters a late item by what was typed since, but inline text would be in the wrong place.
                self.cancel_if(|pending| {
                    let is_useful =
                        matches!(pending, Pending { insertion: Insertion::Menu { .. }, stage: Stage::Running(_), .. });
                    pending.resource == text_document && !is_useful
                });
                self.workspace.change(&text_document, content_changes);
            }
            Notice::Save { text_document } => self.workspace.save(&text_document),
            Notice::Close { text_document } => {
                self.cancel_if(|pending| pending.resource == text_document);
                self.workspace.close(&text_document);
            }
            Notice::Folders { event } => {
                event.removed.iter().filter_map(Resource::path).for_each(|root| self.workspace.remove_folder(&root));
                self.add_folders(&event.added)?;
            }
            Notice::Cancel { id } => self.cancel_if(|pending| pending.id == id),
            Notice::Trace { value } => self.client.set_trace(&value),
        }
        Ok(())
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Loading { stage, percent } => self.client.report(MODEL_JOB, stage, percent),
            Event::Connected(model) => {
                let model = model.inspect_err(|problem| self.client.show(Severity::Error, problem));
                self.model = model.map_or(ModelState::Failed, ModelState::Ready);
                self.client.end(MODEL_JOB);
            }
            Event::Indexed(root, repo) => self.indexed(&root, repo),
            Event::Suggested(task, suggestion) => self.suggested(task, suggestion),
        }
    }

    fn indexed(&mut self, root: &Path, repo: Result<Repo, RepoError>) {
        let warning = match &repo {
            Ok(repo) => repo.watch_error().map(|error| format!("some saved files go unnoticed: {error}")),
            Err(error) => Some(format!("suggestions see no other files: {error}")),
        };
        if let Some(warning) = warning {
            self.client.show(Severity::Warning, &warning);
        }
        self.workspace.set_index(root, repo.map_or(Index::Failed, Index::Ready));
        self.client.end(&indexing_job(root));
    }

    fn suggested(&mut self, task: task::Id, suggestion: Result<Suggestion, String>) {
        let is_its = |pending: &mut Pending| matches!(&pending.stage, Stage::Running(running) if running.id() == task);
        let Some(Pending { id, insertion, .. }) = self.pending.take_if(is_its) else { return };
        match suggestion {
            Ok(suggestion) => {
                self.failure = None;
                self.client.trace(&suggestion);
                self.client.answer(id, insertion.list(&suggestion.text));
            }
            Err(problem) => {
                if self.failure.as_ref() != Some(&problem) {
                    self.client.show(Severity::Error, self.failure.insert(problem));
                }
                self.client.answer(id, empty_list());
            }
        }
    }

    /// Starts the request and the warm-up that wait, if the model and their indexes are there.
    fn start_work(&mut self) -> Result<(), Error> {
        let is_ready = |resource: &Resource| !self.workspace.is_indexing(resource);
        let asks =
            matches!(&self.pending, Some(Pending { stage: Stage::Waiting { .. }, resource, .. }) if is_ready(resource));
        let warms = self.to_warm.as_ref().is_some_and(is_ready);
        let model = match &self.model {
            _ if !asks && !warms => return Ok(()),
            ModelState::Connecting => return Ok(()),
            ModelState::Failed => {
                self.answer_with_nothing();
                return Ok(());
            }
            ModelState::Ready(model) if model.is_gone() => return self.connect(),
            ModelState::Ready(model) => model,
        };
        if let Some(query) = self.to_warm.take_if(|_| warms).and_then(|resource| self.workspace.warm_up(&resource)) {
            // Nobody waits for a warm-up, and a suggestion would meet the same failure.
            let running = model.start(&query);
            self.warm_up.replace(self.runtime.spawn(async { _ = running.await })).inspect(JoinHandle::abort);
        }
        if let Some(pending) = self.pending.as_mut().filter(|_| asks) {
            match self.workspace.query(&pending.resource, pending.cursor, self.limits.suggestion_tokens.get()) {
                Some(query) => {
                    let (running, outbox) = (model.start(&query), self.outbox.clone());
                    let report = async move { _ = outbox.send(Event::Suggested(task::id(), running.await)) };
                    pending.stage = Stage::Running(self.runtime.spawn(report));
                }
                None => self.answer_with_nothing(),
            }
        }
        Ok(())
    }

    fn answer_with_nothing(&mut self) {
        if let Some(pending) = self.pending.take() {
            self.client.answer(pending.id, empty_list());
        }
    }

    fn cancel_if(&mut self, is_outdated: impl FnOnce(&Pending) -> bool) {
        let Some(Pending { id, stage, .. }) = self.pending.take_if(|pending| is_outdated(pending)) else { return };
        if let Stage::Running(task) = stage {
            task.abort();
        }
        self.client.refuse(id, ErrorCode::RequestCanceled, "the suggestion is no longer wanted");
    }

    fn connect(&mut self) -> Result<(), Error> {
        self.model = ModelState::Connecting;
        self.client.begin(MODEL_JOB);
        let (connect, progress) = (self.connect.clone(), Progress(self.outbox.clone()));
        self.on_thread(move || Event::Connected(connect(&progress)))
    }

    fn add_folders(&mut self, folders: &[Resource]) -> Result<(), Error> {
        for root in folders.iter().filter_map(Resource::path) {
            if self.workspace.add_folder(&root) {
                self.client.begin(&indexing_job(&root));
                self.on_thread(move || Event::Indexed(root.clone(), Repo::watch(root)))?;
            }
        }
        Ok(())
    }

    /// The thread is never joined, so a download does not keep the process from ending.
    fn on_thread(&self, work: impl FnOnce() -> Event + Send + 'static) -> Result<(), Error> {
        let outbox = self.outbox.clone();
        thread::Builder::new().spawn(move || _ = outbox.send(work()))?;
        Ok(())
    }
}

fn indexing_job(root: &Path) -> String {
    format!("Indexing {}", root.display())
}
