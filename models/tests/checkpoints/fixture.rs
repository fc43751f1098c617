//! A checkpoint in a temporary folder, and ways to change it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use skipfill_backend::{Reference, WeightFormat};
use skipfill_cuda::Gpu;
use skipfill_models::{Architecture, Checkpoint, Model, synthetic::Spec};
use tempfile::TempDir;

use crate::{
    oracle::{Weights, read_folder},
    write_gguf::Gguf,
};

/// The architectures that candle has.
pub const DENSE: [Architecture; 3] = [Architecture::Llama, Architecture::Qwen2, Architecture::Qwen3];

pub struct Fixture(TempDir);

impl Fixture {
    pub fn empty() -> Self {
        Self(TempDir::with_prefix("a model, 模型 ").unwrap())
    }

    pub fn new(spec: &Spec) -> Self {
        let fixture = Self::empty();
        spec.write(fixture.path()).unwrap();
        fixture
    }

    pub fn tiny(architecture: Architecture) -> Self {
        Self::new(&Spec { architecture, ..Spec::tiny() })
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn read(&self) -> (Value, Weights) {
        read_folder(self.path()).unwrap()
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.file(name)).unwrap()).unwrap()
    }

    /// Sets keys of a JSON file, and removes those that `changes` sets to null.
    pub fn edit(&self, name: &str, changes: Value) {
        let mut json = if self.file(name).exists() { self.read_json(name) } else { json!({}) };
        let object = json.as_object_mut().unwrap();
        object.extend(changes.as_object().unwrap().clone());
        object.retain(|_, value| !value.is_null());
        fs::write(self.file(name), json.to_string()).unwrap();
    }

    /// Sets a key where a hybrid's `config.json` has the decoder's settings.
    pub fn edit_text_config(&self, key: &str, value: Value) {
        let mut text = self.read_json("config.json")["text_config"].take();
        text[key] = value;
        self.edit("config.json", json!({ "text_config": text }));
    }

    pub fn edit_weights(&self, edit: impl FnOnce(&mut Weights)) {
        let mut weights = self.read().1;
        edit(&mut weights);
        candle_core::safetensors::save(&weights, self.file("model.safetensors")).unwrap();
    }

    /// Replaces `model.safetensors` with two shards and their index.
    pub fn shard(&self) {
        let (first, second): (Weights, Weights) = self.read().1.into_iter().partition(|(name, _)| name.contains(".0."));
        let mut index = json!({ "metadata": { "total_size": 1 }, "weight_map": {} });
        for (shard, file) in [(first, "model-00001-of-00002.safetensors"), (second, "model-00002-of-00002.safetensors")]
        {
            candle_core::safetensors::save(&shard, self.file(file)).unwrap();
            shard.keys().for_each(|name| index["weight_map"][name] = json!(file));
        }
        self.edit("model.safetensors.index.json", index);
        fs::remove_file(self.file("model.safetensors")).unwrap();
    }

    /// Converts the checkpoint, lets `edit` change the result, and returns the file.
    pub fn gguf(&self, format: WeightFormat, edit: impl FnOnce(&mut Gguf)) -> PathBuf {
        let mut gguf = Gguf::convert(self, format);
        edit(&mut gguf);
        gguf.write(&self.file("model.gguf"));
        self.file("model.gguf")
    }
}

pub fn llama3_scaling() -> Value {
    // With heads of 32 or 64, this keeps some frequencies, blends some and slows the rest.
    json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    })
}

pub fn emulated_gpu(ordinal: usize) -> Gpu {
    skipfill_cuda_emulator::install();
    Gpu::open(Some(ordinal), Some(&skipfill_cuda_emulator::folder().join("kernels"))).unwrap()
}

pub fn fingerprint(path: &Path, weights: Option<WeightFormat>) -> [u8; 32] {
    let checkpoint = Checkpoint::open(path, weights).unwrap();
    checkpoint.load(Reference::new(checkpoint.shape().clone()).unwrap(), &|_, _| {}).unwrap().fingerprint()
}

/// Opens and loads everything, as the engine does.
pub fn load(path: &Path) -> Result<(), skipfill_models::Error> {
    let checkpoint = Checkpoint::open(path, None)?;
    checkpoint.load_text()?;
    checkpoint.load(Reference::new(checkpoint.shape().clone())?, &|_, _| {}).map(drop)
}

#[track_caller]
pub fn assert_refused(path: &Path, cause: &str) {
    let message = load(path).expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
    assert!(!message.contains(char::is_control) && message.len() < 1000, "{message:?} is not one line");
}
