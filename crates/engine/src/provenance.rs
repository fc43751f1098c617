//! What a stored answer remembers of the template that asked for it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Where a request came from. See [`Request::provenance`](crate::Request::provenance).
#[derive(Clone, Debug)]
pub struct Provenance {
    /// The name that the request's metrics and its stored answer are listed under.
    pub template: String,
    /// Stands for the template's text. An answer serves only the same name and hash.
    pub template_hash: String,
    /// It is stored with the answer, and is no part of its key.
    pub manifest: serde_json::Value,
    /// An answer that was computed longer ago than this is computed again.
    pub stale_after: Option<Duration>,
}

/// `skipfill cache list --template` reads these fields by name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    template: String,
    manifest: serde_json::Value,
    computed: SystemTime,
}

impl Provenance {
    pub(crate) fn origin(&self) -> Origin {
        Origin { template: self.template.clone(), manifest: self.manifest.clone(), computed: SystemTime::now() }
    }

    /// An answer from the future has no known age, and so is stale too.
    pub(crate) fn finds_stale(&self, origin: &Origin) -> bool {
        self.stale_after.is_some_and(|limit| !origin.computed.elapsed().is_ok_and(|age| age <= limit))
    }
}

impl Origin {
    pub(crate) fn bytes(&self) -> usize {
        self.manifest.to_string().len()
    }
}
