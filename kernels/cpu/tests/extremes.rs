//! Values at the ends of their ranges, which noise never reaches, through layers built by hand.

use std::num::NonZeroUsize;

use half::f16;
use skipfill_backend::{
    AttentionSpec, Backend, Capacity, Mixer, Projection, Reference, Shape, Step, WeightFormat, WeightsInMemory,
    conformance::{Case, bits, relative_error},
};
use skipfill_cpu::{CpuOptions, KernelSet};

const WIDTH: usize = 256;

fn shape() -> Shape {
    let mut shape = Case::new(&[WeightFormat::F32], 1, 1, WIDTH, true).shape;
    let attention = AttentionSpec { rope_frequencies: vec![0.0; WIDTH / 2], ..shape.attention().clone() };
    shape.layers.truncate(1);
    shape.layers[0].mixer = Mixer::Attention(attention);
    Shape { width: WIDTH, vocabulary: 32, ..shape }
}

fn floats(rows: usize, weight: impl Fn(usize, usize) -> f32) -> WeightsInMemory {
    let bytes = (0..rows * WIDTH).flat_map(|at| weight(at / WIDTH, at % WIDTH).to_le_bytes()).collect();
    WeightsInMemory { format: WeightFormat::F32, columns: WIDTH, bytes }
}

/// Rows whose integers are all the lowest or all the highest of their format.
fn extreme_weights(format: WeightFormat) -> WeightsInMemory {
    let block = |row: usize| {
        let mut block = vec![[0x00, 0xFF, 0x7F, 0x80][row % 4]; format.block_bytes()];
        let scale = f16::from_f32(0.01).to_le_bytes();
        let start = if format == WeightFormat::Q6_K { block.len() - 2 } else { 0 };
        let scales = scale.repeat(1 + usize::from(format.has_minimums()));
        block[start..][..scales.len()].copy_from_slice(&scales);
        if format == WeightFormat::Q6_K {
            block[192..208].fill(0x80);
        }
        block.repeat(WIDTH / format.block_values())
    };
    WeightsInMemory { format, columns: WIDTH, bytes: (0..WIDTH).flat_map(block).collect() }
}

/// One layer of attention, whose head reads out the first channels. Token 0 is all 1s, and token 1 all -1s.
fn attend<B: Backend>(mut backend: B, qkv: &[WeightsInMemory; 3], tokens: &[u32], rows: usize) -> Vec<Vec<f32>> {
    let mut matrix = |weights: &WeightsInMemory| backend.load_matrix(weights).unwrap();
    let identity = |rows| floats(rows, |row, column| f32::from(row == column));
    let (embedding, head) = (matrix(&floats(32, |token, _| 1.0 - 2.0 * token as f32)), matrix(&identity(32)));
    let output = Projection { matrix: matrix(&identity(WIDTH)), bias: None };
    let qkv = qkv.each_ref().map(|weights| Projection { matrix: matrix(weights), bias: None });
    // Rounds to the largest input, with a power of two as its scale or not.
    let norm = backend.load_vector(&[0.875; WIDTH]).unwrap();
    let block_size = tokens.len().next_multiple_of(16);
    backend.reserve(Capacity { blocks: 1, block_size, states: 0, rows, wanted_rows: rows }).unwrap();
    let mut logits = Vec::new();
    for (index, tokens) in tokens.chunks(rows).enumerate() {
        let mut step = Step::default();
        step.push(tokens, index * rows, &[0], tokens.len());
        let operations = |backend: &mut B| {
            backend.embed(&embedding);
            backend.project_qkv(&norm, &qkv);
            backend.rope_and_store(0, None);
            backend.keep_wanted_rows();
            backend.attend(0, &output);
            backend.head(&norm, &head);
        };
        backend.run(&step, operations).unwrap();
        assert!(backend.stored_finite(0..tokens.len()));
        logits.extend((0..tokens.len()).map(|row| backend.logits(row).unwrap().to_vec()));
    }
    logits
}

/// Every set gives the same bits in one step as row by row, and they are close to the reference's.
fn check(qkv: &[WeightsInMemory; 3], tokens: &[u32], name: &str) {
    let cpu = |kernels| CpuOptions { threads: NonZeroUsize::new(1), kernels: Some(kernels) }.build(shape()).unwrap();
    let single = attend(cpu(KernelSet::available()[0]), qkv, tokens, 1);
    let plain = attend(Reference::new(shape()).unwrap(), qkv, tokens, tokens.len());
    for (plain, single) in plain.iter().zip(&single) {
        assert!(relative_error(plain, single) < 0.01, "{name}: {}", relative_error(plain, single));
    }
    for set in KernelSet::available() {
        assert!(bits(&attend(cpu(set), qkv, tokens, tokens.len())) == bits(&single), "{name}, {set}");
    }
}

#[test]
fn the_largest_weights_times_the_largest_inputs_overflow_nothing() {
    let tokens: Vec<u32> = (0..25).map(|position| position / 3 % 2).collect();
    for format in WeightFormat::ALL.into_iter().filter(|format| format.is_quantized()) {
        let identity = || floats(WIDTH, |row, column| f32::from(row == column));
        check(&[identity(), identity(), extreme_weights(format)], &tokens, &format.to_string());
    }
}

/// Whole spans of equal keys get the largest weights. Their one channel is paired, or not.
#[test]
fn repeated_tokens_with_huge_or_zero_heads_overflow_nothing() {
    for (channel, key, value) in [(0, 1e6, 2047.0), (64, 1e6, 1e9), (128, 1e18, 1.0), (0, 0.0, 0.0)] {
        let keys = || floats(WIDTH, |row, column| if row == channel && column == 0 { key } else { 0.0 });
        let values =
            floats(WIDTH, |row, column| if row == column { value / 0.875 * [1.0, -1.0][row % 2] } else { 0.0 });
        check(&[keys(), keys(), values], &[0; 300], &format!("{key} in channel {channel}, {value}"));
    }
}
