//! `--device`, `doctor` and `bench gpu`: with no GPU, and with an emulated one.

use std::fs;

use serde_json::Value;

use crate::harness::{GREEDY, Home, Outcome};

fn json(outcome: &Outcome) -> Value {
    serde_json::from_str(outcome.succeeds()).unwrap()
}

#[test]
fn with_no_gpu_the_cpu_computes_and_asking_for_one_is_an_error() {
    let home = Home::new();
    let [auto, cpu] = ["auto", "cpu"].map(|device| home.run(&format!("run {GREEDY} --device {device} hi"), &[]));
    assert_eq!(auto.succeeds(), cpu.succeeds());
    let [auto, cpu] = [&auto, &cpu].map(|outcome| outcome.stderr.lines().next().unwrap());
    assert!(cpu.starts_with("tiny on CPU") && auto.strip_prefix(cpu).unwrap().contains("NVIDIA driver"), "{auto}");
    for command in ["run -m tiny --device cuda hi", "serve -m tiny --port 0 --device cuda:1", "bench gpu"] {
        home.run(command, &[]).fails(&["NVIDIA driver"]);
    }
    home.run("run -m tiny --device cuda --kernels portable hi", &[]).fails(&["for the CPU, not for cuda"]);
    assert!(home.run("run -m tiny --device cuda:x hi", &[]).stderr.contains("such as cuda:1"));
    assert!(!home.path("cache/kernels").exists());

    assert!(home.run("doctor", &[]).succeeds().contains("NVIDIA driver"));
    let report = json(&home.run("doctor --json", &[]));
    assert_eq!((report["device"].as_str(), report["cuda"]["working"].to_string()), (Some("cpu"), "[]".to_owned()));
}

#[cfg(target_os = "linux")]
fn emulated(home: &Home, words: &str) -> Outcome {
    Outcome::of(home.command(words, &[]).env("LD_LIBRARY_PATH", skipfill_cuda_emulator::folder()).spawn().unwrap())
}

#[cfg(target_os = "linux")]
#[test]
fn a_gpu_is_taken_by_default_and_its_kernels_are_kept_in_the_cache_folder() {
    let home = Home::new();
    let ask = format!("run {GREEDY} hi");
    let cold = emulated(&home, &ask);
    assert!(cold.stderr.starts_with("tiny on GPU 0, Emulated Hopper, context 2048\n"), "{cold:?}");
    let kernels = || fs::read_dir(home.path("cache/kernels")).map_or(0, Iterator::count);
    assert_eq!(kernels(), 2);
    let warm = emulated(&home, &ask);
    assert!(warm.succeeds() == cold.succeeds() && warm.stderr.contains("from disk"), "{warm:?}");
    emulated(&home, &format!("{ask} --device cuda:2")).fails(&["compute capability 7.0", "7.5 or later"]);

    let metrics = || json(&home.run("metrics --json", &[]))["total"]["gpu_tokens"].as_u64().unwrap();
    let before = metrics();
    let mut chat = home.command(&format!("chat {GREEDY}"), &[]);
    home.write("turns", "one\ntwo\n");
    chat.env("LD_LIBRARY_PATH", skipfill_cuda_emulator::folder()).stdin(fs::File::open(home.path("turns")).unwrap());
    let chat = Outcome::of(chat.spawn().unwrap());
    assert!(chat.stderr.contains("from the GPU") && metrics() > before, "{chat:?}");

    home.run("cache verify", &[]).succeeds();
    home.run("cache purge", &[]).succeeds();
    assert_eq!(kernels(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn one_command_checks_and_times_a_gpu() {
    let home = Home::new();
    skipfill_models::synthetic::Spec::tiny_hybrid().write(&home.path("hybrid")).unwrap();
    let timings = r#"{"versions": "none", "decode": [4, 1, 2], "prefill": [5]}"#;
    let script = format!(
        "#!/bin/sh\ncase $2 in *3584*) echo 'no torch' >&2; exit 1;; \
         *qwen3_5_text*) echo 'no Qwen3.5' >&2; exit 1;; esac\necho '{timings}'\n"
    );
    home.write("python", script);
    fs::set_permissions(home.path("python"), std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let words = "bench gpu --only exactness,speed,transformers -m tiny -m hybrid -m synthetic:7b --prefill 20 \
                 --decode 3 --prefix 70 --rounds 2 --python ./python --time-limit 3600 --json";
    let report = json(&emulated(&home, words));
    let rows = |status: &str| {
        let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["status"] == status);
        rows.map(|row| format!("{} {}", row["subject"], row["name"]).replace('"', "")).collect::<Vec<_>>()
    };
    assert_eq!(rows("ok")[10], "hybrid exactness back from RAM");
    assert_eq!(rows("ok")[14..17], ["tiny decode", "tiny prefill 20", "tiny 70 back from RAM"]);
    assert_eq!(rows("ok")[17..20], ["hybrid decode", "hybrid prefill 20", "hybrid 70 back from RAM"]);
    assert_eq!(rows("skipped"), ["synthetic:7b speed", "hybrid transformers", "synthetic:7b transformers"]);
    assert!(report["rows"][14]["figures"]["share_of_bandwidth"].as_f64().unwrap() > 0.0);
    let peer = |index: usize| report["rows"][index]["figures"]["tokens_per_second"].as_f64();
    assert_eq!([peer(21), peer(22)], [Some(1.0), Some(4.0)]);
    assert_eq!(
        [&report["rows"][23]["text"], &report["rows"][24]["text"]],
        ["skipped: no Qwen3.5", "skipped: no torch"]
    );
    assert!(home.files().is_empty());
}
