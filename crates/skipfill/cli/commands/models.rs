//! `skipfill models`

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use skipfill::catalog;
use skipfill::store::{self, Foreign, Partial, Stored};

use crate::report::{Shown, size, titled};

const EXAMPLES: &str = "\
Examples:
  skipfill models
  skipfill models --json
  skipfill models rm smollm2-135m";

/// List the models on this machine and the catalog, or remove a model
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Models {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Delete a download, whole or partial, from the Hugging Face cache, which other tools share
    #[command(after_help = "Examples:\n  skipfill models rm smollm2-135m")]
    Rm {
        /// Its name, as `skipfill models` shows it
        model: String,
    },
}

impl Models {
    pub fn run(self) -> Result<()> {
        let shown = match self.action {
            None => list()?,
            Some(Action::Rm { model }) => {
                let freed = store::remove(&model)?;
                let text = format!("removed {model}, freeing {}\n", size(freed));
                Shown { json: json!({ "removed": model, "bytes": freed }), text }
            }
        };
        shown.print(self.json)
    }
}

fn list() -> Result<Shown> {
    let (stored, partial) = (store::list()?, store::list_partial()?);
    let mut rows = Vec::new();
    let mut json = json!({ "downloaded": [], "partial": [], "foreign": [], "available": [] });
    let mut add = |group: &str, entry: Value, row: [String; 3]| {
        json[group].as_array_mut().expect("each group is a list").push(entry);
        rows.push(row);
    };
    for Stored { name, path, bytes } in stored.iter().cloned() {
        let path = path.display().to_string();
        add("downloaded", json!({ "name": name, "bytes": bytes, "path": path }), [name, size(bytes), path]);
    }
    for Partial { name, bytes, total } in partial.iter().cloned() {
        let entry = json!({ "name": name, "bytes": bytes, "total_bytes": total });
        let on_disk = format!("{} of {}", size(bytes), size(total));
        add("partial", entry, [name, on_disk, "partial: `skipfill pull` resumes it".to_owned()]);
    }
    for Foreign { program, model: Stored { name, path, bytes } } in store::list_foreign() {
        let entry = json!({ "name": name, "bytes": bytes, "path": path.display().to_string(), "program": program });
        add("foreign", entry, [name, size(bytes), format!("{program}, read-only")]);
    }
    let here: Vec<_> =
        stored.iter().map(|model| &*model.name).chain(partial.iter().map(|model| &*model.name)).collect();
    for entry in catalog::ENTRIES.iter().filter(|entry| !here.contains(&entry.name)) {
        let row = [entry.name, "-", entry.repository].map(str::to_owned);
        add("available", json!({ "name": entry.name, "repository": entry.repository }), row);
    }
    Ok(Shown { json, text: titled(["NAME", "ON DISK", "WHERE"], rows.into_iter()) })
}
