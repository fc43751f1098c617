//! The shared tier on a `file://` folder and on a faulty link, through the real program.
#![cfg(unix)]

mod any_store;
mod faulty_link;
mod team;

use std::fs;
use std::process::Command;

use object_store::local::LocalFileSystem;
use serde_json::Value;
use team::{Team, lines};
use tempfile::TempDir;

fn team() -> (Team, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let objects = LocalFileSystem::new_with_prefix(&folder).unwrap();
    (Team::new(format!("file://{}", folder.path().display()), objects), folder)
}

#[test]
fn a_second_machine_gets_the_same_logits_from_the_first_ones_blocks() {
    any_store::a_second_machine_gets_the_same_logits_from_the_first_ones_blocks(&team().0);
}

#[test]
fn a_second_batch_computes_nothing() {
    any_store::a_second_batch_computes_nothing(&team().0);
}

#[test]
fn spoiled_objects_cost_one_warning_and_are_replaced() {
    any_store::spoiled_objects_cost_one_warning_and_are_replaced(&team().0);
}

#[test]
fn an_expired_object_is_a_miss_and_only_it_is_uploaded_again() {
    any_store::an_expired_object_is_a_miss_and_only_it_is_uploaded_again(&team().0);
}

#[test]
fn kernel_sets_share_but_other_weights_block_sizes_namespaces_and_team_keys_do_not() {
    let ((mut team, _folder), text) = (team(), lines(10));
    let cold = team.visit("SHARED --no-answer-cache", &[&text]);
    assert_eq!(team.visit("SHARED --kernels portable", &[&text]).matches(&cold, &[]).cache("shared"), 96);
    for flags in ["--weights f16", "--block-size 16", "--namespace other"] {
        assert_eq!(team.visit(&format!("SHARED {flags}"), &[&text]).cache("miss"), "cold", "{flags}");
    }
    // As Windows saves it.
    fs::write(team.path("key"), format!("\u{feff}{}\r\n", "5A".repeat(32))).unwrap();
    team.variables.push(("SKIPFILL_SHARED_KEY", "00".repeat(32)));
    assert_eq!(team.visit("SHARED", &[&text]).matches(&cold, &[]).cache("miss"), "cold");
    assert_eq!(team.visit("SHARED --shared-cache-key-file key", &[&text]).cache("answer"), 100);
}

#[test]
fn nothing_from_a_secret_or_from_volatile_text_on_is_uploaded() {
    let secret = format!("ghp_{}\n", "Q7CANARY".repeat(5));
    for (barrier, miss) in [(secret.as_str(), "secret"), ("<|fim_prefix|>", "unshared")] {
        let ((team, _folder), text) = (team(), format!("{}{barrier}{}", lines(7), lines(20)));
        let cold = team.visit("SHARED", &[&text]);
        assert_eq!(team.objects().len(), 2);
        let second = team.visit("SHARED", &[&text]).matches(&cold, &[]);
        assert!(second.cache("shared") == 64 && second.cache("miss") == miss, "{}", second.replies[0]["cache"]);
    }
}

#[test]
fn a_hybrids_snapshot_is_shared_with_its_partial_block_but_none_past_a_secret() {
    let ((mut team, _folder), text) = (team(), lines(30));
    team.model = "hybrid";
    let cold = team.visit("SHARED --no-answer-cache", &[&text]);
    assert_eq!(team.visit("SHARED --no-answer-cache", &[&text]).matches(&cold, &[]).cache("shared"), 299);

    let text = format!("{}ghp_{}\n{}", lines(60), "Q7CANARY".repeat(5), lines(20));
    let cold = team.visit("SHARED", &[&text]);
    let shared = team.visit("SHARED", &[&text]).matches(&cold, &[]).cache("shared").as_u64().unwrap();
    assert!((300..=600).contains(&shared), "{shared}");
}

#[test]
fn two_team_keys_give_one_prompt_no_name_and_no_bytes_in_common() {
    let (mut team, _folder) = team();
    for key in ["01", "02"] {
        team.variables.push(("SKIPFILL_SHARED_KEY", key.repeat(32)));
        team.visit("SHARED", &[&lines(10)]);
    }
    let objects = team.objects();
    let runs: Vec<&[u8]> = objects.iter().flat_map(|(_, bytes)| bytes.chunks_exact(16)).collect();
    assert_eq!((objects.len(), std::collections::HashSet::<_>::from_iter(&runs).len()), (2 * (3 + 1), runs.len()));
}

#[test]
fn what_the_disk_already_had_is_uploaded_unless_read_only() {
    let ((team, _folder), text) = (team(), lines(10));
    let cold = team.visit("SHARED --shared-cache-read-only --cache-dir kept", &[&text]);
    assert!(team.objects().is_empty());
    assert_eq!(team.visit("SHARED --cache-dir kept", &[&text]).cache("answer_is_shared"), false);
    assert_eq!(team.visit("SHARED --cache-dir kept --no-answer-cache", &[&text]).cache("disk"), 99);

    let reader = |flags| team.visit(&format!("SHARED --shared-cache-read-only {flags}"), &[&text]).matches(&cold, &[]);
    assert_eq!(reader("--no-answer-cache").cache("shared"), 96);
    assert_eq!(reader("").cache("answer_is_shared"), true);
}

#[test]
fn requests_with_a_common_start_each_get_their_own_blocks() {
    let (team, _folder) = team();
    let texts = ["a", "b", "c"].map(|name| lines(32) + &name.repeat(65));
    let prompts = texts.each_ref().map(String::as_str);
    let cold = team.visit("SHARED --no-answer-cache", &prompts);
    let second = team.visit("SHARED --no-answer-cache --no-disk-cache", &prompts).matches(&cold, &[]);
    assert!(second.replies.iter().all(|reply| reply["timings"]["prompt_n"] == 1));
}

#[test]
fn the_command_line_and_the_metrics_name_the_tier() {
    let (team, _folder) = team();
    fs::write(team.path("file"), lines(10)).unwrap();
    let run = |flags| {
        let words = format!("run --raw --file file --temperature 0 -n 2 SHARED {flags}");
        String::from_utf8(team.command(&words).output().unwrap().stderr).unwrap()
    };
    run("");
    assert!(run("--cache-dir kept --no-answer-cache").contains("(96 from the shared cache; the rest is not shared)"));
    assert!(run("--cache-dir kept").contains("(a stored answer from the shared cache)"));
    assert!(run("--cache-dir kept").contains("(a stored answer)"));

    let mut metrics = Command::new(env!("CARGO_BIN_EXE_skipfill"));
    metrics.env_clear().env("SKIPFILL_CONFIG", "");
    let report = metrics.args(["metrics", "--json", "--cache-dir"]).arg(team.path("kept")).output().unwrap().stdout;
    let total = &serde_json::from_slice::<Value>(&report).unwrap()["total"];
    assert!(total["shared_tokens"] == 96 + 100 && total["answer_tokens"] == 100, "{total}");
}

#[test]
fn the_server_counts_a_shared_answer_under_the_tier_too() {
    let ((team, _folder), text) = (team(), lines(10));
    team.visit("SHARED", &[&text]);
    let machine = team.start("SHARED");
    machine.ask(&text);
    let agent = ureq::config::Config::builder().proxy(None).build().new_agent();
    let metrics = agent.get(format!("{}/metrics", machine.url)).call().unwrap().body_mut().read_to_string().unwrap();
    let has_all = |tier| metrics.lines().any(|line| line.contains(tier) && line.ends_with("} 100"));
    assert!(has_all("\"shared\"") && !has_all("\"answer\""), "{metrics}");
}

#[test]
fn a_folder_that_is_not_mounted_costs_one_warning_and_is_not_made() {
    let ((mut team, folder), text) = (team(), lines(10));
    team.url += "/unmounted";
    team.visit("SHARED", &[&text]).matches(&team.visit("", &[&text]), &["the folder does not exist"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_folder_that_is_unmounted_meanwhile_is_not_made_again() {
    let (team, folder) = team();
    let machine = team.start("SHARED");
    // It is looked up, which finds the folder, and with volatile text after one block it is all that is uploaded.
    machine.ask(&format!("{}<|fim_prefix|>", lines(4)));
    while team.objects().is_empty() {
        std::thread::yield_now();
    }
    fs::remove_dir_all(&folder).unwrap();
    machine.ask(&lines(10));
    assert!(machine.end()[0].contains("the folder does not exist") && !folder.path().exists());
}

#[test]
fn a_folder_that_hangs_costs_one_warning() {
    let ((mut team, folder), text) = (team(), lines(10));
    let cold = team.visit("SHARED", &[&text]);
    // Opening a pipe that has no writer never returns.
    for (name, _) in team.objects() {
        team.delete(&name);
        assert!(Command::new("mkfifo").arg(folder.path().join(name.as_ref())).status().unwrap().success());
    }
    team.max_wait_ms = 100;
    for flags in ["SHARED", "SHARED --no-answer-cache"] {
        team.visit(flags, &[&text]).matches(&cold, &["does not answer in time"]);
    }
}

#[test]
fn a_wrong_setting_gets_one_line_that_repeats_no_secret() {
    let (mut team, _folder) = team();
    let refusal = |team: &Team, flags: &str, cause: &str| {
        let output = team.command(&format!("run hello {flags}")).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && log.lines().count() == 1, "{log}");
        assert!(log.contains(cause) && !log.contains("canary"), "{log}");
    };
    for url in ["bucket", "/a/folder", "file:a", "file://a/b", "ftp://a", "s3://", "s3://id:canary@a", "s3://a/b//c"] {
        refusal(&team, &format!("--shared-cache {url}"), "must be s3://BUCKET");
    }
    team.variables.push(("AWS_ENDPOINT_URL", "no-scheme".to_owned()));
    refusal(&team, "--shared-cache s3://a", "needs AWS_ACCESS_KEY_ID");
    team.variables.extend([("AWS_ACCESS_KEY_ID", "id".to_owned()), ("AWS_SECRET_ACCESS_KEY", String::new())]);
    refusal(&team, "--shared-cache s3://a", "or --shared-cache-cloud-role");
    team.variables.push(("AWS_SECRET_ACCESS_KEY", "canary".to_owned()));
    refusal(&team, "--shared-cache s3://a", "the endpoint must be");

    refusal(&team, "SHARED --shared-cache-key-file absent", "cannot read absent");
    team.variables.push(("SKIPFILL_SHARED_KEY", "canary".to_owned()));
    refusal(&team, "SHARED", "SKIPFILL_SHARED_KEY: a team key is 64 hex digits");
    team.variables.clear();
    refusal(&team, "SHARED", "needs a team key");
}
