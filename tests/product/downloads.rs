//! Where the program gets a model: from a mock hub, and from the folders of other programs.

#[path = "../../models/tests/store/gguf.rs"]
mod gguf;
#[allow(dead_code, reason = "the store's own tests use the rest")]
#[path = "../../models/tests/store/mock_hub.rs"]
mod mock_hub;

use std::fs;
use std::process::{Child, Stdio};

use gguf::Gguf;
use mock_hub::{Fault, MockHub};
use serde_json::{Value, json};

use crate::harness::{Home, Outcome, wait_until};

const NAME: &str = "hf.co/maker/tiny:Q4_K_M";

fn start(home: &Home, hub: &MockHub, words: &str, name: &str) -> Child {
    home.command(words, &[name]).env("HF_ENDPOINT", &hub.endpoint).stdin(Stdio::null()).spawn().unwrap()
}

fn listing(home: &Home) -> Value {
    serde_json::from_str(home.run("models --json", &[]).succeeds()).unwrap()
}

#[cfg(unix)]
#[test]
fn a_download_resumes_after_ctrl_c_and_after_a_kill() {
    let (home, hub, bytes) = (Home::new(), MockHub::start(), Gguf::TINY.bytes());
    hub.add("m-Q4_K_M.gguf", &bytes);
    for (signal, kept) in [("INT", 300_000), ("KILL", 400_000)] {
        hub.state().fault = Some(Fault::StallAt(kept));
        let child = start(&home, &hub, "run -t 1 -n 1 Why? -m", NAME);
        wait_until(|| listing(&home)["partial"][0]["bytes"] == kept);
        crate::harness::signal(&child, signal);
        assert!(!Outcome::of(child).status.success());
    }
    let rows = home.run("models", &[]).succeeds().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(rows.contains("maker/tiny:m-Q4_K_M.gguf 400.0 kB of "), "{rows}");

    hub.state().fault = None;
    let pulled = Outcome::of(start(&home, &hub, "pull", NAME));
    assert!(fs::read(pulled.succeeds().trim_end()).unwrap() == bytes);
    assert_eq!(hub.state().sent, bytes.len());
    assert_eq!(listing(&home)["partial"], json!([]));
}

#[test]
fn a_refused_download_says_how_to_choose_another_model() {
    let (home, hub) = (Home::new(), MockHub::start());
    hub.add("m-Q4_K_M.gguf", &Gguf { architecture: "bert", ..Gguf::TINY }.bytes());
    let mut config: Value = serde_json::from_slice(&hub.state().files["config.json"]).unwrap();
    (config["intermediate_size"], config["hidden_size"]) = (json!(1 << 18), json!(1 << 16));
    config["num_hidden_layers"] = json!(1000);
    hub.add("config.json", config.to_string().as_bytes());
    for words in ["pull", "run Why? -m", "serve --port 0 -m"] {
        for (name, cause) in [(NAME, "bert"), ("maker/tiny", "--any-size"), ("maker/absent", "no such repository")] {
            Outcome::of(start(&home, &hub, words, name)).fails(&[name, cause, "`--model`", "`skipfill models`"]);
        }
    }
    Outcome::of(start(&home, &hub, "pull --any-size", "maker/tiny")).succeeds();
}

#[test]
fn other_programs_models_run_in_place_under_their_names_and_no_request_loads_them() {
    let home = Home::new();
    let write = |path: &str, content: &[u8]| {
        fs::create_dir_all(home.path(path).parent().unwrap()).unwrap();
        home.write(path, content);
    };
    for (name, digit, tokenizer) in [("coder", "a", "gpt2"), ("older", "b", "llama")] {
        let hash = digit.repeat(64);
        let layer = json!({ "mediaType": "application/vnd.ollama.image.model", "digest": format!("sha256:{hash}") });
        let manifest = json!({ "layers": [layer] }).to_string();
        write(&format!(".ollama/models/manifests/registry.ollama.ai/library/{name}/1b"), manifest.as_bytes());
        write(&format!(".ollama/models/blobs/sha256-{hash}"), &Gguf { tokenizer, ..Gguf::TINY }.bytes());
    }
    write(".lmstudio/models/maker/studio/m.gguf", &Gguf::TINY.bytes());
    let caches = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    write(&format!("{caches}/llama.cpp/maker_old_m.gguf"), &Gguf::TINY.bytes());

    let names = ["coder:1b", "maker/studio:m.gguf", "maker_old_m.gguf"];
    let (table, server) = (home.run("models", &[]), home.serve(""));
    for name in names {
        assert!(table.succeeds().lines().any(|row| row.starts_with(name) && row.ends_with("read-only")), "{table:?}");
        let run = home.run("run -t 1 -n 1 Why? -m", &[name]);
        assert!(run.status.success() && run.stderr.starts_with(&format!("{name} on ")), "{run:?}");
        home.run("models rm", &[name]).fails(&[name, "only reads"]);
        let request = json!({ "model": name, "prompt": "a", "n_predict": 1 });
        assert_eq!(server.client.post_to("/completion", &request).json()["model"], "tiny");
    }
    let by_blob = home.run("run -t 1 -n 1 Why? -m", &[&format!(".ollama/models/blobs/sha256-{}", "a".repeat(64))]);
    assert!(by_blob.stderr.starts_with("coder:1b on "), "{by_blob:?}");
    assert!(!table.stdout.contains("sha256"));
    home.run("run -t 1 Why? -m older:1b", &[]).fails(&["error: older:1b: ", "SentencePiece"]);
}
