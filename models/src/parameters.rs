//! The tensors that a model must have, and how each kind of checkpoint stores them.

use skipfill_backend::{AttentionSpec, DeltaSpec, ExpertSpec, FeedForward, LayerSpec, Mixer, Shape};

use crate::architecture::Config;

/// A tensor that a model must have.
#[derive(Clone)]
pub(crate) struct Parameter {
    /// Also its name inside this crate.
    pub gguf_name: String,
    pub hub_name: String,
    pub role: ParameterRole,
    /// As in a GGUF: the length of a vector, or rows and columns, which for experts follow their number.
    pub dimensions: Vec<usize>,
}

/// What a tensor is for. All but the first three are loaded as f32 vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ParameterRole {
    Matrix,
    /// The same projection of all of a layer's experts.
    Experts,
    /// A matrix that is never quantized, since a small error in its scores changes which experts a token gets.
    Router,
    /// The shared expert's gate, which is a matrix of one row.
    OutputGate,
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

impl Parameter {
    /// As in safetensors, where a convolution has an axis for its one input channel.
    pub fn hub_dimensions(&self) -> Vec<usize> {
        match (self.role, &self.dimensions[..]) {
            (ParameterRole::Taps, &[channels, taps]) => vec![channels, 1, taps],
            _ => self.dimensions.clone(),
        }
    }
}

fn parameter(gguf_name: &str, hub_name: &str, role: ParameterRole, dimensions: &[usize]) -> Parameter {
    Parameter { gguf_name: gguf_name.to_owned(), hub_name: hub_name.to_owned(), role, dimensions: dimensions.to_vec() }
}

/// The parameter whose two names end in `.weight`.
fn weight(gguf_stem: &str, hub_stem: &str, role: ParameterRole, dimensions: &[usize]) -> Parameter {
    parameter(&format!("{gguf_stem}.weight"), &format!("{hub_stem}.weight"), role, dimensions)
}

fn bias(gguf_stem: &str, hub_stem: &str, length: usize) -> Parameter {
    parameter(&format!("{gguf_stem}.bias"), &format!("{hub_stem}.bias"), ParameterRole::Bias, &[length])
}

impl Config {
    pub fn parameters(&self) -> Vec<Parameter> {
        let Shape { width, vocabulary, .. } = self.shape;
        let mut parameters = vec![
            weight("token_embd", "model.embed_tokens", ParameterRole::Matrix, &[vocabulary, width]),
            self.norm("output_norm", "model.norm", width),
        ];
        parameters
            .extend((!self.tied).then(|| weight("output", "lm_head", ParameterRole::Matrix, &[vocabulary, width])));
        for (index, layer) in self.shape.layers.iter().enumerate() {
            parameters.extend(self.layer_parameters(layer).into_iter().map(|parameter| Parameter {
                gguf_name: format!("blk.{index}.{}", parameter.gguf_name),
                hub_name: format!("model.layers.{index}.{}", parameter.hub_name),
                ..parameter
            }));
        }
        parameters
    }

    /// The name of the norm before a layer's feed-forward network.
    pub fn feed_forward_norm(&self) -> &'static str {
        if self.architecture.is_hybrid() { "post_attention_norm" } else { "ffn_norm" }
    }

    fn norm(&self, gguf_stem: &str, hub_stem: &str, length: usize) -> Parameter {
        let role = if self.architecture.is_hybrid() { ParameterRole::ZeroCenteredNorm } else { ParameterRole::Norm };
        weight(gguf_stem, hub_stem, role, &[length])
    }

    fn layer_parameters(&self, layer: &LayerSpec) -> Vec<Parameter> {
        let width = self.shape.width;
        let mut parameters = vec![self.norm("attn_norm", "input_layernorm", width)];
        parameters.extend(match &layer.mixer {
            Mixer::Attention(spec) => self.attention_parameters(spec),
            Mixer::DeltaNet(spec) => delta_parameters(spec, width),
        });
        parameters.push(self.norm(self.feed_forward_norm(), "post_attention_layernorm", width));
        parameters.extend(match layer.feed_forward {
            FeedForward::Dense { width: hidden } => network_parameters("", "mlp", None, [hidden, width]),
            FeedForward::Experts(spec) => expert_parameters(&spec, width),
        });
        parameters
    }

    fn attention_parameters(&self, spec: &AttentionSpec) -> Vec<Parameter> {
        let (width, [queries, keys, values]) = (self.shape.width, spec.projection_widths());
        let qkv = [
            ("attn_q", "self_attn.q_proj", queries),
            ("attn_k", "self_attn.k_proj", keys),
            ("attn_v", "self_attn.v_proj", values),
        ];
        let mut parameters =
            Vec::from(qkv.map(|(gguf, hub, rows)| weight(gguf, hub, ParameterRole::Matrix, &[rows, width])));
        if self.qkv_biases {
            parameters.extend(qkv.map(|(gguf, hub, rows)| bias(gguf, hub, rows)));
        }
        if self.architecture.has_head_norms() {
            parameters.push(self.norm("attn_q_norm", "self_attn.q_norm", spec.head_width));
            parameters.push(self.norm("attn_k_norm", "self_attn.k_norm", spec.head_width));
        }
        parameters.push(weight("attn_output", "self_attn.o_proj", ParameterRole::Matrix, &[width, spec.query_width()]));
        parameters.extend(self.output_bias.then(|| bias("attn_output", "self_attn.o_proj", width)));
        parameters
    }
}

/// The gate, up and down projections of one network, or of this many `experts`.
fn network_parameters(
    gguf_suffix: &str,
    hub_stem: &str,
    experts: Option<usize>,
    [hidden, width]: [usize; 2],
) -> Vec<Parameter> {
    let role = if experts.is_some() { ParameterRole::Experts } else { ParameterRole::Matrix };
    let projection = |(name, sizes): (&str, [usize; 2])| {
        let dimensions = Vec::from_iter(experts.into_iter().chain(sizes));
        weight(&format!("ffn_{name}{gguf_suffix}"), &format!("{hub_stem}.{name}_proj"), role, &dimensions)
    };
    [("gate", [hidden, width]), ("up", [hidden, width]), ("down", [width, hidden])].map(projection).into()
}

fn expert_parameters(spec: &ExpertSpec, width: usize) -> Vec<Parameter> {
    let mut parameters = vec![weight("ffn_gate_inp", "mlp.gate", ParameterRole::Router, &[spec.count, width])];
    parameters.extend(network_parameters("_exps", "mlp.experts", Some(spec.count), [spec.width, width]));
    if let Some(hidden) = spec.shared_width {
        parameters.extend(network_parameters("_shexp", "mlp.shared_expert", None, [hidden, width]));
        parameters.push(weight("ffn_gate_inp_shexp", "mlp.shared_expert_gate", ParameterRole::OutputGate, &[1, width]));
    }
    parameters
}

fn delta_parameters(spec: &DeltaSpec, width: usize) -> Vec<Parameter> {
    let heads = spec.value_heads;
    vec![
        weight("attn_qkv", "linear_attn.in_proj_qkv", ParameterRole::Matrix, &[spec.channels(), width]),
        weight("ssm_alpha", "linear_attn.in_proj_a", ParameterRole::Matrix, &[heads, width]),
        weight("ssm_beta", "linear_attn.in_proj_b", ParameterRole::Matrix, &[heads, width]),
        weight("attn_gate", "linear_attn.in_proj_z", ParameterRole::Matrix, &[spec.value_width(), width]),
        weight("ssm_conv1d", "linear_attn.conv1d", ParameterRole::Taps, &[spec.channels(), DeltaSpec::TAPS]),
        parameter("ssm_dt.bias", "linear_attn.dt_bias", ParameterRole::DecayBias, &[heads]),
        parameter("ssm_a", "linear_attn.A_log", ParameterRole::DecayRates, &[heads]),
        // The one norm of a hybrid that is not zero-centered.
        weight("ssm_norm", "linear_attn.norm", ParameterRole::Norm, &[spec.head_width]),
        weight("ssm_out", "linear_attn.out_proj", ParameterRole::Matrix, &[width, spec.value_width()]),
    ]
}
