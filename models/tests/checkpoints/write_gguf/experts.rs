//! What llama.cpp's converter does to a mixture of experts, before what it does to any checkpoint.

use candle_core::{Tensor, quantized::gguf_file::Value};
use serde_json::{Value as Json, json};

use super::Gguf;
use crate::oracle::Weights;

const KEYS: [(&str, &str); 4] = [
    ("num_experts", "expert_count"),
    ("num_experts_per_tok", "expert_used_count"),
    ("moe_intermediate_size", "expert_feed_forward_length"),
    ("shared_expert_intermediate_size", "expert_shared_feed_forward_length"),
];

const RENAMES: [(&str, &str); 5] = [
    ("mlp.gate.", "ffn_gate_inp."),
    ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
];

impl Gguf {
    /// Sets the keys of the experts, and returns the weights with one tensor for each projection of a layer's experts.
    pub(super) fn prepare_experts(&mut self, config: &mut Json, mut weights: Weights) -> Weights {
        let architecture = config["model_type"].as_str().unwrap().replace('_', "");
        for (hub_key, key) in KEYS {
            if let Some(size) = config[hub_key].as_u64() {
                self.set(&format!("{architecture}.{key}"), Value::U32(size as u32));
            }
        }
        config["model_type"] = json!(architecture);
        for layer in 0..config["num_hidden_layers"].as_u64().unwrap() {
            let mut take = |name: &str| weights.remove(&format!("model.layers.{layer}.mlp.experts.{name}"));
            let stacked = match take("gate_up_proj") {
                Some(both) => [both.chunk(2, 1).unwrap(), vec![take("down_proj").unwrap()]].concat(),
                None => Vec::from(["gate", "up", "down"].map(|name| {
                    let experts = (0..).map_while(|expert| take(&format!("{expert}.{name}_proj.weight")));
                    Tensor::stack(&Vec::from_iter(experts), 0).unwrap()
                })),
            };
            for (name, tensor) in ["gate", "up", "down"].into_iter().zip(stacked) {
                weights.insert(format!("blk.{layer}.ffn_{name}_exps.weight"), tensor.contiguous().unwrap());
            }
        }
        let rename = |name: String| RENAMES.iter().fold(name, |name, (from, to)| name.replace(from, to));
        weights.into_iter().map(|(name, tensor)| (rename(name), tensor)).collect()
    }
}
