//! Converts a folder to GGUF by llama.cpp's rules. It shares no table with the reader that it tests.

use std::{
    collections::BTreeMap,
    f32::consts::TAU,
    fs::{self, File},
    io::BufWriter,
    path::Path,
};

use candle_core::{
    DType, Device, Tensor,
    quantized::{
        GgmlDType, QTensor,
        gguf_file::{self, Value},
    },
};
use serde_json::Value as Json;
use skipfill_backend::WeightFormat;

use crate::fixture::Fixture;

mod experts;
mod hybrid;

const RENAMES: [(&str, &str); 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

#[derive(Default)]
pub struct Gguf {
    pub metadata: BTreeMap<String, Value>,
    pub tensors: BTreeMap<String, QTensor>,
}

/// Vectors stay F32, and a matrix whose rows are not whole blocks takes a finer format.
pub fn quantize(tensor: &Tensor, format: WeightFormat) -> QTensor {
    let fits = tensor.dims().last().unwrap().is_multiple_of(256);
    let kind = match format {
        _ if tensor.rank() == 1 => GgmlDType::F32,
        WeightFormat::F32 => GgmlDType::F32,
        WeightFormat::F16 => GgmlDType::F16,
        WeightFormat::BF16 => GgmlDType::BF16,
        WeightFormat::Q4_K if fits => GgmlDType::Q4K,
        WeightFormat::Q5_K if fits => GgmlDType::Q5K,
        WeightFormat::Q6_K if fits => GgmlDType::Q6K,
        WeightFormat::Q4_0 => GgmlDType::Q4_0,
        WeightFormat::Q5_0 | WeightFormat::Q4_K => GgmlDType::Q5_0,
        WeightFormat::Q8_0 | WeightFormat::Q5_K | WeightFormat::Q6_K => GgmlDType::Q8_0,
        WeightFormat::IQ4_NL | WeightFormat::IQ4_XS => panic!("candle cannot write {format}"),
    };
    QTensor::quantize(&tensor.to_dtype(DType::F32).unwrap(), kind).unwrap()
}

/// Changes the format that a file's header gives for a matrix, to one that candle cannot write.
pub fn set_format_number(path: &Path, name: &str, number: u32) {
    let (mut bytes, entry) = (fs::read(path).unwrap(), [&(name.len() as u64).to_le_bytes(), name.as_bytes()].concat());
    let after_name = bytes.windows(entry.len()).position(|window| window == entry).unwrap() + entry.len();
    // The rank and the two dimensions come first.
    bytes[after_name + 4 + 16..][..4].copy_from_slice(&number.to_le_bytes());
    fs::write(path, bytes).unwrap();
}

impl Gguf {
    pub fn convert(folder: &Fixture, format: WeightFormat) -> Self {
        let mut gguf = Self::default();
        let (mut config, mut weights) = match folder.read() {
            (config, weights) if config["text_config"].is_object() => gguf.prepare_hybrid(&config, weights),
            dense => dense,
        };
        if !config["num_experts"].is_null() {
            weights = gguf.prepare_experts(&mut config, weights);
        }
        let size = |key: &str| config[key].as_u64().unwrap() as usize;
        let head_width =
            config["head_dim"].as_u64().map_or(size("hidden_size") / size("num_attention_heads"), |n| n as _);
        gguf.add_settings(&config, head_width);
        gguf.add_tokenizer(folder, &config);
        for (name, mut tensor) in weights {
            if config["model_type"] == "llama" && (name.contains("q_proj") || name.contains("k_proj")) {
                let halves = tensor.reshape((tensor.dim(0).unwrap() / head_width, 2, head_width / 2, ())).unwrap();
                tensor = halves.transpose(1, 2).unwrap().reshape(tensor.shape()).unwrap();
            }
            let name = RENAMES.iter().fold(name, |name, (from, to)| name.replace(from, to));
            let format = if name.contains("conv1d") || name.contains("gate_inp") { WeightFormat::F32 } else { format };
            gguf.tensors.insert(name, quantize(&tensor, format));
        }
        if !config["rope_scaling"].is_null() {
            gguf.add_vector("rope_freqs.weight", &rope_divisors(&config, head_width));
        }
        gguf
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.metadata.insert(key.to_owned(), value);
    }

    pub fn add_vector(&mut self, name: &str, values: &[f32]) {
        self.tensors.insert(name.to_owned(), quantize(&Tensor::new(values, &Device::Cpu).unwrap(), WeightFormat::F32));
    }

    pub fn write(&self, path: &Path) {
        let metadata: Vec<_> = self.metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
        let tensors: Vec<_> = self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        gguf_file::write(&mut BufWriter::new(File::create(path).unwrap()), &metadata, &tensors).unwrap();
    }

    fn add_settings(&mut self, config: &Json, head_width: usize) {
        let architecture = config["model_type"].as_str().unwrap();
        self.set("general.architecture", text(&config["model_type"]));
        let size = |key: &str| Value::U32(config[key].as_u64().unwrap() as u32);
        let real = |key: &str| Value::F32(config[key].as_f64().unwrap() as f32);
        for (key, value) in [
            ("block_count", size("num_hidden_layers")),
            ("context_length", size("max_position_embeddings")),
            ("embedding_length", size("hidden_size")),
            ("feed_forward_length", size("intermediate_size")),
            ("attention.head_count", size("num_attention_heads")),
            ("attention.head_count_kv", size("num_key_value_heads")),
            ("attention.key_length", Value::U32(head_width as u32)),
            ("attention.layer_norm_rms_epsilon", real("rms_norm_eps")),
            ("rope.freq_base", real("rope_theta")),
        ] {
            self.set(&format!("{architecture}.{key}"), value);
        }
    }

    fn add_tokenizer(&mut self, folder: &Fixture, config: &Json) {
        let [normal, control, unused] = [1, 3, 5].map(Value::I32);
        let (tokenizer, settings) = (folder.read_json("tokenizer.json"), folder.read_json("tokenizer_config.json"));
        let padding = |id| (Value::String(format!("[PAD{id}]")), unused.clone());
        let mut tokens: Vec<_> = (0..config["vocab_size"].as_u64().unwrap()).map(padding).collect();
        for (token, id) in tokenizer["model"]["vocab"].as_object().unwrap() {
            tokens[id.as_u64().unwrap() as usize] = (Value::String(token.clone()), normal.clone());
        }
        for added in tokenizer["added_tokens"].as_array().unwrap() {
            let id = added["id"].as_u64().unwrap();
            tokens[id as usize] = (text(&added["content"]), control.clone());
            if added["content"] == settings["eos_token"] {
                self.set("tokenizer.ggml.eos_token_id", Value::U32(id as u32));
            }
        }
        let merges = tokenizer["model"]["merges"].as_array().unwrap().iter().map(|merge| match merge {
            Json::Array(pair) => Value::String(format!("{} {}", pair[0].as_str().unwrap(), pair[1].as_str().unwrap())),
            joined => text(joined),
        });
        let pre = if tokenizer["pre_tokenizer"]["pretokenizers"][0]["type"] == "Digits" { "smollm" } else { "qwen2" };
        let (tokens, types) = tokens.into_iter().unzip();
        self.set("tokenizer.ggml.model", Value::String("gpt2".to_owned()));
        self.set("tokenizer.ggml.pre", Value::String(pre.to_owned()));
        self.set("tokenizer.ggml.tokens", Value::Array(tokens));
        self.set("tokenizer.ggml.token_type", Value::Array(types));
        self.set("tokenizer.ggml.merges", Value::Array(merges.collect()));
        self.set("tokenizer.chat_template", text(&settings["chat_template"]));
    }
}

fn text(json: &Json) -> Value {
    Value::String(json.as_str().unwrap().to_owned())
}

/// Llama 3's scaling in GGUF's form.
fn rope_divisors(config: &Json, head_width: usize) -> Vec<f32> {
    let [factor, low, high, context] =
        ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"]
            .map(|key| config["rope_scaling"][key].as_f64().unwrap() as f32);
    let base = config["rope_theta"].as_f64().unwrap() as f32;
    let divisor = |channel: usize| {
        let wavelength = TAU * base.powf(channel as f32 / head_width as f32);
        let smooth = ((context / wavelength - low) / (high - low)).clamp(0.0, 1.0);
        1.0 / ((1.0 - smooth) / factor + smooth)
    };
    (0..head_width).step_by(2).map(divisor).collect()
}
