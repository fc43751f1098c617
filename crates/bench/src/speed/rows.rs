//! What is timed, and the least time that a machine could take for it.

use serde::Serialize;
use skipfill_backend::{FeedForward, LayerSpec, Mixer, Shape};
use skipfill_cpu::Limits;

use super::Settings;

/// Requests that are sent together and timed together.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Row {
    pub name: String,
    pub unit: Unit,
    pub streams: usize,
    /// Each request's prompt is `cached` tokens that the server has seen, then `new` ones.
    pub cached: usize,
    pub new: usize,
    pub generated: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum Unit {
    #[serde(rename = "tokens/s")]
    TokensPerSecond,
    #[serde(rename = "ms")]
    Milliseconds,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::TokensPerSecond => "tokens/s",
            Self::Milliseconds => "ms",
        }
    }
}

impl Row {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let &Settings { depth, extension, decode, streams, .. } = settings;
        let row = |name, cached, new, generated| Self {
            name,
            unit: Unit::TokensPerSecond,
            streams: 1,
            cached,
            new,
            generated,
        };
        let prefill = settings.prefill.iter().map(|&tokens| row(format!("prefill {tokens}"), 0, tokens, 1));
        let others = [
            Self { unit: Unit::Milliseconds, ..row(format!("{extension} new on {depth} cached"), depth, extension, 1) },
            row("decode".to_owned(), 0, 1, decode),
            row(format!("decode at {depth}"), depth, 1, decode),
            Self { streams, ..row(format!("decode, {streams} streams"), 0, 1, decode) },
        ];
        prefill.chain(others).collect()
    }

    /// The row's figure, in its unit, if it takes this long.
    pub fn figure(&self, seconds: f64) -> f64 {
        match self.unit {
            // One of the two is a single token, which shares a step with the other.
            Unit::TokensPerSecond => (self.streams * self.new.max(self.generated)) as f64 / seconds,
            Unit::Milliseconds => 1000.0 * seconds,
        }
    }

    /// One step computes all new tokens, and one more each further token of the replies.
    pub fn least_seconds(&self, model: &Model, limits: Limits) -> f64 {
        let step = |position, tokens| {
            let reading = model.bytes(self.streams, position + tokens) / limits.bytes_per_second;
            reading.max(self.streams as f64 * model.operations(position, tokens) / limits.operations_per_second)
        };
        let prompt = self.cached + self.new;
        step(self.cached, self.new) + (prompt..prompt + self.generated - 1).map(|at| step(at, 1)).sum::<f64>()
    }
}

/// What the limit needs to know of a model.
pub(super) struct Model {
    pub shape: Shape,
    /// The weights that each step reads.
    pub step_bytes: u64,
}

impl Model {
    /// What a step moves: the weights once, each stream's KV cache once, and its recurrent state in and out.
    fn bytes(&self, streams: usize, length: usize) -> f64 {
        let stream = length * self.shape.kv_bytes_per_token() + 2 * self.shape.state_bytes();
        self.step_bytes as f64 + (streams * stream) as f64
    }

    /// The 8-bit operations for `tokens` from `position` on, and for logits after the last.
    fn operations(&self, position: usize, tokens: usize) -> f64 {
        let Shape { width, vocabulary, .. } = self.shape;
        let attended = tokens * position + tokens * (tokens + 1) / 2;
        let products = |layer: &LayerSpec| {
            let networks = match layer.feed_forward {
                FeedForward::Dense { width: hidden } => 3 * hidden,
                // The router's products are counted four times for being 32-bit.
                FeedForward::Experts(spec) => 3 * spec.active_width() + 4 * spec.count,
            };
            let (projected, mixing) = match &layer.mixer {
                // Scores and sums, each counted twice for being 16-bit.
                Mixer::Attention(spec) => {
                    let projected = spec.projection_widths().iter().sum::<usize>() + spec.query_width();
                    (projected, attended * spec.query_width() * 2 * 2)
                }
                // Three products with each value of the state, each counted four times for being 32-bit.
                Mixer::DeltaNet(spec) => {
                    let projected = spec.channels() + 2 * (spec.value_heads + spec.value_width());
                    (projected, tokens * spec.value_width() * spec.head_width * 3 * 4)
                }
            };
            tokens * width * (projected + networks) + mixing
        };
        2.0 * (self.shape.layers.iter().map(products).sum::<usize>() + vocabulary * width) as f64
    }
}

#[cfg(test)]
mod tests {
    use skipfill_models::Checkpoint;

    use super::*;

    fn model(name: &str) -> Model {
        let checkpoint = Checkpoint::open(name.as_ref(), None).unwrap();
        Model { shape: checkpoint.shape().clone(), step_bytes: checkpoint.step_bytes() }
    }

    /// Worked out by hand: 358 million weights in the layers, 136 million in the head, 12,288 bytes of KV cache and
    /// 172,032 operations for each token attended to.
    #[test]
    fn the_limits_of_the_half_billion_shape() {
        let limits = Limits { operations_per_second: 1e12, bytes_per_second: 5e10 };
        let (model, rows) = (model("synthetic:0.5b"), Row::all(&Settings::default()));
        let figures: Vec<_> = rows.iter().map(|row| row.figure(row.least_seconds(&model, limits))).collect();
        assert_eq!(figures.len(), 6);
        for (figure, expected) in figures.into_iter().zip([1315.2, 936.2, 23.02, 95.14, 86.83, 757.1]) {
            assert!((figure / expected - 1.0).abs() < 0.001, "{figure} is not {expected}");
        }
    }

    #[test]
    fn an_embedding_that_is_not_the_head_is_not_read() {
        // 7.62 billion weights, of which the embedding has 0.545, at 8.5 bits.
        assert_eq!(model("synthetic:7b").step_bytes / 10_000_000, 751);
    }
}
