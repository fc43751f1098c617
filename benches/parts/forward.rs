//! The forward pass beside candle-transformers', on one Q8_0 file: four layers of Qwen2.5-0.5B's shape.

use std::cell::LazyCell;
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use candle_transformers::models::quantized_qwen2::ModelWeights;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use skipfill_backend::conformance::{Noise, relative_error};
use skipfill_backend::{Capacity, Step};
use skipfill_cpu::CpuOptions;
use skipfill_models::{Checkpoint, Model};

const LAYERS: usize = 4;
/// Cut like the layers, so that the head keeps its share of the work.
const VOCABULARY: usize = 25_600;
const PROMPT: usize = 128;
const DECODED: usize = 16;
const BLOCK_SIZE: usize = 32;
const BLOCKS: usize = (PROMPT + DECODED).div_ceil(BLOCK_SIZE);

/// Computes tokens at a position, and returns the logits after the last. Position 0 starts afresh.
type Forward = Box<dyn FnMut(&[u32], usize) -> Vec<f32>>;

pub fn against_candle(criterion: &mut Criterion) {
    let tokens = Vec::from_iter(0..PROMPT as u32);
    let mut engines = LazyCell::new(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        write_model(file.path());
        let mut engines = [skipfill(file.path()), candle(file.path())];
        let [ours, theirs] = engines.each_mut().map(|forward| forward(&tokens, 0));
        assert!(relative_error(&theirs, &ours) < 0.1, "the two do not compute the same model");
        engines
    });
    let mut group = criterion.benchmark_group("forward");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for (index, name) in ["skipfill", "candle"].into_iter().enumerate() {
        group.throughput(Throughput::Elements(PROMPT as u64));
        group.bench_function(BenchmarkId::new("prefill", name), |bencher| {
            let forward = &mut engines[index];
            bencher.iter(|| forward(&tokens, 0));
        });
        group.throughput(Throughput::Elements(DECODED as u64));
        group.bench_function(BenchmarkId::new("decode", name), |bencher| {
            let forward = &mut engines[index];
            bencher.iter(|| (0..DECODED).for_each(|position| _ = forward(&tokens[position..=position], position)));
        });
    }
}

fn skipfill(path: &Path) -> Forward {
    let checkpoint = Checkpoint::open(path, None).unwrap();
    let cpu = CpuOptions::default().build(checkpoint.shape().clone()).unwrap();
    let (mut model, blocks) = (checkpoint.load(cpu, &|_, _| {}).unwrap(), Vec::from_iter(0..BLOCKS as u32));
    model
        .device()
        .reserve(Capacity { blocks: BLOCKS, block_size: BLOCK_SIZE, states: 0, rows: PROMPT, wanted_rows: 1 })
        .unwrap();
    Box::new(move |tokens, position| {
        let mut step = Step::default();
        step.push(tokens, position, &blocks, 1);
        model.forward(&step).unwrap();
        model.device().logits(0).unwrap().to_vec()
    })
}

fn candle(path: &Path) -> Forward {
    let mut file = File::open(path).unwrap();
    let mut model = ModelWeights::from_gguf(Content::read(&mut file).unwrap(), &mut file, &Device::Cpu).unwrap();
    Box::new(move |tokens, position| {
        let input = Tensor::from_slice(tokens, (1, tokens.len()), &Device::Cpu).unwrap();
        model.forward(&input, position).and_then(|logits| logits.squeeze(0)?.to_vec1()).unwrap()
    })
}

fn write_model(path: &Path) {
    let shape = Checkpoint::open("synthetic:0.5b".as_ref(), None).unwrap().shape().clone();
    let (width, hidden, attention) = (shape.width, shape.feed_forward_width(), shape.attention());
    let (heads, kv_heads) = (attention.heads, attention.kv_heads);
    let (mut noise, mut tensors) = (Noise(0), Vec::new());
    let mut add = |name: String, dimensions: &[usize]| {
        let (mean, spread, kind) = match dimensions {
            &[_, columns] => (0.0, (1.0 / columns as f32).sqrt(), GgmlDType::Q8_0),
            _ => (if name.ends_with("bias") { 0.0 } else { 1.0 }, 0.5, GgmlDType::F32),
        };
        let values =
            Tensor::from_vec(noise.floats(dimensions.iter().product(), mean, spread), dimensions, &Device::Cpu);
        tensors.push((name, QTensor::quantize(&values.unwrap(), kind).unwrap()));
    };
    add("token_embd.weight".to_owned(), &[VOCABULARY, width]);
    add("output_norm.weight".to_owned(), &[width]);
    for layer in 0..LAYERS {
        for (name, rows) in [("q", width), ("k", attention.kv_width()), ("v", attention.kv_width())] {
            add(format!("blk.{layer}.attn_{name}.weight"), &[rows, width]);
            add(format!("blk.{layer}.attn_{name}.bias"), &[rows]);
        }
        let others: [(&str, &[usize]); 6] = [
            ("attn_norm", &[width]),
            ("attn_output", &[width, width]),
            ("ffn_norm", &[width]),
            ("ffn_gate", &[hidden, width]),
            ("ffn_up", &[hidden, width]),
            ("ffn_down", &[width, hidden]),
        ];
        others.into_iter().for_each(|(name, dimensions)| add(format!("blk.{layer}.{name}.weight"), dimensions));
    }
    let size = |size: usize| Value::U32(size as u32);
    let metadata = [
        ("general.architecture", &Value::String("qwen2".to_owned())),
        ("qwen2.block_count", &size(LAYERS)),
        ("qwen2.context_length", &size(BLOCKS * BLOCK_SIZE)),
        ("qwen2.embedding_length", &size(width)),
        ("qwen2.feed_forward_length", &size(hidden)),
        ("qwen2.attention.head_count", &size(heads)),
        ("qwen2.attention.head_count_kv", &size(kv_heads)),
        ("qwen2.attention.layer_norm_rms_epsilon", &Value::F32(1e-6)),
        ("qwen2.rope.freq_base", &Value::F32(1e6)),
    ];
    let tensors = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)));
    gguf_file::write(&mut BufWriter::new(File::create(path).unwrap()), &metadata, &tensors).unwrap();
}
