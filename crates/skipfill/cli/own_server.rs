//! How other commands find the user's running servers. Each server leaves a record that only the user can read, with
//! its address, its models and the token by which it proves who it is.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skipfill::server::{OwnerToken, PinnedModel, Server};
use tempfile::{NamedTempFile, TempPath};
use ureq::Agent;

use crate::flags::Storage;
use crate::model::absolute_name;

/// A stranger on the port may never answer.
const PROOF_TIMEOUT: Duration = Duration::from_secs(2);

/// A server's record.
#[derive(Serialize, Deserialize)]
pub struct OwnServer {
    /// Such as `http://127.0.0.1:8012`.
    pub url: String,
    pub models: Vec<ServedModel>,
    storage: Storage,
    token: OwnerToken,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ServedModel {
    /// What requests call it.
    pub name: String,
    pub context: usize,
    pub fills_middle: bool,
    source: String,
}

impl OwnServer {
    pub fn new(server: &Server, models: &[PinnedModel], storage: Storage) -> Self {
        let describe = |model: &PinnedModel| ServedModel {
            name: model.name.clone(),
            context: model.completer.engine().context_length(),
            fills_middle: model.completer.fills_middle(),
            source: absolute_name(&model.source),
        };
        let url = format!("http://{}", server.address());
        Self { url, models: models.iter().map(describe).collect(), storage, token: server.owner_token() }
    }

    /// A running server of this user's that has a suitable model, and that model. If the command has its own flags for
    /// `storage`, the server must have the same.
    pub fn find(storage: &Storage, is_suitable: impl Fn(&ServedModel) -> bool) -> Option<(Self, ServedModel)> {
        let agent = agent();
        fs::read_dir(folder()?).ok()?.find_map(|entry| {
            let server: Self = serde_json::from_slice(&fs::read(entry.ok()?.path()).ok()?).ok()?;
            let model = server.models.iter().find(|model| is_suitable(model))?.clone();
            let stores_alike = *storage == Storage::default() || *storage == server.storage;
            (stores_alike && server.proves_itself(&agent)).then_some((server, model))
        })
    }

    /// Whether it is still this server that has the port. A record outlives a server that was killed.
    pub fn proves_itself(&self, agent: &Agent) -> bool {
        let get = |path: &str| {
            let request = agent.get(format!("{}{path}", self.url)).config().timeout_global(Some(PROOF_TIMEOUT));
            request.build().call()?.body_mut().read_to_string()
        };
        self.token.is_held_by(get).unwrap_or(false)
    }

    /// Writes the record, which is removed when the result is dropped. It replaces an earlier one for the same port.
    pub fn publish(&self, port: u16) -> Result<TempPath> {
        let folder = folder().context("there is no home folder")?;
        fs::create_dir_all(&folder)?;
        // Only its owner can read a temporary file.
        let file = NamedTempFile::new_in(&folder)?;
        serde_json::to_writer(&file, self)?;
        let path = folder.join(format!("{port}.json"));
        file.persist(&path)?;
        Ok(TempPath::try_from_path(path)?)
    }
}

impl ServedModel {
    /// Whether `--model` means this model.
    pub fn is(&self, model: &OsStr) -> bool {
        self.source == absolute_name(model) || *self.name == *model
    }
}

/// A client whose requests go to the address that they name, and never to a proxy or where a redirect points.
pub fn agent() -> Agent {
    Agent::config_builder().proxy(None).max_redirects(0).build().into()
}

fn folder() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("skipfill").join("servers"))
}
