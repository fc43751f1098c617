//! Requests to the hub, with timeouts, offline mode and plain messages.

use std::{
    env, fs,
    ops::Range,
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    thread,
    time::Duration,
};

use reqwest::{
    Client, StatusCode, Url,
    header::{ACCEPT_ENCODING, CONTENT_RANGE, HeaderMap, LINK, RANGE},
};
use serde::{Deserialize, de::DeserializeOwned};
use skipfill_text::one_line;

use super::{location::home_folder, name::HubName};
use crate::error::{Error, Result};

/// How long the hub may stay silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const TIMEOUT_SECONDS: u64 = 60;
/// The pauses before each further try of a request that has brought nothing.
const PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
/// The most pages in a listing, and bytes in a page. A page has 1,000 files.
const LISTING_LIMITS: (usize, usize) = (100, 16_000_000);

pub(super) struct Hub<'a> {
    pub name: &'a HubName,
    endpoint: Url,
    client: Client,
    token: Option<String>,
    timeout: Duration,
}

/// A file or folder in a listing.
#[derive(Deserialize)]
pub(super) struct TreeEntry {
    #[serde(rename = "type")]
    pub kind: String,
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's hash. For a large file it is that of a pointer.
    #[serde(default)]
    pub oid: String,
    pub lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
pub(super) struct LargeFile {
    /// The SHA-256 of its content.
    #[serde(default, alias = "sha256")]
    pub oid: String,
}

/// Why a request has failed.
pub(super) enum Fault {
    /// Asking again may help.
    Passing(String),
    /// The time is up, so only a transfer that was moving is worth another try.
    Silence(String),
    Lasting(String),
}

pub(super) type Attempt<T> = std::result::Result<T, Fault>;

/// An answer whose body is still arriving.
pub(super) struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    length: Option<u64>,
    chunks: Receiver<Attempt<Vec<u8>>>,
    timeout: Duration,
}

impl<'a> Hub<'a> {
    /// Makes no request yet.
    pub fn new(name: &'a HubName) -> Result<Self> {
        let offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find_map(|key| Some((key, setting(key)?)));
        if let Some((key, flag)) = offline
            && ["1", "on", "yes", "true"].contains(&&*flag.to_lowercase())
        {
            return Err(failure(name, format!("it is not on disk, and {key} is set")));
        }
        let endpoint = Url::parse(&setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned())).ok();
        let endpoint = endpoint.filter(|url| ["http", "https"].contains(&url.scheme()));
        let endpoint = endpoint.ok_or_else(|| failure(name, "HF_ENDPOINT is no http or https address"))?;
        let token = token();
        let seconds = setting("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        let timeout = Duration::from_secs(seconds.filter(|&seconds| seconds > 0).map_or(TIMEOUT_SECONDS, u64::from));
        // Each request has a runtime of its own, which its connection cannot outlive. The timeout ends the thread of
        // one that was given up.
        let client = Client::builder().pool_max_idle_per_host(0).read_timeout(2 * timeout);
        let client = client.user_agent(concat!("skipfill/", env!("CARGO_PKG_VERSION"))).build();
        Ok(Self { name, endpoint, client: client.map_err(|error| failure(name, error))?, token, timeout })
    }

    /// The repository's newest commit.
    pub fn commit(&self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Repository {
            sha: Option<String>,
        }
        let url = self.url(&format!("api/models/{}", self.name.repository));
        self.persist(|_| self.page::<Repository>(url.clone())).map(|(repository, _)| repository.sha)
    }

    pub fn tree(&self, commit: &str) -> Result<Vec<TreeEntry>> {
        let mut url = self.url(&format!("api/models/{}/tree/{commit}", self.name.repository));
        url.set_query(Some("recursive=true"));
        let mut entries = Vec::new();
        for _ in 0..LISTING_LIMITS.0 {
            let (page, next) = self.persist(|_| self.page::<Vec<TreeEntry>>(url.clone()))?;
            entries.extend(page);
            // Only the query is taken, so that the token goes to no other host.
            let Some(next) = next else { return Ok(entries) };
            url.set_query(next.query());
        }
        Err(failure(self.name, "the repository has too many files"))
    }

    /// Asks for some bytes of a file. [`Answer::extent`] says which are coming.
    pub fn read(&self, commit: &str, file: &str, range: Range<u64>) -> Attempt<Answer> {
        self.get(self.url(&format!("{}/resolve/{commit}/{file}", self.name.repository)), Some(range))
    }

    /// Repeats `attempt` through passing faults, for as long as it sets its argument to say that it has got further.
    pub fn persist<T>(&self, mut attempt: impl FnMut(&mut bool) -> Attempt<T>) -> Result<T> {
        let mut pauses = PAUSES.iter();
        loop {
            let mut has_advanced = false;
            match attempt(&mut has_advanced) {
                Ok(value) => return Ok(value),
                Err(Fault::Passing(_) | Fault::Silence(_)) if has_advanced => pauses = PAUSES.iter(),
                Err(fault @ Fault::Passing(_)) => thread::sleep(*pauses.next().ok_or_else(|| self.failure(fault))?),
                Err(fault) => return Err(self.failure(fault)),
            }
        }
    }

    fn failure(&self, (Fault::Passing(problem) | Fault::Silence(problem) | Fault::Lasting(problem)): Fault) -> Error {
        failure(self.name, problem)
    }

    fn page<T: DeserializeOwned>(&self, url: Url) -> Attempt<(T, Option<Url>)> {
        let (answer, mut body) = (self.get(url, None)?, Vec::new());
        while body.len() < LISTING_LIMITS.1
            && let Some(chunk) = answer.chunk()?
        {
            body.extend(chunk);
        }
        let unreadable = |error| Fault::Lasting(format!("the hub's list of files cannot be read: {error}"));
        let links = header(&answer.headers, LINK.as_str()).unwrap_or_default();
        let next = links.split('<').filter_map(|link| link.split_once('>')).find(|(_, role)| role.contains("next"));
        Ok((serde_json::from_slice(&body).map_err(unreadable)?, next.and_then(|(url, _)| self.endpoint.join(url).ok())))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an http address has a path").pop_if_empty().extend(path.split('/'));
        url
    }

    /// The request runs on another thread, so that the caller may be in a runtime itself.
    fn get(&self, url: Url, range: Option<Range<u64>>) -> Attempt<Answer> {
        let mut request = self.client.get(url).header(ACCEPT_ENCODING, "identity");
        if let Some(range) = range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        // reqwest drops it at a redirect to another host.
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let ((sender, answer), timeout) = (mpsc::sync_channel(1), self.timeout);
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            runtime.block_on(relay(request, sender, timeout))
        });
        let answer = receive(&answer, timeout)?;
        match answer.status {
            status if status.is_success() => Ok(answer),
            status => Err(refusal(status, header(&answer.headers, "x-error-code"))),
        }
    }
}

impl Answer {
    /// Where in the file the body starts, and the file's size if the server gives it. A server that ignores ranges
    /// starts at 0.
    pub fn extent(&self) -> Attempt<(u64, Option<u64>)> {
        if self.status != StatusCode::PARTIAL_CONTENT {
            return Ok((0, self.length));
        }
        let extent = header(&self.headers, CONTENT_RANGE.as_str()).and_then(|range| {
            let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
            Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
        });
        extent.ok_or_else(|| Fault::Lasting("the hub sent a part of a file, and did not say which".to_owned()))
    }

    /// The next bytes, or `None` at the end.
    pub fn chunk(&self) -> Attempt<Option<Vec<u8>>> {
        receive(&self.chunks, self.timeout).map(|chunk| Some(chunk).filter(|chunk| !chunk.is_empty()))
    }
}

/// Passes on the answer, then its body, then an empty chunk. It stops when nobody listens.
async fn relay(request: reqwest::RequestBuilder, answer: SyncSender<Attempt<Answer>>, timeout: Duration) -> Option<()> {
    let mut response = match request.send().await {
        Ok(response) => response,
        Err(error) => return answer.send(Err(lost_connection(&error))).ok(),
    };
    let (sender, chunks) = mpsc::sync_channel(64);
    let (status, headers, length) = (response.status(), response.headers().clone(), response.content_length());
    answer.send(Ok(Answer { status, headers, length, chunks, timeout })).ok()?;
    loop {
        match response.chunk().await {
            Ok(Some(chunk)) if chunk.is_empty() => {}
            Ok(Some(chunk)) => sender.send(Ok(chunk.into())).ok()?,
            Ok(None) => return sender.send(Ok(Vec::new())).ok(),
            Err(error) => return sender.send(Err(lost_connection(&error))).ok(),
        }
    }
}

fn receive<T>(receiver: &Receiver<Attempt<T>>, timeout: Duration) -> Attempt<T> {
    receiver.recv_timeout(timeout).map_err(|error| match error {
        RecvTimeoutError::Timeout => {
            Fault::Silence(format!("the hub sent nothing for {} s: check the network", timeout.as_secs()))
        }
        RecvTimeoutError::Disconnected => Fault::Lasting("the hub client failed".to_owned()),
    })?
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn setting(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}

/// `HF_TOKEN`, or the token of `hf auth login`.
fn token() -> Option<String> {
    if setting("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some() {
        return None;
    }
    let named = || fs::read_to_string(setting("HF_TOKEN_PATH")?).ok();
    let saved = || fs::read_to_string(home_folder()?.join("token")).ok();
    setting("HF_TOKEN").or_else(named).or_else(saved)?.split_whitespace().next().map(str::to_owned)
}

fn refusal(status: StatusCode, code: Option<&str>) -> Fault {
    let lasting = |problem: &str| Fault::Lasting(problem.to_owned());
    match status.as_u16() {
        _ if code == Some("GatedRepo") => {
            lasting("the repository is gated: accept its terms on the hub, and set HF_TOKEN")
        }
        // Without a token, the hub answers alike for a missing repository and a private one.
        401 => lasting("there is no such repository, or it is private and needs a valid HF_TOKEN"),
        403 => lasting("the hub refuses access (403): if the repository is gated, check HF_TOKEN"),
        408 | 429 | 500.. => Fault::Passing(format!("the hub answers {status}: try again later")),
        _ => Fault::Lasting(format!("the hub answers {status}")),
    }
}

fn lost_connection(error: &reqwest::Error) -> Fault {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the hub");
    Fault::Passing(format!("the connection to {host} failed ({cause}): check the network"))
}

pub(super) fn failure(name: &HubName, problem: impl ToString) -> Error {
    Error::Download { name: name.given.clone(), problem: one_line(problem) }
}
