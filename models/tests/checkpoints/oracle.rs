//! candle-transformers in f32, and how far skipfill's logits are from it. The `accuracy` example uses this too.

use std::{collections::HashMap, error::Error, fs, path::Path};

use candle_core::{D, DType, Device, Tensor};
use candle_nn::{VarBuilder, ops::log_softmax};
use candle_transformers::models::{llama, qwen2, qwen3};
use serde_json::{Value, from_value, json};
use skipfill_backend::{Backend, Capacity, Step};
use skipfill_models::{Checkpoint, Model};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;
pub type Weights = HashMap<String, Tensor>;

/// Tokens in a step, and in a block.
const CHUNK: usize = 64;

/// A folder's `config.json` and weights, read with none of skipfill's code.
pub fn read_folder(folder: &Path) -> Result<(Value, Weights)> {
    let mut weights = Weights::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            weights.extend(candle_core::safetensors::load(path, &Device::Cpu)?);
        }
    }
    Ok((serde_json::from_slice(&fs::read(folder.join("config.json"))?)?, weights))
}

/// The true log probabilities after each token.
pub struct Oracle {
    tokens: Vec<u32>,
    log_probabilities: Tensor,
}

impl Oracle {
    pub fn new(config: &Value, weights: &Weights, tokens: &[u32]) -> Result<Self> {
        let log_probabilities = log_softmax(&candle_logits(config.clone(), weights.clone(), tokens)?, D::Minus1)?;
        Ok(Self { tokens: tokens.to_vec(), log_probabilities })
    }

    /// The mean over all positions of the KL divergence from the oracle to the checkpoint on this backend.
    pub fn divergence(&self, checkpoint: &Checkpoint, backend: impl Backend) -> Result<f32> {
        let mut model = checkpoint.load(backend, &|_, _| {})?;
        let blocks = Vec::from_iter(0..self.tokens.len().div_ceil(CHUNK) as u32);
        model.device().reserve(Capacity {
            blocks: blocks.len(),
            block_size: CHUNK,
            states: 0,
            rows: CHUNK,
            wanted_rows: CHUNK,
        })?;
        let mut total = 0.0;
        for (tokens, position) in self.tokens.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
            let mut step = Step::default();
            let wanted = step.push(tokens, position, &blocks, tokens.len());
            model.forward(&step)?;
            let mut logits = Vec::new();
            for index in wanted {
                logits.extend_from_slice(model.device().logits(index)?);
            }
            let ours = log_softmax(&Tensor::from_vec(logits, (tokens.len(), ()), &Device::Cpu)?, D::Minus1)?;
            let truth = self.log_probabilities.narrow(0, position, tokens.len())?;
            total += (truth.exp()? * (&truth - ours)?)?.sum(1)?.sum_all()?.to_scalar::<f32>()?;
        }
        Ok(total / self.tokens.len() as f32)
    }
}

fn candle_logits(mut config: Value, mut weights: Weights, tokens: &[u32]) -> Result<Tensor> {
    // candle insists on these, and its Qwen2 applies the window whether it is in use or not.
    config["use_sliding_window"] = json!(false);
    config["sliding_window"] = json!(tokens.len());
    config["max_window_layers"] = config["num_hidden_layers"].clone();
    let is_plain_llama = config["model_type"] == "llama" && config["rope_scaling"].is_null();
    if is_plain_llama {
        // candle's Llama gives logits for the last position alone. Its Qwen2 is the same model once biases are zero.
        for (name, matrix) in weights.clone() {
            if ["q_proj.weight", "k_proj.weight", "v_proj.weight"].iter().any(|end| name.ends_with(end)) {
                let zeros = Tensor::zeros(matrix.dim(0)?, DType::F32, &Device::Cpu)?;
                weights.entry(name.replace(".weight", ".bias")).or_insert(zeros);
            }
        }
    }
    let head_name = if config["tie_word_embeddings"] == true { "model.embed_tokens.weight" } else { "lm_head.weight" };
    let head = weights[head_name].to_dtype(DType::F32)?.t()?;
    let builder = VarBuilder::from_tensors(weights, DType::F32, &Device::Cpu);
    let input = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
    let hidden = if is_plain_llama || config["model_type"] == "qwen2" {
        qwen2::Model::new(&from_value(config)?, builder)?.forward(&input, 0, None)?
    } else if config["model_type"] == "qwen3" {
        qwen3::Model::new(&from_value(config)?, builder)?.forward(&input, 0)?
    } else {
        let config = from_value::<llama::LlamaConfig>(config)?.into_config(false);
        let model = llama::Llama::load(builder, &config)?;
        let mut cache = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
        let rows =
            (0..tokens.len()).map(|position| model.forward(&input.narrow(1, position, 1)?, position, &mut cache));
        return Ok(Tensor::cat(&rows.collect::<candle_core::Result<Vec<_>>>()?, 0)?);
    };
    Ok(hidden.squeeze(0)?.matmul(&head)?)
}
