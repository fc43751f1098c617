//! Why a request gets no reply, and the error body that says so.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::{Value, json};
use skipfill_engine::Error;

use crate::MAX_BODY_BYTES;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Invalid(String),
    /// The problem ends a sentence that starts with the field.
    #[error("\"{name}\" {problem}")]
    Field { name: &'static str, problem: String },
    #[error("the API key is missing or wrong: send it as \"Authorization: Bearer KEY\"")]
    Unauthorized,
    #[error("{0}")]
    Forbidden(String),
    #[error("there is no such route")]
    NoRoute,
    /// A model that was asked for by name cannot be served.
    #[error("{0}")]
    NoModel(String),
    /// The same request may succeed later.
    #[error("{0}")]
    Unavailable(String),
    #[error("this route does not take that method")]
    WrongMethod,
    #[error("the body did not arrive within {0:?}")]
    TooSlow(Duration),
    #[error("the body is over the limit of {MAX_BODY_BYTES} bytes")]
    TooLarge,
    #[error("the server is at its limit of {0} connections")]
    Crowded(usize),
    #[error("{0}")]
    Internal(String),
    #[error(transparent)]
    Engine(#[from] Error),
}

/// Whose error bodies a route gives. llama.cpp's `code` is the status, and OpenAI's is a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Llama,
    OpenAi,
    Anthropic,
}

const INVALID: &str = "invalid_request_error";
const OVERFLOW: &str = "exceed_context_size_error";

impl Failure {
    pub fn field(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Field { name, problem: problem.into() }
    }

    /// For a problem with one entry of a list. It may quote any amount of the request, so it is cut short.
    pub fn entry(name: &'static str, index: usize) -> impl FnOnce(String) -> Self {
        move |problem| Self::field(name, format!("is invalid: [{index}]: {problem:.300}"))
    }

    /// The tokens of a prompt that is too long, and those of the context.
    fn overflow(&self) -> Option<(usize, usize)> {
        match *self {
            Self::Engine(Error::PromptTooLong { prompt, context } | Error::TextTooLong { prompt, context, .. }) => {
                Some((prompt, context))
            }
            _ => None,
        }
    }

    /// The status, the kind of error, and OpenAI's code for it.
    fn kind(&self) -> (StatusCode, &'static str, Option<&'static str>) {
        match self {
            Self::Invalid(_) | Self::Field { .. } => (StatusCode::BAD_REQUEST, INVALID, None),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "authentication_error", Some("invalid_api_key")),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "permission_error", None),
            Self::NoRoute => (StatusCode::NOT_FOUND, "not_found_error", None),
            Self::NoModel(_) => (StatusCode::NOT_FOUND, "not_found_error", Some("model_not_found")),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, INVALID, None),
            Self::TooSlow(_) => (StatusCode::REQUEST_TIMEOUT, INVALID, None),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, INVALID, None),
            Self::Engine(Error::PromptTooLong { .. } | Error::TextTooLong { .. }) => {
                (StatusCode::BAD_REQUEST, OVERFLOW, Some("context_length_exceeded"))
            }
            Self::Crowded(_) | Self::Engine(Error::Busy { .. }) => {
                (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error", Some("rate_limit_exceeded"))
            }
            Self::Unavailable(_) | Self::Engine(Error::Stopped | Error::Closed) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable_error", None)
            }
            Self::Engine(error) if error.is_bad_request() => (StatusCode::BAD_REQUEST, INVALID, None),
            Self::Engine(_) | Self::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "server_error", None),
        }
    }
}

impl Protocol {
    pub fn of(path: &str) -> Self {
        if path.starts_with("/v1/messages") {
            return Self::Anthropic;
        }
        let path = path.strip_prefix(crate::EDITOR).unwrap_or(path);
        let is_openai = ["/v1/", "/chat/", "/models"].iter().any(|start| path.starts_with(start));
        if is_openai && path != "/v1/health" { Self::OpenAi } else { Self::Llama }
    }

    /// The body for the client. Only the server's own faults are logged, since a refusal may quote the request.
    pub fn body(self, failure: &Failure) -> Value {
        let (status, kind, code) = failure.kind();
        if status.is_server_error() {
            tracing::error!("{failure}");
        }
        // Agents know an overflow by llama.cpp's message, by its type or by OpenAI's code, and then shorten their chat.
        let opening = if kind == OVERFLOW { "the request exceeds the available context size: " } else { "" };
        let message = format!("{opening}{failure}");
        let mut error = match self {
            Self::Anthropic => return anthropic_body(failure),
            Self::Llama => json!({ "code": status.as_u16(), "message": message, "type": kind }),
            Self::OpenAi => {
                let param = if let Failure::Field { name, .. } = failure { Some(name) } else { None };
                json!({ "message": message, "type": kind, "param": param, "code": code })
            }
        };
        if let Some((prompt, context)) = failure.overflow() {
            error["n_prompt_tokens"] = json!(prompt);
            error["n_ctx"] = json!(context);
        }
        json!({ "error": error })
    }

    /// Gives a response its error body, if it was made from a [`Failure`].
    pub fn finish(self, response: Response) -> Response {
        let Some(failure) = response.extensions().get::<Arc<Failure>>() else { return response };
        let advice = match response.status() {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (response.status(), advice, Json(self.body(failure))).into_response()
    }
}

fn anthropic_body(failure: &Failure) -> Value {
    let (status, kind, _) = failure.kind();
    let kind = match status {
        StatusCode::BAD_REQUEST => INVALID,
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        StatusCode::INTERNAL_SERVER_ERROR => "api_error",
        StatusCode::SERVICE_UNAVAILABLE => "overloaded_error",
        _ => kind,
    };
    let message = match failure.overflow() {
        // Claude Code shortens its conversation after exactly these words.
        Some((prompt, context)) => format!("prompt is too long: {prompt} tokens > {context} maximum"),
        None => failure.to_string(),
    };
    json!({ "type": "error", "error": { "type": kind, "message": message } })
}

/// The body is left to [`Protocol::finish`], which knows the route.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.kind().0, Extension(Arc::new(self))).into_response()
    }
}

impl From<BytesRejection> for Failure {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Self::TooLarge,
            _ => Self::Invalid(rejection.body_text()),
        }
    }
}

impl From<skipfill_text::Error> for Failure {
    fn from(error: skipfill_text::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<skipfill_tasks::Error> for Failure {
    fn from(error: skipfill_tasks::Error) -> Self {
        match error {
            skipfill_tasks::Error::Engine(error) => Self::Engine(error),
            skipfill_tasks::Error::InvalidChat { field, problem } => Self::field(field, problem),
            error if error.is_bad_request() => Self::Invalid(error.to_string()),
            error => Self::Internal(error.to_string()),
        }
    }
}
