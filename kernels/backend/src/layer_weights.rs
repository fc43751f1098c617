//! One decoder layer's weights, and the operations that run it.

use crate::{Backend, DeltaWeights, ExpertWeights, Projection};

/// The weights of a layer that a [`LayerSpec`](crate::LayerSpec) describes.
pub struct LayerWeights<B: Backend> {
    /// The RMS norm before the mixer.
    pub mixer_norm: B::Vector,
    /// The mixer's own weights.
    pub mixer: MixerWeights<B>,
    /// Its [part of a block or of a state slot](crate::Shape::cache_layer).
    pub cache_layer: usize,
    /// The RMS norm before the feed-forward network.
    pub feed_forward_norm: B::Vector,
    /// That network's own weights.
    pub feed_forward: FeedForwardWeights<B>,
}

/// The weights of a [`FeedForward`](crate::FeedForward).
pub enum FeedForwardWeights<B: Backend> {
    /// The gate, up and down projections of a dense network.
    Dense([B::Matrix; 3]),
    /// Those of a mixture of experts.
    Experts(ExpertWeights<B>),
}

/// The weights of a [`Mixer`](crate::Mixer).
pub enum MixerWeights<B: Backend> {
    /// Those of an attention layer.
    Attention {
        /// Project to queries, keys and values.
        qkv: [Projection<B>; 3],
        /// The RMS norms of each query head and each key head, if the model has them.
        head_norms: Option<[B::Vector; 2]>,
        /// Projects the heads' outputs to the residual.
        output: Projection<B>,
    },
    /// Those of a delta layer.
    DeltaNet(DeltaWeights<B>),
}

impl<B: Backend> LayerWeights<B> {
    /// Runs the layer on the backend's step. The last layer finishes only the rows that want logits.
    pub fn run(&self, backend: &mut B, is_last: bool) {
        match &self.mixer {
            MixerWeights::Attention { qkv, head_norms, output } => {
                backend.project_qkv(&self.mixer_norm, qkv);
                backend.rope_and_store(self.cache_layer, head_norms.as_ref());
                if is_last {
                    backend.keep_wanted_rows();
                }
                backend.attend(self.cache_layer, output);
            }
            MixerWeights::DeltaNet(weights) => backend.delta_net(self.cache_layer, &self.mixer_norm, weights),
        }
        match &self.feed_forward {
            FeedForwardWeights::Dense([gate, up, down]) => {
                backend.feed_forward(&self.feed_forward_norm, gate, up, down)
            }
            FeedForwardWeights::Experts(weights) => backend.mix_experts(&self.feed_forward_norm, weights),
        }
    }
}
