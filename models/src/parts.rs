//! The tensors that a model must have, and how each kind of checkpoint stores them.

use skipfill_backend::{AttentionSpec, DeltaSpec, FeedForward, LayerSpec, Mixer, Shape};

use crate::architecture::Config;

/// A tensor that a model must have.
pub(crate) struct Part {
    /// Also its name inside this crate.
    pub gguf_name: String,
    pub hub_name: String,
    pub role: Role,
    /// As in a GGUF: the length of a vector, or rows and columns.
    pub dimensions: Vec<usize>,
}

/// What a tensor is for. All but matrices are loaded as f32 vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Matrix,
    Bias,
    Norm,
    /// A norm whose weights safetensors store less one.
    ZeroCenteredNorm,
    /// Safetensors store the logarithms of their sizes.
    DecayRates,
    /// The bias that sets how fast a delta layer's head forgets.
    DecayBias,
    /// A convolution's weights: a row of taps for each channel.
    Taps,
}

impl Part {
    /// As in safetensors, where a convolution has an axis for its one input channel.
    pub fn hub_dimensions(&self) -> Vec<usize> {
        match (self.role, &self.dimensions[..]) {
            (Role::Taps, &[channels, taps]) => vec![channels, 1, taps],
            _ => self.dimensions.clone(),
        }
    }
}

fn part(gguf_name: &str, hub_name: &str, role: Role, dimensions: &[usize]) -> Part {
    Part { gguf_name: gguf_name.to_owned(), hub_name: hub_name.to_owned(), role, dimensions: dimensions.to_vec() }
}

/// The part whose two names end in `.weight`.
fn weight(gguf_stem: &str, hub_stem: &str, role: Role, dimensions: &[usize]) -> Part {
    part(&format!("{gguf_stem}.weight"), &format!("{hub_stem}.weight"), role, dimensions)
}

fn bias(gguf_stem: &str, hub_stem: &str, length: usize) -> Part {
    part(&format!("{gguf_stem}.bias"), &format!("{hub_stem}.bias"), Role::Bias, &[length])
}

impl Config {
    pub fn parts(&self) -> Vec<Part> {
        let Shape { width, vocabulary, .. } = self.shape;
        let mut parts = vec![
            weight("token_embd", "model.embed_tokens", Role::Matrix, &[vocabulary, width]),
            self.norm("output_norm", "model.norm", width),
        ];
        parts.extend((!self.tied).then(|| weight("output", "lm_head", Role::Matrix, &[vocabulary, width])));
        for (index, layer) in self.shape.layers.iter().enumerate() {
            parts.extend(self.layer_parts(layer).into_iter().map(|part| Part {
                gguf_name: format!("blk.{index}.{}", part.gguf_name),
                hub_name: format!("model.layers.{index}.{}", part.hub_name),
                ..part
            }));
        }
        parts
    }

    /// The name of the norm before a layer's feed-forward network.
    pub fn feed_forward_norm(&self) -> &'static str {
        if self.architecture.is_hybrid() { "post_attention_norm" } else { "ffn_norm" }
    }

    fn norm(&self, gguf_stem: &str, hub_stem: &str, length: usize) -> Part {
        let role = if self.architecture.is_hybrid() { Role::ZeroCenteredNorm } else { Role::Norm };
        weight(gguf_stem, hub_stem, role, &[length])
    }

    fn layer_parts(&self, layer: &LayerSpec) -> Vec<Part> {
        let (width, FeedForward::Dense { width: hidden }) = (self.shape.width, layer.feed_forward);
        let mut parts = vec![self.norm("attn_norm", "input_layernorm", width)];
        parts.extend(match &layer.mixer {
            Mixer::Attention(spec) => self.attention_parts(spec),
            Mixer::DeltaNet(spec) => delta_parts(spec, width),
        });
        parts.extend([
            self.norm(self.feed_forward_norm(), "post_attention_layernorm", width),
            weight("ffn_gate", "mlp.gate_proj", Role::Matrix, &[hidden, width]),
            weight("ffn_up", "mlp.up_proj", Role::Matrix, &[hidden, width]),
            weight("ffn_down", "mlp.down_proj", Role::Matrix, &[width, hidden]),
        ]);
        parts
    }

    fn attention_parts(&self, spec: &AttentionSpec) -> Vec<Part> {
        let (width, [queries, keys, values]) = (self.shape.width, spec.projection_widths());
        let qkv = [
            ("attn_q", "self_attn.q_proj", queries),
            ("attn_k", "self_attn.k_proj", keys),
            ("attn_v", "self_attn.v_proj", values),
        ];
        let mut parts = Vec::from(qkv.map(|(gguf, hub, rows)| weight(gguf, hub, Role::Matrix, &[rows, width])));
        if self.qkv_biases {
            parts.extend(qkv.map(|(gguf, hub, rows)| bias(gguf, hub, rows)));
        }
        if self.architecture.has_head_norms() {
            parts.push(self.norm("attn_q_norm", "self_attn.q_norm", spec.head_width));
            parts.push(self.norm("attn_k_norm", "self_attn.k_norm", spec.head_width));
        }
        parts.push(weight("attn_output", "self_attn.o_proj", Role::Matrix, &[width, spec.query_width()]));
        parts.extend(self.output_bias.then(|| bias("attn_output", "self_attn.o_proj", width)));
        parts
    }
}

fn delta_parts(spec: &DeltaSpec, width: usize) -> Vec<Part> {
    let heads = spec.value_heads;
    vec![
        weight("attn_qkv", "linear_attn.in_proj_qkv", Role::Matrix, &[spec.channels(), width]),
        weight("ssm_alpha", "linear_attn.in_proj_a", Role::Matrix, &[heads, width]),
        weight("ssm_beta", "linear_attn.in_proj_b", Role::Matrix, &[heads, width]),
        weight("attn_gate", "linear_attn.in_proj_z", Role::Matrix, &[spec.value_width(), width]),
        weight("ssm_conv1d", "linear_attn.conv1d", Role::Taps, &[spec.channels(), DeltaSpec::TAPS]),
        part("ssm_dt.bias", "linear_attn.dt_bias", Role::DecayBias, &[heads]),
        part("ssm_a", "linear_attn.A_log", Role::DecayRates, &[heads]),
        // The one norm of a hybrid that is not zero-centered.
        weight("ssm_norm", "linear_attn.norm", Role::Norm, &[spec.head_width]),
        weight("ssm_out", "linear_attn.out_proj", Role::Matrix, &[width, spec.value_width()]),
    ]
}
