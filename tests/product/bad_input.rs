//! Bad input on the command line gets one line and exit status 1. The server's is in `serve`.

use std::fs::{self, File};

use serde_json::{Value, json};
use skipfill_models::synthetic::Spec;

use crate::harness::Home;

const WEIGHTS: &str = "tiny/model.safetensors";

fn each_command_refuses(home: &Home, model: &str, causes: &[&str]) {
    for command in ["run Why?", "chat", "serve --port 0"] {
        home.run(command, &["--model", model]).fails(causes);
    }
}

fn edit(home: &Home, file: &str, field: &str, value: Value) {
    let mut content: Value = serde_json::from_slice(&fs::read(home.path(file)).unwrap()).unwrap();
    content[field] = value;
    home.write(file, content.to_string());
}

fn set_length(home: &Home, file: &str, bytes: u64) {
    File::options().write(true).open(home.path(file)).unwrap().set_len(bytes).unwrap();
}

#[test]
fn a_missing_checkpoint() {
    let home = Home::new();
    each_command_refuses(&home, "./absent.gguf", &["absent.gguf", "No such file"]);
    each_command_refuses(&home, "smolm2-135m", &["did you mean smollm2-135m?"]);
    fs::remove_file(home.path(WEIGHTS)).unwrap();
    each_command_refuses(&home, "tiny", &["model.safetensors"]);
}

#[test]
fn a_truncated_checkpoint() {
    let home = Home::new();
    set_length(&home, WEIGHTS, 10_000);
    each_command_refuses(&home, "tiny", &["model.safetensors", "truncated"]);
    home.write("cut.gguf", b"GGUF\x03\0\0\0\x01\0");
    each_command_refuses(&home, "cut.gguf", &["cut.gguf", "truncated"]);
}

#[test]
fn an_unsupported_checkpoint() {
    let home = Home::new();
    edit(&home, "tiny/config.json", "model_type", json!("mamba"));
    each_command_refuses(&home, "tiny", &["mamba", "supported"]);
}

#[test]
fn a_git_lfs_pointer() {
    let home = Home::new();
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 269060552\n", "0".repeat(64));
    for (file, model) in [(WEIGHTS, "tiny"), ("model.gguf", "model.gguf")] {
        home.write(file, &pointer);
        each_command_refuses(&home, model, &[file, "Git LFS"]);
    }
}

#[test]
fn a_model_too_big_for_memory() {
    // Terabytes of weights, in a sparse file that takes no room.
    let spec = Spec { layers: 64, ..Spec::tiny() };
    let (home, wide) = (Home::with(&spec), 1_u64 << 26);
    edit(&home, "tiny/config.json", "intermediate_size", json!(wide));
    let bytes = fs::read(home.path(WEIGHTS)).unwrap();
    let mut header = serde_json::Deserializer::from_slice(&bytes[8..]).into_iter::<Value>().next().unwrap().unwrap();
    let mut end = 0;
    for tensor in header.as_object_mut().unwrap().values_mut() {
        let widen = |size: &Value| if size == spec.feed_forward_width { wide } else { size.as_u64().unwrap() };
        let shape: Vec<_> = tensor["shape"].as_array().unwrap().iter().map(widen).collect();
        let start = end;
        end += 2 * shape.iter().product::<u64>();
        *tensor = json!({ "dtype": "BF16", "shape": shape, "data_offsets": [start, end] });
    }
    let header = header.to_string();
    home.write(WEIGHTS, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
    set_length(&home, WEIGHTS, 8 + header.len() as u64 + end);
    home.run("run -m tiny --weights f32 Why?", &[]).fails(&["TB of memory", "is available"]);
}

#[test]
fn no_network() {
    let home = Home::new();
    each_command_refuses(&home, "smollm2-135m", &["cannot download smollm2-135m"]);
    home.run("pull smollm2-135m", &[]).fails(&["cannot download smollm2-135m"]);
}

#[test]
fn an_empty_prompt() {
    let home = Home::new();
    for arguments in [&[][..], &[""], &[" \n"], &["--raw"], &["--raw", ""], &["--system", "Be brief.", ""]] {
        home.run("run -m tiny", arguments).fails(&["the prompt is empty"]);
    }
}

#[test]
fn a_prompt_longer_than_the_context() {
    let home = Home::new();
    home.run("run -m tiny --raw --context 64", &[&"a".repeat(65)]).fails(&["65 tokens", "holds 64"]);
    home.write("long", "a".repeat(1_000_000));
    for mode in [&[][..], &["--raw"]] {
        // "At least", because it was never tokenized.
        home.run("run -m tiny --file long Why?", mode).fails(&["has at least", "holds 2048"]);
    }
}

#[test]
fn a_file_that_is_not_text_of_a_sane_size() {
    let home = Home::new();
    home.write("binary", b"\x7fELF\x02\x01\x01\0");
    home.write("latin", b"caf\xe9");
    home.write("enormous", "");
    set_length(&home, "enormous", 1 << 40);
    let causes = ["binary", "UTF-8", "limit of 16 MB", "No such file"];
    for (file, cause) in ["binary", "latin", "enormous", "absent"].into_iter().zip(causes) {
        // Files are read first, or this would fail for want of the default model.
        home.run("run Why? --file", &[file]).fails(&[&format!("cannot read {file}: "), cause]);
    }
}

#[test]
fn an_empty_file_is_named() {
    let home = Home::new();
    home.write("export.txt", "");
    let outcome = home.run("run -m tiny -n 1 --file export.txt Why?", &[]);
    outcome.succeeds();
    assert!(outcome.stderr.starts_with("warning: --file export.txt is empty\n"), "{outcome:?}");
}

#[test]
fn a_chat_with_a_model_that_has_no_template() {
    let home = Home::new();
    edit(&home, "tiny/tokenizer_config.json", "chat_template", Value::Null);
    for command in ["run Why?", "chat"] {
        home.run(command, &["-m", "tiny"]).fails(&["no chat template", "--raw"]);
    }
}

#[test]
fn a_setting_out_of_range() {
    let home = Home::new();
    let flags = ["--threads 0", "--block-size 7", "--cache-ram 1KB", "--context 4096", "--top-p 2"];
    for (flag, cause) in flags.into_iter().zip(["threads", "block size", "RAM cache", "2048", "top_p"]) {
        home.run(&format!("run -m tiny Why? {flag}"), &[]).fails(&[cause]);
    }
}
