//! A GGUF's settings, as llama.cpp's converter and Ollama's write them.

use skipfill_backend::{AttentionSpec, DeltaSpec, ExpertSpec, FeedForward, HeadOrder, Mixer, Shape};

use super::{
    Tensors,
    gguf_metadata::{FromValue, Metadata, OneOrMany},
    rope::{Rope, Yarn},
    tensor::Tensor,
};
use crate::architecture::{Architecture, Config, DeltaPlan, LayerPlan};

/// Also leaves in `tensors` only the decoder's, under llama.cpp's names.
pub(super) fn read(
    architecture: Architecture,
    metadata: &mut Metadata,
    tensors: &mut Tensors,
    rope_divisors: Option<Tensor>,
) -> Result<Config, String> {
    let mut keys = ArchitectureKeys { architecture, metadata };
    let (context_length, width) = (keys.required("context_length")?, keys.required("embedding_length")?);
    // Ollama gives a number for each layer, which is zero for a delta layer.
    let kv_heads = keys.optional::<OneOrMany<usize>>("attention.head_count_kv")?.map(|counts| counts.0);
    let kv_heads = kv_heads.unwrap_or_default();
    // The last blocks draft tokens (multi-token prediction), and are no part of the decoder.
    let blocks: usize = keys.required("block_count")?;
    let (attention, context_length) = keys.attention(width, &kv_heads, context_length, rope_divisors)?;
    if let Some(feature) = keys.unsupported_feature(context_length)? {
        return Err(format!("{feature} is not supported"));
    }
    let layers = LayerPlan {
        count: blocks.saturating_sub(keys.optional("nextn_predict_layers")?.unwrap_or(0)),
        attention,
        feed_forward: keys.feed_forward()?,
        delta: architecture.is_hybrid().then(|| keys.delta(&kv_heads)).transpose()?,
    };
    let embedding = tensors.get("token_embd.weight").ok_or("the tensor token_embd.weight is missing")?;
    let shape = Shape {
        layers: layers.layers()?,
        width,
        vocabulary: embedding.dimensions.first().copied().unwrap_or(0),
        norm_epsilon: keys.required("attention.layer_norm_rms_epsilon")?,
    };
    if architecture.is_hybrid() {
        let rename = |(name, tensor)| Some((decoder_name(name, layers.count..blocks)?, tensor));
        *tensors = std::mem::take(tensors).into_iter().filter_map(rename).collect();
    }
    let first_attention = shape.layers.iter().position(|layer| matches!(layer.mixer, Mixer::Attention(_)));
    let has_bias = |name| tensors.contains_key(&format!("blk.{}.{name}.bias", first_attention.unwrap_or(0)));
    Ok(Config {
        architecture,
        shape,
        context_length,
        qkv_biases: architecture == Architecture::Qwen2 || has_bias("attn_q"),
        output_bias: has_bias("attn_output"),
        tied: !tensors.contains_key("output.weight"),
    })
}

/// llama.cpp's name for a hybrid's tensor, or `None` if the decoder has no use for it.
fn decoder_name(name: String, draft_blocks: std::ops::Range<usize>) -> Option<String> {
    let block = name.strip_prefix("blk.").and_then(|rest| rest.split('.').next()?.parse().ok());
    // Ollama keeps the vision encoder and the drafting layer in the same file, under these names.
    let is_extra = ["v.", "mm.", "mtp."].iter().any(|start| name.starts_with(start));
    match name {
        _ if is_extra || block.is_some_and(|block| draft_blocks.contains(&block)) => None,
        name if name.ends_with(".ssm_dt") => Some(name + ".bias"),
        name => Some(name),
    }
}

/// The keys that start with the architecture's name.
struct ArchitectureKeys<'a> {
    architecture: Architecture,
    metadata: &'a mut Metadata,
}

impl ArchitectureKeys<'_> {
    fn optional<T: FromValue>(&mut self, key: &str) -> Result<Option<T>, String> {
        self.metadata.optional(&format!("{}.{key}", self.architecture.name()))
    }

    fn required<T: FromValue>(&mut self, key: &str) -> Result<T, String> {
        self.metadata.required(&format!("{}.{key}", self.architecture.name()))
    }

    /// Also returns the context length, which the rope may stretch.
    fn attention(
        &mut self,
        width: usize,
        kv_heads: &[usize],
        context_length: usize,
        rope_divisors: Option<Tensor>,
    ) -> Result<(AttentionSpec, usize), String> {
        let (heads, gated) = (self.required("attention.head_count")?, self.architecture.is_hybrid());
        let head_width = self.optional("attention.key_length")?.or(width.checked_div(heads)).unwrap_or(0);
        let rope_width = self.optional("rope.dimension_count")?.unwrap_or(head_width);
        if rope_width != head_width && !self.architecture.is_hybrid() {
            return Err("a rope over part of each head (rope.dimension_count) is not supported".to_owned());
        }
        let Rope { frequencies: mut rope_frequencies, scale: rope_scale, context_length } =
            self.rope(rope_width, context_length)?;
        if let Some(divisors) = rope_divisors {
            if divisors.dimensions != [rope_frequencies.len()] {
                return Err("the tensor rope_freqs.weight is not half a head long".to_owned());
            }
            let divisors = divisors.read_vector().map_err(|error| error.to_string())?;
            rope_frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
        }
        // A layer with another count is refused for the size of its tensors.
        let kv_heads = kv_heads.iter().copied().max().unwrap_or(heads);
        Ok((AttentionSpec { heads, kv_heads, head_width, rope_frequencies, rope_scale, gated }, context_length))
    }

    /// A hybrid's `rope.dimension_sections` are left out: they tell the axes of an image apart, and for text change
    /// nothing.
    fn rope(&mut self, width: usize, context_length: usize) -> Result<Rope, String> {
        let base = self.optional("rope.freq_base")?.unwrap_or(10_000.0);
        let mut rope = Rope::plain(base, width, context_length);
        // A factor with no type means linear scaling, and a factor of 0 means none.
        let factor = self.optional("rope.scaling.factor")?.or(self.optional("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        match self.optional::<String>("rope.scaling.type")?.as_deref().unwrap_or("linear") {
            "none" => {}
            "linear" if factor == 1.0 => {}
            "yarn" => {
                let yarn = Yarn {
                    factor,
                    original_max_position_embeddings: self.optional("rope.scaling.original_context_length")?,
                    beta_fast: self.optional("rope.scaling.yarn_beta_fast")?,
                    beta_slow: self.optional("rope.scaling.yarn_beta_slow")?,
                    attention_factor: self.optional("rope.scaling.yarn_attn_factor")?,
                    ..Yarn::default()
                };
                yarn.apply(base, &mut rope)?;
            }
            other => return Err(format!("the rope type {other} is not supported")),
        }
        rope.scale *= self.optional("rope.scaling.attn_factor")?.unwrap_or(1.0);
        Ok(rope)
    }

    fn feed_forward(&mut self) -> Result<FeedForward, String> {
        if !self.architecture.has_experts() {
            return Ok(FeedForward::Dense { width: self.required("feed_forward_length")? });
        }
        let has_shared = self.architecture.has_shared_expert();
        Ok(FeedForward::Experts(ExpertSpec {
            count: self.required("expert_count")?,
            used: self.required("expert_used_count")?,
            width: self.required("expert_feed_forward_length")?,
            shared_width: has_shared.then(|| self.required("expert_shared_feed_forward_length")).transpose()?,
        }))
    }

    /// The keys have Mamba's names, and other meanings.
    fn delta(&mut self, kv_heads: &[usize]) -> Result<DeltaPlan, String> {
        let is_tiled = self.optional("ssm.v_head_reordered")?.unwrap_or(true);
        let spec = DeltaSpec {
            key_heads: self.required("ssm.group_count")?,
            value_heads: self.required("ssm.time_step_rank")?,
            head_width: self.required("ssm.state_size")?,
            value_order: if is_tiled { HeadOrder::Tiled } else { HeadOrder::Grouped },
        };
        let without_heads = kv_heads.contains(&0).then(|| kv_heads.iter().map(|&heads| heads == 0).collect());
        Ok(DeltaPlan {
            spec,
            taps: self.required("ssm.conv_kernel")?,
            listed: self.optional("attention.recurrent_layers")?.or(without_heads),
            attention_interval: self.optional("full_attention_interval")?,
        })
    }

    fn unsupported_feature(&mut self, context_length: usize) -> Result<Option<String>, String> {
        let window = self.optional("attention.sliding_window")?.unwrap_or(0);
        Ok(Some(if !self.architecture.has_experts() && self.optional("expert_count")?.unwrap_or(0) > 0 {
            format!("a {} with a mixture of experts", self.architecture.name())
        } else if (1..context_length).contains(&window) {
            "a sliding window".to_owned()
        } else if self.optional("attention.causal")? == Some(false) {
            "attention that is not causal".to_owned()
        } else {
            return Ok(None);
        }))
    }
}
