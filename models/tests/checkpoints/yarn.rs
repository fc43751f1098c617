//! YaRN against transformers, whose results `tests/reference/yarn.py` saves.

use candle_core::quantized::gguf_file::Value;
use serde::Deserialize;
use serde_json::json;
use skipfill_backend::WeightFormat;
use skipfill_models::{Architecture, Checkpoint, synthetic::Spec};

use crate::fixture::{Fixture, fingerprint};

/// The same in `yarn.py`.
const HEAD_WIDTH: usize = 32;
const POSITION: usize = 3;

#[derive(Deserialize)]
struct Saved {
    config: serde_json::Value,
    cos_sin: Vec<f32>,
}

#[test]
fn cosines_and_sines_are_those_of_transformers() {
    let saved: Vec<Saved> = serde_json::from_str(include_str!("../reference/yarn.json")).unwrap();
    assert_eq!(saved.len(), 7);
    for Saved { config, cos_sin } in saved {
        let fixture = Fixture::new(&Spec { head_width: HEAD_WIDTH, ..Spec::tiny() });
        fixture.edit("config.json", config.clone());
        let mut found = [0.0; HEAD_WIDTH];
        Checkpoint::open(fixture.path(), None).unwrap().shape().attention().rope_cos_sin(POSITION, &mut found);
        for (pair, (found, expected)) in found.iter().zip(&cos_sin).enumerate() {
            // The bound is relative, so a slow channel's tiny sine shows its frequency.
            assert!((found / expected - 1.0).abs() < 1e-5, "{config}, value {pair}: {found} for {expected}");
        }
    }
}

#[test]
fn a_gguf_has_the_rope_and_the_context_of_its_folder() {
    let fixture = Fixture::tiny(Architecture::Qwen3);
    fixture.edit("config.json", json!({ "max_position_embeddings": 1280 }));
    let gguf = fixture.gguf(WeightFormat::F32, |gguf| {
        gguf.set("qwen3.rope.scaling.type", Value::String("yarn".to_owned()));
        gguf.set("qwen3.rope.scaling.factor", Value::F32(4.0));
        gguf.set("qwen3.rope.scaling.original_context_length", Value::U32(1024));
        gguf.set("qwen3.rope.scaling.yarn_attn_factor", Value::F32(0.9));
    });
    let yarn =
        json!({ "rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 1024, "attention_factor": 0.9 });
    fixture.edit("config.json", json!({ "rope_scaling": yarn }));
    let [folder, gguf] = [fixture.path(), &gguf].map(|path| Checkpoint::open(path, None).unwrap());
    assert_eq!(folder.shape(), gguf.shape());
    assert_eq!([folder.context_length(), gguf.context_length()], [4096; 2]);
}

#[test]
fn the_scale_alone_changes_the_fingerprint() {
    let fixture = Fixture::tiny(Architecture::Qwen3);
    let [plain, scaled] = [1.0, 1.1].map(|scale| {
        let yarn = json!({ "rope_type": "yarn", "factor": 4, "attention_factor": scale });
        fixture.edit("config.json", json!({ "rope_scaling": yarn }));
        fingerprint(fixture.path(), None)
    });
    assert_ne!(plain, scaled);
}
