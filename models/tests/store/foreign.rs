//! Models in the folders of Ollama, LM Studio and llama.cpp.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use skipfill_models::{Checkpoint, store};

use crate::{
    assert_fails, assert_loads, assert_not_downloaded,
    gguf::Gguf,
    mock_hub::{MockHub, hash},
    pull,
};

fn write(hub: &MockHub, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = hub.home.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

/// Stores one of Ollama's blobs, and returns the layer that names it.
fn layer(hub: &MockHub, kind: &str, bytes: &[u8]) -> (Value, PathBuf) {
    let hash = hash(".gguf", bytes);
    let layer =
        json!({ "mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{hash}") });
    (layer, write(hub, &format!("ollama/blobs/sha256-{hash}"), bytes))
}

fn add_to_ollama(hub: &MockHub, manifest: &str, gguf: Gguf) -> PathBuf {
    let (weights, path) = layer(hub, "model", &gguf.bytes());
    let layers = [layer(hub, "template", b"{{ .Prompt }}").0, weights];
    write(hub, &format!("ollama/{manifest}"), json!({ "schemaVersion": 2, "layers": layers }).to_string());
    path
}

fn seeded(seed: usize) -> Gguf {
    Gguf { seed, ..Gguf::TINY }
}

fn listed() -> Vec<String> {
    store::list_foreign().into_iter().map(|one| format!("{} {}", one.program, one.model.name)).collect()
}

/// Each name finds the file where it is, and none removes it.
#[track_caller]
fn assert_named(path: &Path, program: &str, names: &[&str]) {
    for name in names {
        assert_eq!([store::locate(name).unwrap(), pull(name).unwrap()], [path, path], "{name}");
        assert_fails(store::remove(name), &format!("it is in {program}'s folder"));
    }
    assert_loads(path);
}

#[test]
fn ollamas_models_have_ollamas_names() {
    MockHub::run(|hub| {
        let models: [(&str, &[&str]); 4] = [
            ("hf.co/maker/tiny/Q4_K_M", &["hf.co/maker/tiny:Q4_K_M", "maker/tiny:q4_k_m"]),
            ("registry.ollama.ai/library/coder/1.5b", &["coder:1.5b", "Coder:1.5B"]),
            ("registry.ollama.ai/library/coder/latest", &["coder:latest", "coder", "registry.ollama.ai/library/coder"]),
            ("registry.ollama.ai/someone/tuned/latest", &["someone/tuned:latest", "someone/tuned"]),
        ];
        for (seed, (manifest, names)) in models.into_iter().enumerate() {
            let blob = add_to_ollama(hub, &format!("manifests/{manifest}"), seeded(seed));
            assert_named(&blob, "Ollama", names);
            assert_eq!(store::display_name(blob.as_ref()), names[0]);
        }
        assert_eq!(listed(), models.map(|(_, names)| format!("Ollama {}", names[0])));
        assert_eq!(store::display_name(layer(hub, "model", &seeded(9).bytes()).1.as_ref()), "Tiny");
        assert_fails(store::locate("qwen2.5-coder:1.5b"), "did you mean qwen2.5-coder-1.5b?");

        let copy = store::pull("coder:1.5b", Some(&hub.home.path().join("stick")), &|_, _| {}).unwrap();
        assert!(copy.ends_with("stick/coder-1.5b.gguf") && fs::read(copy).unwrap() == seeded(1).bytes());
        assert_eq!(hub.state().requests, [""; 0]);
    });
}

#[test]
fn ollamas_newer_manifests_come_first_and_may_be_lists() {
    MockHub::run(|hub| {
        add_to_ollama(hub, "manifests/registry.ollama.ai/library/coder/latest", seeded(0));
        let (weights, path) = layer(hub, "model", &seeded(1).bytes());
        let for_gguf = layer(hub, "manifest", json!({ "layers": [weights] }).to_string().as_bytes()).0;
        let for_mlx = json!({ "layers": [layer(hub, "tensor", b"weights").0] });
        let absent = json!({ "digest": format!("sha256:{}", "0".repeat(64)), "layers": null });
        let list = json!({ "layers": null, "manifests": [absent, for_mlx, for_gguf] });
        write(hub, "ollama/manifests-v2/ollama.com/library/coder/latest", list.to_string());
        assert_named(&path, "Ollama", &["coder"]);
        assert_eq!(listed(), ["Ollama coder:latest"]);
    });
}

#[test]
fn one_of_ollamas_that_cannot_run_is_refused_by_name() {
    MockHub::run(|hub| {
        let manifest = |name: &str| format!("manifests/registry.ollama.ai/library/{name}/latest");
        add_to_ollama(hub, &manifest("embedder"), Gguf { architecture: "bert", ..Gguf::TINY });
        fs::remove_file(add_to_ollama(hub, &manifest("lost"), seeded(1))).unwrap();
        let adapted = [layer(hub, "model", &seeded(0).bytes()).0, layer(hub, "adapter", b"lora").0];
        let outside = json!({ "mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../original" });
        for (name, layers) in [("adapted", json!(adapted)), ("cloud", Value::Null), ("outside", json!([outside]))] {
            write(hub, &format!("ollama/{}", manifest(name)), json!({ "layers": layers }).to_string());
        }
        write(hub, &format!("ollama/{}", manifest("damaged")), "{");
        for (name, cause) in [
            ("embedder", "\"bert\" is not supported"),
            ("lost", "ollama pull"),
            ("outside", "ollama pull"),
            ("adapted", "LoRA"),
            ("cloud", "no GGUF"),
            ("damaged", "cannot be read"),
        ] {
            let opened = store::locate(name).and_then(|path| Checkpoint::open(&path, None));
            let message = store::with_model_name(opened.unwrap_err()).to_string();
            assert!(message.starts_with(&format!("{name}:latest: ")) && message.contains(cause), "{message}");
        }
        assert_eq!(listed(), [""; 0]);
    });
}

#[test]
fn lm_studios_models_are_found_where_its_settings_say() {
    MockHub::run(|hub| {
        let path = write(hub, "lm-studio/models/maker/tiny/m-Q4_K_M.gguf", Gguf::TINY.bytes());
        write(hub, "lm-studio/models/maker/tiny/mmproj-F16.gguf", Gguf::TINY.bytes());
        let names = ["maker/tiny:m-Q4_K_M.gguf", "maker/tiny/m-Q4_K_M.gguf", "hf.co/maker/tiny:Q4_K_M", "maker/tiny"];
        assert_named(&path, "LM Studio", &names);
        assert_not_downloaded("maker/tiny:Q8_0");
        assert_eq!(listed(), ["LM Studio maker/tiny:m-Q4_K_M.gguf"]);

        let [first, _] = [0, 1].map(|index| {
            let bytes = Gguf { part: (index, 2), ..Gguf::TINY }.bytes();
            write(hub, &format!("big disk/maker/big/m-Q8_0-0000{}-of-00002.gguf", index + 1), bytes)
        });
        let settings = json!({ "language": "en", "downloadsFolder": hub.home.path().join("big disk") });
        write(hub, "lm-studio/settings.json", settings.to_string());
        assert_named(&first, "LM Studio", &["maker/big:Q8_0"]);
        assert_eq!(listed(), ["LM Studio maker/big:m-Q8_0-00001-of-00002.gguf"]);
    });
}

#[test]
fn llama_cpps_models_are_told_apart_by_their_manifests() {
    MockHub::run(|hub| {
        let [plain, second, loose] = ["maker_tiny_m-q8_0", "maker_tiny_v2_m-q8_0", "from_a_url"]
            .map(|name| write(hub, &format!("llama.cpp/{name}.gguf"), Gguf::TINY.bytes()));
        for name in ["manifest=maker=tiny=latest.json", "manifest=maker=tiny_v2=Q8_0.json", "x.gguf.downloadInProgress"]
        {
            write(hub, &format!("llama.cpp/{name}"), "{}");
        }
        assert_named(&plain, "llama.cpp", &["maker/tiny", "maker/tiny:Q8_0", "maker_tiny_m-q8_0.gguf"]);
        assert_named(&second, "llama.cpp", &["maker/tiny_v2:Q8_0"]);
        assert_named(&loose, "llama.cpp", &["from_a_url.gguf"]);
        let names = ["from_a_url.gguf", "maker/tiny:m-q8_0.gguf", "maker/tiny_v2:m-q8_0.gguf"];
        assert_eq!(listed(), names.map(|name| format!("llama.cpp {name}")));
    });
}

#[test]
fn a_download_comes_first_and_a_catalog_name_never_leads_to_another_program() {
    MockHub::run(|hub| {
        hub.add("m.gguf", &Gguf::TINY.bytes());
        let own = pull("maker/tiny:m.gguf").unwrap();
        let theirs = write(hub, "lm-studio/models/maker/tiny/m.gguf", Gguf::TINY.bytes());
        assert_eq!(store::locate("maker/tiny:m.gguf").unwrap(), own);
        store::remove("maker/tiny:m.gguf").unwrap();
        assert_named(&theirs, "LM Studio", &["maker/tiny:m.gguf"]);

        add_to_ollama(hub, "manifests/registry.ollama.ai/library/smollm2-135m/latest", Gguf::TINY);
        write(hub, "lm-studio/models/HuggingFaceTB/SmolLM2-135M-Instruct/m.gguf", Gguf::TINY.bytes());
        ["smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct"].into_iter().for_each(assert_not_downloaded);
    });
}
