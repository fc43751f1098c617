//! Every architecture and weight format against the oracle, on generated checkpoints.
//!
//! The oracle gets the weights as candle quantizes and restores them. So a format's own loss cancels, and the same
//! bounds hold at 4 bits as at 32.

use std::path::Path;

use candle_core::{
    Device, Tensor,
    quantized::{GgmlDType, QTensor},
};
use serde_json::json;
use skipfill_backend::{Reference, WeightFormat};
use skipfill_cpu::CpuOptions;
use skipfill_models::{Architecture, Checkpoint, synthetic::Spec};

use crate::{
    fixture::{DENSE, Fixture, fingerprint, llama3_scaling},
    oracle::Oracle,
    write_gguf::{quantize, set_format_number},
};

/// The reference backend differs from the oracle only in the order of its f32 sums.
const REFERENCE_BOUND: f32 = 1e-6;
/// The CPU backend also rounds activations, K and V.
const CPU_BOUND: f32 = 1e-3;

/// Rows of 256 take the K formats, and the down projection's 96 falls back.
fn spec(architecture: Architecture) -> Spec {
    Spec { architecture, width: 256, heads: 4, kv_heads: 2, head_width: 64, ..Spec::tiny() }
}

fn llama3() -> Fixture {
    let fixture = Fixture::new(&spec(Architecture::Llama));
    fixture.edit("config.json", json!({ "rope_scaling": llama3_scaling() }));
    fixture
}

fn oracle(fixture: &Fixture, format: WeightFormat) -> Oracle {
    let (config, mut weights) = fixture.read();
    weights.values_mut().for_each(|tensor| *tensor = quantize(tensor, format).dequantize(&Device::Cpu).unwrap());
    let tokens: Vec<u32> = include_bytes!("sample.txt")[..80].iter().map(|&byte| byte.into()).collect();
    Oracle::new(&config, &weights, &tokens).unwrap()
}

fn on_cpu(oracle: &Oracle, path: &Path, weights: Option<WeightFormat>) -> f32 {
    let checkpoint = Checkpoint::open(path, weights).unwrap();
    oracle.divergence(&checkpoint, CpuOptions::default().build(checkpoint.shape().clone()).unwrap()).unwrap()
}

fn assert_agrees(fixture: &Fixture, formats: &[WeightFormat]) {
    for &format in formats {
        let oracle = oracle(fixture, format);
        for (path, weights) in [(fixture.path(), Some(format)), (&fixture.gguf(format, |_| {}), None)] {
            let checkpoint = Checkpoint::open(path, weights).unwrap();
            let plain = oracle.divergence(&checkpoint, Reference::new(checkpoint.shape().clone()).unwrap()).unwrap();
            let fast = on_cpu(&oracle, path, weights);
            println!("{format} from {path:?}: {plain:e} on the reference, {fast:e} on the CPU");
            assert!(plain.abs() < REFERENCE_BOUND && fast < CPU_BOUND);
        }
    }
}

#[test]
fn qwen2_agrees_in_every_format() {
    assert_agrees(&Fixture::new(&spec(Architecture::Qwen2)), &WeightFormat::CONVERTIBLE);
}

#[test]
fn qwen3_agrees_in_every_format() {
    // As in the real ones, the heads together are not as wide as the residual.
    assert_agrees(
        &Fixture::new(&Spec { heads: 3, kv_heads: 1, head_width: 128, ..spec(Architecture::Qwen3) }),
        &WeightFormat::CONVERTIBLE,
    );
}

#[test]
fn llama3_agrees_in_every_format() {
    assert_agrees(&llama3(), &WeightFormat::CONVERTIBLE);
}

#[test]
fn q4_1_and_q5_1_lose_nothing_but_rounding_to_8_bits() {
    let fixture = llama3();
    for kind in [GgmlDType::Q4_1, GgmlDType::Q5_1] {
        let [stored, rounded] = [false, true].map(|is_rounded| {
            let path = fixture.gguf(WeightFormat::F32, |gguf| {
                for matrix in gguf.tensors.values_mut().filter(|tensor| tensor.rank() == 2) {
                    *matrix = QTensor::quantize(&matrix.dequantize(&Device::Cpu).unwrap(), kind).unwrap();
                    if is_rounded {
                        *matrix = quantize(&matrix.dequantize(&Device::Cpu).unwrap(), WeightFormat::Q8_0);
                    }
                }
            });
            fingerprint(&path, None)
        });
        assert_eq!(stored, rounded, "{kind:?}");
    }
}

#[test]
fn a_format_without_kernels_is_widened_and_counted_at_its_new_size() {
    let fixture = llama3();
    let weight_bytes = |path: &Path| Checkpoint::open(path, None).unwrap().weight_bytes();
    let head = quantize(&fixture.read().1["lm_head.weight"], WeightFormat::Q4_0);
    let expected = weight_bytes(&fixture.gguf(WeightFormat::Q8_0, |_| {}));
    let path = fixture.gguf(WeightFormat::Q8_0, |gguf| drop(gguf.tensors.insert("output.weight".into(), head)));
    let narrow_bytes = weight_bytes(&path);
    // Q2_K's rows are shorter than Q4_0's, so the file holds them.
    set_format_number(&path, "output.weight", 10);
    assert!(weight_bytes(&path) == expected && narrow_bytes < expected);
}

#[test]
fn iq4_nl_keeps_its_size_and_agrees_with_its_own_values_at_32_bits() {
    let fixture = llama3();
    let (config, mut weights) = fixture.read();
    // IQ4_NL's blocks are as long as Q4_0's, and any bytes are valid in them. Its integers are 16 times as large.
    let head = quantize(&(&weights["lm_head.weight"] / 16.0).unwrap(), WeightFormat::Q4_0);
    let mut values = vec![0.0; head.shape().elem_count()];
    WeightFormat::IQ4_NL.dequantize(&head.data().unwrap(), &mut values);
    weights.insert("lm_head.weight".into(), Tensor::from_vec(values, head.shape(), &Device::Cpu).unwrap());
    let path = fixture.gguf(WeightFormat::F32, |gguf| drop(gguf.tensors.insert("output.weight".into(), head)));
    let weight_bytes = || Checkpoint::open(&path, None).unwrap().weight_bytes();
    let (narrow_bytes, as_q4_0) = (weight_bytes(), fingerprint(&path, None));
    set_format_number(&path, "output.weight", 20);
    assert_eq!(weight_bytes(), narrow_bytes);
    assert_ne!(fingerprint(&path, None), as_q4_0);
    assert!(on_cpu(&Oracle::new(&config, &weights, &[5, 80, 3, 200, 9]).unwrap(), &path, None) < CPU_BOUND);
}

#[test]
fn a_format_that_has_no_quantizer_cannot_be_asked_for() {
    assert!("iq4_xs".parse::<WeightFormat>().is_err());
    let fixture = llama3();
    let checkpoint = Checkpoint::open(fixture.path(), Some(WeightFormat::IQ4_XS)).unwrap();
    let error = checkpoint.load(Reference::new(checkpoint.shape().clone()).unwrap(), &|_, _| {}).err().unwrap();
    assert!(error.to_string().contains("cannot be converted to IQ4_XS"), "{error}");
}

#[test]
fn tied_heads_and_attention_biases_agree() {
    let tied = DENSE.map(|architecture| Spec { tied: true, ..spec(architecture) });
    for spec in tied.into_iter().chain([Spec { attention_bias: true, ..spec(Architecture::Qwen3) }]) {
        assert_agrees(&Fixture::new(&spec), &[WeightFormat::Q8_0]);
    }
}

#[test]
fn the_bound_catches_one_dropped_bias_or_norm() {
    for (architecture, name, neutral) in [
        (Architecture::Qwen2, "q_proj.bias", 0.0),
        (Architecture::Qwen2, "k_proj.bias", 0.0),
        (Architecture::Qwen2, "v_proj.bias", 0.0),
        (Architecture::Qwen3, "k_norm.weight", 1.0),
    ] {
        let fixture = Fixture::new(&spec(architecture));
        let oracle = oracle(&fixture, WeightFormat::Q8_0);
        fixture.edit_weights(|weights| {
            let vector = weights.get_mut(&format!("model.layers.0.self_attn.{name}")).unwrap();
            *vector = vector.affine(0.0, neutral).unwrap();
        });
        let divergence = on_cpu(&oracle, fixture.path(), None);
        assert!(divergence > 3.0 * CPU_BOUND, "{name}: {divergence}");
    }
}

#[test]
fn the_bound_catches_a_wrong_rope_or_a_missed_permutation() {
    let fixture = llama3();
    let oracle = oracle(&fixture, WeightFormat::Q8_0);
    let unscaled = on_cpu(
        &oracle,
        &fixture.gguf(WeightFormat::Q8_0, |gguf| gguf.add_vector("rope_freqs.weight", &[1.0; 32])),
        None,
    );
    let unpermuted = fixture.gguf(WeightFormat::Q8_0, |gguf| {
        let keys = quantize(&fixture.read().1["model.layers.1.self_attn.k_proj.weight"], WeightFormat::Q8_0);
        gguf.tensors.insert("blk.1.attn_k.weight".to_owned(), keys);
    });
    let unpermuted = on_cpu(&oracle, &unpermuted, None);
    fixture.edit("config.json", json!({ "rope_theta": 2000.0 }));
    let divergences = [unscaled, unpermuted, on_cpu(&oracle, fixture.path(), None)];
    assert!(divergences.iter().all(|&divergence| divergence > 3.0 * CPU_BOUND), "{divergences:?}");
}

#[test]
fn dequantizing_equals_candle() {
    let weights = Fixture::new(&spec(Architecture::Qwen2)).read().1;
    // Uneven sizes and offsets, so that the K formats use the whole range of their multipliers and minimums.
    let ramp = Tensor::arange(0_f32, 256.0, &Device::Cpu).unwrap().affine(0.02, 0.0).unwrap().sin().unwrap();
    let matrix = weights["lm_head.weight"].to_dtype(ramp.dtype()).unwrap().affine(1.0, 0.05).unwrap();
    let matrix = matrix.broadcast_mul(&ramp).unwrap();
    for format in WeightFormat::CONVERTIBLE {
        let quantized = quantize(&matrix, format);
        let expected: Vec<f32> = quantized.dequantize(&Device::Cpu).unwrap().flatten_all().unwrap().to_vec1().unwrap();
        let mut values = vec![f32::NAN; expected.len()];
        format.dequantize(&quantized.data().unwrap(), &mut values);
        assert!(values == expected, "{format}");
    }
}
