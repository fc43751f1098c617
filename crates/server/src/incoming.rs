//! A request that has passed the access checks, with its body.

use std::sync::Arc;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, OriginalUri, Request};
use axum::http::Uri;
use serde::Deserialize;
use serde::de::IgnoredAny;
use skipfill_tasks::Caller;
use skipfill_text::replace_lone_surrogates;

use crate::failure::Failure;
use crate::fields::{Fields, without_byte_order_mark};
use crate::monitor::{Monitor, Recorder};
use crate::runtime::{blocking, long_read};
use crate::served::{Lease, Task, Wanted};
use crate::{Access, EDITOR, MAX_BODY_BYTES, Served};

/// The completer keeps each caller's history under its salt.
const MAX_SALT_BYTES: usize = 1024;
/// An editor's requests are smaller, and tokenizing this much takes milliseconds.
const MAX_SHORT_BODY_BYTES: usize = 256 << 10;

pub(crate) struct Incoming {
    pub served: Lease,
    /// Its salt is known once the body is [read](Self::read).
    pub caller: Caller,
    monitor: Arc<Monitor>,
    uri: Uri,
    body: Bytes,
}

/// The fields that choose a model. They are read first, since the model's tokenizer is needed to read the others.
#[derive(Default, Deserialize)]
struct Routing {
    model: Option<String>,
    suffix: Option<IgnoredAny>,
}

impl Routing {
    /// This only skims the body, which takes microseconds for a keystroke. Its faults are reported when it is read.
    fn read(body: &[u8]) -> Self {
        serde_json::from_slice(without_byte_order_mark(body)).unwrap_or_default()
    }

    fn task(&self, uri: &Uri) -> Task {
        let under_editor = uri.path().strip_prefix(EDITOR);
        match under_editor.unwrap_or(uri.path()) {
            "/v1/chat/completions" | "/chat/completions" | "/apply-template" => Task::Chat,
            "/v1/responses" | "/v1/messages" | "/v1/messages/count_tokens" => Task::Chat,
            "/infill" | "/warm" => Task::Infill,
            _ if self.suffix.is_some() || under_editor.is_some() => Task::Infill,
            _ => Task::Continue,
        }
    }
}

impl FromRequest<Served> for Incoming {
    type Rejection = Failure;

    async fn from_request(mut request: Request, served: &Served) -> Result<Self, Failure> {
        const ADDED: &str = "the router adds it";
        let caller = request.extensions_mut().remove::<Caller>().ok_or(Failure::Unauthorized)?;
        let monitor = request.extensions_mut().remove::<Arc<Monitor>>().expect(ADDED);
        let access = request.extensions_mut().remove::<Arc<Access>>().expect(ADDED);
        let OriginalUri(uri) = request.extensions_mut().remove().expect(ADDED);
        let client_timeout = access.client_timeout;
        if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(Failure::TooLarge);
        }
        let body = tokio::time::timeout(client_timeout, Bytes::from_request(request, served)).await;
        let body = body.map_err(|_| Failure::TooSlow(client_timeout))??;
        let routing = Routing::read(&body);
        let wanted =
            Wanted { name: routing.model.as_deref(), task: routing.task(&uri), may_load: access.keys.is_empty() };
        Ok(Self { served: served.lease(wanted).await?, caller, monitor, uri, body })
    }
}

impl Incoming {
    /// Lets `read` take what it needs of the body, which is then freed rather than held while a reply is computed.
    pub async fn read<T>(self, read: impl FnOnce(&Self, &Fields) -> Result<T, Failure>) -> Result<T, Failure> {
        if self.body.len() > MAX_SHORT_BODY_BYTES {
            long_read(|| self.read_now(read)).await
        } else {
            blocking(|| self.read_now(read))
        }
    }

    /// [`read`](Self::read) for a route that renders the chat template.
    pub async fn read_chat<T>(self, read: impl FnOnce(&Self, &Fields) -> Result<T, Failure>) -> Result<T, Failure> {
        long_read(|| self.read_now(read)).await
    }

    fn read_now<T>(mut self, read: impl FnOnce(&Self, &Fields) -> Result<T, Failure>) -> Result<T, Failure> {
        let body = replace_lone_surrogates(&self.body);
        let fields = Fields::parse(&body)?;
        self.caller.salt = fields.get("cache_salt")?.unwrap_or_default();
        if self.caller.salt.len() > MAX_SALT_BYTES {
            return Err(Failure::field("cache_salt", format!("may have {MAX_SALT_BYTES} bytes at most")));
        }
        read(&self, &fields)
    }

    /// Whether the route is under `/editor`.
    pub fn is_for_editor(&self) -> bool {
        self.uri.path().starts_with(EDITOR)
    }

    pub fn recorder(&self) -> Recorder {
        Recorder {
            monitor: self.monitor.clone(),
            model: self.served.clone(),
            caller: self.caller.clone(),
            route: self.uri.path().to_owned(),
            is_rendered: false,
        }
    }
}
