//! The ways that people's tools save a Qwen3.5 all give the same model.

use std::fs;

use candle_core::{DType, Device, Tensor, quantized::gguf_file::Value};
use serde_json::json;
use skipfill_backend::{Reference, WeightFormat::Q8_0};
use skipfill_models::{
    Checkpoint, Error,
    synthetic::{MARKERS, Spec},
};

use crate::{
    fixture::{Fixture, assert_refused, fingerprint},
    write_gguf::Gguf,
};

const INDEX: &str = "model.safetensors.index.json";

fn assert_unchanged_by(fixture: &Fixture, change: impl FnOnce()) {
    let before = fingerprint(fixture.path(), None);
    change();
    assert_eq!(fingerprint(fixture.path(), None), before);
}

fn assert_gguf_unchanged_by(change: impl FnOnce(&mut Gguf)) {
    let fixture = Fixture::new(&Spec::tiny_hybrid());
    let before = fingerprint(&fixture.gguf(Q8_0, |_| {}), None);
    assert_eq!(fingerprint(&fixture.gguf(Q8_0, change), None), before);
}

#[test]
fn the_hubs_vision_encoder_and_drafting_layer_are_skipped() {
    let fixture = Fixture::new(&Spec::tiny_hybrid());
    let weight_bytes = || Checkpoint::open(fixture.path(), None).unwrap().weight_bytes();
    let before = weight_bytes();
    assert_unchanged_by(&fixture, || {
        let ones = |dimensions: &[usize]| Tensor::ones(dimensions, DType::BF16, &Device::Cpu).unwrap();
        fixture.edit_weights(|weights| {
            weights.insert("model.visual.patch_embed.proj.weight".into(), ones(&[8, 3, 2, 4, 4]));
            weights.insert("mtp.fc.weight".into(), ones(&[64, 128]));
            weights.insert("mtp.layers.0.input_layernorm.weight".into(), ones(&[64]));
        });
        let shard = "model.safetensors-00001-of-00001.safetensors";
        fs::rename(fixture.file("model.safetensors"), fixture.file(shard)).unwrap();
        fixture.edit(INDEX, json!({ "weight_map": { "lm_head.weight": shard } }));
    });
    assert_eq!(weight_bytes(), before);
}

/// That is what transformers saves after a fine-tune on text.
#[test]
fn the_decoder_may_be_saved_alone() {
    for tied in [false, true] {
        let fixture = Fixture::new(&Spec { tied, ..Spec::tiny_hybrid() });
        assert_unchanged_by(&fixture, || {
            fs::write(fixture.file("config.json"), fixture.read_json("config.json")["text_config"].to_string())
                .unwrap();
        });
        assert_unchanged_by(&fixture, || {
            fixture.edit_weights(|weights| {
                *weights =
                    weights.drain().map(|(name, tensor)| (name.replace("language_model.", ""), tensor)).collect();
            });
        });
    }
}

#[test]
fn a_setting_may_be_given_in_one_of_its_forms_only() {
    let fixture = Fixture::new(&Spec { tied: true, ..Spec::tiny_hybrid() });
    assert_unchanged_by(&fixture, || {
        fixture.edit_text_config("tie_word_embeddings", json!(null));
        fixture.edit_text_config("layer_types", json!(null));
        fixture.edit_text_config("full_attention_interval", json!(2));
        fixture.edit_text_config("rope_theta", json!(null));
        let rope = json!({ "rope_theta": 1000, "partial_rotary_factor": 0.5, "mrope_section": [6, 5, 5] });
        fixture.edit_text_config("rope_parameters", rope);
    });
}

#[test]
fn a_chat_ends_though_the_settings_name_only_the_end_of_text() {
    let fixture = Fixture::new(&Spec::tiny_hybrid());
    fixture.edit("tokenizer_config.json", json!({ "eos_token": null }));
    fixture.edit_text_config("eos_token_id", json!(260));
    let text = Checkpoint::open(fixture.path(), None).unwrap().load_text().unwrap();
    assert_eq!(text.end_tokens, [MARKERS[0], MARKERS[2]].map(|marker| text.tokenizer.marker(marker).unwrap()));
}

#[test]
fn a_gguf_may_count_its_drafting_block_and_list_its_recurrent_layers() {
    assert_gguf_unchanged_by(|gguf| {
        gguf.set("qwen35.block_count", Value::U32(5));
        gguf.set("qwen35.nextn_predict_layers", Value::U32(1));
        gguf.add_vector("blk.4.attn_norm.weight", &[1.0; 64]);
        gguf.add_vector("blk.4.nextn.enorm.weight", &[1.0; 64]);
        gguf.metadata.remove("qwen35.full_attention_interval");
        let recurrent = [true, false, true, false, false].map(Value::Bool);
        gguf.set("qwen35.attention.recurrent_layers", Value::Array(recurrent.into()));
    });
    let fixture = Fixture::new(&Spec::tiny_hybrid());
    let undeclared = fixture.gguf(Q8_0, |gguf| gguf.add_vector("blk.4.attn_norm.weight", &[1.0; 64]));
    assert_refused(&undeclared, "blk.4.attn_norm.weight is not supported");
}

#[test]
fn ollamas_gguf_is_the_same_model_as_llama_cpps() {
    assert_gguf_unchanged_by(|gguf| {
        gguf.metadata.remove("qwen35.full_attention_interval");
        gguf.set("qwen35.attention.head_count_kv", Value::Array([0, 1, 0, 1].map(Value::U32).into()));
        gguf.set("qwen35.rope.dimension_sections", Value::Array([11, 11, 10].map(Value::I32).into()));
        gguf.set("qwen35.ssm.v_head_reordered", Value::Bool(true));
        for name in ["v.blk.0.attn_q.bias", "mm.0.bias", "mtp.norm.weight"] {
            gguf.add_vector(name, &[1.0; 64]);
        }
        for layer in [0, 2] {
            let bias = gguf.tensors.remove(&format!("blk.{layer}.ssm_dt.bias")).unwrap();
            gguf.tensors.insert(format!("blk.{layer}.ssm_dt"), bias);
        }
    });
}

#[test]
fn the_order_of_value_heads_is_in_the_fingerprint() {
    let fixture = Fixture::new(&Spec::tiny_hybrid());
    let [grouped, tiled] = [false, true].map(|is_tiled| {
        fingerprint(&fixture.gguf(Q8_0, |gguf| gguf.set("qwen35.ssm.v_head_reordered", Value::Bool(is_tiled))), None)
    });
    assert_ne!(grouped, tiled);
}

#[test]
fn a_hybrid_needs_room_for_two_states_beside_its_weights() {
    let fixture = Fixture::new(&Spec::tiny_hybrid());
    let checkpoint = Checkpoint::open(fixture.path(), None).unwrap();
    let load = |bytes| checkpoint.load_within(bytes, Reference::new(checkpoint.shape().clone()).unwrap(), &|_, _| {});
    // Two layers, each with a window of 3 by 256 and four matrices of 32 by 32.
    let least = checkpoint.weight_bytes() + 2 * (2 * (3 * 256 + 4 * 32 * 32) * 4);
    assert!(load(least).is_ok() && matches!(load(least - 1), Err(Error::TooBig { .. })));
}
