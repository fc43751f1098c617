//! A generated Qwen3.5 against what transformers gave for it in f32.

use std::{ops::Range, path::Path};

use candle_core::{DType, Tensor, quantized::gguf_file::Value};
use serde_json::json;
use skipfill_backend::{
    Reference,
    WeightFormat::{self, F16, Q8_0},
};
use skipfill_cpu::CpuOptions;
use skipfill_cuda_emulator::HOPPER;
use skipfill_models::Checkpoint;

use crate::{
    fixture::{Fixture, emulated_gpu},
    oracle::{Oracle, SAVED_POSITIONS},
    spec,
};

const F16_BOUND: f32 = 0.0002;
const Q8_0_BOUND: f32 = 0.005;
/// Enough to show a mistake.
const START: Range<usize> = 0..128;

fn oracle(positions: Range<usize>) -> Oracle {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/hybrid.safetensors");
    Oracle::saved(&path).unwrap().within(positions).unwrap()
}

fn on_cpu(positions: Range<usize>, path: &Path, weights: Option<WeightFormat>) -> f32 {
    let checkpoint = Checkpoint::open(path, weights).unwrap();
    oracle(positions).divergence(&checkpoint, CpuOptions::default().build(checkpoint.shape().clone()).unwrap()).unwrap()
}

fn assert_agrees(format: WeightFormat, bound: f32) {
    let fixture = Fixture::new(&spec::hybrid());
    for (path, weights) in [(fixture.path(), Some(format)), (&fixture.gguf(format, |_| {}), None)] {
        for positions in SAVED_POSITIONS {
            let divergence = on_cpu(positions.clone(), path, weights);
            println!("{format} from {path:?} at {positions:?}: {divergence:e}");
            assert!(divergence <= bound);
        }
    }
}

#[test]
fn both_layouts_agree_at_f16() {
    assert_agrees(F16, F16_BOUND);
}

#[test]
fn both_layouts_agree_at_8_bits() {
    assert_agrees(Q8_0, Q8_0_BOUND);
}

/// The emulator is too slow for more tokens. The two layouts order their value heads differently.
#[test]
fn cuda_agrees_from_both_layouts() {
    let (fixture, gpu) = (Fixture::new(&spec::hybrid()), emulated_gpu(HOPPER));
    for (path, weights, bound) in
        [(fixture.path(), Some(F16), F16_BOUND), (&fixture.gguf(Q8_0, |_| {}), None, Q8_0_BOUND)]
    {
        let checkpoint = Checkpoint::open(path, weights).unwrap();
        let divergence =
            oracle(START).divergence(&checkpoint, gpu.backend(checkpoint.shape().clone()).unwrap()).unwrap();
        println!("CUDA from {path:?}: {divergence:e}");
        assert!(divergence <= bound);
    }
}

#[test]
fn the_reference_backend_agrees_but_for_the_order_of_its_sums() {
    let fixture = Fixture::new(&spec::hybrid());
    let checkpoint = Checkpoint::open(fixture.path(), Some(WeightFormat::F32)).unwrap();
    let divergence = oracle(START).divergence(&checkpoint, Reference::new(checkpoint.shape().clone()).unwrap());
    assert!(divergence.unwrap() < 1e-6);
}

/// Each change to the file has the effect of one mistake in a loader or a kernel.
#[test]
fn the_bound_catches_each_way_to_misread_the_weights() {
    type Change = fn(&Tensor) -> candle_core::Result<Tensor>;
    let (less_one, plus_one): (Change, Change) = (|norm| norm - 1.0, |norm| norm + 1.0);
    let mistakes: [(&str, Change); 11] = [
        ("input_layernorm.weight", less_one),
        ("post_attention_layernorm.weight", less_one),
        ("q_norm.weight", less_one),
        ("k_norm.weight", less_one),
        ("language_model.norm.weight", less_one),
        ("linear_attn.norm.weight", plus_one),
        // All the queries, then all the gates.
        ("q_proj.weight", |matrix| matrix.reshape((2, 4, ()))?.transpose(0, 1)?.reshape(matrix.shape())),
        // Each head's query beside its key.
        ("in_proj_qkv.weight", |matrix| matrix.reshape((5, 2, ()))?.transpose(0, 1)?.reshape(matrix.shape())),
        ("conv1d.weight", |taps| taps.flip(&[2])),
        // The logarithm taken for the rate.
        ("A_log", |logarithms| (logarithms.abs()? + 1e-6)?.log()),
        ("dt_bias", Tensor::zeros_like),
    ];
    let fixture = Fixture::new(&spec::hybrid());
    let original = fixture.read().1;
    for (end, change) in mistakes {
        fixture.edit_weights(|weights| {
            weights.clone_from(&original);
            for (_, tensor) in weights.iter_mut().filter(|(name, _)| name.ends_with(end)) {
                *tensor = change(&tensor.to_dtype(DType::F32).unwrap()).unwrap();
            }
        });
        let divergence = on_cpu(START, fixture.path(), Some(F16));
        assert!(divergence > 3.0 * F16_BOUND, "{end}: {divergence}");
    }
}

#[test]
fn the_bound_catches_the_wrong_order_of_value_heads_or_the_wrong_rope() {
    let fixture = Fixture::new(&spec::hybrid());
    let grouped = fixture.gguf(F16, |gguf| gguf.set("qwen35.ssm.v_head_reordered", Value::Bool(false)));
    let mut divergences = vec![on_cpu(START, &grouped, None)];
    for rope in [json!({ "partial_rotary_factor": 1.0 }), json!({ "rope_theta": 10_000.0 })] {
        fixture.edit_text_config("rope_parameters", rope);
        divergences.push(on_cpu(START, fixture.path(), Some(F16)));
    }
    assert!(divergences.iter().all(|&divergence| divergence > 3.0 * F16_BOUND), "{divergences:?}");
}
