//! The plainest backend: one thread, f32 throughout, one loop for each formula.

mod delta;
mod feed_forward;
mod math;

use std::ops::Range;

use math::{add, dot, multiply, normalize, rotate, sigmoid, silu};

use crate::{
    BAND_ROWS, Backend, Capacity, DeltaGates, DeltaWeights, Device, ExpertWeights, Projection, Result, Shape,
    StateWrite, Step, WeightSource,
};

/// What the other backends are checked against. It keeps the promise too, slowly.
pub struct Reference {
    shape: Shape,
    capacity: Option<Capacity>,
    /// For each block: its slots, then layers, then keys before values. A block is empty until it is written.
    blocks: Vec<Vec<f32>>,
    /// For each state slot: the bytes of its layers. A slot is empty until it is written.
    states: Vec<Vec<u8>>,
    step: Step,
    rows: Vec<RowActivations>,
    finite: Vec<bool>,
    logits: Vec<Vec<f32>>,
}

#[derive(Clone, Default)]
struct RowActivations {
    position: usize,
    table: Range<usize>,
    residual: Vec<f32>,
    qkv: [Vec<f32>; 3],
    /// Empty unless attention is gated.
    gates: Vec<f32>,
    /// One for each delta layer so far, kept for replays.
    delta_inputs: Vec<delta::DeltaInput>,
}

impl Reference {
    /// A backend for models of this shape.
    pub fn new(shape: Shape) -> Result<Self> {
        shape.check()?;
        let (blocks, states, rows, finite, logits) = Default::default();
        Ok(Self { shape, capacity: None, blocks, states, step: Step::default(), rows, finite, logits })
    }

    fn capacity(&self) -> Capacity {
        self.capacity.expect("`reserve` comes first")
    }

    fn slot_values(&self) -> usize {
        self.shape.attention_layers() * 2 * self.shape.attention().kv_width()
    }

    /// The block, and the range in it, of a position's keys and values in one layer.
    fn locate(&self, table: &Range<usize>, position: usize, layer: usize) -> (usize, Range<usize>) {
        let (block_size, layer_values) = (self.capacity().block_size, 2 * self.shape.attention().kv_width());
        let start = position % block_size * self.slot_values() + layer * layer_values;
        (self.step.tables()[table.start + position / block_size] as usize, start..start + layer_values)
    }

    fn attend_with_head(&self, row: &RowActivations, layer: usize, head: usize) -> Vec<f32> {
        let width = self.shape.attention().head_width;
        let query = &row.qkv[0][head * width..][..width];
        let past = (0..=row.position).map(|position| {
            let (block, range) = self.locate(&row.table, position, layer);
            &self.blocks[block][range][head / self.shape.attention().group_size() * width..]
        });
        let scores: Vec<f32> = past.clone().map(|key| dot(query, key) / (width as f32).sqrt()).collect();
        let top = scores.iter().copied().fold(f32::MIN, f32::max);
        let weights: Vec<f32> = scores.iter().map(|score| libm::expf(score - top)).collect();
        let total: f32 = weights.iter().sum();
        let mut output = vec![0.0; width];
        for (stored, weight) in past.zip(weights) {
            let values = &stored[self.shape.attention().kv_width()..];
            output.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight / total * value);
        }
        output
    }

    fn layer_state_bytes(&self) -> usize {
        self.shape.state_bytes() / self.shape.delta_layers()
    }

    fn read_state(&self, slot: Option<u32>, layer: usize) -> Vec<f32> {
        let bytes = self.layer_state_bytes();
        match slot {
            Some(slot) => floats(&self.states[slot as usize][layer * bytes..][..bytes]),
            None => floats(&vec![0; bytes]),
        }
    }

    fn write_state(&mut self, slot: u32, layer: usize, state: &[f32]) {
        let bytes: Vec<u8> = state.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.import_state(slot, layer * bytes.len(), &bytes).expect("copying within memory cannot fail");
    }
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

impl Device for Reference {
    fn description(&self) -> String {
        "CPU, plain reference".to_owned()
    }

    fn numerics_id(&self) -> String {
        "reference-1".to_owned()
    }

    fn block_bytes(&self, block_size: usize) -> usize {
        block_size * self.slot_values() * size_of::<f32>()
    }

    fn reserve(&mut self, capacity: Capacity) -> Result<()> {
        capacity.check()?;
        self.capacity = Some(capacity);
        self.blocks = vec![Vec::new(); capacity.blocks];
        self.states = vec![Vec::new(); capacity.states];
        Ok(())
    }

    fn copy_block(&mut self, from: u32, to: u32) -> Result<()> {
        self.blocks[to as usize] = self.blocks[from as usize].clone();
        Ok(())
    }

    fn export_block(&mut self, block: u32, tokens: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(0);
        let values = &self.blocks[block as usize][..tokens * self.slot_values()];
        bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(bytes, value)| *bytes = value.to_le_bytes());
        Ok(())
    }

    fn import_block(&mut self, block: u32, bytes: &[u8]) -> Result<()> {
        self.blocks[block as usize] = floats(bytes);
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.shape.state_bytes()
    }

    fn export_state(&mut self, slot: u32, offset: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self.states[slot as usize][offset..][..bytes.len()]);
        Ok(())
    }

    fn import_state(&mut self, slot: u32, offset: usize, bytes: &[u8]) -> Result<()> {
        let state = &mut self.states[slot as usize];
        state.resize(self.shape.state_bytes(), 0xFF);
        state[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn replay_state(&mut self, run: usize, tokens: usize, slot: u32) -> Result<()> {
        let rows = self.step.replayed_rows(run, StateWrite { tokens, slot }, &self.capacity());
        let Some(&spec) = self.shape.delta() else { return Ok(()) };
        for layer in 0..self.shape.delta_layers() {
            let mut state = self.read_state(self.step.runs()[run].read, layer);
            for row in &self.rows[rows.clone()] {
                row.delta_inputs[layer].advance(&spec, &mut state);
            }
            self.write_state(slot, layer, &state);
        }
        Ok(())
    }

    fn stored_finite(&self, rows: Range<usize>) -> bool {
        !self.finite[rows].contains(&false)
    }

    fn logits(&mut self, index: usize) -> Result<&[f32]> {
        Ok(&self.logits[index])
    }

    fn best_token(&mut self, index: usize) -> Result<Option<u32>> {
        let logits = &self.logits[index];
        let best = (0..logits.len()).fold(0, |best, id| if logits[id] > logits[best] { id } else { best });
        Ok(logits.iter().all(|logit| logit.is_finite()).then_some(best as u32))
    }
}

impl Backend for Reference {
    type Matrix = Vec<f32>;
    type Vector = Vec<f32>;

    fn load_matrix(&mut self, source: &dyn WeightSource) -> Result<Vec<f32>> {
        let mut matrix = vec![0.0; source.rows() * source.columns()];
        for (band, values) in matrix.chunks_mut(BAND_ROWS * source.columns()).enumerate() {
            let mut bytes = vec![0; source.format().row_bytes(values.len())];
            source.read_band(band, &mut bytes)?;
            source.format().dequantize(&bytes, values);
        }
        Ok(matrix)
    }

    fn load_vector(&mut self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }

    fn run(&mut self, step: &Step, operations: impl FnOnce(&mut Self)) -> Result<()> {
        step.assert_fits(&self.capacity(), &self.shape);
        self.step.clone_from(step);
        self.rows.clear();
        for run in step.runs() {
            let positions = run.position..run.position + run.rows.len();
            self.rows.extend(positions.map(|position| RowActivations {
                position,
                table: run.table.clone(),
                ..RowActivations::default()
            }));
        }
        self.finite = vec![true; self.rows.len()];
        operations(self);
        Ok(())
    }

    fn embed(&mut self, table: &Vec<f32>) {
        for (row, &token) in self.rows.iter_mut().zip(self.step.tokens()) {
            row.residual = table[token as usize * self.shape.width..][..self.shape.width].to_vec();
        }
    }

    fn project_qkv(&mut self, norm: &Vec<f32>, qkv: &[Projection<Self>; 3]) {
        for row in &mut self.rows {
            let input = normalize(&row.residual, norm, self.shape.norm_epsilon);
            row.qkv = qkv.each_ref().map(|projection| project(projection, &input));
            if self.shape.attention().gated {
                let parts = row.qkv[0].chunks(self.shape.attention().head_width);
                [row.qkv[0], row.gates] =
                    [0, 1].map(|first| parts.clone().skip(first).step_by(2).flatten().copied().collect());
            }
        }
    }

    fn rope_and_store(&mut self, layer: usize, head_norms: Option<&[Vec<f32>; 2]>) {
        let block_values = self.capacity().block_size * self.slot_values();
        let mut cos_sin = vec![0.0; self.shape.attention().rope_width()];
        for index in 0..self.rows.len() {
            let (block, range) = self.locate(&self.rows[index].table, self.rows[index].position, layer);
            let row = &mut self.rows[index];
            self.shape.attention().rope_cos_sin(row.position, &mut cos_sin);
            for (part, heads) in row.qkv[..2].iter_mut().enumerate() {
                for head in heads.chunks_mut(self.shape.attention().head_width) {
                    if let Some(norms) = head_norms {
                        head.copy_from_slice(&normalize(head, &norms[part], self.shape.norm_epsilon));
                    }
                    rotate(head, &cos_sin);
                }
            }
            let stored = row.qkv[1..].concat();
            self.finite[index] &= stored.iter().all(|value| value.is_finite());
            self.blocks[block].resize(block_values, f32::NAN);
            self.blocks[block][range].copy_from_slice(&stored);
        }
    }

    fn keep_wanted_rows(&mut self) {
        self.rows = self.step.wanted().iter().map(|&row| self.rows[row].clone()).collect();
    }

    fn attend(&mut self, layer: usize, output: &Projection<Self>) {
        for index in 0..self.rows.len() {
            let (row, heads) = (&self.rows[index], 0..self.shape.attention().heads);
            let mut attended: Vec<f32> = heads.flat_map(|head| self.attend_with_head(row, layer, head)).collect();
            attended.iter_mut().zip(&row.gates).for_each(|(value, &gate)| *value *= sigmoid(gate));
            add(&mut self.rows[index].residual, &project(output, &attended));
        }
    }

    fn delta_net(&mut self, layer: usize, norm: &Vec<f32>, weights: &DeltaWeights<Self>) {
        let (spec, epsilon) = (*self.shape.delta().expect("the model has delta layers"), self.shape.norm_epsilon);
        let step = self.step.clone();
        for run in step.runs() {
            let mut state = self.read_state(run.read, layer);
            for (index, tokens) in run.rows.clone().zip(1..) {
                let row = &mut self.rows[index];
                let normalized = normalize(&row.residual, norm, epsilon);
                let [qkv, mut alphas, betas, gates] = [&weights.qkv, &weights.alpha, &weights.beta, &weights.gate]
                    .map(|matrix| multiply(matrix, &normalized));
                add(&mut alphas, &weights.alpha_biases);
                let head_gates = |head: usize| DeltaGates::new(weights.decay_rates[head], alphas[head], betas[head]);
                let input = delta::DeltaInput::new(
                    &spec,
                    &state,
                    qkv,
                    &weights.taps,
                    (0..spec.value_heads).map(head_gates).collect(),
                );
                let output = input.advance(&spec, &mut state);
                let heads =
                    output.chunks(spec.head_width).flat_map(|head| normalize(head, &weights.head_norm, epsilon));
                let gated: Vec<f32> = heads.zip(gates).map(|(value, gate)| value * silu(gate)).collect();
                add(&mut row.residual, &multiply(&weights.output, &gated));
                row.delta_inputs.push(input);
                self.finite[index] &= state.iter().all(|value| value.is_finite());
                for write in step.state_writes()[run.writes.clone()].iter().filter(|write| write.tokens == tokens) {
                    self.write_state(write.slot, layer, &state);
                }
            }
        }
    }

    fn feed_forward(&mut self, norm: &Vec<f32>, gate: &Vec<f32>, up: &Vec<f32>, down: &Vec<f32>) {
        for row in &mut self.rows {
            let input = normalize(&row.residual, norm, self.shape.norm_epsilon);
            add(&mut row.residual, &feed_forward::swiglu([gate, up, down], &input));
        }
    }

    fn mix_experts(&mut self, norm: &Vec<f32>, weights: &ExpertWeights<Self>) {
        let spec = self.shape.experts().expect("the model has experts");
        for row in &mut self.rows {
            let input = normalize(&row.residual, norm, self.shape.norm_epsilon);
            add(&mut row.residual, &feed_forward::mix_experts(spec, weights, &input));
        }
    }

    fn head(&mut self, norm: &Vec<f32>, output: &Vec<f32>) {
        let inputs = self.rows.iter().map(|row| normalize(&row.residual, norm, self.shape.norm_epsilon));
        self.logits = inputs.map(|input| multiply(output, &input)).collect();
    }
}

fn project(projection: &Projection<Reference>, input: &[f32]) -> Vec<f32> {
    let mut output = multiply(&projection.matrix, input);
    add(&mut output, projection.bias.as_deref().unwrap_or_default());
    output
}
