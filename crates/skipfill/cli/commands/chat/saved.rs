//! Conversations that the user has saved, a JSON file each.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skipfill::{Message, Role};
use tempfile::NamedTempFile;

use crate::input;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    version: u32,
    /// As `--model` takes it, from any folder.
    pub model: String,
    messages: Vec<SavedMessage>,
}

#[derive(Serialize, Deserialize)]
struct SavedMessage {
    role: String,
    content: String,
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl Saved {
    pub fn new(model: String, messages: &[Message]) -> Self {
        let save = |Message { role, content, details }| SavedMessage { role: role.name().to_owned(), content, details };
        Self { version: VERSION, model, messages: messages.iter().cloned().map(save).collect() }
    }

    pub fn read(name: &str) -> Result<Self> {
        let path = path_of(name)?;
        let saved: Self = serde_json::from_str(&input::text(&path)?)
            .map_err(|error| anyhow!("{} is not a saved conversation: {error}", path.display()))?;
        ensure!(saved.version == VERSION, "{} was saved by a later version of skipfill", path.display());
        Ok(saved)
    }

    /// An earlier file of this name outlasts a failed write, and stays unless `may_replace`.
    pub fn write(&self, name: &str, may_replace: bool) -> Result<PathBuf> {
        let (path, folder) = (path_of(name)?, folder()?);
        ensure!(may_replace || !path.exists(), "another conversation is saved as {name}: choose a new name");
        fs::create_dir_all(&folder)?;
        // Only its owner can read a temporary file.
        let file = NamedTempFile::new_in(&folder)?;
        fs::write(&file, serde_json::to_string_pretty(self)?)?;
        file.persist(&path)?;
        Ok(path)
    }

    pub fn messages(&self) -> Result<Vec<Message>> {
        let restore =
            |SavedMessage { role, content, details }: &SavedMessage| match [Role::System, Role::User, Role::Assistant]
                .into_iter()
                .find(|known| known.name() == role)
            {
                Some(role) => Ok(Message { role, content: content.clone(), details: details.clone() }),
                None => bail!("the saved conversation has the unknown role {role}"),
            };
        self.messages.iter().map(restore).collect()
    }
}

fn folder() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("there is no home folder")?.join("skipfill").join("chats"))
}

fn path_of(name: &str) -> Result<PathBuf> {
    let is_plain = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
    ensure!(is_plain, "a conversation needs a name of letters, digits, `-`, `_` and `.`");
    Ok(folder()?.join(format!("{name}.json")))
}
