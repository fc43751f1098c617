//! Requests to the hub, through hf-hub, and what it leaves to its caller: timeouts, offline mode and plain messages.

use std::{
    env, fs,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use hf_hub::{
    HFClient, HFError, HFRepositorySync, RepoTypeModel,
    progress::{DownloadEvent, ProgressEvent, ProgressHandler},
};
use skipfill_text::one_line;

use super::{location::home_folder, name::HubName};
use crate::error::{Error, Result};

/// How long the hub may stay silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const PATIENCE_SECONDS: u64 = 60;

pub(super) struct Hub<'a> {
    pub name: &'a HubName,
    repository: HFRepositorySync<RepoTypeModel>,
}

impl<'a> Hub<'a> {
    /// Makes no request yet. hf-hub reads `HF_ENDPOINT` and `HF_TOKEN`.
    pub fn new(cache: &Path, name: &'a HubName) -> Result<Self> {
        let offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find_map(|key| Some((key, setting(key)?)));
        if let Some((key, flag)) = offline
            && ["1", "on", "yes", "true"].contains(&&*flag.to_lowercase())
        {
            return Err(failure(name, format!("it is not on disk, and {key} is set")));
        }
        let mut client = HFClient::builder().cache_dir(cache).retry_max_attempts(3);
        if let Some(token) = saved_token() {
            client = client.token(token);
        }
        let client = client.build_sync().map_err(|error| failure(name, format!("check HF_ENDPOINT: {error}")))?;
        let (owner, short_name) = hf_hub::split_id(&name.repository);
        Ok(Self { name, repository: client.model(owner, short_name) })
    }

    /// Makes a request on another thread, since hf-hub has no timeouts and would wait on a dead network for ever.
    pub fn ask<T: Send + 'static>(
        &self,
        progress: &dyn Fn(u64),
        request: impl FnOnce(HFRepositorySync<RepoTypeModel>, Reporter<T>) -> hf_hub::HFResult<T> + Send + 'static,
    ) -> Result<T> {
        let seconds = setting("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        let seconds = seconds.filter(|&seconds| seconds > 0).unwrap_or(PATIENCE_SECONDS);
        let (repository, (sender, events)) = (self.repository.clone(), mpsc::channel());
        thread::spawn(move || sender.send(HubEvent::Done(request(repository, Reporter(sender.clone())))).is_ok());
        let mut received = 0;
        loop {
            let problem = match events.recv_timeout(Duration::from_secs(seconds)) {
                Ok(HubEvent::Bytes(bytes)) => {
                    // A Xet transfer has two counters, which need not agree.
                    received = bytes.max(received);
                    progress(received);
                    continue;
                }
                Ok(HubEvent::Done(Ok(answer))) => return Ok(answer),
                Ok(HubEvent::Done(Err(error))) => explain(&error),
                Err(RecvTimeoutError::Timeout) => format!("the hub sent nothing for {seconds} s: check the network"),
                Err(RecvTimeoutError::Disconnected) => "the hub client failed".to_owned(),
            };
            return Err(failure(self.name, problem));
        }
    }
}

fn setting(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}

/// The token of `hf auth login`. hf-hub would look for it under `$HOME`, which Windows lacks, and expands no `~`.
fn saved_token() -> Option<String> {
    if ["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"].into_iter().any(|key| setting(key).is_some()) {
        return None;
    }
    let token = fs::read_to_string(home_folder()?.join("token")).ok()?;
    token.split_whitespace().next().map(str::to_owned)
}

enum HubEvent<T> {
    Bytes(u64),
    Done(hf_hub::HFResult<T>),
}

pub(super) struct Reporter<T>(Sender<HubEvent<T>>);

impl<T: Send> ProgressHandler for Reporter<T> {
    fn on_progress(&self, event: &ProgressEvent) {
        let bytes = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.first().map(|file| file.bytes_completed)
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => Some(*bytes_completed),
            _ => None,
        };
        if let Some(bytes) = bytes {
            // Nobody listens after a timeout.
            self.0.send(HubEvent::Bytes(bytes)).ok();
        }
    }
}

fn explain(error: &HFError) -> String {
    match error {
        HFError::AuthRequired { context } | HFError::Forbidden { context }
            if context.error_code.as_deref() == Some("GatedRepo") =>
        {
            "the repository is gated: accept its terms on the hub, and set HF_TOKEN".to_owned()
        }
        // Without a token, the hub answers alike for a missing repository and a private one.
        HFError::AuthRequired { .. } | HFError::RepoNotFound { .. } => {
            "there is no such repository, or it is private and needs a valid HF_TOKEN".to_owned()
        }
        HFError::Forbidden { .. } => {
            "the hub refuses access (403): if the repository is gated, check HF_TOKEN".to_owned()
        }
        HFError::Request { source, .. } => {
            let causes = std::iter::successors(Some(source as &dyn std::error::Error), |error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let host = source.url().and_then(|url| url.host_str()).unwrap_or("the hub");
            format!("the connection to {host} failed ({cause}): check the network")
        }
        HFError::CacheLockTimeout { .. } => "another program is downloading it: try again when that ends".to_owned(),
        other => other.to_string(),
    }
}

pub(super) fn failure(name: &HubName, problem: impl ToString) -> Error {
    Error::Download { name: name.given.clone(), problem: one_line(problem) }
}
