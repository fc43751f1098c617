//! The CPU's two heavy operations, on one layer of Qwen2.5-1.5B's shape. Its weights may fit the processor's cache.

use std::cell::LazyCell;

use criterion::{BenchmarkId, Criterion, Throughput};
use skipfill_backend::conformance::Noise;
use skipfill_backend::{Backend, Capacity, Device, Projection, Shape, Step, WeightFormat};
use skipfill_cpu::{Cpu, CpuOptions, KernelSet, Matrix, Vector};
use skipfill_models::Checkpoint;

const BLOCK_SIZE: usize = 32;
const DEPTH: usize = 4096;
/// A decode step, and a chunk of prefill.
const ROWS: [usize; 2] = [1, 128];
const VOCABULARY: usize = 256;

struct Layer {
    cpu: Cpu,
    embedding: Matrix,
    norm: Vector,
    qkv: [Projection<Cpu>; 3],
    output: Projection<Cpu>,
    feed_forward: [Matrix; 3],
}

impl Layer {
    fn new(kernels: KernelSet, format: WeightFormat) -> Self {
        let whole = Checkpoint::open("synthetic:1.5b".as_ref(), None).unwrap();
        let shape = Shape { layers: whole.shape().layers[..1].to_vec(), vocabulary: VOCABULARY, ..*whole.shape() };
        let (width, hidden, attention) = (shape.width, shape.feed_forward_width(), shape.attention());
        let mut cpu = CpuOptions { threads: None, kernels: Some(kernels) }.build(shape.clone()).unwrap();
        let mut noise = Noise(0);
        let mut matrix = |rows, columns| cpu.load_matrix(&noise.matrix(format, rows, columns)).unwrap();
        let plain = |matrix| Projection { matrix, bias: None };
        let qkv = attention.projection_widths().map(|rows| plain(matrix(rows, width)));
        let (embedding, output) = (matrix(VOCABULARY, width), plain(matrix(width, attention.query_width())));
        let feed_forward = [matrix(hidden, width), matrix(hidden, width), matrix(width, hidden)];
        let norm = cpu.load_vector(&vec![1.0; width]).unwrap();
        let capacity =
            Capacity { blocks: DEPTH / BLOCK_SIZE, block_size: BLOCK_SIZE, states: 0, rows: ROWS[1], wanted_rows: 1 };
        cpu.reserve(capacity).unwrap();
        Self { cpu, embedding, norm, qkv, output, feed_forward }
    }

    fn feed_forward(&mut self, step: &Step) {
        let [gate, up, down] = &self.feed_forward;
        let operations = |cpu: &mut Cpu| {
            cpu.embed(&self.embedding);
            cpu.feed_forward(&self.norm, gate, up, down);
        };
        self.cpu.run(step, operations).unwrap();
    }

    fn attend(&mut self, step: &Step) {
        let operations = |cpu: &mut Cpu| {
            cpu.embed(&self.embedding);
            cpu.project_qkv(&self.norm, &self.qkv);
            cpu.rope_and_store(0, None);
            cpu.attend(0, &self.output);
        };
        self.cpu.run(step, operations).unwrap();
    }
}

fn step(position: usize, rows: usize) -> Step {
    let tokens = Vec::from_iter((position..position + rows).map(|at| (at % VOCABULARY) as u32));
    let mut step = Step::default();
    step.push(&tokens, position, &Vec::from_iter(0..(DEPTH / BLOCK_SIZE) as u32), 0);
    step
}

/// The portable set is for processors that have no other.
fn kernel_sets() -> Vec<KernelSet> {
    let mut sets = KernelSet::available();
    sets.truncate((sets.len() - 1).max(1));
    sets
}

/// The feed-forward network's three products: every format on the fastest set, and the usual two on the others.
pub fn matmul(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("kernels/matmul");
    for (index, kernels) in kernel_sets().into_iter().enumerate() {
        let formats = if index == 0 { &WeightFormat::ALL[..] } else { &[WeightFormat::Q8_0, WeightFormat::Q4_0] };
        for &format in formats {
            let mut layer = LazyCell::new(|| Layer::new(kernels, format));
            for rows in ROWS {
                let (name, step) = (BenchmarkId::new(format!("{kernels} {format}"), rows), step(0, rows));
                group.throughput(Throughput::Elements(rows as u64));
                group.bench_function(name, |bencher| {
                    let layer = &mut *layer;
                    bencher.iter(|| layer.feed_forward(&step));
                });
            }
        }
    }
}

/// Attention at a depth of 4,096, with its four projections.
pub fn attention(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("kernels/attention");
    for kernels in kernel_sets() {
        let mut layer = LazyCell::new(|| {
            let mut layer = Layer::new(kernels, WeightFormat::Q8_0);
            (0..DEPTH).step_by(ROWS[1]).for_each(|position| layer.attend(&step(position, ROWS[1])));
            layer
        });
        for rows in ROWS {
            let (name, step) = (BenchmarkId::new(kernels.to_string(), rows), step(DEPTH - rows, rows));
            group.throughput(Throughput::Elements(rows as u64));
            group.bench_function(name, |bencher| {
                let layer = &mut *layer;
                bencher.iter(|| layer.attend(&step));
            });
        }
    }
}
