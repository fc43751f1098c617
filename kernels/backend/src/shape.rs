//! The sizes that a backend is built for.

use crate::{AttentionSpec, DeltaSpec, Error, ExpertSpec, FeedForward, LayerSpec, Mixer, Result};

/// Block sizes are multiples of this, so that a vector of tokens never straddles two blocks.
pub const BLOCK_SIZE_MULTIPLE: usize = 16;

/// A model's sizes and the constants of its arithmetic.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// The decoder's layers. The last is attention, and all layers of one kind have the same sizes.
    pub layers: Vec<LayerSpec>,
    /// Values in a token's residual.
    pub width: usize,
    /// Rows of the embedding, and logits for each token.
    pub vocabulary: usize,
    /// Added to the mean square in every RMS norm.
    pub norm_epsilon: f32,
}

impl Shape {
    /// The widest attention head that backends handle.
    pub const MAX_HEAD_WIDTH: usize = 256;
    /// The widest head of a delta layer that backends handle.
    pub const MAX_DELTA_HEAD_WIDTH: usize = 128;

    /// The sizes of the attention layers. It panics on a shape that [`check`](Self::check) refuses.
    pub fn attention(&self) -> &AttentionSpec {
        match self.layers.last().map(|layer| &layer.mixer) {
            Some(Mixer::Attention(attention)) => attention,
            _ => panic!("the last layer is attention"),
        }
    }

    /// The sizes of the delta layers, if the model is a hybrid.
    pub fn delta(&self) -> Option<&DeltaSpec> {
        self.layers.iter().find_map(|layer| match &layer.mixer {
            Mixer::DeltaNet(delta) => Some(delta),
            Mixer::Attention(_) => None,
        })
    }

    /// The layers that a block holds.
    pub fn attention_layers(&self) -> usize {
        self.layers.iter().filter(|layer| matches!(layer.mixer, Mixer::Attention(_))).count()
    }

    /// The layers that a state slot holds.
    pub fn delta_layers(&self) -> usize {
        self.layers.len() - self.attention_layers()
    }

    /// A layer's number among those with the same kind of mixer, which is its part of a block or of a state slot.
    pub fn cache_layer(&self, index: usize) -> usize {
        self.layers[..index].iter().filter(|earlier| earlier.mixer == self.layers[index].mixer).count()
    }

    /// The bytes in a state slot, which holds f32 values. A dense model has none.
    pub fn state_bytes(&self) -> usize {
        self.delta().map_or(0, |delta| self.delta_layers() * delta.state_values() * size_of::<f32>())
    }

    /// The bytes of one token in the KV cache, at 16 bits a value. A backend's scales may add a little: its
    /// [`block_bytes`](crate::Device::block_bytes) is exact, and needs no weights either.
    pub fn kv_bytes_per_token(&self) -> usize {
        self.attention_layers() * 2 * self.attention().kv_width() * size_of::<u16>()
    }

    /// The sizes of the experts, if the model is a mixture of them.
    pub fn experts(&self) -> Option<&ExpertSpec> {
        match &self.layers.first()?.feed_forward {
            FeedForward::Experts(experts) => Some(experts),
            FeedForward::Dense { .. } => None,
        }
    }

    /// Values between the two halves of a dense feed-forward network, or of one routed expert.
    pub fn feed_forward_width(&self) -> usize {
        let (FeedForward::Dense { width } | FeedForward::Experts(ExpertSpec { width, .. })) =
            self.layers[0].feed_forward;
        width
    }

    /// Refuses sizes that no backend handles.
    pub fn check(&self) -> Result<()> {
        self.find_problem().map_err(|problem| Error::Unsupported(format!("the model is not supported: {problem}")))
    }

    fn find_problem(&self) -> std::result::Result<(), String> {
        let Some(last) = self.layers.last().filter(|_| self.vocabulary > 0) else {
            return Err("it has no layers or no vocabulary".to_owned());
        };
        let Mixer::Attention(attention) = &last.mixer else { return Err("its last layer is not attention".to_owned()) };
        check_width("hidden", self.width, usize::MAX)?;
        check_width("feed-forward", self.feed_forward_width(), usize::MAX)?;
        check_width("head", attention.head_width, Self::MAX_HEAD_WIDTH)?;
        check_width("rope", attention.rope_width(), attention.head_width)?;
        check_heads(attention.heads, "query", attention.kv_heads, "key and value")?;
        if let Some(delta) = self.delta() {
            check_width("linear attention head", delta.head_width, Self::MAX_DELTA_HEAD_WIDTH)?;
            check_heads(delta.value_heads, "linear attention value", delta.key_heads, "key")?;
        }
        self.experts().map_or(Ok(()), check_experts)?;
        if !attention.rope_frequencies.iter().all(|frequency| frequency.is_finite()) {
            return Err("its rope settings are not all positive".to_owned());
        }
        let is_alike = |layer: &LayerSpec| match &layer.mixer {
            _ if layer.feed_forward != last.feed_forward => false,
            Mixer::Attention(other) => other == attention,
            Mixer::DeltaNet(other) => Some(other) == self.delta(),
        };
        if self.layers.iter().all(is_alike) { Ok(()) } else { Err("its layers differ in size".to_owned()) }
    }
}

fn check_width(name: &str, width: usize, most: usize) -> std::result::Result<(), String> {
    match width {
        _ if width == 0 || !width.is_multiple_of(32) => {
            Err(format!("its {name} size, {width}, is not a positive multiple of 32"))
        }
        _ if width > most => Err(format!("its {name} size, {width}, is over {most}")),
        _ => Ok(()),
    }
}

fn check_experts(&ExpertSpec { count, used, shared_width, .. }: &ExpertSpec) -> std::result::Result<(), String> {
    let most_used = count.min(ExpertSpec::MAX_USED);
    if !(1..=ExpertSpec::MAX_COUNT).contains(&count) {
        Err(format!("its number of experts, {count}, is not from 1 to {}", ExpertSpec::MAX_COUNT))
    } else if !(1..=most_used).contains(&used) {
        Err(format!("its number of experts for each token, {used}, is not from 1 to {most_used}"))
    } else {
        shared_width.map_or(Ok(()), |width| check_width("shared expert", width, usize::MAX))
    }
}

fn check_heads(many: usize, name: &str, few: usize, shared: &str) -> std::result::Result<(), String> {
    if many > 0 && many.is_multiple_of(few) {
        return Ok(());
    }
    Err(format!("its {many} {name} heads do not divide among {few} {shared} heads"))
}

/// How much a backend holds at once. Memory is committed as it is used, where the device allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Blocks, numbered from 0.
    pub blocks: usize,
    /// Tokens in a block: a multiple of [`BLOCK_SIZE_MULTIPLE`].
    pub block_size: usize,
    /// State slots, numbered from 0. Each holds the recurrent state of all delta layers after some token.
    pub states: usize,
    /// The most rows in a step.
    pub rows: usize,
    /// The most rows in a step that want logits.
    pub wanted_rows: usize,
}

impl Capacity {
    /// Refuses a block size that no backend handles.
    pub fn check(&self) -> Result<()> {
        if self.block_size > 0 && self.block_size.is_multiple_of(BLOCK_SIZE_MULTIPLE) {
            return Ok(());
        }
        let size = self.block_size;
        Err(Error::Unsupported(format!("the block size, {size}, must be a positive multiple of {BLOCK_SIZE_MULTIPLE}")))
    }
}
