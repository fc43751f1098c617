//! The one decoder, for every architecture and every backend.

use skipfill_backend::{Backend, Device, Projection, Step};

use crate::{checkpoint::Loader, error::Result};

/// A loaded model, whatever its backend.
pub trait Model: Send {
    /// Runs a step: stores its tokens' K and V in their blocks, and leaves the wanted logits on the device.
    fn forward(&mut self, step: &Step) -> skipfill_backend::Result<()> {
        self.forward_while(step, &mut |_, _| true).map(drop)
    }

    /// As [`forward`](Self::forward), but asks `may_go_on` between layers, and returns whether the step was finished.
    /// If not, it has no logits and its slots must be written again.
    ///
    /// `may_go_on` gets the number of layers done, and the device, from which it may export slots outside the step.
    /// A backend that [records](Backend::RECORDS) always finishes.
    fn forward_while(
        &mut self,
        step: &Step,
        may_go_on: &mut dyn FnMut(usize, &mut dyn Device) -> bool,
    ) -> skipfill_backend::Result<bool>;

    /// The number of layers.
    fn layers(&self) -> usize;

    /// The device that holds the blocks and the logits.
    fn device(&mut self) -> &mut dyn Device;

    /// A hash of the weights as they were loaded, their formats, and all configuration that changes arithmetic.
    fn fingerprint(&self) -> [u8; 32];
}

/// A Llama, Qwen2 or Qwen3 decoder. The three differ only in which biases and head norms they have.
pub struct Decoder<B: Backend> {
    backend: B,
    embedding: B::Matrix,
    layers: Vec<Layer<B>>,
    head_norm: B::Vector,
    /// `None` where the head is tied to the embedding.
    head: Option<B::Matrix>,
    fingerprint: [u8; 32],
}

struct Layer<B: Backend> {
    attention_norm: B::Vector,
    qkv: [Projection<B>; 3],
    query_and_key_norms: Option<[B::Vector; 2]>,
    attention_output: Projection<B>,
    feed_forward_norm: B::Vector,
    gate: B::Matrix,
    up: B::Matrix,
    down: B::Matrix,
}

impl<B: Backend> Model for Decoder<B> {
    fn forward_while(
        &mut self,
        step: &Step,
        may_go_on: &mut dyn FnMut(usize, &mut dyn Device) -> bool,
    ) -> skipfill_backend::Result<bool> {
        let mut is_finished = false;
        self.backend.run(step, |backend| {
            backend.embed(&self.embedding);
            for (index, layer) in self.layers.iter().enumerate() {
                if index > 0 && !B::RECORDS && !may_go_on(index, backend) {
                    return;
                }
                backend.project_qkv(&layer.attention_norm, &layer.qkv);
                backend.rope_and_store(index, layer.query_and_key_norms.as_ref());
                if index + 1 == self.layers.len() {
                    backend.keep_wanted_rows();
                }
                backend.attend(index, &layer.attention_output);
                backend.feed_forward(&layer.feed_forward_norm, &layer.gate, &layer.up, &layer.down);
            }
            backend.head(&self.head_norm, self.head.as_ref().unwrap_or(&self.embedding));
            is_finished = true;
        })?;
        Ok(is_finished)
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
    pub(crate) fn load(mut loader: Loader<B>, layers: usize) -> Result<Self> {
        let embedding = loader.matrix("token_embd")?;
        let layers = (0..layers).map(|index| Layer::load(&mut loader, index)).collect::<Result<_>>()?;
        let head_norm = loader.norm("output_norm")?;
        let head = loader.optional("output", Loader::matrix)?;
        let (backend, fingerprint) = loader.finish();
        Ok(Self { backend, embedding, layers, head_norm, head, fingerprint })
    }
}

impl<B: Backend> Layer<B> {
    fn load(loader: &mut Loader<B>, index: usize) -> Result<Self> {
        let name = |part| format!("blk.{index}.{part}");
        let [query, key, value] = ["attn_q", "attn_k", "attn_v"].map(name);
        let query_norm = loader.optional(&name("attn_q_norm"), Loader::norm)?;
        let key_norm = loader.optional(&name("attn_k_norm"), Loader::norm)?;
        Ok(Self {
            attention_norm: loader.norm(&name("attn_norm"))?,
            qkv: [loader.projection(&query)?, loader.projection(&key)?, loader.projection(&value)?],
            query_and_key_norms: query_norm.zip(key_norm).map(Into::into),
            attention_output: loader.projection(&name("attn_output"))?,
            feed_forward_norm: loader.norm(&name("ffn_norm"))?,
            gate: loader.matrix(&name("ffn_gate"))?,
            up: loader.matrix(&name("ffn_up"))?,
            down: loader.matrix(&name("ffn_down"))?,
        })
    }
}
