//! One value head of one run, from its projections to its gated output.

use std::ops::Range;

use skipfill_backend::{DeltaGates, DeltaSpec, StateWrite};

use super::{
    Constants, Rows, States,
    recurrence::{self, HeadToken, StripPath, StripRow},
};
use crate::{
    rowwise::{self, Lanes},
    simd::{LANES, Simd, prefetch},
};

/// Tokens that go through one strip before the next strip is loaded. Their [`HeadToken`]s fit the L2 cache.
pub const CHUNK: usize = 64;

/// Rows of projections lie too far apart for the processor to prefetch, so they are asked for this many ahead.
const ROWS_AHEAD: usize = 4;

const WINDOW: usize = DeltaSpec::TAPS - 1;

pub struct HeadTask<'a> {
    pub spec: &'a DeltaSpec,
    pub constants: &'a Constants,
    pub states: &'a States,
    pub layer: usize,
    pub head: usize,
    /// The run's projections.
    pub rows: Rows<'a>,
    pub tokens: usize,
    pub read: Option<u32>,
    pub writes: &'a [StateWrite],
    /// The norm's weights and epsilon. A replay has none, and gives no output.
    pub output_norm: Option<(&'a [Lanes], f32)>,
}

impl HeadTask<'_> {
    /// Writes the head's part of the wanted states, and replaces its gates in the rows with its outputs.
    /// `chunk` and `matrix` are scratch.
    ///
    /// # Safety
    /// No other task may have this head of this run, or write the same slots for another run.
    pub unsafe fn run<S: Simd>(&self, chunk: &mut [HeadToken], matrix: &mut [Lanes]) {
        let width = self.spec.head_width;
        let (offset, len) = (self.spec.window_values() / LANES + self.head * matrix.len(), matrix.len());
        let scratch = matrix.as_mut_ptr();
        let mut current = self.states.read(self.read, self.layer)[offset..][..len].as_ptr();
        // SAFETY: the caller's promise.
        let slot_part = |write: &StateWrite| unsafe { self.states.share(write.slot, self.layer, offset, len) };
        let (mut done, mut writes) = (0, self.writes);
        while done < self.tokens {
            let end = writes.first().map_or(self.tokens, |write| write.tokens).min(done + CHUNK);
            let due = writes.split_off(..writes.partition_point(|write| write.tokens == end)).expect("it is a prefix");
            let (chunk, after) =
                (&mut chunk[..end - done], due.first().map_or(scratch, |to| slot_part(to).as_mut_ptr()));
            self.prepare::<S>(done, chunk);
            for strip in 0..width / (2 * LANES) {
                let at = |matrix: *mut Lanes| matrix.cast::<StripRow>().wrapping_add(strip * width);
                let path = StripPath { before: at(current.cast_mut()), between: at(scratch), after: at(after) };
                // SAFETY: each is a strip of a whole matrix, and those that are written are this task's.
                unsafe { recurrence::advance::<S>(chunk, width, strip, path) };
            }
            for (index, write) in due.iter().enumerate() {
                // SAFETY: the caller's promise, and two writes never have the same slot.
                unsafe {
                    if index > 0 {
                        slot_part(write).as_mut_ptr().copy_from_nonoverlapping(after, len);
                    }
                    self.write_window(write);
                }
            }
            // SAFETY: the caller's promise.
            unsafe { self.write_outputs::<S>(done, chunk) };
            (current, done) = (after, end);
        }
    }

    /// The head's query, key and value among the convolution's channels, in vectors.
    #[inline(always)]
    fn parts(&self) -> [Range<usize>; 3] {
        let (key_head, key_heads, vectors) =
            (self.spec.key_head(self.head), self.spec.key_heads, self.spec.head_width / LANES);
        let part = |head: usize| head * vectors..(head + 1) * vectors;
        [part(key_head), part(key_heads + key_head), part(2 * key_heads + self.head)]
    }

    /// A part of what the convolution sees of a token. The window's tokens come first, then the run's.
    #[inline(always)]
    fn projected(&self, index: usize, part: &Range<usize>) -> &[Lanes] {
        match index.checked_sub(WINDOW) {
            Some(row) => self.rows.get(row, part.start, part.len()),
            None => &self.states.read(self.read, self.layer)[index * self.spec.channels() / LANES..][part.clone()],
        }
    }

    /// Fills `chunk` for the tokens from `first` on: the convolution, the lengths of queries and keys, and the gates.
    fn prepare<S: Simd>(&self, first: usize, chunk: &mut [HeadToken]) {
        S::compile(
            #[inline(always)]
            move || {
                let (parts, vectors) = (self.parts(), self.spec.head_width / LANES);
                let query_length = 1.0 / (self.spec.head_width as f32).sqrt();
                let [alphas, betas] = super::gate_starts(self.spec);
                let (vector, lane) = (self.head / LANES, self.head % LANES);
                let Constants { alpha_biases, decay_rates, .. } = self.constants;
                for (row, token) in (first..).zip(chunk) {
                    let ahead = self.rows.address(row + ROWS_AHEAD);
                    for at in parts.iter().cloned().flatten().chain([alphas + vector, betas + vector]) {
                        prefetch(ahead.wrapping_add(at).cast());
                    }
                    self.convolve::<S>(row, &parts[0], &mut token.query[..vectors]);
                    self.convolve::<S>(row, &parts[1], &mut token.key[..vectors]);
                    self.convolve::<S>(row, &parts[2], &mut token.value[..vectors]);
                    set_length::<S>(&mut token.query[..vectors], query_length);
                    set_length::<S>(&mut token.key[..vectors], 1.0);
                    let alpha = self.rows.get(row, alphas + vector, 1)[0][lane] + alpha_biases.0[vector][lane];
                    let beta = self.rows.get(row, betas + vector, 1)[0][lane];
                    let gates = DeltaGates::new(decay_rates.0[vector][lane], alpha, beta);
                    (token.decay, token.strength) = (gates.decay, gates.strength);
                }
            },
        );
    }

    /// The causal convolution and its SiLU, for one part of one row.
    #[inline(always)]
    fn convolve<S: Simd>(&self, row: usize, part: &Range<usize>, output: &mut [Lanes]) {
        let (mut inputs, mut taps) = ([&[][..]; DeltaSpec::TAPS], [&[][..]; DeltaSpec::TAPS]);
        for tap in 0..DeltaSpec::TAPS {
            inputs[tap] = &self.projected(row + tap, part)[..output.len()];
            taps[tap] = &self.constants.taps.0[tap * self.spec.channels() / LANES + part.start..][..output.len()];
        }
        for (at, output) in output.iter_mut().enumerate() {
            let mut sum = S::splat(0.0);
            for (inputs, taps) in inputs.iter().zip(&taps) {
                sum = S::mul_add(S::load(&inputs[at]), S::load(&taps[at]), sum);
            }
            *output = S::lanes(rowwise::times_sigmoid::<S>(sum, sum));
        }
    }

    /// Writes the head's channels of a state's window. Of the heads that share a query and a key, the first has those.
    unsafe fn write_window(&self, write: &StateWrite) {
        let is_first = (0..self.head).all(|other| self.spec.key_head(other) != self.spec.key_head(self.head));
        for part in &self.parts()[if is_first { 0 } else { 2 }..] {
            for age in 0..WINDOW {
                let offset = age * self.spec.channels() / LANES + part.start;
                // SAFETY: the promise of `run`'s caller.
                let window = unsafe { self.states.share(write.slot, self.layer, offset, part.len()) };
                window.copy_from_slice(self.projected(write.tokens + age, part));
            }
        }
    }

    /// Normalizes the outputs of the tokens from `first` on, and multiplies them by the SiLU of their gates.
    unsafe fn write_outputs<S: Simd>(&self, first: usize, chunk: &[HeadToken]) {
        let Some((weights, epsilon)) = self.output_norm else { return };
        let vectors = self.spec.head_width / LANES;
        let start = super::replayed_vectors(self.spec) + self.head * vectors;
        S::compile(
            #[inline(always)]
            move || {
                for (row, token) in (first..).zip(chunk) {
                    let ahead = self.rows.address(row + 2 * ROWS_AHEAD);
                    (start..start + vectors).for_each(|at| prefetch(ahead.wrapping_add(at).cast()));
                    let outputs = &token.value[..vectors];
                    let factor = S::splat(rowwise::inverse_root_mean_square::<S>(outputs, epsilon));
                    // SAFETY: the promise of `run`'s caller.
                    let gates = unsafe { self.rows.share(row, start, vectors) };
                    for ((gate, output), weights) in gates.iter_mut().zip(outputs).zip(weights) {
                        let normalized = S::mul(S::mul(S::load(output), factor), S::load(weights));
                        *gate = S::lanes(rowwise::times_sigmoid::<S>(S::mul(normalized, S::load(gate)), S::load(gate)));
                    }
                }
            },
        );
    }
}

/// Scales a query or a key to `length`. If its squares overflow it becomes NaN, not zeros that look valid.
#[inline(always)]
fn set_length<S: Simd>(head: &mut [Lanes], length: f32) {
    let squares = rowwise::sum_of_squares::<S>(head);
    let factor = if squares.is_finite() { length / (squares + DeltaSpec::LENGTH_EPSILON).sqrt() } else { f32::NAN };
    for values in head {
        *values = S::lanes(S::mul(S::load(values), S::splat(factor)));
    }
}
