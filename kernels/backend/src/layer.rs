//! What one decoder layer is made of.

use crate::ExpertSpec;

/// A layer mixes each token with those before it, then passes it through a feed-forward network.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerSpec {
    /// How it looks back.
    pub mixer: Mixer,
    /// What follows that.
    pub feed_forward: FeedForward,
}

/// How a layer looks back at earlier tokens.
#[derive(Clone, Debug, PartialEq)]
pub enum Mixer {
    /// Through their keys and values, which blocks hold.
    Attention(AttentionSpec),
    /// Through a recurrent state, which a state slot holds.
    DeltaNet(DeltaSpec),
}

/// A layer's feed-forward network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedForward {
    /// One SwiGLU network for all tokens.
    Dense {
        /// Values between its two halves.
        width: usize,
    },
    /// A few of many small ones for each token.
    Experts(ExpertSpec),
}

/// Grouped-query attention with rope.
#[derive(Clone, Debug, PartialEq)]
pub struct AttentionSpec {
    /// Query heads.
    pub heads: usize,
    /// Key and value heads, each shared by a group of neighbouring query heads.
    pub kv_heads: usize,
    /// Values in a head.
    pub head_width: usize,
    /// Radians for each position. Entry `i` of `n` rotates channel `i` of a head with channel `i + n`. Channels from
    /// `2 * n` on are not rotated.
    pub rope_frequencies: Vec<f32>,
    /// Multiplies the rotated channels of queries and keys. It is 1, except with YaRN.
    pub rope_scale: f32,
    /// Whether the query projection gives a gate after each head's query, and as wide. The head's output is then
    /// multiplied by the gate's sigmoid.
    pub gated: bool,
}

impl AttentionSpec {
    /// Values in all of a token's queries.
    pub fn query_width(&self) -> usize {
        self.heads * self.head_width
    }

    /// Values in all of a token's keys, or all of its values.
    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_width
    }

    /// Outputs of the projections to queries (with their gates), keys and values.
    pub fn projection_widths(&self) -> [usize; 3] {
        [self.query_width() * (1 + usize::from(self.gated)), self.kv_width(), self.kv_width()]
    }

    /// Query heads for each key and value head.
    pub fn group_size(&self) -> usize {
        self.heads / self.kv_heads
    }

    /// The channels at the start of a head that rope rotates.
    pub fn rope_width(&self) -> usize {
        2 * self.rope_frequencies.len()
    }

    /// Writes the cosines, then the sines, of a position's angles to the [`rope_width`](Self::rope_width) values of
    /// `cos_sin`, each times the rope's scale. The platform's own functions differ between machines, so every backend
    /// takes them from here.
    pub fn rope_cos_sin(&self, position: usize, cos_sin: &mut [f32]) {
        let (cosines, sines) = cos_sin.split_at_mut(self.rope_frequencies.len());
        for ((cosine, sine), frequency) in cosines.iter_mut().zip(sines).zip(&self.rope_frequencies) {
            (*sine, *cosine) = libm::sincosf(position as f32 * frequency);
        }
        cos_sin.iter_mut().for_each(|value| *value *= self.rope_scale);
    }
}

/// Gated DeltaNet (arXiv 2412.06464). Each value head keeps a square matrix `S` that maps keys to values.
///
/// A token's queries, keys and values first pass a causal convolution and SiLU. Queries and keys are scaled to
/// length 1, and queries again by `1 / sqrt(head_width)`. Then, with the token's [`DeltaGates`]:
///
/// ```text
/// S = decay * S
/// S = S + outer(key, strength * (value - key * S))
/// output = query * S
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaSpec {
    /// Query heads, and as many key heads.
    pub key_heads: usize,
    /// Value heads: a multiple of the key heads.
    pub value_heads: usize,
    /// Values in a head of any of the three.
    pub head_width: usize,
    /// Which value heads share a key head.
    pub value_order: HeadOrder,
}

/// The order of value heads. Backends take either, since a quantized matrix's columns cannot be moved without loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadOrder {
    /// Their key heads are 0, 0, 1, 1, as in safetensors.
    Grouped,
    /// Their key heads are 0, 1, 0, 1, as in GGUF.
    Tiled,
}

impl DeltaSpec {
    /// The convolution reads this many tokens: the current one, and a window of those before it.
    pub const TAPS: usize = 4;
    /// Added to the sum of squares when a query or key is scaled to length 1.
    pub const LENGTH_EPSILON: f32 = 1e-6;

    /// Values in all of a token's queries, or all of its keys.
    pub fn key_width(&self) -> usize {
        self.key_heads * self.head_width
    }

    /// Values in all of a token's values.
    pub fn value_width(&self) -> usize {
        self.value_heads * self.head_width
    }

    /// The convolution's channels: all queries, all keys, then all values.
    pub fn channels(&self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// The query and key head that a value head goes with.
    pub fn key_head(&self, value_head: usize) -> usize {
        match self.value_order {
            HeadOrder::Grouped => value_head / (self.value_heads / self.key_heads),
            HeadOrder::Tiled => value_head % self.key_heads,
        }
    }

    /// Values in the convolution's window.
    pub fn window_values(&self) -> usize {
        (Self::TAPS - 1) * self.channels()
    }

    /// Values in one layer's state: the window, and each value head's matrix.
    pub fn state_values(&self) -> usize {
        self.window_values() + self.value_width() * self.head_width
    }
}

/// How one token changes one value head's state. Both gates are from 0 to 1, or NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeltaGates {
    /// The share of the state that is kept.
    pub decay: f32,
    /// How far the state moves toward the token's value.
    pub strength: f32,
}

impl DeltaGates {
    /// `exp(rate * softplus(alpha))` and `sigmoid(beta)`, where `alpha` has its bias and `rate` is not positive.
    pub fn new(rate: f32, alpha: f32, beta: f32) -> Self {
        // Both functions would turn an infinity into a value that looks valid.
        if !(rate + alpha + beta).is_finite() {
            return Self { decay: f32::NAN, strength: f32::NAN };
        }
        let softplus = if alpha > 20.0 { alpha } else { libm::log1pf(libm::expf(alpha)) };
        // Below this a state is as good as forgotten, and products with it would be slow subnormal numbers.
        let log_decay = (rate * softplus).max(-50.0);
        Self { decay: libm::expf(log_decay), strength: 1.0 / (1.0 + libm::expf(-beta)) }
    }
}
