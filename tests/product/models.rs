//! `skipfill pull`, `models` and `models rm`, on a model that is already in the Hugging Face cache.

use std::fs;

use skipfill_models::synthetic::Spec;

use crate::checkpoint::write_checkpoint;
use crate::harness::Home;

const REPOSITORY: &str = "hf/hub/models--HuggingFaceTB--SmolLM2-135M-Instruct";

fn row(home: &Home) -> String {
    let listing = home.run("models", &[]);
    let rows: Vec<_> = listing.succeeds().lines().filter(|row| row.starts_with("smollm2-135m ")).collect();
    assert_eq!(rows.len(), 1, "{listing:?}");
    rows[0].split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_downloaded_model_is_listed_run_copied_and_removed_with_no_network() {
    let home = Home::new();
    let absent = "smollm2-135m - HuggingFaceTB/SmolLM2-135M-Instruct";
    assert_eq!(row(&home), absent);

    let snapshot = home.path(REPOSITORY).join("snapshots").join("a".repeat(40));
    write_checkpoint(&Spec::tiny(), &snapshot);
    assert!(row(&home).ends_with(&format!(" kB {}", snapshot.display())), "{}", row(&home));
    let listing: serde_json::Value = serde_json::from_str(home.run("models --json", &[]).succeeds()).unwrap();
    assert_eq!(listing["downloaded"][0]["path"], snapshot.to_str().unwrap());
    assert_eq!(home.run("pull smollm2-135m", &[]).succeeds(), format!("{}\n", snapshot.display()));
    assert_eq!(home.run("pull smollm2-135m --to carried", &[]).succeeds(), "carried\n");

    let answer = |model| home.run("run -t 1 -n 16 --seed 1 Why? -m", &[model]).succeeds().to_owned();
    assert_eq!(["smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct"].map(answer), ["tiny"; 2].map(answer));

    assert!(home.run("models rm smollm2-135m", &[]).succeeds().starts_with("removed smollm2-135m, freeing "));
    assert!(!home.path(REPOSITORY).exists());
    assert_eq!(row(&home), absent);
    assert_eq!(answer("carried"), answer("tiny"));
    home.run("models rm smollm2-135m", &[]).fails(&["no such model"]);
}

#[test]
fn rm_leaves_the_users_own_files_alone() {
    let home = Home::new();
    let count = || fs::read_dir(home.path("tiny")).unwrap().count();
    let before = count();
    home.run("models rm tiny", &[]).fails(&["tiny", "it is a path"]);
    assert_eq!(count(), before);
}
