//! A small model of seeded noise, loaded into any backend.

use half::{bf16, f16};

use super::loader::Loader;
use crate::{Backend, Capacity, Projection, Result, Shape, Step, WeightFormat, WeightsInMemory};

/// A seeded stream that no upgrade of a dependency can change, since digests are pinned to it.
pub struct Noise(pub u64);

impl Noise {
    fn bits(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as u32
    }

    /// A whole number under `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        ((u64::from(self.bits()) * limit as u64) >> 32) as usize
    }

    /// Values within `spread` of `mean`.
    pub fn floats(&mut self, count: usize, mean: f32, spread: f32) -> Vec<f32> {
        (0..count).map(|_| mean + spread * (self.bits() as i32 as f32 / i32::MAX as f32)).collect()
    }

    /// Weights that keep their input's size, and use every bit pattern of a quantized format.
    pub fn matrix(&mut self, format: WeightFormat, rows: usize, columns: usize) -> WeightsInMemory {
        let spread = (3.0 / columns as f32).sqrt();
        let mut bytes = Vec::with_capacity(rows * format.row_bytes(columns));
        for weight in self.floats(rows * columns / format.block_values(), 0.0, spread) {
            match format {
                WeightFormat::F32 => bytes.extend(weight.to_le_bytes()),
                WeightFormat::F16 => bytes.extend(f16::from_f32(weight).to_le_bytes()),
                WeightFormat::BF16 => bytes.extend(bf16::from_f32(weight).to_le_bytes()),
                _ => {
                    let start = bytes.len();
                    bytes.extend((0..format.block_bytes()).map(|_| (self.bits() >> 24) as u8));
                    let half_range = (1 << (format.bits() - 1)) as f32;
                    // The root mean square of what the random bytes multiply the scale by.
                    let spread = match format {
                        WeightFormat::Q4_K | WeightFormat::Q5_K => 48.0,
                        WeightFormat::Q6_K => 42.0,
                        _ => 0.58,
                    };
                    let scale = weight / half_range / spread;
                    let scales = [scale, scale * half_range].map(|scale| f16::from_f32(scale).to_le_bytes());
                    let scales = scales[..1 + usize::from(format.has_minimums())].as_flattened();
                    bytes[start + format.scale_offset()..][..scales.len()].copy_from_slice(scales);
                }
            }
        }
        WeightsInMemory { format, columns, bytes }
    }
}

/// What a fixture is made from.
#[derive(Clone, Debug)]
pub struct Case {
    /// The model's sizes.
    pub shape: Shape,
    /// Matrices take these in turn.
    pub formats: Vec<WeightFormat>,
    /// Whether projections have biases, with a few huge channels in K as Qwen2 has. Otherwise heads are normalized.
    pub biases: bool,
}

impl Case {
    /// Two layers with these heads, as narrow as the formats allow.
    pub fn new(formats: &[WeightFormat], heads: usize, kv_heads: usize, head_width: usize, biases: bool) -> Self {
        let unit = formats.iter().map(|format| format.block_values()).fold(32, usize::max);
        let frequency = |pair: usize| libm::powf(1e6, -2.0 * pair as f32 / head_width as f32);
        let shape = Shape {
            layers: 2,
            width: unit.max(96),
            feed_forward_width: (2 * unit).max(160),
            heads,
            kv_heads,
            head_width,
            vocabulary: 77,
            norm_epsilon: 1e-6,
            rope_frequencies: (0..head_width / 2).map(frequency).collect(),
        };
        Self { shape, formats: formats.to_vec(), biases }
    }
}

struct Layer<B: Backend> {
    norms: [B::Vector; 2],
    qkv: [Projection<B>; 3],
    head_norms: Option<[B::Vector; 2]>,
    output: Projection<B>,
    feed_forward: [B::Matrix; 3],
}

/// A backend with a case's weights, and blocks full of NaN.
pub struct Fixture<B: Backend> {
    /// The backend under test.
    pub backend: B,
    embedding: B::Matrix,
    norm: B::Vector,
    layers: Vec<Layer<B>>,
}

impl<B: Backend> Fixture<B> {
    /// Loads the weights, which depend on the case alone.
    pub fn new(backend: B, case: &Case, capacity: Capacity) -> Result<Self> {
        Self::load(Loader::new(backend, None), case, capacity).map(|(fixture, _)| fixture)
    }

    /// Also returns the number of tensors.
    pub(super) fn load(mut backend: Loader<B>, case: &Case, capacity: Capacity) -> Result<(Self, usize)> {
        let shape = &case.shape;
        let (width, hidden) = (shape.width, shape.feed_forward_width);
        let (mut noise, mut formats) = (Noise(1), case.formats.iter().cycle());
        let mut weights = |rows, columns| noise.matrix(*formats.next().expect("a case has formats"), rows, columns);
        let embedding = backend.load_matrix(&weights(shape.vocabulary, width))?;
        let mut noise = Noise(2);
        let mut layers = Vec::new();
        for _ in 0..shape.layers {
            let mut projection = |rows, columns, huge_channels: bool| -> Result<Projection<B>> {
                let mut bias = noise.floats(rows, 0.0, 0.5);
                if huge_channels {
                    bias.iter_mut().skip(shape.head_width / 2 - 1).step_by(shape.head_width).for_each(|at| *at = 120.0);
                }
                let bias = case.biases.then(|| backend.load_vector(&bias)).transpose()?;
                Ok(Projection { matrix: backend.load_matrix(&weights(rows, columns))?, bias })
            };
            let qkv = [
                projection(shape.query_width(), width, false)?,
                projection(shape.kv_width(), width, true)?,
                projection(shape.kv_width(), width, false)?,
            ];
            let output = projection(width, shape.query_width(), false)?;
            let mut matrix = |rows, columns| backend.load_matrix(&weights(rows, columns));
            let feed_forward = [matrix(hidden, width)?, matrix(hidden, width)?, matrix(width, hidden)?];
            let mut norm = |width| backend.load_vector(&noise.floats(width, 0.8, 0.4));
            let head_norms = if case.biases { None } else { Some([norm(shape.head_width)?, norm(shape.head_width)?]) };
            layers.push(Layer { norms: [norm(width)?, norm(width)?], qkv, head_norms, output, feed_forward });
        }
        let norm = backend.load_vector(&noise.floats(width, 1.0, 0.5))?;
        let Loader { mut backend, tensors, .. } = backend;
        backend.reserve(capacity)?;
        let not_a_number = vec![0xFF; backend.block_bytes(capacity.block_size)];
        (0..capacity.blocks).try_for_each(|block| backend.import_block(block as u32, &not_a_number))?;
        Ok((Self { backend, embedding, norm, layers }, tensors))
    }

    /// Replaces the embedding with one in which `token`'s row holds `value`.
    pub fn poison(&mut self, shape: &Shape, token: u32, value: f32) -> Result<()> {
        let mut weights = Noise(3).matrix(WeightFormat::F32, shape.vocabulary, shape.width);
        weights.bytes[4 * token as usize * shape.width..][..4].copy_from_slice(&value.to_le_bytes());
        self.embedding = self.backend.load_matrix(&weights)?;
        Ok(())
    }

    /// Runs a step, and returns the logits of its wanted rows.
    pub fn forward(&mut self, step: &Step) -> Result<Vec<Vec<f32>>> {
        self.backend.run(step, |backend| {
            backend.embed(&self.embedding);
            for (index, layer) in self.layers.iter().enumerate() {
                backend.project_qkv(&layer.norms[0], &layer.qkv);
                backend.rope_and_store(index, layer.head_norms.as_ref());
                if index + 1 == self.layers.len() {
                    backend.keep_wanted_rows();
                }
                backend.attend(index, &layer.output);
                let [gate, up, down] = &layer.feed_forward;
                backend.feed_forward(&layer.norms[1], gate, up, down);
            }
            backend.head(&self.norm, &self.embedding);
        })?;
        (0..step.wanted().len()).map(|index| Ok(self.backend.logits(index)?.to_vec())).collect()
    }
}
