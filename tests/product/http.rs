//! A client of the server.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

/// A request that takes longer is stuck.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub struct Client {
    pub address: SocketAddr,
    key: Option<&'static str>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: HeaderMap,
    pub body: String,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, key: None }
    }

    pub fn with_key(self, key: &'static str) -> Self {
        Self { key: Some(key), ..self }
    }

    pub fn send(self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let request =
            self.key.iter().fold(request, |request, key| request.header("Authorization", format!("Bearer {key}")));
        let agent = ureq::config::Config::builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(TIMEOUT))
            .build()
            .new_agent();
        let mut response = agent.run(request.body(body).unwrap()).unwrap();
        Response {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.body_mut().read_to_string().unwrap(),
        }
    }

    pub fn post(self, body: &Value) -> Response {
        self.post_to("/completion", body)
    }

    pub fn post_to(self, path: &str, body: &Value) -> Response {
        self.send("POST", path, &[], &body.to_string())
    }

    #[track_caller]
    pub fn complete(self, body: &Value) -> Value {
        self.call("/completion", body)
    }

    #[track_caller]
    pub fn call(self, path: &str, body: &Value) -> Value {
        self.post_to(path, body).json()
    }

    #[track_caller]
    pub fn stream(self, body: &Value) -> Vec<Value> {
        self.events("/completion", body)
    }

    /// The events of the same request, streamed. OpenAI's must end with `[DONE]`, which is left out.
    #[track_caller]
    pub fn events(self, path: &str, body: &Value) -> Vec<Value> {
        let response = self.post_to(path, &with(body, json!({ "stream": true })));
        assert_eq!((response.status, response.header("content-type")), (200, "text/event-stream"), "{response:?}");
        let end = if path.starts_with("/v1/") { "\n\ndata: [DONE]\n\n" } else { "\n\n" };
        let events = response.body.strip_suffix(end).unwrap().split("\n\n");
        events.map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap()).collect()
    }

    /// The same, in a protocol that names each event after its `type`.
    #[track_caller]
    pub fn named_events(self, path: &str, body: &Value) -> Vec<Value> {
        let response = self.post_to(path, &with(body, json!({ "stream": true })));
        assert_eq!((response.status, response.header("content-type")), (200, "text/event-stream"), "{response:?}");
        let read = |event: &str| {
            let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
            let data: Value = serde_json::from_str(data).unwrap();
            assert_eq!(data["type"], name);
            data
        };
        response.body.split_terminator("\n\n").map(read).collect()
    }

    pub fn open(self, body: &Value) -> TcpStream {
        self.open_at("/completion", body)
    }

    /// Sends a request on a bare socket, and leaves the reply unread.
    pub fn open_at(self, path: &str, body: &Value) -> TcpStream {
        let (mut socket, body) = (TcpStream::connect(self.address).unwrap(), body.to_string());
        let head = format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all((head + &body).as_bytes()).unwrap();
        socket
    }
}

impl Response {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The body of a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!((self.status, self.header("content-type")), (200, "application/json"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    /// An error body with this status, whose message holds each of `causes`. Returns its `error` object.
    #[track_caller]
    pub fn refuses(&self, status: u16, causes: &[&str]) -> Value {
        let mut body: Value = serde_json::from_str(&self.body).unwrap();
        let error = body["error"].take();
        assert_eq!(self.status, status, "{self:?}");
        // Only OpenAI's body has a `param`, only llama.cpp's repeats the status, and only Anthropic's has a `type`.
        let forms = [error.get("param").is_some(), error["code"] == status, body["type"] == "error"];
        assert_eq!(forms.iter().filter(|&&has| has).count(), 1, "{self:?}");
        let message = error["message"].as_str().unwrap();
        assert!(causes.iter().all(|cause| message.contains(cause)), "{causes:?} are not all in {message:?}");
        error
    }
}

/// The strings at `pointer` in those of the `values` that have one, put together.
pub fn joined<'a>(values: impl IntoIterator<Item = &'a Value>, pointer: &str) -> String {
    values.into_iter().filter_map(|value| value.pointer(pointer)?.as_str()).collect()
}

/// A body with more fields, or other values for some.
pub fn with(body: &Value, changes: Value) -> Value {
    let mut body = body.clone();
    body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    body
}
