//! A forward pass: the activations, and each fused operation as launches over them.
//!
//! Operations only add to a list, so all that can fail happens when the backend runs it.

mod attention;
mod delta;
mod experts;

pub use delta::DeltaLayers;
pub use experts::ExpertBuffers;
use skipfill_backend::{Capacity, Result, Shape, Step};

use crate::{
    Matrix, Vector, arguments,
    blocks::Blocks,
    driver::{Address, Context, Memory, Stream},
    kernel::{Kernel, Launch},
    plan::{self, Plan, Section, Work},
    projection::{Action, Input, padded},
    ranking::{self, best_bytes},
    weights::InUse,
};

/// The buffers of a pass. Their sizes are known before any is allocated.
#[derive(Clone, Copy)]
pub enum Buffer {
    Residual,
    WantedResidual,
    Normalized,
    Projections,
    Queries,
    QueryScales,
    Partials,
    Attended,
    Hidden,
    Logits,
    /// What the host reads after every step: ranks for each wanted row, then a flag for each row.
    Results,
}

impl Buffer {
    /// In the order of the variants.
    pub fn sizes(shape: &Shape, capacity: &Capacity) -> [usize; 11] {
        let (floats, halves, wanted_floats) = (4 * capacity.rows, 2 * capacity.rows, 4 * capacity.wanted_rows);
        let attention = shape.attention();
        let delta_projections = shape.delta().map_or(0, |spec| delta::projection_widths(spec).iter().sum());
        [
            floats * shape.width,
            wanted_floats * shape.width,
            halves * padded(shape.width),
            floats * delta_projections.max(attention.projection_widths().iter().sum()),
            halves * attention.query_width(),
            halves * attention.heads,
            plan::partials(shape, capacity) * plan::partial_bytes(shape),
            halves * padded(attention.query_width()),
            halves * padded(dense_width(shape)),
            wanted_floats * shape.vocabulary,
            capacity.wanted_rows * best_bytes(shape.vocabulary) + floats,
        ]
    }
}

/// The width of the network that every row goes through: the dense one, or the shared expert.
fn dense_width(shape: &Shape) -> usize {
    shape.experts().and_then(|spec| spec.shared_width).unwrap_or(shape.feed_forward_width())
}

pub struct Pass {
    shape: Shape,
    pub capacity: Capacity,
    pub blocks: Blocks,
    pub delta: Option<DeltaLayers>,
    experts: Option<ExpertBuffers>,
    buffers: Vec<Memory>,
    pub plan: Plan,
    pub plan_on_gpu: Memory,
    pub launches: Vec<Launch>,
    weights: InUse,
    /// The rows that are still computed, their residual, and their attention.
    rows: usize,
    residual: Buffer,
    work: Work,
}

impl Pass {
    pub fn new(context: &Context, stream: &Stream, shape: &Shape, capacity: Capacity) -> Result<Self> {
        let allocate = |bytes| context.allocate(bytes, "activations on the GPU");
        let pass = Self {
            shape: shape.clone(),
            capacity,
            buffers: Buffer::sizes(shape, &capacity).into_iter().map(allocate).collect::<Result<_>>()?,
            blocks: Blocks::new(context, shape, &capacity)?,
            delta: DeltaLayers::new(context, stream, shape, &capacity)?,
            experts: ExpertBuffers::new(context, stream, shape, &capacity)?,
            plan: Plan::default(),
            plan_on_gpu: allocate(0)?,
            launches: Vec::new(),
            weights: InUse::new(context),
            rows: 0,
            residual: Buffer::Residual,
            work: Work::default(),
        };
        // No kernel writes the padding at the end of these rows.
        stream.zero(pass.buffer(Buffer::Attended))?;
        stream.zero(pass.buffer(Buffer::Hidden))?;
        Ok(pass)
    }

    pub fn buffer(&self, buffer: Buffer) -> &Memory {
        &self.buffers[buffer as usize]
    }

    fn address(&self, buffer: Buffer) -> Address {
        self.buffer(buffer).address()
    }

    fn planned(&self, section: Section) -> Address {
        self.plan_on_gpu.address() + section.offset
    }

    /// Where this step has its flags in [`Buffer::Results`].
    pub fn flags_offset(&self) -> usize {
        self.plan.wanted.count * best_bytes(self.shape.vocabulary)
    }

    fn flags(&self) -> Address {
        self.address(Buffer::Results) + self.flags_offset() as Address
    }

    pub fn begin(&mut self, context: &Context, step: &Step) -> Result<()> {
        step.assert_fits(&self.capacity, &self.shape);
        self.launches.clear();
        self.weights.release();
        if let Some(delta) = &mut self.delta {
            delta.begin(step);
        }
        self.plan = Plan::new(step, &self.shape, &self.capacity);
        // Sequences that share blocks make the tables as long as they like, so no capacity bounds this.
        if self.plan.bytes.len() > self.plan_on_gpu.bytes {
            self.plan_on_gpu = context.allocate(2 * self.plan.bytes.len(), "a step on the GPU")?;
        }
        (self.rows, self.residual, self.work) = (step.tokens().len(), Buffer::Residual, self.plan.work);
        Ok(())
    }

    /// The residual, to be normalized for `readers`.
    fn normalized(&mut self, weights: &Vector, readers: &[&Matrix]) -> Input {
        let width = self.shape.width;
        let norm = arguments::Norm {
            residual: self.address(self.residual),
            weights: self.weights.hold_vector(weights, width),
            width: width as u32,
            epsilon: self.shape.norm_epsilon,
        };
        Input { norm: Some(norm), ..self.input(self.address(Buffer::Normalized), width, readers) }
    }

    fn input(&self, address: Address, columns: usize, readers: &[&Matrix]) -> Input {
        assert!(readers.iter().all(|matrix| matrix.columns == columns), "a matrix has the wrong width");
        Input { address, rows: self.rows, columns, norm: None }
    }

    pub fn embed(&mut self, table: &Matrix) {
        assert_eq!([table.outputs, table.columns], [self.shape.vocabulary, self.shape.width]);
        let argument = arguments::Embedding {
            weights: self.weights.hold(&table.memory),
            tokens: self.planned(self.plan.tokens),
            residual: self.address(self.residual),
            not_finite: self.flags(),
            width: self.shape.width as u32,
            layout: table.layout,
        };
        self.launches.push(Launch::new(Kernel::Embed, [self.rows, 1], argument));
    }

    /// Projects the normalized residual by matrices and their biases, to the rows of [`Buffer::Projections`].
    fn project_side_by_side<const COUNT: usize>(
        &mut self,
        norm: &Vector,
        projections: [(&Matrix, Option<&Vector>); COUNT],
        widths: [usize; COUNT],
    ) {
        let matrices = projections.map(|(matrix, _)| matrix);
        assert_eq!(matrices.map(|matrix| matrix.outputs), widths);
        let mut output = self.address(Buffer::Projections);
        let parts = projections.map(|(matrix, bias)| {
            let part = self.weights.part(matrix, Action::Store, bias, output, widths.iter().sum());
            output += 4 * matrix.outputs as Address;
            part
        });
        self.normalized(norm, &matrices).project(&parts, &mut self.launches);
    }

    /// Queries and gates stay where they are: attention's tasks say where to find them.
    pub fn keep_wanted_rows(&mut self) {
        let wanted = self.plan.wanted;
        if wanted.count < self.rows {
            let [from, to] = [Buffer::Residual, Buffer::WantedResidual].map(|buffer| self.address(buffer));
            let argument =
                arguments::Selection { rows: self.planned(wanted), from, to, fours: self.shape.width as u64 / 4 };
            self.launches.push(Launch::new(Kernel::KeepRows, [wanted.count, 1], argument));
            (self.rows, self.residual, self.work) = (wanted.count, Buffer::WantedResidual, self.plan.wanted_work);
        }
    }

    pub fn feed_forward(&mut self, norm: &Vector, [gate, up, down]: [&Matrix; 3]) {
        let input = self.normalized(norm, &[gate, up]);
        let hidden = self.project_gated(input, [gate, up, down]);
        self.add_to_residual(hidden, down, Action::AddGated, None);
    }

    /// The first half of a SwiGLU network. Returns the input of `down`.
    fn project_gated(&mut self, input: Input, [gate, up, down]: [&Matrix; 3]) -> Input {
        let (width, hidden) = (dense_width(&self.shape), self.address(Buffer::Hidden));
        assert_eq!([gate.outputs, up.outputs], [width; 2]);
        let parts = [(gate, Action::Activate), (up, Action::Gate)];
        let parts = parts.map(|(matrix, action)| self.weights.part(matrix, action, None, hidden, padded(width)));
        input.project(&parts, &mut self.launches);
        self.input(hidden, width, &[down])
    }

    fn add_to_residual(&mut self, input: Input, matrix: &Matrix, action: Action, bias: Option<&Vector>) {
        assert_eq!(matrix.outputs, self.shape.width);
        let residual = self.address(self.residual);
        input.project(&[self.weights.part(matrix, action, bias, residual, matrix.outputs)], &mut self.launches);
    }

    pub fn head(&mut self, norm: &Vector, output: &Matrix) {
        let (vocabulary, logits) = (self.shape.vocabulary, self.address(Buffer::Logits));
        assert_eq!([output.outputs, self.rows], [vocabulary, self.plan.wanted.count]);
        let part = self.weights.part(output, Action::Store, None, logits, vocabulary);
        self.normalized(norm, &[output]).project(&[part], &mut self.launches);
        self.launches.push(ranking::find_best(logits, self.rows, vocabulary, self.address(Buffer::Results)));
    }
}
