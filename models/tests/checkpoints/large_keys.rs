//! Queries and keys as large as those of the real Qwen2.5-1.5B, on the CPU and on CUDA's emulator.
//!
//! In that model's first layer, keys have a length of 780 and queries of 196. They are nearly parallel, in the channels
//! that rope turns slowest, so their product reaches 153,000. Rounding either to f16 then changes the attention.

use candle_core::{DType, Device, Tensor};
use serde_json::json;
use skipfill_backend::WeightFormat;
use skipfill_cpu::CpuOptions;
use skipfill_cuda_emulator::{HOPPER, TURING};
use skipfill_models::{Checkpoint, synthetic::Spec};

use crate::{
    fixture::{Fixture, emulated_gpu},
    oracle::{Oracle, Weights},
};

/// The documented bound. With queries and keys in f16, CUDA reached 0.013 here.
const BOUND: f32 = 0.005;

/// Gives a layer's queries and keys those lengths, through the biases of each head's slowest `pairs` of channels.
///
/// Those channels lose their weights. They were made for biases a hundred times smaller, and beside these they would
/// decide all attention, which leaves a broken model.
pub fn enlarge(weights: &mut Weights, layer: usize, head_width: usize, pairs: usize) {
    let half = head_width / 2;
    for (part, length) in [("q", 196.0), ("k", 780.0)] {
        for (kind, value) in [("weight", 0.0), ("bias", length / (2.0 * pairs as f32).sqrt())] {
            let tensor = weights.get_mut(&format!("model.layers.{layer}.self_attn.{part}_proj.{kind}")).unwrap();
            let columns = tensor.elem_count() / tensor.dim(0).unwrap();
            let mut values: Vec<f32> = tensor.flatten_all().unwrap().to_dtype(DType::F32).unwrap().to_vec1().unwrap();
            values.chunks_mut(half * columns).for_each(|rows| rows[(half - pairs) * columns..].fill(value));
            *tensor = Tensor::from_vec(values, tensor.shape(), &Device::Cpu).unwrap().to_dtype(DType::BF16).unwrap();
        }
    }
}

#[test]
fn both_backends_are_accurate_with_the_magnitudes_of_qwen() {
    let tokens: Vec<u32> = include_bytes!("sample.txt")[..100].iter().map(|&byte| byte.into()).collect();
    for (ordinal, head_width, pairs) in [(HOPPER, 128, 1), (HOPPER, 128, 8), (HOPPER, 256, 4), (TURING, 128, 4)] {
        let fixture = Fixture::new(&Spec { width: 2 * head_width, head_width, ..Spec::tiny() });
        // In these 100 tokens the slowest channels turn as far as the real model's do in 9,000.
        fixture.edit("config.json", json!({ "rope_theta": 1e4 }));
        fixture.edit_weights(|weights| enlarge(weights, 0, head_width, pairs));
        let (config, weights) = fixture.read();
        let oracle = Oracle::new(&config, &weights, &tokens).unwrap();
        let checkpoint = Checkpoint::open(fixture.path(), Some(WeightFormat::F16)).unwrap();
        let (shape, gpu) = (checkpoint.shape(), emulated_gpu(ordinal));
        let on_cpu = oracle.divergence(&checkpoint, CpuOptions::default().build(shape.clone()).unwrap()).unwrap();
        let on_gpu = oracle.divergence(&checkpoint, gpu.backend(shape.clone()).unwrap()).unwrap();
        println!("heads of {head_width} with {pairs} large pairs: {on_cpu:e} on the CPU, {on_gpu:e} on CUDA");
        assert!(on_cpu < BOUND && on_gpu < BOUND);
    }
}
