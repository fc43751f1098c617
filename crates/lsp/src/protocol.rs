//! The parts of the editor's messages that are read, as version 3.18 of the protocol names them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Position {
    pub line: usize,
    pub character: usize,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Range {
    pub start: Position,
    pub end: Position,
}

/// What a [`Position::character`] counts.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) enum Encoding {
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "utf-16")]
    Utf16,
}

/// A document or a folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Resource {
    pub uri: String,
}

impl Resource {
    /// `None` for what is no file, such as a buffer without a name.
    pub fn path(&self) -> Option<PathBuf> {
        Url::parse(&self.uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Initialize {
    #[serde(default)]
    pub capabilities: Value,
    pub trace: Option<String>,
    root_uri: Option<String>,
    workspace_folders: Option<Vec<Resource>>,
}

impl Initialize {
    pub fn folders(&self) -> Vec<Resource> {
        let folders = self.workspace_folders.clone().filter(|folders| !folders.is_empty());
        folders.unwrap_or_else(|| Vec::from_iter(self.root_uri.clone().map(|uri| Resource { uri })))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CursorRequest {
    pub text_document: Resource,
    pub position: Position,
}

#[derive(Deserialize)]
#[serde(tag = "method", content = "params", rename_all_fields = "camelCase")]
pub(crate) enum Notice {
    #[serde(rename = "textDocument/didOpen")]
    Open { text_document: OpenedDocument },
    #[serde(rename = "textDocument/didChange")]
    Change { text_document: Resource, content_changes: Vec<Change> },
    #[serde(rename = "textDocument/didSave")]
    Save { text_document: Resource },
    #[serde(rename = "textDocument/didClose")]
    Close { text_document: Resource },
    #[serde(rename = "workspace/didChangeWorkspaceFolders")]
    Folders { event: FolderChanges },
    #[serde(rename = "$/cancelRequest")]
    Cancel { id: lsp_server::RequestId },
    #[serde(rename = "$/setTrace")]
    Trace { value: String },
}

#[derive(Deserialize)]
pub(crate) struct OpenedDocument {
    #[serde(flatten)]
    pub resource: Resource,
    pub text: String,
}

#[derive(Deserialize)]
pub(crate) struct Change {
    /// Without one, `text` is the whole document.
    pub range: Option<Range>,
    pub text: String,
}

#[derive(Deserialize)]
pub(crate) struct FolderChanges {
    pub added: Vec<Resource>,
    pub removed: Vec<Resource>,
}
