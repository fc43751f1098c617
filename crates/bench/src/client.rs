//! One HTTP client for skipfill and for the servers that it is compared with, so that all get the same requests.

use std::io::{BufRead, BufReader};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body};

/// For connecting, and for listing models.
const PROMPT_ANSWER: Duration = Duration::from_secs(10);
/// A long prompt on a slow server takes minutes.
const SLOWEST_ANSWER: Duration = Duration::from_secs(3600);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Keeps what an earlier run left in a server's cache out of this one, where the server knows the field.
static SALT: LazyLock<String> = LazyLock::new(|| format!("{:x}", rand::random::<u128>()));

/// What a request is about.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ask {
    /// Token ids to continue.
    Tokens(Vec<u32>),
    /// Each message's role and text.
    Chat(Vec<(&'static str, String)>),
    /// A chat in OpenAI's form.
    WithTools { messages: Vec<Value>, tools: Vec<Value> },
    /// The texts around a cursor.
    Infill { before: String, after: String },
}

/// What came back, and when.
#[derive(Clone, Debug, Default)]
pub(crate) struct Answer {
    pub text: String,
    pub first_token: Duration,
    pub whole: Duration,
    // Servers need not report these.
    pub prompt_tokens: Option<u64>,
    pub reused_tokens: Option<u64>,
    pub generated_tokens: Option<u64>,
}

/// A running llama.cpp or OpenAI-style server.
#[derive(Clone, Debug)]
pub struct Client {
    agent: Agent,
    pub(crate) url: String,
    pub(crate) name: String,
    pub(crate) model: String,
}

impl Client {
    /// Asks the server at `url` for its models, and takes `model`, or else the first.
    pub fn connect(url: &str, model: Option<&str>) -> Result<Self> {
        let url = url.trim_end_matches('/').trim_end_matches("/v1").to_owned();
        ensure!(url.starts_with("http://"), "a server's address must start with http://, and {url} does not");
        // Prompts go to that address and no other. Each request connects afresh, whatever the server's keep-alive.
        let config = Agent::config_builder().proxy(None).max_redirects(0).max_idle_connections(0);
        let config = config.timeout_connect(Some(PROMPT_ANSWER)).timeout_global(Some(SLOWEST_ANSWER));
        let agent = config.http_status_as_error(false).build().new_agent();
        let list = || {
            let request = agent.get(format!("{url}/v1/models")).config().timeout_global(Some(PROMPT_ANSWER)).build();
            Ok(successful(request.call()?)?.read_json::<Value>()?)
        };
        let models = list().map_err(|error: anyhow::Error| anyhow!("cannot list the models of {url}: {error}"))?;
        let first = &models["data"][0];
        let model = model.or(first["id"].as_str()).with_context(|| format!("{url} lists no model"))?.to_owned();
        let name = first["owned_by"].as_str().unwrap_or(&url).to_owned();
        Ok(Self { agent, url, name, model })
    }

    /// Generates exactly `tokens`, unstreamed, so that no server pays for sending events.
    pub(crate) fn complete(&self, ask: &Ask, tokens: usize) -> Result<Answer> {
        let run = || {
            let (start, mut body) = self.send(ask, json!({ "max_tokens": tokens, "ignore_eos": true }))?;
            let mut answer = Answer::default();
            answer.add(&body.read_json()?)?;
            answer.whole = start.elapsed();
            let generated = answer.generated_tokens.context("its reply has no count of tokens")?;
            ensure!(generated == tokens as u64, "it generated {generated} tokens of {tokens}, despite `ignore_eos`");
            Ok(answer)
        };
        run().map_err(|error| self.failure(&error))
    }

    /// Streams up to `tokens`.
    pub(crate) fn stream(&self, ask: &Ask, tokens: usize, use_cache: bool) -> Result<Answer> {
        let run = || {
            let usage = json!({ "include_usage": true });
            let fields =
                json!({ "max_tokens": tokens, "stream": true, "stream_options": usage, "cache_prompt": use_cache });
            let (start, body) = self.send(ask, fields)?;
            read_events(BufReader::new(body.into_reader()), start)
        };
        run().map_err(|error| self.failure(&error))
    }

    /// Waits until skipfill has prepared the next turn of each chat.
    pub(crate) fn wait_for_warm_ups(&self) -> Result<()> {
        let metrics =
            || anyhow::Ok(successful(self.agent.get(format!("{}/metrics", self.url)).call()?)?.read_to_string()?);
        while metrics()?.lines().any(|line| line.starts_with("skipfill_pending_warm_ups") && !line.ends_with(" 0")) {
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn failure(&self, error: &anyhow::Error) -> anyhow::Error {
        anyhow!("{} at {}: {error}", self.name, self.url)
    }

    /// Returns when the request went out, and the reply's body.
    fn send(&self, ask: &Ask, mut fields: Value) -> Result<(Instant, Body)> {
        fields["model"] = json!(self.model);
        fields["temperature"] = json!(0);
        fields["cache_salt"] = json!(*SALT);
        let post = |route: &str, own: Value| {
            let body: Value = [&fields, &own].into_iter().filter_map(Value::as_object).flatten().map(owned).collect();
            let request = self.agent.post(format!("{}{route}", self.url)).content_type("application/json");
            let body = body.to_string();
            let start = Instant::now();
            request.send(body).map(|response| (start, response))
        };
        let (start, response) = match ask {
            Ask::Tokens(ids) => post("/v1/completions", json!({ "prompt": ids }))?,
            Ask::Chat(messages) => {
                let messages = messages.iter().map(|(role, content)| json!({ "role": role, "content": content }));
                post("/v1/chat/completions", json!({ "messages": Value::from_iter(messages) }))?
            }
            Ask::WithTools { messages, tools } => {
                post("/v1/chat/completions", json!({ "messages": messages, "tools": tools }))?
            }
            Ask::Infill { before, after } => {
                let (above, line) = before.split_at(before.rfind('\n').map_or(0, |at| at + 1));
                match post("/infill", json!({ "input_prefix": above, "prompt": line, "input_suffix": after }))? {
                    (_, response) if response.status() == StatusCode::NOT_FOUND => {
                        post("/v1/completions", json!({ "prompt": before, "suffix": after }))?
                    }
                    sent => sent,
                }
            }
        };
        Ok((start, successful(response)?))
    }
}

fn owned((name, value): (&String, &Value)) -> (String, Value) {
    (name.clone(), value.clone())
}

fn successful(response: Response<Body>) -> Result<Body> {
    let (status, mut body) = (response.status(), response.into_body());
    if status.is_success() {
        return Ok(body);
    }
    let reply: Value = body.read_json().unwrap_or_default();
    match reply["error"]["message"].as_str() {
        Some(message) => bail!("{status}: {message}"),
        None => bail!("{status}"),
    }
}

fn read_events(stream: impl BufRead, start: Instant) -> Result<Answer> {
    let (mut answer, mut first_token, mut has_ended) = (Answer::default(), None, false);
    for line in stream.lines() {
        let line = line?;
        let Some(data) = line.strip_prefix("data:").map(str::trim).filter(|&data| data != "[DONE]") else { continue };
        let event: Value = serde_json::from_str(data)?;
        answer.add(&event)?;
        has_ended |= event["stop"] == true || event["choices"][0]["finish_reason"].is_string();
        // A chat's first event may only name the role, before any work is done.
        if has_ended || !answer.text.is_empty() || event["tokens"][0].is_number() {
            first_token.get_or_insert_with(|| start.elapsed());
        }
    }
    answer.first_token = first_token.filter(|_| has_ended).context("its stream broke off before the reply's end")?;
    answer.whole = start.elapsed();
    Ok(answer)
}

impl Answer {
    /// Takes in a whole reply or one event of it, in either protocol.
    fn add(&mut self, reply: &Value) -> Result<()> {
        if let Some(error) = reply.get("error").filter(|error| !error.is_null()) {
            bail!("{}", error["message"].as_str().unwrap_or(&error.to_string()));
        }
        let texts = ["/content", "/choices/0/text", "/choices/0/delta/reasoning_content", "/choices/0/delta/content"];
        let texts = [&texts[..], &["/choices/0/delta/tool_calls/0/function/arguments"]].concat();
        self.text.extend(texts.iter().filter_map(|path| reply.pointer(path)?.as_str()));
        for (count, paths) in [
            (&mut self.prompt_tokens, ["/usage/prompt_tokens", "/tokens_evaluated"]),
            (&mut self.reused_tokens, ["/usage/prompt_tokens_details/cached_tokens", "/timings/cache_n"]),
            (&mut self.generated_tokens, ["/usage/completion_tokens", "/tokens_predicted"]),
        ] {
            *count = paths.iter().find_map(|path| reply.pointer(path)?.as_u64()).or(*count);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(events: &[&str]) -> Result<Answer> {
        let stream: String = events.iter().map(|event| format!("data: {event}\r\n\r\n: ping\n\n")).collect();
        read_events(stream.as_bytes(), Instant::now())
    }

    #[test]
    fn both_protocols_give_the_same_answer() {
        let openai = [
            r#"{"choices":[{"delta":{"role":"assistant","content":null}}]}"#,
            r#"{"choices":[{"delta":{"content":"a"},"finish_reason":null}]}"#,
            r#"{"choices":[{"delta":{"content":"b"},"finish_reason":"length"}]}"#,
            r#"{"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":7}}}"#,
            "[DONE]",
        ];
        let llama = [
            r#"{"content":"ab","tokens":[1],"stop":false,"tokens_predicted":1}"#,
            r#"{"content":"","stop":true,"tokens_evaluated":9,"tokens_predicted":2,"timings":{"cache_n":7}}"#,
        ];
        for events in [&openai[..], &llama] {
            let Answer { text, prompt_tokens, reused_tokens, generated_tokens, .. } = read(events).unwrap();
            assert_eq!((&*text, [prompt_tokens, reused_tokens, generated_tokens]), ("ab", [9, 7, 2].map(Some)));
        }
    }

    #[test]
    fn a_stream_that_fails_or_breaks_off_is_no_answer() {
        let piece = r#"{"content":"a","stop":false}"#;
        assert_eq!(read(&[piece, r#"{"error":{"message":"no room"}}"#]).unwrap_err().to_string(), "no room");
        assert!(read(&[piece]).unwrap_err().to_string().contains("broke off"));
    }
}
