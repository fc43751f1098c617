//! The memory and processor time that the program takes, as Linux counts them.

use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::json;
use skipfill_models::Checkpoint;
use skipfill_models::synthetic::Spec;

use crate::harness::{Home, Outcome, Serving, wait_until};

const PROMPT_TOKENS: u64 = 4096;

fn peak_resident_bytes(server: &Serving) -> u64 {
    let status = server.proc_file("status");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

/// Clock ticks in the program and in the kernel, for all threads.
fn processor_ticks(server: &Serving) -> u64 {
    let stat = server.proc_file("stat");
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn memory_stays_near_the_weights_and_the_blocks_in_use() {
    // A second copy of these weights breaks the bound. Nearly all are in the embedding and the head, so they run fast.
    let spec = Spec { width: 1024, vocabulary: 128_000, context_length: 8192, ..Spec::tiny() };
    let home = Home::with(&spec);
    let blocks = PROMPT_TOKENS * (spec.layers * spec.kv_heads * spec.head_width * 2 * size_of::<i16>()) as u64;
    // The second is packed as it is read, like a GGUF's weights.
    for format in ["q8_0", "bf16"] {
        let weights = Checkpoint::open(&home.path("tiny"), format.parse().ok()).unwrap().weight_bytes();
        let server = home.serve_on(2, &format!("--weights {format} --namespace {format}"));
        let reply = server.client.complete(&json!({ "prompt": vec![97; PROMPT_TOKENS as usize], "n_predict": 4 }));
        assert_eq!(reply["timings"]["prompt_n"], PROMPT_TOKENS);
        let (peak, bound) = (peak_resident_bytes(&server), weights * 115 / 100 + blocks + 200_000_000);
        assert!((weights..bound).contains(&peak), "{format}: {peak} bytes for {weights} of weights");
    }
}

#[test]
fn two_models_fill_one_cap_between_them() {
    const CAP: u64 = 60_000_000;
    // Its blocks are large beside the time that they take to compute.
    let spec = Spec { layers: 8, heads: 8, kv_heads: 8, head_width: 128, ..Spec::tiny() };
    let home = Home::with(&spec);
    Spec { seed: 1, ..spec }.write(&home.path("second")).unwrap();
    let server = home.serve(&format!("-m second --no-disk-cache --cache-ram {CAP} --context 256"));
    let fill = |model: &str, prompts: std::ops::Range<u32>| {
        for first in prompts {
            server.client.complete(&json!({ "model": model, "prompt": vec![first; 250], "n_predict": 1 }));
        }
        peak_resident_bytes(&server)
    };
    // Each model has then touched its activations, and eight prompts are more than the cap.
    let (_, empty) = (fill("tiny", 0..1), fill("second", 0..1));
    let (one, both) = (fill("tiny", 1..9), fill("second", 1..9));
    assert!(one - empty > CAP / 2 && both < one + CAP / 4, "{empty}, then {one}, then {both} bytes");
}

#[test]
fn an_idle_server_uses_no_processor_time() {
    let home = Home::new();
    let server = home.serve_on(2, "");
    server.client.complete(&json!({ "prompt": vec![97; 500], "n_predict": 16 }));
    wait_until(|| {
        let before = processor_ticks(&server);
        thread::sleep(Duration::from_secs(2));
        processor_ticks(&server) == before
    });
}

#[test]
fn a_small_chat_template_and_grammar_reserve_little_memory() {
    let home = Home::new();
    home.write("schema.json", r#"{"const": 7}"#);
    let script = "ulimit -d 350000; exec \"$0\" batch -m tiny -t 1 --device cpu --cache-ram 10MB --no-disk-cache \
                  --template explain --schema schema.json schema.json";
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_skipfill")]).current_dir(home.path(""));
    let outcome = Outcome::from(shell.env_clear().env("HOME", home.path("")).output().unwrap());
    assert!(outcome.succeeds().contains(r#""verified":true"#), "{outcome:?}");
}
