//! SmolLM2-135M-Instruct from the hub at 8 bits against the oracle, on a frozen sample of this project's source.

use std::fs;

use candle_core::{DType, Device, Tensor};
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use skipfill_backend::WeightFormat;
use skipfill_cpu::CpuOptions;
use skipfill_models::{Checkpoint, store};
use skipfill_text::Message;

use crate::{fixture::Fixture, large_keys::enlarge, oracle::Oracle};

const BOUND: f32 = 0.005;
const SAMPLE: &str = include_str!("sample.txt");
const TOKENS: usize = 1024;

fn smol() -> Fixture {
    let (fixture, downloaded) = (Fixture::empty(), store::pull("smollm2-135m", None, &|_, _| {}).unwrap());
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"] {
        fs::copy(downloaded.join(name), fixture.file(name)).unwrap();
    }
    fixture
}

/// Makes it a Qwen2: all layers get biases, and the first and the last get the huge queries and keys of Qwen2.5-1.5B.
fn recast_as_qwen(fixture: &Fixture) {
    let mut random = StdRng::seed_from_u64(0);
    let mut normal = || (0..12).map(|_| random.random::<f32>()).sum::<f32>() - 6.0;
    fixture.edit("config.json", json!({ "model_type": "qwen2", "attention_bias": null }));
    fixture.edit_weights(|weights| {
        for layer in 0..30 {
            for (part, deviation) in [("q", 0.15), ("k", 0.15), ("v", 0.01)] {
                let name = format!("model.layers.{layer}.self_attn.{part}_proj");
                let rows = weights[&format!("{name}.weight")].dim(0).unwrap();
                let mut bias: Vec<f32> = (0..rows).map(|_| deviation * normal()).collect();
                if part == "k" && layer == 15 {
                    // Each head's slowest-turning channel, so that attention barely changes.
                    bias.iter_mut().skip(31).step_by(64).for_each(|value| *value = 120.0);
                }
                let bias = Tensor::new(bias, &Device::Cpu).unwrap().to_dtype(DType::BF16).unwrap();
                weights.insert(format!("{name}.bias"), bias);
            }
        }
        [0, 29].into_iter().for_each(|layer| enlarge(weights, layer, 64, 1));
    });
}

fn assert_accurate(fixture: &Fixture) {
    let gguf = fixture.gguf(WeightFormat::Q8_0, |_| {});
    let checkpoints = [fixture.path(), &gguf].map(|path| Checkpoint::open(path, None).unwrap());
    let tokens = checkpoints[0].load_text().unwrap().tokenizer.encode_text(SAMPLE).unwrap();
    let (config, weights) = fixture.read();
    let oracle = Oracle::new(&config, &weights, &tokens[..TOKENS]).unwrap();
    let divergences = checkpoints.map(|checkpoint| {
        oracle.divergence(&checkpoint, CpuOptions::default().build(checkpoint.shape().clone()).unwrap()).unwrap()
    });
    println!("mean KL divergence from safetensors and from GGUF: {divergences:?}");
    assert!(divergences.iter().all(|&divergence| divergence <= BOUND));
}

#[test]
fn smol_is_accurate() {
    assert_accurate(&smol());
}

#[test]
fn smol_as_qwen_is_accurate() {
    let fixture = smol();
    recast_as_qwen(&fixture);
    assert_accurate(&fixture);
}

#[test]
fn a_gguf_gives_the_same_tokens_as_tokenizer_json() {
    let fixture = smol();
    let gguf = fixture.gguf(WeightFormat::BF16, |_| {});
    let text = format!("{SAMPLE}\r\n\t 12345.678 naïve e\u{301} 你好，世界 🦀🦀 I'LL <|im_end|> <repo_name>  \n\n   x");
    let [from_folder, from_gguf] = [fixture.path(), &gguf].map(|path| {
        let model = Checkpoint::open(path, None).unwrap().load_text().unwrap();
        let chat = model.chat_template.unwrap().render(&model.tokenizer, &[Message::user(&text)]).unwrap();
        let tokenizer = model.tokenizer;
        (tokenizer.encode_text(&text).unwrap(), tokenizer.encode_raw(&text).unwrap(), chat.tokens, model.end_tokens)
    });
    assert_eq!(from_folder, from_gguf);
    assert_eq!(from_gguf.3, [0, 2]);
}
