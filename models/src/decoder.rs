//! The one decoder, for every architecture and every backend.

use skipfill_backend::{
    Backend, DeltaWeights, Device, ExpertWeights, FeedForward, FeedForwardWeights, LayerWeights, Mixer, MixerWeights,
    SharedExpert, Step,
};

use crate::{architecture::Config, checkpoint::Loader, error::Result};

/// A loaded model, whatever its backend.
pub trait Model: Send {
    /// Runs a step: stores its tokens in the KV cache, writes the states that it asks for, and leaves the wanted
    /// logits on the device.
    fn forward(&mut self, step: &Step) -> skipfill_backend::Result<()> {
        self.forward_from(step, 0, &|_| false).map(drop)
    }

    /// As [`forward`](Self::forward), but pauses between two layers if `should_pause` says so, given the layers done.
    /// Returns the layers that are done, which are [all](Self::layers) if the step has finished.
    ///
    /// To resume, pass that number as `layers_done` with the same step. Meanwhile, blocks and state slots outside the
    /// step may be used. To abort, start another step. A backend that [records](Backend::RECORDS) never pauses.
    fn forward_from(
        &mut self,
        step: &Step,
        layers_done: usize,
        should_pause: &dyn Fn(usize) -> bool,
    ) -> skipfill_backend::Result<usize>;

    /// The number of layers.
    fn layers(&self) -> usize;

    /// The device that holds the blocks and the logits.
    fn device(&mut self) -> &mut dyn Device;

    /// A hash of the weights as they were loaded, their formats, and all configuration that changes arithmetic.
    fn fingerprint(&self) -> [u8; 32];
}

/// Runs the layers that a model's [`Shape`](skipfill_backend::Shape) describes.
pub struct Decoder<B: Backend> {
    backend: B,
    embedding: B::Matrix,
    layers: Vec<LayerWeights<B>>,
    head_norm: B::Vector,
    /// `None` where the head is tied to the embedding.
    head: Option<B::Matrix>,
    fingerprint: [u8; 32],
}

impl<B: Backend> Model for Decoder<B> {
    fn forward_from(
        &mut self,
        step: &Step,
        layers_done: usize,
        should_pause: &dyn Fn(usize) -> bool,
    ) -> skipfill_backend::Result<usize> {
        let mut paused_at = None;
        let mut finish = |backend: &mut B| {
            for (index, layer) in self.layers.iter().enumerate().skip(layers_done) {
                if index > layers_done && !B::RECORDS && should_pause(index) {
                    paused_at = Some(index);
                    return;
                }
                layer.run(backend, index + 1 == self.layers.len());
            }
            backend.head(&self.head_norm, self.head.as_ref().unwrap_or(&self.embedding));
        };
        if layers_done > 0 {
            finish(&mut self.backend);
        } else {
            self.backend.run(step, |backend| {
                backend.embed(&self.embedding);
                finish(backend);
            })?;
        }
        Ok(paused_at.unwrap_or(self.layers.len()))
    }

    fn layers(&self) -> usize {
        self.layers.len()
    }

    fn device(&mut self) -> &mut dyn Device {
        &mut self.backend
    }

    fn fingerprint(&self) -> [u8; 32] {
        self.fingerprint
    }
}

impl<B: Backend> Decoder<B> {
    pub(crate) fn load(mut loader: Loader<B>, config: &Config) -> Result<Self> {
        let embedding = loader.matrix("token_embd")?;
        let layers = (0..config.shape.layers.len()).map(|index| load_layer(&mut loader, config, index));
        let layers = layers.collect::<Result<_>>()?;
        let head_norm = loader.norm("output_norm")?;
        let head = loader.optional("output", Loader::matrix)?;
        let (backend, fingerprint) = loader.finish();
        Ok(Self { backend, embedding, layers, head_norm, head, fingerprint })
    }
}

/// The fingerprint, and so every stored cache key, depends on the order in which tensors are loaded.
fn load_layer<B: Backend>(loader: &mut Loader<B>, config: &Config, index: usize) -> Result<LayerWeights<B>> {
    let name = |stem: &str| format!("blk.{index}.{stem}");
    let query_norm = loader.optional(&name("attn_q_norm"), Loader::norm)?;
    let key_norm = loader.optional(&name("attn_k_norm"), Loader::norm)?;
    let mixer_norm = loader.norm(&name("attn_norm"))?;
    let mixer = match config.shape.layers[index].mixer {
        Mixer::Attention(_) => {
            let [query, key, value] = ["attn_q", "attn_k", "attn_v"].map(name);
            MixerWeights::Attention {
                qkv: [loader.projection(&query)?, loader.projection(&key)?, loader.projection(&value)?],
                head_norms: query_norm.zip(key_norm).map(Into::into),
                output: loader.projection(&name("attn_output"))?,
            }
        }
        Mixer::DeltaNet(_) => MixerWeights::DeltaNet(DeltaWeights {
            qkv: loader.matrix(&name("attn_qkv"))?,
            alpha: loader.matrix(&name("ssm_alpha"))?,
            beta: loader.matrix(&name("ssm_beta"))?,
            gate: loader.matrix(&name("attn_gate"))?,
            taps: loader.vector(&name("ssm_conv1d.weight"))?,
            alpha_biases: loader.vector(&name("ssm_dt.bias"))?,
            decay_rates: loader.vector(&name("ssm_a"))?,
            head_norm: loader.norm(&name("ssm_norm"))?,
            output: loader.matrix(&name("ssm_out"))?,
        }),
    };
    Ok(LayerWeights {
        mixer_norm,
        mixer,
        cache_layer: config.shape.cache_layer(index),
        feed_forward_norm: loader.norm(&name(config.feed_forward_norm()))?,
        feed_forward: match config.shape.layers[index].feed_forward {
            FeedForward::Dense { .. } => FeedForwardWeights::Dense(load_network(loader, index, "")?),
            FeedForward::Experts(spec) => FeedForwardWeights::Experts(ExpertWeights {
                router: loader.matrix(&name("ffn_gate_inp"))?,
                routed: load_network(loader, index, "_exps")?,
                shared: spec.shared_width.map(|_| load_shared_expert(loader, index)).transpose()?,
            }),
        },
    })
}

fn load_shared_expert<B: Backend>(loader: &mut Loader<B>, layer: usize) -> Result<SharedExpert<B>> {
    let output_gate = loader.vector(&format!("blk.{layer}.ffn_gate_inp_shexp.weight"))?;
    Ok(SharedExpert { network: load_network(loader, layer, "_shexp")?, output_gate })
}

/// The gate, up and down projections whose names end in `suffix`.
fn load_network<B: Backend>(loader: &mut Loader<B>, layer: usize, suffix: &str) -> Result<[B::Matrix; 3]> {
    let mut load = |projection: &str| loader.matrix(&format!("blk.{layer}.ffn_{projection}{suffix}"));
    Ok([load("gate")?, load("up")?, load("down")?])
}
