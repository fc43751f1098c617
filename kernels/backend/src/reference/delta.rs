//! Gated DeltaNet, one token at a time.

use super::math::{dot, silu};
use crate::{DeltaGates, DeltaSpec};

/// What the recurrence of one layer needs of a token.
#[derive(Clone)]
pub struct DeltaInput {
    /// Before the convolution, for the window.
    projected: Vec<f32>,
    /// After it.
    qkv: Vec<f32>,
    gates: Vec<DeltaGates>,
}

impl DeltaInput {
    /// `state` is the layer's, before the token.
    pub fn new(spec: &DeltaSpec, state: &[f32], projected: Vec<f32>, taps: &[f32], gates: Vec<DeltaGates>) -> Self {
        let seen = [&state[..spec.window_values()], &projected].concat();
        let convolve = |channel| (channel..seen.len()).step_by(spec.channels()).map(|at| seen[at] * taps[at]).sum();
        let mut qkv: Vec<f32> = (0..spec.channels()).map(convolve).map(silu).collect();
        for head in qkv[..2 * spec.key_width()].chunks_mut(spec.head_width) {
            let length = (dot(head, head) + DeltaSpec::LENGTH_EPSILON).sqrt();
            head.iter_mut().for_each(|value| *value /= length);
        }
        Self { projected, qkv, gates }
    }

    /// Adds the token to a layer's `state`: the window, then for each head and value channel, a value for each key
    /// channel. Returns the output of all heads.
    pub fn advance(&self, spec: &DeltaSpec, state: &mut [f32]) -> Vec<f32> {
        let (width, mut output) = (spec.head_width, Vec::new());
        let (window, matrices) = state.split_at_mut(spec.window_values());
        window.rotate_left(spec.channels());
        window[spec.window_values() - spec.channels()..].copy_from_slice(&self.projected);
        for (channel, column) in matrices.chunks_mut(width).enumerate() {
            let (head, value) = (channel / width, self.qkv[2 * spec.key_width() + channel]);
            let [query, key] = [0, spec.key_width()].map(|start| &self.qkv[start + spec.key_head(head) * width..]);
            column.iter_mut().for_each(|stored| *stored *= self.gates[head].decay);
            let change = self.gates[head].strength * (value - dot(column, key));
            column.iter_mut().zip(key).for_each(|(stored, key)| *stored += key * change);
            output.push(dot(column, query) / (width as f32).sqrt());
        }
        output
    }
}
