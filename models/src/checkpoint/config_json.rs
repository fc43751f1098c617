//! `config.json`, read as transformers reads it.

use serde::Deserialize;
use serde_json::{Map, Value};
use skipfill_backend::Shape;

use super::rope::{self, Llama3Scaling};
use crate::architecture::{Architecture, Config};

/// Sizes are 32 bits, so that the product of two cannot overflow.
#[derive(Deserialize)]
struct ConfigJson {
    num_hidden_layers: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    vocab_size: u32,
    max_position_embeddings: u32,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Map<String, Value>>,
    /// Where transformers 5 writes both of the above.
    rope_parameters: Option<Map<String, Value>>,
    partial_rotary_factor: Option<f64>,
    hidden_act: Option<String>,
    mlp_bias: Option<bool>,
    is_causal: Option<bool>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<u32>,
    layer_types: Option<Vec<String>>,
}

pub(super) fn parse(json: &Value) -> Result<Config, String> {
    // These come first: another kind of model would otherwise be reported as lacking some field.
    let architecture = json["model_type"].as_str().ok_or("it has no model_type")?.parse()?;
    if !json["quantization_config"].is_null() {
        let method = json["quantization_config"]["quant_method"].as_str().unwrap_or("another tool");
        return Err(format!("weights quantized with {method} are not supported: use the original model or a GGUF"));
    }
    let json: ConfigJson = serde_path_to_error::deserialize(json).map_err(|error| error.to_string())?;
    if let Some(feature) = json.unsupported_feature() {
        return Err(format!("{feature} is not supported"));
    }
    let head_width = json.head_dim.unwrap_or(match architecture {
        Architecture::Qwen3 => 128,
        _ => json.hidden_size.checked_div(json.num_attention_heads).unwrap_or(0),
    }) as usize;
    let shape = Shape {
        layers: json.num_hidden_layers as usize,
        width: json.hidden_size as usize,
        feed_forward_width: json.intermediate_size as usize,
        heads: json.num_attention_heads as usize,
        kv_heads: json.num_key_value_heads.unwrap_or(json.num_attention_heads) as usize,
        head_width,
        vocabulary: json.vocab_size as usize,
        norm_epsilon: json.rms_norm_eps.unwrap_or(1e-6),
        rope_frequencies: json.rope_frequencies(head_width)?,
    };
    let output_bias = architecture != Architecture::Qwen2 && json.attention_bias == Some(true);
    Ok(Config {
        architecture,
        shape,
        context_length: json.max_position_embeddings as usize,
        qkv_biases: architecture == Architecture::Qwen2 || output_bias,
        output_bias,
        tied: json.tie_word_embeddings == Some(true),
    })
}

impl ConfigJson {
    fn unsupported_feature(&self) -> Option<String> {
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        // Only the layers from `max_window_layers` on have the window.
        let has_windowed_layers = self.max_window_layers.unwrap_or(0) < self.num_hidden_layers;
        if !["silu", "swish"].contains(&activation) {
            Some(format!("the activation {activation}"))
        } else if self.mlp_bias == Some(true) {
            Some("mlp_bias".to_owned())
        } else if self.is_causal == Some(false) {
            Some("attention that is not causal".to_owned())
        } else if self.use_sliding_window == Some(true) && has_windowed_layers {
            Some("a sliding window (use_sliding_window)".to_owned())
        } else {
            let other = self.layer_types.iter().flatten().find(|kind| *kind != "full_attention");
            other.map(|kind| format!("the layer type {kind}"))
        }
    }

    fn rope_frequencies(&self, head_width: usize) -> Result<Vec<f32>, String> {
        // They may be given for each type of layer.
        let given = self.rope_parameters.iter().chain(&self.rope_scaling);
        let settings = given.flat_map(|all| all.get("full_attention").and_then(Value::as_object).unwrap_or(all));
        let settings: Value = settings.map(|(key, value)| (key.clone(), value.clone())).collect();
        if settings["partial_rotary_factor"].as_f64().or(self.partial_rotary_factor).is_some_and(|part| part != 1.0) {
            return Err("partial_rotary_factor is not supported".to_owned());
        }
        let base = settings["rope_theta"].as_f64().map(|base| base as f32).or(self.rope_theta);
        let frequencies = rope::frequencies(base.unwrap_or(10_000.0), head_width);
        // A `rope_scaling` added by hand names its kind `type`, beside the saved `rope_type` of "default".
        let mut kinds = [&settings["rope_type"], &settings["type"]].into_iter().filter_map(Value::as_str);
        match kinds.find(|kind| *kind != "default") {
            None => Ok(frequencies),
            Some("llama3") => {
                let scaling = Llama3Scaling::deserialize(&settings).map_err(|error| format!("llama3 rope: {error}"))?;
                Ok(frequencies.into_iter().map(|frequency| scaling.scale(frequency)).collect())
            }
            Some(other) => Err(format!("the rope type {other} is not supported")),
        }
    }
}
