//! Asks a running server for suggestions.

use std::error::Error;
use std::iter;
use std::time::Duration;

use futures_util::FutureExt;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::query::{Query, Running, Suggestion};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A server's `/infill`.
pub struct Remote {
    client: Client,
    url: Url,
    key: Option<String>,
    model: Option<String>,
    guard: Option<Box<dyn Fn() -> bool + Send>>,
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    query: &'a Query<'a>,
    model: Option<&'a str>,
    temperature: u8,
    response_fields: [&'static str; 2],
}

#[derive(Deserialize)]
struct Reply {
    content: String,
    timings: Timings,
}

#[derive(Deserialize)]
struct Timings {
    cache_n: usize,
    prompt_n: usize,
    prompt_ms: f64,
    predicted_ms: f64,
}

impl Remote {
    /// The server at a base `url`, with its API `key`. Without a `model`, its default for completions answers.
    pub fn new(url: &str, key: Option<String>, model: Option<String>) -> Result<Self, String> {
        let infill = Url::parse(&format!("{}/infill", url.trim_end_matches('/'))).ok();
        let infill = infill.filter(|url| ["http", "https"].contains(&url.scheme()) && url.path().ends_with("/infill"));
        let url = infill.ok_or_else(|| format!("{url:?} is not a server's address, such as http://127.0.0.1:8012"))?;
        // Source code goes to that address and nowhere else.
        let client = Client::builder().no_proxy().redirect(Policy::none()).connect_timeout(CONNECT_TIMEOUT).build();
        Ok(Self { client: client.map_err(|error| root_cause(&error))?, url, key, model, guard: None })
    }

    /// Sends nothing more once `is_running` says no, since another program may then have the port. It is asked before
    /// each request.
    pub fn guarded(self, is_running: impl Fn() -> bool + Send + 'static) -> Self {
        Self { guard: Some(Box::new(is_running)), ..self }
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.guard.as_ref().is_some_and(|is_running| !is_running())
    }

    pub(crate) fn complete(&self, query: &Query) -> Running {
        let body =
            Body { query, model: self.model.as_deref(), temperature: 0, response_fields: ["content", "timings"] };
        let body = serde_json::to_vec(&body).expect("it has only text and numbers");
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let server = self.url.origin().ascii_serialization();
        send(request).map(move |reply| reply.map_err(|problem| format!("the server at {server} {problem}"))).boxed()
    }
}

/// An error is the rest of a sentence about the server.
async fn send(request: RequestBuilder) -> Result<Suggestion, String> {
    let unreachable = |error| format!("does not answer: {}", root_cause(&error));
    let response = request.send().await.map_err(unreachable)?;
    let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
    if !status.is_success() {
        let body = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        return Err(format!("answered {status}: {}", body["error"]["message"].as_str().unwrap_or("it gave no reason")));
    }
    let Reply { content, timings } = serde_json::from_slice(&body).map_err(|_| "did not answer as skipfill does")?;
    Ok(Suggestion {
        text: content,
        reused_tokens: timings.cache_n,
        computed_tokens: timings.prompt_n,
        engine_time: Duration::try_from_secs_f64((timings.prompt_ms + timings.predicted_ms) / 1e3).unwrap_or_default(),
    })
}

fn root_cause(error: &reqwest::Error) -> String {
    iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(error).to_string()
}
