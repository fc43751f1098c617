//! A forward pass: the activations, and each fused operation as launches over them.
//!
//! Operations only add to a list, so all that can fail happens when the backend runs it.

use skipfill_backend::{Capacity, Projection, Result, Shape, Step};

use crate::{
    Cuda, Matrix, Vector, arguments,
    blocks::{Blocks, slot_padding, slot_values},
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
        [
            floats * shape.width,
            wanted_floats * shape.width,
            halves * padded(shape.width),
            floats * (shape.attention().query_width() + 2 * shape.attention().kv_width()),
            halves * shape.attention().query_width(),
            halves * shape.attention().heads,
            plan::partials(shape, capacity) * plan::partial_bytes(shape),
            halves * padded(shape.attention().query_width()),
            halves * padded(shape.feed_forward_width()),
            wanted_floats * shape.vocabulary,
            capacity.wanted_rows * best_bytes(shape.vocabulary) + floats,
        ]
    }
}

pub struct Pass {
    shape: Shape,
    pub capacity: Capacity,
    pub blocks: Blocks,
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
        Input { norm: Some(norm), ..self.input(Buffer::Normalized, width, readers) }
    }

    fn input(&self, buffer: Buffer, columns: usize, readers: &[&Matrix]) -> Input {
        assert!(readers.iter().all(|matrix| matrix.columns == columns), "a matrix has the wrong width");
        Input { address: self.address(buffer), rows: self.rows, columns, norm: None }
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

    pub fn project_qkv(&mut self, norm: &Vector, qkv: &[Projection<Cuda>; 3]) {
        let matrices = qkv.each_ref().map(|projection| &projection.matrix);
        let widths = [
            self.shape.attention().query_width(),
            self.shape.attention().kv_width(),
            self.shape.attention().kv_width(),
        ];
        assert_eq!(matrices.map(|matrix| matrix.outputs), widths);
        let parts = [0, 1, 2].map(|index| {
            let output = self.address(Buffer::Projections) + 4 * widths[..index].iter().sum::<usize>() as Address;
            self.weights.part(matrices[index], Action::Store, qkv[index].bias.as_ref(), output, widths.iter().sum())
        });
        self.normalized(norm, &matrices).project(&parts, &mut self.launches);
    }

    pub fn rope_and_store(&mut self, layer: usize, head_norms: Option<&[Vector; 2]>) {
        let shape = &self.shape;
        let hold = |norm| self.weights.hold_vector(norm, shape.attention().head_width);
        let [query_norm, key_norm] = head_norms.map_or([0; 2], |norms| norms.each_ref().map(hold));
        let [keys, key_scales] = self.blocks.layer(shape, layer);
        let argument = arguments::Rotation {
            projections: self.address(Buffer::Projections),
            turns: self.planned(self.plan.turns),
            slots: self.planned(self.plan.slots),
            query_norm,
            key_norm,
            queries: self.address(Buffer::Queries),
            query_scales: self.address(Buffer::QueryScales),
            layer: keys,
            key_scales,
            not_finite: self.flags(),
            slot_values: slot_values(shape) as u32,
            heads: shape.attention().heads as u32,
            kv_heads: shape.attention().kv_heads as u32,
            head_width: shape.attention().head_width as u32,
            rope_width: shape.attention().head_width as u32,
            slot_padding: slot_padding(shape, layer) as u32,
            epsilon: shape.norm_epsilon,
            padding: 0,
        };
        let grid = [self.rows, (shape.attention().heads + shape.attention().kv_heads).div_ceil(4)];
        self.launches.push(Launch::new(Kernel::RopeAndStore, grid, argument));
    }

    /// Queries stay where they are: attention's tasks say where to find them.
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

    pub fn attend(&mut self, layer: usize, output: &Projection<Cuda>) {
        let (shape, work) = (&self.shape, self.work);
        let [keys, key_scales] = self.blocks.layer(shape, layer);
        let argument = arguments::Attention {
            tasks: self.planned(work.tasks),
            split_rows: self.planned(work.split_rows),
            tables: self.planned(self.plan.tables),
            queries: self.address(Buffer::Queries),
            query_scales: self.address(Buffer::QueryScales),
            layer: keys,
            key_scales,
            partials: self.address(Buffer::Partials),
            output: self.address(Buffer::Attended),
            output_stride: padded(shape.attention().query_width()) as u32,
            slot_values: slot_values(shape) as u32,
            block_size: self.capacity.block_size as u32,
            heads: shape.attention().heads as u32,
            kv_heads: shape.attention().kv_heads as u32,
            head_width: shape.attention().head_width as u32,
        };
        let kernel = match shape.attention().head_width {
            0..=64 => Kernel::Attend64,
            65..=128 => Kernel::Attend128,
            _ => Kernel::Attend256,
        };
        self.launches.push(Launch::new(kernel, [work.tasks.count, shape.attention().kv_heads], argument));
        self.launches.push(Launch::new(Kernel::FoldSpans, [work.split_rows.count, shape.attention().heads], argument));
        let input = self.input(Buffer::Attended, shape.attention().query_width(), &[&output.matrix]);
        self.add_to_residual(input, &output.matrix, Action::Add, output.bias.as_ref());
    }

    pub fn feed_forward(&mut self, norm: &Vector, [gate, up, down]: [&Matrix; 3]) {
        let (width, hidden) = (self.shape.feed_forward_width(), self.address(Buffer::Hidden));
        assert_eq!([gate.outputs, up.outputs], [width; 2]);
        let parts = [(gate, Action::Activate), (up, Action::Gate)];
        let parts = parts.map(|(matrix, action)| self.weights.part(matrix, action, None, hidden, padded(width)));
        self.normalized(norm, &[gate, up]).project(&parts, &mut self.launches);
        self.add_to_residual(self.input(Buffer::Hidden, width, &[down]), down, Action::AddGated, None);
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
