//! Who may use the server.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use skipfill_tasks::Caller;

use crate::Error;
use crate::cors::AllowedOrigin;
use crate::failure::Failure;

/// Hexadecimal digits of a key's hash in its namespace's name.
const NAMESPACE_DIGITS: usize = 24;

/// Who may use a [`Server`](crate::Server). By default, any program on this machine.
#[derive(Clone)]
pub struct Access {
    /// With any, every route but `/health` and the dashboard's files needs one of them.
    pub keys: Vec<ApiKey>,
    /// Names other than `localhost` that clients may know the server by.
    pub hosts: Vec<String>,
    /// The web pages and apps that may use the server, beside its own dashboard.
    pub origins: Vec<AllowedOrigin>,
    /// How long a client may take to send a request's head, to send its body, or to read on in a reply.
    pub client_timeout: Duration,
    /// The most connections that are served at once. A further one is refused.
    pub connections: usize,
}

/// A key, of which only a hash is kept.
#[derive(Clone)]
pub struct ApiKey {
    hash: blake3::Hash,
    namespace: String,
    sees_repo: bool,
}

impl ApiKey {
    /// A key with a cache namespace of its own. Servers share that namespace only if they give the same `scope`.
    pub fn new(secret: &str, scope: &str, sees_repo: bool) -> Result<Self, Error> {
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::InvalidKey);
        }
        let hash = blake3::hash(secret.as_bytes());
        let name = blake3::keyed_hash(hash.as_bytes(), scope.as_bytes()).to_hex();
        Ok(Self { hash, namespace: format!("key-{}", &name[..NAMESPACE_DIGITS]), sees_repo })
    }

    /// The namespace that its requests are cached in.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    fn caller(&self) -> Caller {
        Caller { namespace: Some(self.namespace.clone()), hide_repo: !self.sees_repo, ..Caller::default() }
    }
}

impl Default for Access {
    fn default() -> Self {
        // Half of the files that Linux lets a process open by default, since the disk cache needs some too.
        let (keys, hosts, origins) = Default::default();
        Self { keys, hosts, origins, client_timeout: Duration::from_secs(30), connections: 512 }
    }
}

impl Access {
    /// The callers whose prompts may hold the repository's text.
    pub fn repo_readers(&self) -> Vec<Caller> {
        let granted = self.keys.iter().filter(|key| key.sees_repo).map(ApiKey::caller);
        granted.chain(self.keys.is_empty().then(Caller::default)).collect()
    }

    /// A server with no keys takes no notice of one, since many clients cannot do without sending something.
    pub(crate) fn caller(&self, headers: &HeaderMap) -> Result<Caller, Failure> {
        if self.keys.is_empty() {
            return Ok(Caller::default());
        }
        let sent = headers.get(AUTHORIZATION).or(headers.get("x-api-key")).and_then(|value| value.to_str().ok());
        let secret = match sent.ok_or(Failure::Unauthorized)?.split_once(' ') {
            Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => secret.trim(),
            _ => sent.unwrap_or_default(),
        };
        // Hashes compare in constant time.
        let hash = blake3::hash(secret.as_bytes());
        let key = self.keys.iter().filter(|key| key.hash == hash).max_by_key(|key| key.sees_repo);
        key.map(ApiKey::caller).ok_or(Failure::Unauthorized)
    }
}
