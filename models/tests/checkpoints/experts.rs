//! Generated mixtures of experts: against what transformers gave for them in f32, and in each way that they are saved.

use std::{ops::Range, path::Path};

use candle_core::{DType, Device, Tensor, quantized::gguf_file::Value};
use serde_json::json;
use skipfill_backend::WeightFormat::{self, F16, F32, Q4_0, Q8_0};
use skipfill_cpu::CpuOptions;
use skipfill_cuda_emulator::HOPPER;
use skipfill_models::{Checkpoint, synthetic::Spec};

use crate::{
    fixture::{Fixture, assert_refused, emulated_gpu, fingerprint},
    oracle::{Oracle, SAVED_POSITIONS},
    spec,
    write_gguf::quantize,
};

const F16_BOUND: f32 = 0.0005;
const Q8_0_BOUND: f32 = 0.007;

fn oracle(name: &str, positions: Range<usize>) -> Oracle {
    let saved = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/reference/{name}.safetensors"));
    Oracle::saved(&saved).unwrap().within(positions).unwrap()
}

fn on_cpu(name: &str, positions: Range<usize>, path: &Path, weights: Option<WeightFormat>) -> f32 {
    let checkpoint = Checkpoint::open(path, weights).unwrap();
    let cpu = CpuOptions::default().build(checkpoint.shape().clone()).unwrap();
    oracle(name, positions).divergence(&checkpoint, cpu).unwrap()
}

fn assert_agrees(name: &str, spec: &Spec) {
    let fixture = Fixture::new(spec);
    for (format, bound) in [(F16, F16_BOUND), (Q8_0, Q8_0_BOUND)] {
        for (path, weights) in [(fixture.path(), Some(format)), (&fixture.gguf(format, |_| {}), None)] {
            for positions in SAVED_POSITIONS {
                let divergence = on_cpu(name, positions.clone(), path, weights);
                println!("{name} in {format} from {path:?} at {positions:?}: {divergence:e}");
                assert!(divergence <= bound);
            }
        }
    }
}

#[test]
fn qwen3_agrees_with_transformers() {
    assert_agrees("experts", &spec::experts());
}

#[test]
fn the_hybrid_agrees_with_transformers() {
    assert_agrees("hybrid_experts", &spec::hybrid_experts());
}

/// The emulator is too slow for more tokens.
#[test]
fn cuda_agrees_with_transformers() {
    let gpu = emulated_gpu(HOPPER);
    for (name, spec, format, bound) in
        [("experts", spec::experts(), Q8_0, Q8_0_BOUND), ("hybrid_experts", spec::hybrid_experts(), F16, F16_BOUND)]
    {
        let fixture = Fixture::new(&spec);
        let checkpoint = Checkpoint::open(fixture.path(), Some(format)).unwrap();
        let backend = gpu.backend(checkpoint.shape().clone()).unwrap();
        let divergence = oracle(name, 0..128).divergence(&checkpoint, backend).unwrap();
        println!("{name} in {format} on CUDA: {divergence:e}");
        assert!(divergence <= bound);
    }
}

/// Each change to the file has the effect of one mistake in a loader or a kernel.
#[test]
fn the_bound_catches_each_way_to_misread_the_experts() {
    type Change = fn(&Tensor) -> candle_core::Result<Tensor>;
    let mistakes: [(&str, Change); 4] = [
        // The up projection first.
        ("gate_up_proj", |both| both.roll(both.dim(1)? as i32 / 2, 1)),
        ("experts.down_proj", |experts| experts.roll(1, 0)),
        ("shared_expert_gate.weight", Tensor::zeros_like),
        // The right experts, with nearly equal weights.
        ("mlp.gate.weight", |router| router * 0.01),
    ];
    for (end, change) in mistakes {
        let fixture = Fixture::new(&spec::hybrid_experts());
        fixture.edit_weights(|weights| {
            for (_, tensor) in weights.iter_mut().filter(|(name, _)| name.ends_with(end)) {
                *tensor = change(&tensor.to_dtype(DType::F32).unwrap()).unwrap();
            }
        });
        let divergence = on_cpu("hybrid_experts", 0..128, fixture.path(), Some(F16));
        assert!(divergence > 2.0 * F16_BOUND, "{end}: {divergence}");
    }
}

#[test]
fn safetensors_may_have_a_tensor_for_each_expert_or_for_all() {
    let fixture = Fixture::new(&Spec::tiny_hybrid_experts());
    let fused = fingerprint(fixture.path(), None);
    fixture.edit_weights(|weights| {
        for (name, all) in Vec::from_iter(weights.extract_if(|name, _| name.contains(".experts."))) {
            let (start, projections) = name.rsplit_once('.').unwrap();
            let projections = Vec::from_iter(projections.trim_end_matches("_proj").split('_'));
            for (projection, part) in projections.iter().zip(all.chunk(projections.len(), 1).unwrap()) {
                for expert in 0..part.dim(0).unwrap() {
                    weights.insert(format!("{start}.{expert}.{projection}_proj.weight"), part.get(expert).unwrap());
                }
            }
        }
    });
    // That puts each layer's first expert into another file than the rest.
    fixture.shard();
    assert_eq!(fingerprint(fixture.path(), None), fused);
}

#[test]
fn a_gguf_may_fuse_the_gate_and_up_projections_and_have_the_shared_gate_as_a_vector() {
    let fixture = Fixture::new(&Spec::tiny_hybrid_experts());
    let plain = fingerprint(&fixture.gguf(F16, |_| {}), Some(Q8_0));
    let changed = fixture.gguf(F16, |gguf| {
        for layer in 0..4 {
            let name = |stem: &str| format!("blk.{layer}.ffn_{stem}.weight");
            let [gate, up, shared_gate] = ["gate_exps", "up_exps", "gate_inp_shexp"]
                .map(|stem| gguf.tensors.remove(&name(stem)).unwrap().dequantize(&Device::Cpu).unwrap());
            gguf.tensors.insert(name("gate_up_exps"), quantize(&Tensor::cat(&[gate, up], 1).unwrap(), F16));
            gguf.tensors.insert(name("gate_inp_shexp"), quantize(&shared_gate.squeeze(0).unwrap(), F32));
        }
    });
    assert_eq!(fingerprint(&changed, Some(Q8_0)), plain);
}

#[test]
fn the_router_is_never_quantized() {
    let bytes = |experts| {
        let fixture = Fixture::new(&Spec { experts, layers: 1, ..Spec::tiny_experts() });
        Checkpoint::open(fixture.path(), Some(Q4_0)).unwrap().weight_bytes() as usize
    };
    assert_eq!(bytes(7) - bytes(6), Q4_0.row_bytes(3 * 96 * 64) + WeightFormat::BF16.row_bytes(64));
}

#[test]
fn the_number_of_experts_for_each_token_is_in_the_fingerprint() {
    let [two, three] = [2, 3]
        .map(|experts_used| fingerprint(Fixture::new(&Spec { experts_used, ..Spec::tiny_experts() }).path(), None));
    assert_ne!(two, three);
}

#[test]
fn what_is_not_supported_or_damaged_is_refused_by_name() {
    for (change, cause) in [
        (json!({ "norm_topk_prob": null }), "norm_topk_prob"),
        (json!({ "mlp_only_layers": [0] }), "mlp_only_layers"),
        (json!({ "decoder_sparse_step": 2 }), "decoder_sparse_step"),
        (json!({ "num_experts": null }), "no num_experts"),
        (json!({ "num_experts": 0 }), "number of experts, 0,"),
        (json!({ "num_experts": 4_000_000_000_u32 }), "is not from 1 to 512"),
        (json!({ "num_experts": null, "num_local_experts": 7 }), "[6, 64], where the configuration makes it [7, 64]"),
        (json!({ "num_experts_per_tok": 7 }), "for each token, 7, is not from 1 to 6"),
        (json!({ "moe_intermediate_size": 64 }), "experts.0.gate_proj.weight is [96, 64]"),
    ] {
        let fixture = Fixture::new(&Spec::tiny_experts());
        fixture.edit("config.json", change);
        assert_refused(fixture.path(), cause);
    }
    let (fixture, name) = (Fixture::new(&Spec::tiny_experts()), "model.layers.1.mlp.experts.4.up_proj.weight");
    assert_refused(&fixture.gguf(F16, |gguf| gguf.set("qwen3moe.expert_used_count", Value::U32(0))), "each token, 0,");
    fixture.edit_weights(|weights| _ = weights.insert(name.into(), weights[name].to_dtype(DType::F32).unwrap()));
    assert_refused(fixture.path(), "experts in both BF16 and F32");
    fixture.edit_weights(|weights| _ = weights.remove(name));
    assert_refused(fixture.path(), &format!("{name} is missing"));
}
