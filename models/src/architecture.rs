//! The supported architectures, and what a checkpoint says about its model.

use std::str::FromStr;

use skipfill_backend::{AttentionSpec, DeltaSpec, FeedForward, LayerSpec, Mixer, Shape};

/// A family of models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// Llama 3 and SmolLM2.
    Llama,
    /// Qwen2 and Qwen2.5: a Llama with biases on queries, keys and values.
    Qwen2,
    /// Dense Qwen3: a Llama with a norm on each query and key head.
    Qwen3,
    /// Qwen3.5, 3.6 and 3.8 without experts: a hybrid of Gated DeltaNet layers and Qwen3's attention with a gate.
    Qwen35,
    /// Qwen3 and Qwen3-Coder with a mixture of experts.
    Qwen3Moe,
    /// Qwen3.5 and 3.6 with a mixture of experts, and a shared one beside them.
    Qwen35Moe,
}

impl Architecture {
    /// Every architecture.
    pub const ALL: [Self; 6] = [Self::Llama, Self::Qwen2, Self::Qwen3, Self::Qwen3Moe, Self::Qwen35, Self::Qwen35Moe];

    /// Its `general.architecture` in a GGUF.
    pub fn name(self) -> &'static str {
        match self {
            Self::Llama => "llama",
            Self::Qwen2 => "qwen2",
            Self::Qwen3 => "qwen3",
            Self::Qwen35 => "qwen35",
            Self::Qwen3Moe => "qwen3moe",
            Self::Qwen35Moe => "qwen35moe",
        }
    }

    /// Whether it has recurrent layers as well as attention.
    pub fn is_hybrid(self) -> bool {
        matches!(self, Self::Qwen35 | Self::Qwen35Moe)
    }

    /// Whether its feed-forward networks are mixtures of experts.
    pub fn has_experts(self) -> bool {
        matches!(self, Self::Qwen3Moe | Self::Qwen35Moe)
    }

    pub(crate) fn has_shared_expert(self) -> bool {
        self == Self::Qwen35Moe
    }

    /// Its `model_type` in `config.json`.
    pub(crate) fn model_type(self) -> &'static str {
        match self {
            Self::Qwen35 => "qwen3_5",
            Self::Qwen3Moe => "qwen3_moe",
            Self::Qwen35Moe => "qwen3_5_moe",
            Self::Llama | Self::Qwen2 | Self::Qwen3 => self.name(),
        }
    }

    pub(crate) fn has_head_norms(self) -> bool {
        !matches!(self, Self::Llama | Self::Qwen2)
    }
}

/// From a GGUF's `general.architecture`, or the `model_type` in `config.json`.
impl FromStr for Architecture {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.map(Self::name).join(", ");
        let found = Self::ALL.into_iter().find(|architecture| {
            // A hybrid's decoder may be saved without its vision encoder.
            let model_type = name.strip_suffix("_text").filter(|_| architecture.is_hybrid()).unwrap_or(name);
            architecture.name() == name || architecture.model_type() == model_type
        });
        found.ok_or_else(|| format!("the architecture {name:?} is not supported, only {known}"))
    }
}

/// What a checkpoint says about its model, whichever way it is stored.
#[derive(Debug)]
pub(crate) struct Config {
    pub architecture: Architecture,
    pub shape: Shape,
    pub context_length: usize,
    pub qkv_biases: bool,
    pub output_bias: bool,
    pub tied: bool,
}

/// A model's layers as a checkpoint gives them: a count, and one set of sizes for each kind.
pub(crate) struct LayerPlan {
    pub count: usize,
    pub attention: AttentionSpec,
    pub feed_forward: FeedForward,
    /// For a hybrid.
    pub delta: Option<DeltaPlan>,
}

/// A hybrid's delta layers.
pub(crate) struct DeltaPlan {
    pub spec: DeltaSpec,
    /// Tokens that the convolution reads.
    pub taps: usize,
    /// For each layer, whether it is a delta layer. Without the list, all are but every `attention_interval`th.
    pub listed: Option<Vec<bool>>,
    pub attention_interval: Option<usize>,
}

impl LayerPlan {
    /// Several times what the largest models have. A damaged file could claim billions.
    const MOST_LAYERS: usize = 1024;

    pub fn layers(&self) -> Result<Vec<LayerSpec>, String> {
        if self.count > Self::MOST_LAYERS {
            return Err(format!("its {} layers are over the limit of {}", self.count, Self::MOST_LAYERS));
        }
        let layer = |index| {
            let mixer = match &self.delta {
                Some(delta) if delta.has_layer(index)? => Mixer::DeltaNet(delta.spec),
                _ => Mixer::Attention(self.attention.clone()),
            };
            Ok(LayerSpec { mixer, feed_forward: self.feed_forward })
        };
        match &self.delta {
            Some(DeltaPlan { taps, .. }) if *taps != DeltaSpec::TAPS => {
                Err(format!("a convolution over {taps} tokens is not supported, only over {}", DeltaSpec::TAPS))
            }
            _ => (0..self.count).map(layer).collect(),
        }
    }
}

impl DeltaPlan {
    fn has_layer(&self, index: usize) -> Result<bool, String> {
        match &self.listed {
            Some(listed) => listed.get(index).copied().ok_or_else(|| format!("the type of layer {index} is missing")),
            None => Ok(!(index + 1).is_multiple_of(self.attention_interval.unwrap_or(4))),
        }
    }
}
