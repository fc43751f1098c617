//! The `synthetic:` models, which are too large to run often.

use std::collections::HashSet;

use skipfill_backend::{Capacity, Step, WeightFormat};
use skipfill_cpu::CpuOptions;
use skipfill_models::{Checkpoint, Model, store};

fn open(name: &str, weights: Option<WeightFormat>) -> Checkpoint {
    Checkpoint::open(&store::locate(name).unwrap(), weights).unwrap()
}

/// Qwen's model cards give 0.49, 1.54 and 7.61 billion.
#[test]
fn each_size_has_qwens_number_of_weights() {
    let millions = |name| open(name, Some(WeightFormat::F32)).weight_bytes() / 4_000_000;
    assert_eq!(["synthetic:0.5b", "synthetic:1.5B", "synthetic:7b"].map(millions), [494, 1543, 7615]);
}

/// The weights are the decoder's alone, without the vision encoder and the drafting layer.
#[test]
fn each_hybrid_has_qwens_weights_state_and_kv_cache() {
    for (size, millions, state_kib, token_kib) in
        [("0.8b", 752, 19_728, 12), ("4b", 4205, 51_456, 32), ("9b", 8953, 51_456, 32), ("27b", 26_895, 153_216, 64)]
    {
        let checkpoint = open(&format!("synthetic:qwen3.5-{size}"), Some(WeightFormat::F32));
        let (weights, shape) = (checkpoint.weight_bytes() / 4_000_000, checkpoint.shape());
        assert_eq!(
            (weights, shape.state_bytes() >> 10, shape.kv_bytes_per_token() >> 10),
            (millions, state_kib, token_kib)
        );
    }
}

/// Qwen's model cards give 35 and 30.5 billion, of which 3 and 3.3 are active. Those count the embedding too.
#[test]
fn each_mixture_of_experts_has_qwens_weights_and_a_token_reads_a_tenth() {
    let millions = ["qwen3.6-35b-a3b", "qwen3-coder-30b-a3b"].map(|size| {
        let checkpoint = open(&format!("synthetic:{size}"), Some(WeightFormat::F32));
        [checkpoint.weight_bytes(), checkpoint.step_bytes(), checkpoint.chosen_expert_bytes()]
            .map(|bytes| bytes / 4_000_000)
    });
    assert_eq!(millions, [[34_660, 2946, 1006], [30_532, 3041, 1811]]);
}

#[test]
fn noise_in_the_wanted_formats_gives_every_token_a_text_and_a_logit_of_its_own() {
    // Its narrow rows fall back to Q5_0.
    let checkpoint = open("synthetic:0.5b", Some(WeightFormat::Q4_K));
    assert_eq!(checkpoint.weight_bytes() / 1_000_000, 326);
    let (vocabulary, tokenizer) = (checkpoint.shape().vocabulary, checkpoint.load_text().unwrap().tokenizer);
    let texts: HashSet<_> = (0..vocabulary as u32).map(|id| tokenizer.token_bytes(id)).collect();
    assert!(texts.len() == vocabulary && !texts.contains(&[][..]));

    let cpu = CpuOptions::default().build(checkpoint.shape().clone()).unwrap();
    let (mut model, mut step) = (checkpoint.load(cpu, &|_, _| {}).unwrap(), Step::default());
    model.device().reserve(Capacity { blocks: 1, block_size: 32, states: 0, rows: 32, wanted_rows: 1 }).unwrap();
    step.push(&tokenizer.encode_text("fn main() {").unwrap(), 0, &[0], 1);
    model.forward(&step).unwrap();
    let logits = model.device().logits(0).unwrap();
    assert!(logits.iter().all(|logit| logit.is_finite()));
    let distinct: HashSet<_> = logits.iter().map(|logit| logit.to_bits()).collect();
    assert!(distinct.len() > vocabulary * 99 / 100, "{} logits", distinct.len());
}
