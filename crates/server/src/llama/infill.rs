//! `/infill`, and `/warm`, which is skipfill's own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use skipfill_tasks::{Cursor, Editor, File, Fill, Stops, Workspace};
use skipfill_text::Prompt;

use super::read_options;
use super::reply::Replies;
use crate::failure::Failure;
use crate::fields::{Fields, MAX_FILES, SentPath, WholeNumber};
use crate::incoming::Incoming;
use crate::options::Route;
use crate::respond::respond;
use crate::{report, start};

#[derive(Deserialize)]
struct Chunk {
    text: String,
    filename: Option<SentPath>,
    /// A list from llama.vim, and a number from llama.vscode.
    time: Option<Value>,
}

/// The other files that `skipfill lsp` chose.
#[derive(Deserialize)]
struct SentWorkspace {
    name: Option<SentPath>,
    #[serde(default)]
    files: Vec<WorkspaceFile>,
}

#[derive(Deserialize)]
struct WorkspaceFile {
    path: SentPath,
    text: String,
    #[serde(default)]
    unsaved: bool,
}

pub(super) async fn infill(incoming: Incoming) -> Result<Response, Failure> {
    let read = incoming.read(|incoming, fields| {
        let options = read_options(fields, incoming, Route::Infill, 1)?;
        let before = required(fields, "input_prefix")? + &fields.get::<String>("prompt")?.unwrap_or_default();
        let after = required(fields, "input_suffix")?;
        let path = fields.structure::<SentPath>("path")?.filter(|path| !path.0.is_empty());
        let chunks: Vec<Chunk> = fields.list("input_extra", MAX_FILES)?.unwrap_or_default();
        let limit = |name| Ok::<_, Failure>(fields.get::<WholeNumber>(name)?.map_or(0, |limit| limit.or(0)));
        let milliseconds = limit("t_max_predict_ms")? as u64;
        let times = Vec::from_iter(chunks.iter().filter_map(|chunk| chunk.time.as_ref()).map(Value::to_string));
        let workspace = workspace(fields)?;
        let [files, unsaved] = [false, true].map(|unsaved| {
            let sent = workspace.iter().flat_map(|workspace| &workspace.files).filter(|file| file.unsaved == unsaved);
            Vec::from_iter(sent.map(|file| File { path: &file.path.0, text: &file.text }))
        });
        // llama.cpp's default is no limit, and skipfill's own is the indentation of the cursor's line.
        let indent = (workspace.is_none() || fields.raw("n_indent").is_some()).then_some(limit("n_indent")?);
        let fill = Fill {
            path: path.as_ref().map(|path| Path::new(&path.0)),
            chunks: &Vec::from_iter(chunks.iter().map(Chunk::as_file)),
            chunk_times: &Vec::from_iter(times.iter().map(String::as_str)),
            editor: editor(fields)?.unwrap_or_default(),
            workspace: workspace.as_ref().map(|workspace| Workspace {
                name: workspace.name.as_ref().map(|name| name.0.as_str()),
                files: &files,
                unsaved: &unsaved,
            }),
            stops: Stops { indent, ..Stops::default() },
            time_limit: (milliseconds > 0).then(|| Duration::from_millis(milliseconds)),
            ..Fill::new(Cursor::between(&before, &after))
        };
        let (choices, prompt) = start::suggestions(incoming, &options, fill)?;
        // A warm-up need not say which project it is for, so it is not shown the files that it has cached.
        let shown = if options.max_tokens == 0 { Prompt::default() } else { prompt };
        Ok((choices, Replies::new(incoming, fields, options, vec![shown])?))
    });
    let (choices, replies) = read.await?;
    respond(choices, replies).await
}

/// Caches the context of a file that has just been opened, and replies when that is done.
pub(super) async fn warm(incoming: Incoming) -> Result<Response, Failure> {
    let read = incoming.read(|incoming, fields| {
        let completer = &incoming.served.completer;
        if completer.repo().is_none() {
            return Err(Failure::Invalid("there is no repository: start the server with --repo".to_owned()));
        } else if incoming.caller.hide_repo {
            return Err(Failure::Forbidden("this API key is not granted the repository".to_owned()));
        }
        let SentPath(path) = fields.structure("path")?.ok_or_else(|| Failure::field("path", "is required"))?;
        Ok((completer.warm(path.as_ref(), editor(fields)?.as_ref(), &incoming.caller)?, incoming.recorder()))
    });
    let (generation, recorder) = read.await?;
    let reply = generation.finish_async().await?;
    recorder.record(&reply);
    let (timings, cache) = (report::timings(&reply), report::cache(&reply));
    let body = json!({ "tokens_evaluated": reply.cache.prompt, "timings": timings, "cache": cache });
    Ok((report::headers(&reply.cache), Json(body)).into_response())
}

/// `None` if the request says nothing of the editor's state.
fn editor(fields: &Fields) -> Result<Option<Editor>, Failure> {
    let paths = |sent: Option<Vec<SentPath>>| sent.into_iter().flatten().map(|path| PathBuf::from(path.0)).collect();
    Ok(match (fields.list("open_files", MAX_FILES)?, fields.list("edited_files", MAX_FILES)?) {
        (None, None) => None,
        (open, edited) => Some(Editor { open: paths(open), edited: paths(edited) }),
    })
}

fn workspace(fields: &Fields) -> Result<Option<SentWorkspace>, Failure> {
    match fields.structure::<SentWorkspace>("workspace")? {
        Some(SentWorkspace { files, .. }) if files.len() > MAX_FILES => {
            Err(Failure::field("workspace", format!("may have {MAX_FILES} files at most")))
        }
        Some(SentWorkspace { files, .. }) if files.iter().any(|file| file.path.0.is_empty()) => {
            Err(Failure::field("workspace", "has a file whose path is empty"))
        }
        workspace => Ok(workspace),
    }
}

fn required(fields: &Fields, name: &'static str) -> Result<String, Failure> {
    fields.get(name)?.ok_or_else(|| Failure::field(name, "is required"))
}

impl Chunk {
    fn as_file(&self) -> File<'_> {
        File { path: self.filename.as_ref().map_or("", |path| &path.0), text: &self.text }
    }
}
