//! A small model of seeded noise, loaded into any backend.

use std::{iter::Cycle, slice};

use half::{bf16, f16};

use super::loader::FaultInjector;
use crate::{
    AttentionSpec, Backend, Capacity, DeltaSpec, DeltaWeights, ExpertSpec, ExpertWeights, FeedForward,
    FeedForwardWeights, LayerSpec, LayerWeights, Mixer, MixerWeights, Projection, Result, Shape, SharedExpert, Step,
    WeightFormat, WeightsInMemory,
};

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

    /// NoiseWeights that keep their input's size, and use every bit pattern of a quantized format.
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
                        WeightFormat::IQ4_NL => 8.5,
                        WeightFormat::IQ4_XS => 157.0,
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
    /// The weights of its routers, if it has experts.
    pub routing: Routing,
}

/// How a case's routers score the experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// Each by weights of its own.
    Noise,
    /// Experts 0 and 1 always tie, as do 2 and 3, and so on.
    TiedPairs,
    /// All of them always tie.
    AllTied,
}

impl Case {
    /// Two layers with these heads, as narrow as the formats allow.
    pub fn new(formats: &[WeightFormat], heads: usize, kv_heads: usize, head_width: usize, biases: bool) -> Self {
        let rope_frequencies = rope_frequencies(head_width);
        let mixer = Mixer::Attention(AttentionSpec {
            heads,
            kv_heads,
            head_width,
            rope_frequencies,
            rope_scale: 1.0,
            gated: false,
        });
        Self::with_mixers(formats, vec![mixer; 2], biases)
    }

    /// Two delta layers, each followed by gated attention whose rope rotates a quarter of each head.
    pub fn hybrid(formats: &[WeightFormat], delta: DeltaSpec) -> Self {
        let rope_frequencies = rope_frequencies(32);
        let attention =
            AttentionSpec { heads: 2, kv_heads: 1, head_width: 128, rope_frequencies, rope_scale: 1.0, gated: true };
        let pair = [Mixer::DeltaNet(delta), Mixer::Attention(attention)];
        Self::with_mixers(formats, [pair.clone(), pair].concat(), false)
    }

    fn with_mixers(formats: &[WeightFormat], mixers: Vec<Mixer>, biases: bool) -> Self {
        let unit = formats.iter().map(|format| format.block_values()).fold(32, usize::max);
        let feed_forward = FeedForward::Dense { width: (2 * unit).max(160) };
        let layers = mixers.into_iter().map(|mixer| LayerSpec { mixer, feed_forward }).collect();
        let shape = Shape { layers, width: unit.max(96), vocabulary: 77, norm_epsilon: 1e-6 };
        Self { shape, formats: formats.to_vec(), biases, routing: Routing::Noise }
    }

    /// Replaces every layer's feed-forward network with a mixture of experts.
    pub fn with_experts(mut self, spec: ExpertSpec, routing: Routing) -> Self {
        self.shape.layers.iter_mut().for_each(|layer| layer.feed_forward = FeedForward::Experts(spec));
        Self { routing, ..self }
    }

    /// Changes the width of every layer's feed-forward network.
    pub fn set_feed_forward_width(&mut self, width: usize) {
        self.shape.layers.iter_mut().for_each(|layer| layer.feed_forward = FeedForward::Dense { width });
    }
}

fn rope_frequencies(width: usize) -> Vec<f32> {
    (0..width / 2).map(|pair| libm::powf(1e6, -2.0 * pair as f32 / width as f32)).collect()
}

/// Draws a case's weights and loads them. Pinned digests depend on the order of the draws.
struct NoiseWeights<'a, B> {
    loader: FaultInjector<B>,
    case: &'a Case,
    formats: Cycle<slice::Iter<'a, WeightFormat>>,
    matrices: Noise,
    vectors: Noise,
}

impl<B: Backend> NoiseWeights<'_, B> {
    fn matrix(&mut self, rows: usize, columns: usize) -> Result<B::Matrix> {
        let format = *self.formats.next().expect("a case has formats");
        self.loader.load_matrix(&self.matrices.matrix(format, rows, columns))
    }

    fn vector(&mut self, length: usize, mean: f32, spread: f32) -> Result<B::Vector> {
        self.loader.load_vector(&self.vectors.floats(length, mean, spread))
    }

    fn norm(&mut self, width: usize) -> Result<B::Vector> {
        self.vector(width, 0.8, 0.4)
    }

    fn layer(&mut self, index: usize) -> Result<LayerWeights<B>> {
        let (layer, cache_layer) = (&self.case.shape.layers[index], self.case.shape.cache_layer(index));
        let width = self.case.shape.width;
        let mixer = match &layer.mixer {
            Mixer::Attention(spec) => self.attention(spec)?,
            Mixer::DeltaNet(spec) => self.delta_net(spec)?,
        };
        let feed_forward = match layer.feed_forward {
            FeedForward::Dense { width: hidden } => FeedForwardWeights::Dense(self.networks(1, hidden)?),
            FeedForward::Experts(spec) => FeedForwardWeights::Experts(self.experts(&spec)?),
        };
        let (mixer_norm, feed_forward_norm) = (self.norm(width)?, self.norm(width)?);
        Ok(LayerWeights { mixer_norm, mixer, cache_layer, feed_forward_norm, feed_forward })
    }

    /// The gate, up and down projections of `count` networks, stacked.
    fn networks(&mut self, count: usize, hidden: usize) -> Result<[B::Matrix; 3]> {
        let width = self.case.shape.width;
        Ok([
            self.matrix(count * hidden, width)?,
            self.matrix(count * hidden, width)?,
            self.matrix(count * width, hidden)?,
        ])
    }

    fn experts(&mut self, spec: &ExpertSpec) -> Result<ExpertWeights<B>> {
        let width = self.case.shape.width;
        let mut router = self.matrices.matrix(WeightFormat::F32, spec.count, width);
        let row_bytes = router.format.row_bytes(width);
        for expert in 0..spec.count {
            let twin = match self.case.routing {
                Routing::Noise => expert,
                Routing::TiedPairs => expert / 2 * 2,
                Routing::AllTied => 0,
            };
            router.bytes.copy_within(twin * row_bytes..(twin + 1) * row_bytes, expert * row_bytes);
        }
        let (router, routed) = (self.loader.load_matrix(&router)?, self.networks(spec.count, spec.width)?);
        let shared = spec.shared_width.map(|hidden| -> Result<_> {
            Ok(SharedExpert { network: self.networks(1, hidden)?, output_gate: self.vector(width, 0.0, 0.1)? })
        });
        Ok(ExpertWeights { router, routed, shared: shared.transpose()? })
    }

    fn attention(&mut self, spec: &AttentionSpec) -> Result<MixerWeights<B>> {
        let (width, head, biases) = (self.case.shape.width, spec.head_width, self.case.biases);
        let mut projection = |rows, columns, huge_channels: bool| -> Result<Projection<B>> {
            let mut bias = self.vectors.floats(rows, 0.0, 0.5);
            if huge_channels {
                bias.iter_mut().skip(head / 2 - 1).step_by(head).for_each(|at| *at = 120.0);
            }
            let bias = biases.then(|| self.loader.load_vector(&bias)).transpose()?;
            Ok(Projection { matrix: self.matrix(rows, columns)?, bias })
        };
        let [queries, keys, values] = spec.projection_widths();
        let qkv =
            [projection(queries, width, false)?, projection(keys, width, true)?, projection(values, width, false)?];
        let output = projection(width, spec.query_width(), false)?;
        let head_norms = if biases { None } else { Some([self.norm(head)?, self.norm(head)?]) };
        Ok(MixerWeights::Attention { qkv, head_norms, output })
    }

    fn delta_net(&mut self, spec: &DeltaSpec) -> Result<MixerWeights<B>> {
        let width = self.case.shape.width;
        Ok(MixerWeights::DeltaNet(DeltaWeights {
            qkv: self.matrix(spec.channels(), width)?,
            alpha: self.matrix(spec.value_heads, width)?,
            beta: self.matrix(spec.value_heads, width)?,
            gate: self.matrix(spec.value_width(), width)?,
            // Large taps leave queries and keys mostly positive after the SiLU. If a first token's two were nearly at
            // right angles, rounding would choose the sign of the head's output, which its norm then makes full size.
            taps: self.vector(DeltaSpec::TAPS * spec.channels(), 0.0, 6.0)?,
            // Heads remember from a few tokens to hundreds.
            alpha_biases: self.vector(spec.value_heads, -4.0, 3.0)?,
            decay_rates: self.vector(spec.value_heads, -1.0, 0.5)?,
            head_norm: self.vector(spec.head_width, 0.4, 0.2)?,
            output: self.matrix(width, spec.value_width())?,
        }))
    }
}

/// A backend with a case's weights, and blocks and state slots full of NaN.
pub struct Fixture<B: Backend> {
    /// The backend under test.
    pub backend: B,
    embedding: B::Matrix,
    norm: B::Vector,
    layers: Vec<LayerWeights<B>>,
}

impl<B: Backend> Fixture<B> {
    /// Loads the weights, which depend on the case alone.
    pub fn new(backend: B, case: &Case, capacity: Capacity) -> Result<Self> {
        Self::load(FaultInjector::new(backend, None), case, capacity).map(|(fixture, _)| fixture)
    }

    /// Also returns the number of tensors.
    pub(super) fn load(loader: FaultInjector<B>, case: &Case, capacity: Capacity) -> Result<(Self, usize)> {
        let (shape, formats) = (&case.shape, case.formats.iter().cycle());
        let mut weights = NoiseWeights { loader, case, formats, matrices: Noise(1), vectors: Noise(2) };
        let embedding = weights.matrix(shape.vocabulary, shape.width)?;
        let layers = (0..shape.layers.len()).map(|index| weights.layer(index)).collect::<Result<_>>()?;
        let norm = weights.vector(shape.width, 1.0, 0.5)?;
        let FaultInjector { mut backend, tensors, .. } = weights.loader;
        backend.reserve(capacity)?;
        let not_a_number = vec![0xFF; backend.block_bytes(capacity.block_size)];
        (0..capacity.blocks).try_for_each(|block| backend.import_block(block as u32, &not_a_number))?;
        let not_a_number = vec![0xFF; backend.state_bytes()];
        (0..capacity.states).try_for_each(|slot| backend.import_state(slot as u32, 0, &not_a_number))?;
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
                layer.run(backend, index + 1 == self.layers.len());
            }
            backend.head(&self.norm, &self.embedding);
        })?;
        self.logits(step)
    }

    /// All the bytes of a state slot.
    pub fn state(&mut self, slot: u32) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.backend.state_bytes()];
        self.backend.export_state(slot, 0, &mut bytes).map(|()| bytes)
    }

    /// The logits of `step`, which must be the last one that ran.
    pub(super) fn logits(&mut self, step: &Step) -> Result<Vec<Vec<f32>>> {
        (0..step.wanted().len()).map(|index| Ok(self.backend.logits(index)?.to_vec())).collect()
    }
}
