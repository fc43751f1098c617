//! Delta layers: their state slots, their launches, and replays. `device/delta.cu` has the kernels and the layout.

use skipfill_backend::{Capacity, DeltaSpec, DeltaWeights, HeadOrder, Result, Shape, StateWrite, Step};

use super::{Buffer, Pass};
use crate::{
    Cuda, Vector, arguments,
    driver::{Address, Context, Memory, Stream},
    kernel::{Kernel, Launch, head_grid},
    plan::{DeltaWork, Plan},
    projection::{Action, padded},
};

/// The columns of a state that one thread block of the recurrence takes.
const STRIP_COLUMNS: usize = 32;

/// Outputs of the projections to the convolution's channels, alpha, beta and the output's gates.
pub fn projection_widths(spec: &DeltaSpec) -> [usize; 4] {
    [spec.channels(), spec.value_heads, spec.value_heads, spec.value_width()]
}

/// The floats that a replay needs of one row in one layer: all its projections but the output's gates.
fn replay_stride(spec: &DeltaSpec) -> usize {
    projection_widths(spec)[..3].iter().sum()
}

/// What a hybrid needs beyond a dense model.
pub struct DeltaLayers {
    spec: DeltaSpec,
    states: Memory,
    state_bytes: usize,
    convolved: Memory,
    outputs: Memory,
    gated: Memory,
    /// For each layer, a row for each wanted row.
    replay_inputs: Memory,
    /// The last step, and the argument of each of its delta layers. A replay is made from these.
    step: Step,
    arguments: Vec<arguments::Delta>,
}

impl DeltaLayers {
    /// In the order of the fields.
    fn buffer_sizes(spec: &DeltaSpec, shape: &Shape, capacity: &Capacity) -> [usize; 4] {
        [
            4 * capacity.rows * (spec.channels() + 4 * spec.value_heads),
            4 * capacity.rows * spec.value_width(),
            2 * capacity.rows * padded(spec.value_width()),
            4 * shape.delta_layers() * capacity.wanted_rows * replay_stride(spec),
        ]
    }

    /// What they take on the GPU, state slots included.
    pub fn bytes(shape: &Shape, capacity: &Capacity) -> usize {
        let buffers = shape.delta().map_or(0, |spec| Self::buffer_sizes(spec, shape, capacity).iter().sum());
        buffers + capacity.states * shape.state_bytes()
    }

    /// `None` for a dense model.
    pub fn new(context: &Context, stream: &Stream, shape: &Shape, capacity: &Capacity) -> Result<Option<Self>> {
        let Some(&spec) = shape.delta() else { return Ok(None) };
        let allocate = |bytes| context.allocate(bytes, "activations on the GPU");
        let [convolved, outputs, gated, replay_inputs] = Self::buffer_sizes(&spec, shape, capacity).map(allocate);
        let state_bytes = shape.state_bytes();
        let layers = Self {
            spec,
            states: context.allocate(capacity.states.saturating_mul(state_bytes), "recurrent states on the GPU")?,
            state_bytes,
            convolved: convolved?,
            outputs: outputs?,
            gated: gated?,
            replay_inputs: replay_inputs?,
            step: Step::default(),
            arguments: Vec::new(),
        };
        // No kernel writes the padding at the end of these rows.
        stream.zero(&layers.gated)?;
        Ok(Some(layers))
    }

    pub fn begin(&mut self, step: &Step) {
        self.step.clone_from(step);
        self.arguments.clear();
    }

    /// The memory of all state slots, and where it has `length` bytes from `offset` of one slot.
    pub fn locate(&self, slot: u32, offset: usize, length: usize) -> (&Memory, usize) {
        assert!(offset.saturating_add(length) <= self.state_bytes, "the bytes are outside the state");
        (&self.states, slot as usize * self.state_bytes + offset)
    }

    /// The convolution and the recurrence, which are all that changes the state.
    fn advance(&self, argument: arguments::Delta, work: DeltaWork, plan: &Memory) -> [Launch; 2] {
        let [runs, rows, writes] = [work.runs, work.rows, work.writes].map(|section| plan.address() + section.offset);
        let (argument, spec) = (arguments::Delta { runs, rows, writes, ..argument }, &self.spec);
        [
            Launch::new(Kernel::Convolve, head_grid(work.rows.count, spec.channels() / spec.head_width), argument),
            Launch::new(Kernel::Recur, [work.runs.count, spec.value_width() / STRIP_COLUMNS], argument),
        ]
    }
}

impl Pass {
    pub fn delta_net(&mut self, layer: usize, norm: &Vector, weights: &DeltaWeights<Cuda>) {
        assert!(layer < self.shape.delta_layers(), "the delta layer does not exist");
        assert_eq!(self.rows, self.plan.tokens.count, "a delta layer needs all rows");
        let spec = *self.shape.delta().expect("the model has delta layers");
        let matrices = [&weights.qkv, &weights.alpha, &weights.beta, &weights.gate];
        self.project_side_by_side(norm, matrices.map(|matrix| (matrix, None)), projection_widths(&spec));

        let (projections, not_finite) = (self.address(Buffer::Projections), self.flags());
        let delta = self.delta.as_mut().expect("the model has delta layers");
        let replay_bytes = 4 * self.capacity.wanted_rows * replay_stride(&spec);
        let argument = arguments::Delta {
            projections,
            replay_inputs: delta.replay_inputs.at(layer * replay_bytes, replay_bytes),
            taps: self.weights.hold_vector(&weights.taps, DeltaSpec::TAPS * spec.channels()),
            alpha_biases: self.weights.hold_vector(&weights.alpha_biases, spec.value_heads),
            decay_rates: self.weights.hold_vector(&weights.decay_rates, spec.value_heads),
            head_norm: self.weights.hold_vector(&weights.head_norm, spec.head_width),
            convolved: delta.convolved.address(),
            outputs: delta.outputs.address(),
            gated: delta.gated.address(),
            states: delta.states.address() + (4 * layer * spec.state_values()) as Address,
            not_finite,
            state_values: delta.state_bytes as u64 / 4,
            projection_stride: projection_widths(&spec).iter().sum::<usize>() as u32,
            gated_stride: padded(spec.value_width()) as u32,
            key_heads: spec.key_heads as u32,
            value_heads: spec.value_heads as u32,
            head_width: spec.head_width as u32,
            tiled: (spec.value_order == HeadOrder::Tiled).into(),
            epsilon: self.shape.norm_epsilon,
            ..Default::default()
        };
        delta.arguments.push(argument);
        self.launches.extend(delta.advance(argument, self.plan.delta_work, &self.plan_on_gpu));
        self.launches.push(Launch::new(Kernel::GateOutputs, head_grid(self.rows, spec.value_heads), argument));
        let input = self.input(argument.gated, spec.value_width(), &[&weights.output]);
        self.add_to_residual(input, &weights.output, Action::Add, None);
    }

    /// The plan and the launches that advance a run of the last step again, up to `write`. They are the step's own
    /// kernels on copies of its projections, so they give its bits. The plan takes the place of the step's on the GPU.
    pub fn replay(&self, run: usize, write: StateWrite) -> Option<(Plan, Vec<Launch>)> {
        let delta = self.delta.as_ref()?;
        let rows = delta.step.replayed_rows(run, write, &self.capacity);
        let plan = Plan::replay(rows, delta.step.runs()[run].read, write);
        let projection_stride = replay_stride(&delta.spec) as u32;
        let launches = delta.arguments.iter().flat_map(|&argument| {
            let argument = arguments::Delta { projections: argument.replay_inputs, projection_stride, ..argument };
            delta.advance(argument, plan.delta_work, &self.plan_on_gpu)
        });
        let launches = launches.collect();
        Some((plan, launches))
    }
}
