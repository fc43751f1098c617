//! `skipfill cache`

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use indicatif::ProgressBar;
use serde_json::{Value, json};
use skipfill::disk::{Amount, Content, Item, Selection, Store};

use crate::flags::{FolderFlags, Scope, parse_age};
use crate::progress;
use crate::report::{Shown, json_time, local_time, or_dash, size, table, titled};

const EXAMPLES: &str = "\
Examples:
  skipfill cache stats
  skipfill cache list --model smollm2-135m
  skipfill cache clean --older-than 7d
  skipfill cache rollback --hours 24";

/// Enough of an id to name one entry among billions.
const ID_DIGITS: usize = 16;

/// Inspect, clean or erase the cache on disk
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Cache {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    folder: FolderFlags,
}

#[derive(Subcommand)]
enum Action {
    /// Show what the folder holds, by namespace and model
    #[command(after_help = "Examples:\n  skipfill cache stats --json")]
    Stats(Scope),
    /// List the answers, the snapshots and the last block of each stored prompt, the last used first
    #[command(after_help = "Examples:\n  skipfill cache list --model smollm2-135m --limit 10")]
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only the answers that this template asked for, with their files and whether they are verified
        #[arg(long, value_name = "NAME")]
        template: Option<String>,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// Show one block, snapshot or answer
    #[command(after_help = "Examples:\n  skipfill cache show 3fa9")]
    Show {
        /// Its id from `cache list`, or the start of it
        id: String,
    },
    /// Check every file, and remove those that are damaged
    #[command(after_help = "Examples:\n  skipfill cache verify --json")]
    Verify,
    /// Delete blocks, snapshots and answers, in a way that `cache rollback` can undo for 24 hours
    #[command(after_help = "Examples:\n  skipfill cache clean --older-than 7d")]
    Clean(Filter),
    /// Restore what `cache clean` deleted
    #[command(after_help = "Examples:\n  skipfill cache rollback --hours 1")]
    Rollback {
        /// Only what was deleted within this many hours
        #[arg(long, value_name = "N", default_value_t = 24)]
        hours: u32,
        #[command(flatten)]
        scope: Scope,
    },
    /// Erase blocks, snapshots, answers and metrics for good
    #[command(after_help = "Examples:\n  skipfill cache purge --namespace team")]
    Purge(Scope),
}

#[derive(Args)]
struct Filter {
    /// Only this model, by its name in `cache stats`
    #[arg(short, long, value_name = "NAME")]
    model: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Only what has been unused for this long, such as 12h or 7d
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
}

impl From<Filter> for Selection {
    fn from(Filter { model, scope, older_than }: Filter) -> Self {
        Self { model, namespace: scope.namespace, older_than }
    }
}

impl Cache {
    pub fn run(self) -> Result<()> {
        let spinner = progress::waiting("going through the cache");
        let store = self.folder.open()?;
        let shown = match self.action {
            Action::Stats(scope) => stats(&store, scope.namespace.as_deref())?,
            Action::List { filter, template: Some(name), limit } => list_answers(&store, &filter.into(), &name, limit)?,
            Action::List { filter, template: None, limit } => list(&store.list(&filter.into(), limit)?),
            Action::Show { id } => show(&store, &id)?,
            Action::Verify => return verify(&store, &self.folder, spinner),
            Action::Clean(filter) => clean(&store, &filter.into())?,
            Action::Rollback { hours, scope } => {
                let restored = store.rollback(Duration::from_hours(hours.into()), scope.namespace.as_deref())?;
                Shown { json: json!({ "restored": restored }), text: format!("restored {}\n", describe(restored)) }
            }
            Action::Purge(scope) => {
                let erased = store.purge(scope.namespace.as_deref())?;
                let text = format!("erased {}, and the metrics\n", describe(erased));
                Shown { json: json!({ "erased": erased }), text }
            }
        };
        drop(spinner);
        self.folder.print(shown)
    }
}

fn stats(store: &Store, namespace: Option<&str>) -> Result<Shown> {
    let stats = store.stats(namespace)?;
    let total = stats.groups.iter().fold(Amount::default(), |total, group| Amount {
        blocks: total.blocks + group.amount.blocks,
        snapshots: total.snapshots + group.amount.snapshots,
        answers: total.answers + group.amount.answers,
        bytes: total.bytes + group.amount.bytes,
    });
    let json = json!({
        "folder": stats.folder.display().to_string(),
        "format": stats.format,
        "bytes": stats.bytes,
        "cap": stats.cap,
        "stored": total,
        "deleted": stats.deleted,
        "recoverable_until": stats.recoverable_until.map(json_time),
        "metrics_bytes": stats.metrics_bytes,
        "index_bytes": stats.index_bytes,
        "groups": stats.groups,
    });
    let cap = stats.cap.map(|cap| format!(" of {}", size(cap))).unwrap_or_default();
    let until = stats.recoverable_until.map(|time| format!(", recoverable until {}", local_time(time)));
    let facts = [
        ("folder", stats.folder.display().to_string()),
        ("size", size(stats.bytes) + &cap),
        ("stored", describe(total)),
        ("deleted", describe(stats.deleted) + &until.unwrap_or_default()),
        ("metrics", size(stats.metrics_bytes)),
        ("index", size(stats.index_bytes)),
    ];
    let mut text = table(facts.map(|(name, value)| [name.to_owned(), value]));
    if !stats.groups.is_empty() {
        let rows = stats.groups.iter().map(|group| {
            let [tokens, blocks, answers, snapshots] =
                [group.tokens, group.amount.blocks, group.amount.answers, group.amount.snapshots]
                    .map(|count| count.to_string());
            [
                or_dash(&group.namespace),
                group.model.clone(),
                tokens,
                blocks,
                answers,
                snapshots,
                size(group.amount.bytes),
            ]
        });
        text +=
            &format!("\n{}", titled(["NAMESPACE", "MODEL", "TOKENS", "BLOCKS", "ANSWERS", "SNAPSHOTS", "SIZE"], rows));
    }
    Ok(Shown { json, text })
}

fn list(items: &[Item]) -> Shown {
    let rows = items.iter().map(|item| {
        let (id, kind) = (&item.id[..ID_DIGITS], format!("{:?}", item.kind).to_lowercase());
        let tokens = item.tokens.map_or("-".to_owned(), |tokens| tokens.to_string());
        [id.to_owned(), kind, or_dash(&item.namespace), item.model.clone(), tokens, local_time(item.used)]
    });
    let text = titled(["ID", "KIND", "NAMESPACE", "MODEL", "TOKENS", "LAST USED"], rows);
    Shown { json: items.iter().map(item_json).collect(), text }
}

fn list_answers(store: &Store, selection: &Selection, template: &str, limit: usize) -> Result<Shown> {
    // As `--template` takes it elsewhere, it may be a path.
    let name = Path::new(template).file_name().and_then(|name| name.to_str()).unwrap_or(template);
    let name = name.strip_suffix(".toml").unwrap_or(name);
    let answers = store.answers(selection, limit, |answer| answer["origin"]["template"] == name)?;
    let strings = |list: &Value, field: &str| -> Vec<String> {
        list.as_array().into_iter().flatten().filter_map(|item| Some(item[field].as_str()?.to_owned())).collect()
    };
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    for (item, answer) in answers {
        let (origin, verified) = (&answer["origin"], answer["verified"] == true);
        let computed: SystemTime = serde_json::from_value(origin["computed"].clone())?;
        rows.push([
            item.id[..ID_DIGITS].to_owned(),
            or_dash(&strings(&origin["manifest"]["derived_from"], "path").join(", ")),
            origin["manifest"]["template"]["version"].to_string(),
            if verified { "yes" } else { "no" }.to_owned(),
            item.model.clone(),
            local_time(computed),
        ]);
        let mut json = item_json(&item);
        (json["template"], json["verified"], json["computed"]) =
            (name.into(), verified.into(), json_time(computed).into());
        (json["answer"], json["manifest"]) =
            (strings(&answer["pieces"], "text").concat().into(), origin["manifest"].clone());
        objects.push(json);
    }
    Ok(Shown {
        json: objects.into(),
        text: titled(["ID", "FILES", "VERSION", "VERIFIED", "MODEL", "COMPUTED"], rows.into_iter()),
    })
}

fn show(store: &Store, id: &str) -> Result<Shown> {
    let (item, content) = match &store.show(id)?[..] {
        [only] => only.clone(),
        [] => bail!("no block or answer has the id {id}: see `skipfill cache list`"),
        _ => bail!("several ids start with {id}: give more digits"),
    };
    let mut json = item_json(&item);
    match content {
        Content::Block { parent, position, token_ids } => {
            (json["parent"], json["position"], json["token_ids"]) = (parent.into(), position.into(), token_ids.into());
        }
        Content::Snapshot { parent, is_shared } => (json["parent"], json["shared"]) = (parent.into(), is_shared.into()),
        Content::Answer(answer) => json["answer"] = answer,
    }
    let fields = json.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let text = table(
        fields.map(|(name, value)| [name.replace('_', " "), value.as_str().map_or_else(|| value.to_string(), or_dash)]),
    );
    Ok(Shown { json, text })
}

fn verify(store: &Store, folder: &FolderFlags, spinner: ProgressBar) -> Result<()> {
    let verified = store.verify()?;
    drop(spinner);
    let damaged = table(verified.damaged.iter().map(|path| ["damaged:".to_owned(), path.clone()]));
    folder.print(Shown { json: json!(verified), text: format!("{damaged}sound: {}\n", describe(verified.sound)) })?;
    ensure!(verified.damaged.is_empty(), "{} damaged, and now removed", count(verified.damaged.len() as u64, "file"));
    Ok(())
}

fn clean(store: &Store, selection: &Selection) -> Result<Shown> {
    let cleaned = store.clean(selection)?;
    let until = (cleaned.amount != Amount::default()).then_some(cleaned.recoverable_until);
    let text =
        until.map_or("nothing matches: `skipfill cache stats` shows the models and namespaces\n".to_owned(), |until| {
            format!(
                "deleted {}\n`skipfill cache rollback` restores them until {}, unless their room is needed sooner\n\
             `skipfill cache purge` erases the cache now\n",
                describe(cleaned.amount),
                local_time(until)
            )
        });
    Ok(Shown { json: json!({ "deleted": cleaned.amount, "recoverable_until": until.map(json_time) }), text })
}

fn item_json(item: &Item) -> Value {
    json!({
        "id": item.id,
        "kind": item.kind,
        "namespace": item.namespace,
        "model": item.model,
        "tokens": item.tokens,
        "bytes": item.bytes,
        "last_used": json_time(item.used),
        "recoverable_until": item.recoverable_until.map(json_time),
    })
}

fn describe(Amount { blocks, snapshots, answers, bytes }: Amount) -> String {
    // Most models have none.
    let snapshots = if snapshots > 0 { format!(", {}", count(snapshots, "snapshot")) } else { String::new() };
    format!("{}{snapshots} and {} ({})", count(blocks, "block"), count(answers, "answer"), size(bytes))
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
