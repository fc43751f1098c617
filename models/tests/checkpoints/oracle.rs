//! Another implementation's results in f32, and how far skipfill's are from them. The `accuracy` example uses this too.

use std::{collections::HashMap, error::Error, fs, ops::Range, path::Path};

use candle_core::{D, DType, Device, Tensor};
use candle_nn::{VarBuilder, ops::log_softmax};
use candle_transformers::models::{llama, qwen2, qwen3};
use serde_json::{Value, from_value, json};
use skipfill_backend::{Backend, Capacity, StateWrite, Step};
use skipfill_models::{Checkpoint, Model};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;
pub type Weights = HashMap<String, Tensor>;

/// Where a [saved](Oracle::saved) oracle has its positions.
pub const SAVED_POSITIONS: [Range<usize>; 2] = [0..700, 7300..8000];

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

/// The true log probabilities after some of a text's tokens.
pub struct Oracle {
    tokens: Vec<u32>,
    /// Ascending. `log_probabilities` has a row for each.
    positions: Vec<usize>,
    log_probabilities: Tensor,
}

impl Oracle {
    /// From candle-transformers, at every position.
    pub fn new(config: &Value, weights: &Weights, tokens: &[u32]) -> Result<Self> {
        let log_probabilities = log_softmax(&candle_logits(config.clone(), weights.clone(), tokens)?, D::Minus1)?;
        Ok(Self { tokens: tokens.to_vec(), positions: (0..tokens.len()).collect(), log_probabilities })
    }

    /// From transformers, as `tests/reference/logits.py` saves it.
    pub fn saved(path: &Path) -> Result<Self> {
        let saved = candle_core::safetensors::load(path, &Device::Cpu)?;
        let positions = saved["positions"].to_vec1::<u32>()?.into_iter().map(|position| position as usize).collect();
        Ok(Self {
            tokens: saved["tokens"].to_vec1()?,
            positions,
            log_probabilities: saved["log_probabilities"].clone(),
        })
    }

    /// Keeps only the positions in `range`.
    pub fn within(&self, range: Range<usize>) -> Result<Self> {
        let rows = self.rows_in(&range);
        Ok(Self {
            tokens: self.tokens[..range.end].to_vec(),
            log_probabilities: self.log_probabilities.narrow(0, rows.start, rows.len())?,
            positions: self.positions[rows].to_vec(),
        })
    }

    fn rows_in(&self, positions: &Range<usize>) -> Range<usize> {
        let row = |position| self.positions.partition_point(|&known| known < position);
        row(positions.start)..row(positions.end)
    }

    /// The mean over the oracle's positions of the KL divergence from it to the checkpoint on this backend.
    pub fn divergence(&self, checkpoint: &Checkpoint, backend: impl Backend) -> Result<f32> {
        let mut model = checkpoint.load(backend, &|_, _| {})?;
        let blocks = Vec::from_iter(0..self.tokens.len().div_ceil(CHUNK) as u32);
        let capacity = Capacity { blocks: blocks.len(), block_size: CHUNK, states: 2, rows: CHUNK, wanted_rows: CHUNK };
        model.device().reserve(capacity)?;
        let (mut total, mut state) = (0.0, None);
        for (index, tokens) in self.tokens.chunks(CHUNK).enumerate() {
            let (mut step, start, slot) = (Step::default(), index * CHUNK, index as u32 % 2);
            let rows = self.rows_in(&(start..start + tokens.len()));
            step.push(tokens, start, &blocks, if rows.is_empty() { 0 } else { tokens.len() });
            step.set_states(state.replace(slot), &[StateWrite { tokens: tokens.len(), slot }]);
            model.forward(&step)?;
            for row in rows {
                let logits = Tensor::new(model.device().logits(self.positions[row] - start)?, &Device::Cpu)?;
                let (ours, truth) = (log_softmax(&logits, 0)?, self.log_probabilities.get(row)?);
                total += divergence(&truth.to_vec1()?, &ours.to_vec1()?);
            }
        }
        Ok((total / self.positions.len() as f64) as f32)
    }
}

/// Both are normalized again in f64, since an f32 sum over a large vocabulary is off by more than a good engine is.
fn divergence(truth: &[f32], ours: &[f32]) -> f64 {
    let [true_total, our_total] = [truth, ours].map(|logs| logs.iter().map(|&log| f64::from(log).exp()).sum::<f64>());
    let terms = truth.iter().zip(ours).map(|(&truth, &ours)| f64::from(truth).exp() * f64::from(truth - ours));
    terms.sum::<f64>() / true_total + (our_total / true_total).ln()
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
