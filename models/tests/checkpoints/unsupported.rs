//! Whatever would change the arithmetic, and is not implemented, is refused by name.

use candle_core::{DType, quantized::gguf_file::Value};
use serde_json::json;
use skipfill_backend::WeightFormat;
use skipfill_models::{Architecture, synthetic::Spec};

use crate::{
    fixture::{Fixture, assert_refused, load},
    write_gguf::set_format_number,
};

#[test]
fn settings_in_config_json() {
    for (change, cause) in [
        (json!({ "model_type": "qwen2_moe", "intermediate_size": null }), "\"qwen2_moe\" is not supported"),
        (json!({ "model_type": "a\nb\u{1b}[2J".repeat(1000) }), "architecture"),
        (json!({ "quantization_config": { "quant_method": "awq" } }), "awq"),
        (json!({ "rope_scaling": { "type": "yarn", "factor": 0.5 } }), "under 1"),
        (json!({ "rope_scaling": { "type": "yarn", "factor": 4, "original_max_position_embeddings": 0 } }), "range"),
        (json!({ "rope_scaling": { "type": "yarn", "factor": 4, "attention_factor": -1 } }), "positive"),
        (json!({ "rope_scaling": { "type": "dynamic", "factor": 4 } }), "dynamic"),
        (json!({ "rope_scaling": { "type": "yarn" }, "rope_parameters": { "rope_type": "default" } }), "yarn"),
        (json!({ "rope_parameters": { "rope_type": "linear", "factor": 2.0 } }), "linear"),
        (json!({ "rope_scaling": { "rope_type": "llama3" } }), "factor"),
        (json!({ "partial_rotary_factor": 0.5 }), "partial_rotary_factor"),
        (json!({ "use_sliding_window": true, "max_window_layers": 1 }), "sliding window"),
        (json!({ "layer_types": ["full_attention", "sliding_attention"] }), "sliding_attention"),
        (json!({ "hidden_act": "gelu" }), "gelu"),
        (json!({ "mlp_bias": true }), "mlp_bias"),
        (json!({ "is_causal": false }), "causal"),
        (json!({ "model_type": "llama" }), "k_proj.bias is not supported"),
        (json!({ "num_hidden_layers": 1 }), "model.layers.1."),
        (json!({ "num_hidden_layers": 4_000_000_000_u32 }), "layers are over the limit"),
        (json!({ "num_hidden_layers": 1000 }), "model.layers.2.input_layernorm.weight is missing"),
        (json!({ "head_dim": 4_000_000_000_u32 }), "head size"),
        (json!({ "hidden_size": 100 }), "multiple of 32"),
        (json!({ "hidden_size": "64" }), "hidden_size: invalid type"),
        (json!({ "hidden_size": null }), "hidden_size"),
        (json!({ "vocab_size": 300 }), "[272, 64], where the configuration makes it [300, 64]"),
        (json!({ "num_attention_heads": 0, "head_dim": null }), "not supported"),
        (json!({ "num_key_value_heads": 0 }), "key and value heads"),
        (json!({ "rope_theta": -1 }), "positive"),
        (json!({ "max_position_embeddings": 0 }), "positive"),
    ] {
        let fixture = Fixture::tiny(Architecture::Qwen2);
        fixture.edit("config.json", change);
        assert_refused(fixture.path(), cause);
    }
}

#[test]
fn settings_in_a_gguf() {
    let fixture = Fixture::tiny(Architecture::Llama);
    let text = |text: &str| Value::String(text.to_owned());
    for (key, value, cause) in [
        ("general.architecture", text("gemma3"), "gemma3"),
        ("llama.rope.scaling.type", text("longrope"), "longrope"),
        ("llama.rope.scaling.factor", Value::F32(2.0), "linear"),
        ("llama.rope.scale_linear", Value::F32(2.0), "linear"),
        ("llama.rope.scaling.attn_factor", Value::F32(-2.0), "positive"),
        ("llama.rope.dimension_count", Value::U32(16), "part of each head"),
        ("llama.expert_count", Value::U32(8), "experts"),
        ("llama.attention.sliding_window", Value::U32(512), "sliding window"),
        ("llama.attention.causal", Value::Bool(false), "causal"),
        ("llama.attention.head_count", Value::Array(vec![Value::U32(2); 2]), "llama.attention.head_count"),
        ("llama.block_count", Value::U64(1 << 40), "llama.block_count"),
        ("tokenizer.ggml.model", text("llama"), "SentencePiece"),
    ] {
        assert_refused(&fixture.gguf(WeightFormat::F32, |gguf| gguf.set(key, value)), cause);
    }
    let harmless = fixture.gguf(WeightFormat::F32, |gguf| {
        gguf.set("llama.rope.scaling.type", text("none"));
        gguf.set("llama.expert_count", Value::I32(0));
        gguf.set("general.alignment", Value::U32(32));
    });
    load(&harmless).unwrap();
}

#[test]
fn tensors() {
    let fixture = Fixture::tiny(Architecture::Llama);
    let head = fixture.read().1["lm_head.weight"].clone();
    for (number, cause) in [(16, "IQ2_XXS is not supported"), (99, "weight format number 99")] {
        let path = fixture.gguf(WeightFormat::F32, |_| {});
        set_format_number(&path, "output.weight", number);
        assert_refused(&path, cause);
    }
    for name in ["blk.0.ffn_up.bias", "blk.1.attn_q.bias", "rope_freqs.weight"] {
        assert_refused(&fixture.gguf(WeightFormat::F32, |gguf| gguf.add_vector(name, &[1.0; 64])), name);
    }
    fixture.edit_weights(|weights| drop(weights.insert("lm_head.weight".into(), head.to_dtype(DType::U8).unwrap())));
    assert_refused(fixture.path(), "lm_head.weight is U8");
    fixture.edit_weights(|weights| drop(weights.remove("lm_head.weight")));
    assert_refused(fixture.path(), "lm_head.weight is missing");
}

#[test]
fn settings_of_a_hybrid() {
    for (key, value, cause) in [
        ("linear_conv_kernel_dim", json!(3), "convolution over 3 tokens"),
        ("linear_value_head_dim", json!(64), "linear_value_head_dim"),
        ("linear_num_key_heads", json!(3), "do not divide among 3"),
        ("linear_num_key_heads", json!(0), "do not divide among 0"),
        ("linear_num_value_heads", json!(null), "linear_num_value_heads"),
        ("attn_output_gate", json!(false), "attn_output_gate"),
        ("output_gate_type", json!("sigmoid"), "output gate sigmoid"),
        ("layer_types", json!(["linear_attention"]), "type of layer 1 is missing"),
        ("layer_types", json!(vec!["linear_attention"; 4]), "last layer is not attention"),
        ("layer_types", json!(vec!["sliding_attention"; 4]), "sliding_attention"),
        ("rope_parameters", json!({ "partial_rotary_factor": 0.1 }), "rope size"),
        ("rope_parameters", json!({ "partial_rotary_factor": 2.0 }), "rope size"),
        ("rope_parameters", json!({ "rope_type": "yarn" }), "yarn"),
    ] {
        let fixture = Fixture::new(&Spec::tiny_hybrid());
        fixture.edit_text_config(key, value);
        assert_refused(fixture.path(), cause);
    }
}
