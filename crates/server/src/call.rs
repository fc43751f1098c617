//! A request that has been let in and received.

use std::sync::Arc;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::Uri;
use skipfill_tasks::Caller;
use skipfill_text::replace_lone_surrogates;

use crate::failure::Failure;
use crate::fields::Fields;
use crate::monitor::{Monitor, Recorder};
use crate::runtime::{blocking, long_read};
use crate::{Access, MAX_BODY_BYTES, Served};

/// The completer keeps each caller's history under its salt.
const MAX_SALT_BYTES: usize = 1024;
/// An editor's requests are smaller, and tokenizing this much takes milliseconds.
const MAX_SHORT_BODY_BYTES: usize = 256 << 10;

pub(crate) struct Call {
    pub served: Served,
    /// Its salt is known once the body is [read](Self::read).
    pub caller: Caller,
    monitor: Arc<Monitor>,
    uri: Uri,
    body: Bytes,
}

impl FromRequest<Served> for Call {
    type Rejection = Failure;

    async fn from_request(mut request: Request, served: &Served) -> Result<Self, Failure> {
        const ADDED: &str = "the router adds it";
        let caller = request.extensions_mut().remove::<Caller>().ok_or(Failure::Unauthorized)?;
        let monitor = request.extensions_mut().remove::<Arc<Monitor>>().expect(ADDED);
        let (client_timeout, uri) =
            (request.extensions().get::<Arc<Access>>().expect(ADDED).client_timeout, request.uri().clone());
        if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(Failure::TooLarge);
        }
        let body = tokio::time::timeout(client_timeout, Bytes::from_request(request, served)).await;
        let body = body.map_err(|_| Failure::TooSlow(client_timeout))??;
        Ok(Self { served: served.clone(), caller, monitor, uri, body })
    }
}

impl Call {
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

    pub fn recorder(&self) -> Recorder {
        Recorder { monitor: self.monitor.clone(), caller: self.caller.clone(), route: self.uri.path().to_owned() }
    }
}
