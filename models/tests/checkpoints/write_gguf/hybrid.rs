//! What llama.cpp's converter does to a Qwen3.5 checkpoint, before what it does to any.

use candle_core::{DType, Device, Result, Tensor, quantized::gguf_file::Value};
use serde_json::{Value as Json, json};

use super::Gguf;
use crate::oracle::Weights;

const RENAMES: [(&str, &str); 11] = [
    ("language_model.", ""),
    ("post_attention_layernorm", "post_attention_norm"),
    ("linear_attn.in_proj_qkv", "attn_qkv"),
    ("linear_attn.in_proj_z", "attn_gate"),
    ("linear_attn.in_proj_a", "ssm_alpha"),
    ("linear_attn.in_proj_b", "ssm_beta"),
    ("linear_attn.conv1d", "ssm_conv1d"),
    ("linear_attn.dt_bias", "ssm_dt.bias"),
    ("linear_attn.A_log", "ssm_a"),
    ("linear_attn.norm", "ssm_norm"),
    ("linear_attn.out_proj", "ssm_out"),
];

impl Gguf {
    /// Sets the keys that only hybrids have, and returns the decoder's settings and its converted weights.
    pub(super) fn prepare_hybrid(&mut self, outer: &Json, weights: Weights) -> (Json, Weights) {
        let mut config = outer["text_config"].clone();
        let architecture = if outer["model_type"] == "qwen3_5_moe" { "qwen35moe" } else { "qwen35" };
        config["model_type"] = json!(architecture);
        let size = |key: &str| config[key].as_u64().unwrap() as usize;
        let [key_heads, value_heads, head_width] =
            ["linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim"].map(size);
        let rotated_share = config["rope_parameters"]["partial_rotary_factor"].as_f64().unwrap();
        let interval = config["layer_types"].as_array().unwrap().iter().position(|kind| kind == "full_attention");
        for (key, value) in [
            ("ssm.conv_kernel", size("linear_conv_kernel_dim")),
            ("ssm.state_size", head_width),
            ("ssm.group_count", key_heads),
            ("ssm.time_step_rank", value_heads),
            ("ssm.inner_size", value_heads * head_width),
            ("full_attention_interval", interval.unwrap() + 1),
            ("rope.dimension_count", (size("head_dim") as f64 * rotated_share) as usize),
        ] {
            self.set(&format!("{architecture}.{key}"), Value::U32(value as u32));
        }
        self.set(
            &format!("{architecture}.rope.dimension_sections"),
            Value::Array([11, 11, 10, 0].map(Value::I32).into()),
        );
        let weights = weights.into_iter().map(|(name, tensor)| {
            let tensor = convert(&name, &tensor, [key_heads, value_heads, head_width]).unwrap();
            (RENAMES.iter().fold(name, |name, (from, to)| name.replace(from, to)), tensor)
        });
        (config, weights.collect())
    }
}

fn convert(name: &str, tensor: &Tensor, [key_heads, value_heads, head_width]: [usize; 3]) -> Result<Tensor> {
    let tensor = tensor.to_dtype(DType::F32)?;
    let tensor = match name.split_once("linear_attn.").map(|(_, part)| part) {
        None if name.contains("norm") => return tensor + 1.0,
        None | Some("norm.weight") => return Ok(tensor),
        Some("A_log") => tensor.exp()?.neg()?,
        Some("conv1d.weight") => tensor.squeeze(1)?,
        Some(_) => tensor,
    };
    // Value heads go from grouped to tiled. In two tensors, queries and keys come before them.
    let axis = usize::from(name.contains("out_proj"));
    let start = if name.contains("qkv") || name.contains("conv1d") { 2 * key_heads * head_width } else { 0 };
    let rows_in_head = (tensor.dim(axis)? - start) / value_heads;
    let grouped = (0..value_heads).map(|tiled| tiled % key_heads * (value_heads / key_heads) + tiled / key_heads);
    let rows = (0..start).chain(grouped.flat_map(|head| (start + head * rows_in_head..).take(rows_in_head)));
    tensor.index_select(&Tensor::from_iter(rows.map(|row| row as u32), &Device::Cpu)?, axis)
}
