//! `config.json`, read as transformers reads it.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use skipfill_backend::{AttentionSpec, DeltaSpec, ExpertSpec, FeedForward, HeadOrder, Shape};

use super::rope::{Llama3Scaling, Rope, Yarn};
use crate::architecture::{Architecture, Config, DeltaPlan, LayerPlan};

/// Sizes are 32 bits, so that the product of two cannot overflow.
#[derive(Deserialize)]
struct ConfigJson {
    num_hidden_layers: u32,
    hidden_size: u32,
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

/// What a hybrid adds to that.
#[derive(Deserialize)]
struct HybridJson {
    linear_num_key_heads: u32,
    linear_num_value_heads: u32,
    linear_key_head_dim: u32,
    linear_value_head_dim: u32,
    linear_conv_kernel_dim: u32,
    full_attention_interval: Option<u32>,
    attn_output_gate: Option<bool>,
    output_gate_type: Option<String>,
}

#[derive(Deserialize)]
struct DenseJson {
    intermediate_size: u32,
}

/// What a mixture of experts has in place of that.
#[derive(Deserialize)]
struct ExpertsJson {
    num_experts: Option<u32>,
    /// What transformers 5 saves the above as.
    num_local_experts: Option<u32>,
    num_experts_per_tok: u32,
    moe_intermediate_size: u32,
    shared_expert_intermediate_size: Option<u32>,
    norm_topk_prob: Option<bool>,
    decoder_sparse_step: Option<u32>,
    mlp_only_layers: Option<Vec<u32>>,
}

const ATTENTION: &str = "full_attention";
const DELTA_NET: &str = "linear_attention";
const SILU_NAMES: [&str; 2] = ["silu", "swish"];

pub(super) fn parse(json: &Value) -> Result<Config, String> {
    // These come first: another kind of model would otherwise be reported as lacking some field.
    let architecture: Architecture = json["model_type"].as_str().ok_or("it has no model_type")?.parse()?;
    if !json["quantization_config"].is_null() {
        let method = json["quantization_config"]["quant_method"].as_str().unwrap_or("another tool");
        return Err(format!("weights quantized with {method} are not supported: use the original model or a GGUF"));
    }
    // A model that also reads images keeps the decoder's settings apart.
    let (outer, text) = (json, json.get("text_config").filter(|_| architecture.is_hybrid()).unwrap_or(json));
    let json: ConfigJson = deserialize(text)?;
    if let Some(feature) = json.unsupported_feature(architecture) {
        return Err(format!("{feature} is not supported"));
    }
    let delta = architecture.is_hybrid().then(|| deserialize::<HybridJson>(text)?.plan(&json)).transpose()?;
    let (attention, context_length) = json.attention(architecture)?;
    let feed_forward = if architecture.has_experts() {
        FeedForward::Experts(deserialize::<ExpertsJson>(text)?.spec(architecture)?)
    } else {
        FeedForward::Dense { width: deserialize::<DenseJson>(text)?.intermediate_size as usize }
    };
    let layers = LayerPlan { count: json.num_hidden_layers as usize, attention, feed_forward, delta };
    let shape = Shape {
        layers: layers.layers()?,
        width: json.hidden_size as usize,
        vocabulary: json.vocab_size as usize,
        norm_epsilon: json.rms_norm_eps.unwrap_or(1e-6),
    };
    let output_bias = architecture != Architecture::Qwen2 && json.attention_bias == Some(true);
    Ok(Config {
        architecture,
        shape,
        context_length,
        qkv_biases: architecture == Architecture::Qwen2 || output_bias,
        output_bias,
        tied: outer["tie_word_embeddings"] == true || json.tie_word_embeddings == Some(true),
    })
}

fn deserialize<T: DeserializeOwned>(json: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(json).map_err(|error| error.to_string())
}

impl ExpertsJson {
    fn spec(&self, architecture: Architecture) -> Result<ExpertSpec, String> {
        // A hybrid has no such setting, and always renormalizes.
        if !architecture.is_hybrid() && self.norm_topk_prob != Some(true) {
            return Err("a router without norm_topk_prob is not supported".to_owned());
        }
        if self.decoder_sparse_step.unwrap_or(1) != 1 || self.mlp_only_layers.iter().any(|layers| !layers.is_empty()) {
            return Err(
                "dense layers among experts (decoder_sparse_step, mlp_only_layers) are not supported".to_owned()
            );
        }
        let required =
            |size: Option<u32>, key| size.map(|size| size as usize).ok_or_else(|| format!("it has no {key}"));
        let shared_width = || required(self.shared_expert_intermediate_size, "shared_expert_intermediate_size");
        Ok(ExpertSpec {
            count: required(self.num_experts.or(self.num_local_experts), "num_experts")?,
            used: self.num_experts_per_tok as usize,
            width: self.moe_intermediate_size as usize,
            shared_width: architecture.has_shared_expert().then(shared_width).transpose()?,
        })
    }
}

impl HybridJson {
    fn plan(&self, json: &ConfigJson) -> Result<DeltaPlan, String> {
        if self.linear_key_head_dim != self.linear_value_head_dim {
            return Err("a linear_key_head_dim other than linear_value_head_dim is not supported".to_owned());
        }
        if self.attn_output_gate == Some(false) {
            return Err("a hybrid without attn_output_gate is not supported".to_owned());
        }
        if let Some(kind) = self.output_gate_type.as_deref().filter(|kind| !SILU_NAMES.contains(kind)) {
            return Err(format!("the output gate {kind} is not supported"));
        }
        Ok(DeltaPlan {
            spec: DeltaSpec {
                key_heads: self.linear_num_key_heads as usize,
                value_heads: self.linear_num_value_heads as usize,
                head_width: self.linear_key_head_dim as usize,
                value_order: HeadOrder::Grouped,
            },
            taps: self.linear_conv_kernel_dim as usize,
            listed: json.layer_types.as_ref().map(|kinds| kinds.iter().map(|kind| kind == DELTA_NET).collect()),
            attention_interval: self.full_attention_interval.map(|interval| interval as usize),
        })
    }
}

impl ConfigJson {
    /// Also returns the context length, which the rope may stretch.
    fn attention(&self, architecture: Architecture) -> Result<(AttentionSpec, usize), String> {
        let head_width = self.head_dim.unwrap_or(match architecture {
            Architecture::Qwen3 => 128,
            Architecture::Qwen35 | Architecture::Qwen35Moe => 256,
            _ => self.hidden_size.checked_div(self.num_attention_heads).unwrap_or(0),
        }) as usize;
        let rope = self.rope(architecture, head_width)?;
        let spec = AttentionSpec {
            heads: self.num_attention_heads as usize,
            kv_heads: self.num_key_value_heads.unwrap_or(self.num_attention_heads) as usize,
            head_width,
            rope_frequencies: rope.frequencies,
            rope_scale: rope.scale,
            gated: architecture.is_hybrid(),
        };
        Ok((spec, rope.context_length))
    }

    fn unsupported_feature(&self, architecture: Architecture) -> Option<String> {
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        // Only the layers from `max_window_layers` on have the window.
        let has_windowed_layers = self.max_window_layers.unwrap_or(0) < self.num_hidden_layers;
        if !SILU_NAMES.contains(&activation) {
            Some(format!("the activation {activation}"))
        } else if self.mlp_bias == Some(true) {
            Some("mlp_bias".to_owned())
        } else if self.is_causal == Some(false) {
            Some("attention that is not causal".to_owned())
        } else if self.use_sliding_window == Some(true) && has_windowed_layers {
            Some("a sliding window (use_sliding_window)".to_owned())
        } else {
            let is_known = |kind: &str| kind == ATTENTION || (kind == DELTA_NET && architecture.is_hybrid());
            let other = self.layer_types.iter().flatten().find(|kind| !is_known(kind));
            other.map(|kind| format!("the layer type {kind}"))
        }
    }

    /// A hybrid's `mrope_section` is left out: it tells the axes of an image apart, and for text changes nothing.
    fn rope(&self, architecture: Architecture, head_width: usize) -> Result<Rope, String> {
        // They may be given for each type of layer.
        let given = self.rope_parameters.iter().chain(&self.rope_scaling);
        let settings = given.flat_map(|all| all.get(ATTENTION).and_then(Value::as_object).unwrap_or(all));
        let settings: Value = settings.map(|(key, value)| (key.clone(), value.clone())).collect();
        let rotated_share = match settings["partial_rotary_factor"].as_f64().or(self.partial_rotary_factor) {
            share if architecture.is_hybrid() => share.unwrap_or(0.25),
            None | Some(1.0) => 1.0,
            Some(_) => return Err("partial_rotary_factor is not supported".to_owned()),
        };
        let base = settings["rope_theta"].as_f64().map(|base| base as f32).or(self.rope_theta).unwrap_or(10_000.0);
        let mut rope =
            Rope::plain(base, (head_width as f64 * rotated_share) as usize, self.max_position_embeddings as usize);
        // A `rope_scaling` added by hand names its kind `type`, beside the saved `rope_type` of "default".
        let mut kinds = [&settings["rope_type"], &settings["type"]].into_iter().filter_map(Value::as_str);
        match kinds.find(|kind| *kind != "default") {
            None => {}
            Some("llama3") => {
                let scaling = Llama3Scaling::deserialize(&settings).map_err(|error| format!("llama3 rope: {error}"))?;
                rope.frequencies.iter_mut().for_each(|frequency| *frequency = scaling.scale(*frequency));
            }
            Some("yarn") => {
                deserialize::<Yarn>(&settings).map_err(|error| format!("yarn rope: {error}"))?.apply(base, &mut rope)?
            }
            Some(other) => return Err(format!("the rope type {other} is not supported")),
        }
        Ok(rope)
    }
}
