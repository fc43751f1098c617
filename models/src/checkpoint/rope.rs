//! Rope frequencies. They enter the fingerprint, so they must be the same bits on every machine.

use std::{f32::consts::TAU, f64};

use serde::Deserialize;
use skipfill_backend::Shape;

/// A model's rope, and the most tokens that it was made for.
pub(super) struct Rope {
    /// Radians for each position, for each pair of the channels that are rotated.
    pub frequencies: Vec<f32>,
    pub scale: f32,
    pub context_length: usize,
}

impl Rope {
    /// Rotates `width` channels.
    pub fn plain(base: f32, width: usize, context_length: usize) -> Self {
        // A wider head is refused by `Shape::check`, and must not be allocated for before that.
        let channels = (0..width.min(Shape::MAX_HEAD_WIDTH)).step_by(2);
        let frequencies = channels.map(|channel| 1.0 / libm::powf(base, channel as f32 / width as f32)).collect();
        Self { frequencies, scale: 1.0, context_length }
    }
}

/// Llama 3's longer context: slow channels are slowed by `factor`, fast ones kept, and those between blended.
#[derive(Deserialize)]
pub(super) struct Llama3Scaling {
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Llama3Scaling {
    pub fn scale(&self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings / (TAU / frequency);
        let kept = ((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)).clamp(0.0, 1.0);
        (1.0 - kept) * frequency / self.factor + kept * frequency
    }
}

/// YaRN (arXiv 2309.00071) with a factor that does not depend on the text's length. The names are `config.json`'s.
#[derive(Default, Deserialize)]
pub(super) struct Yarn {
    pub factor: f32,
    pub original_max_position_embeddings: Option<u32>,
    /// Channels that turn more often than this within the original context keep their frequency.
    pub beta_fast: Option<f32>,
    /// Channels that turn less often than this are slowed by the whole factor.
    pub beta_slow: Option<f32>,
    pub attention_factor: Option<f32>,
    pub mscale: Option<f32>,
    pub mscale_all_dim: Option<f32>,
    /// Whether the range of blended channels is rounded outward, as it is by default.
    pub truncate: Option<bool>,
}

impl Yarn {
    /// Stretches a plain rope, and the context with it, as transformers does.
    pub fn apply(&self, base: f32, rope: &mut Rope) -> Result<(), String> {
        let original = self.original_max_position_embeddings.map_or(rope.context_length as f64, f64::from);
        let given = |value: Option<f32>| value.filter(|&value| value != 0.0).map(f64::from);
        let (factor, width) = (f64::from(self.factor), 2.0 * rope.frequencies.len() as f64);
        let pair_that_turns =
            |turns: f64| width * libm::log(original / (turns * f64::consts::TAU)) / (2.0 * libm::log(base.into()));
        let mut low = pair_that_turns(given(self.beta_fast).unwrap_or(32.0));
        let mut high = pair_that_turns(given(self.beta_slow).unwrap_or(1.0));
        if !(factor >= 1.0 && low.is_finite() && high.is_finite() && low <= high) {
            return Err(
                "yarn rope: its factor is under 1, or its original context or a beta is out of range".to_owned()
            );
        }
        if self.truncate != Some(false) {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(width - 1.0));
        let blended_pairs = if low == high { 0.001 } else { high - low };
        for (pair, frequency) in rope.frequencies.iter_mut().enumerate() {
            let slowed = ((pair as f64 - low) / blended_pairs).clamp(0.0, 1.0);
            *frequency = (f64::from(*frequency) * (slowed / factor + 1.0 - slowed)) as f32;
        }
        let magnitude = |weight: f64| 0.1 * weight * libm::log(factor) + 1.0;
        rope.scale = match (self.attention_factor, given(self.mscale).zip(given(self.mscale_all_dim))) {
            (Some(scale), _) => scale,
            (None, Some((rotated, all))) => (magnitude(rotated) / magnitude(all)) as f32,
            (None, None) => magnitude(1.0) as f32,
        };
        // Qwen's model cards add YaRN to a `config.json` and leave its `max_position_embeddings` as it was.
        rope.context_length = rope.context_length.max((original * factor) as u32 as usize);
        Ok(())
    }
}
