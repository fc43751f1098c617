//! Rope frequencies. They enter the fingerprint, so they must be the same bits on every machine.

use std::f32::consts::TAU;

use serde::Deserialize;
use skipfill_backend::Shape;

/// Radians for each position, for each pair of the `width` channels that are rotated.
pub(super) fn frequencies(base: f32, width: usize) -> Vec<f32> {
    // A wider head is refused by `Shape::check`, and must not be allocated for before that.
    let channels = (0..width.min(Shape::MAX_HEAD_WIDTH)).step_by(2);
    channels.map(|channel| 1.0 / libm::powf(base, channel as f32 / width as f32)).collect()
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
