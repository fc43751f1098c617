//! A forward pass: the activations, and each fused operation as a run of kernels over them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use skipfill_backend::{Capacity, DeltaWeights, ExpertWeights, Projection, Result, Shape, StateWrite, Step};

use crate::{
    Cpu, Matrix, Vector,
    attention::{AttendedLayer, Attention, ProjectedRow},
    delta::{self, DeltaNet},
    experts::Experts,
    linear::{GateScratch, Linear, Write},
    matmul::{Operand, STRIP, TILE_MULTIPLE},
    memory::{Arena, Buffer, Prefaulter},
    pool::Pool,
    refine::refine,
    rowwise::{self, Lanes},
    simd::{LANES, Simd},
};

/// Rows in one task of an operation that goes row by row. Fewer are not worth waking a thread for.
const ROWS_IN_TASK: usize = 4;

pub struct Pass {
    shape: Shape,
    pub capacity: Capacity,
    step: Step,
    /// The rows that are still computed.
    rows: usize,
    /// Each row's run.
    runs: Vec<usize>,
    pub finite: Vec<AtomicBool>,
    pub attention: Attention,
    delta: Option<DeltaNet>,
    experts: Option<Experts>,
    /// Each row's rope angles: cosines, then sines.
    cos_sin: Buffer<Lanes>,
    /// Each row's gates for attention's output, if it is gated.
    attention_gates: Buffer<Lanes>,
    residual: Buffer<Lanes>,
    projections: Buffer<Lanes>,
    logits: Buffer<Lanes>,
    gate_scratch: GateScratch,
    normalized: Operand,
    attended: Operand,
    delta_output: Operand,
    hidden: Operand,
    /// A tile for each thread.
    remainders: Operand,
}

impl Pass {
    pub fn new(shape: &Shape, capacity: Capacity, threads: usize) -> Result<Self> {
        let (arena, rows, purpose) = (&mut Arena::default(), capacity.rows, "activations");
        let (attention, delta) = (shape.attention(), shape.delta());
        let projections = projection_vectors(shape).max(delta.map_or(0, delta::row_vectors));
        Ok(Self {
            shape: shape.clone(),
            capacity,
            step: Step::default(),
            rows: 0,
            runs: Vec::new(),
            finite: Vec::new(),
            attention: Attention::new(shape, &capacity, threads, arena)?,
            delta: DeltaNet::new(shape, &capacity, threads, arena)?,
            experts: Experts::new(shape, rows, threads, arena)?,
            cos_sin: arena.buffer(rows * attention.rope_width() / LANES, purpose)?,
            attention_gates: arena.buffer(rows * gate_vectors(shape), purpose)?,
            residual: arena.buffer(rows * shape.width / LANES, purpose)?,
            projections: arena.buffer(rows * projections, purpose)?,
            logits: arena.buffer(capacity.wanted_rows * logit_vectors(shape), purpose)?,
            gate_scratch: GateScratch::new(rows, shape.feed_forward_width(), threads, arena)?,
            normalized: Operand::new(rows, shape.width, arena)?,
            attended: Operand::new(rows, attention.query_width(), arena)?,
            delta_output: Operand::new(rows, delta.map_or(0, |delta| delta.value_width()), arena)?,
            hidden: Operand::new(rows, shape.feed_forward_width(), arena)?,
            remainders: Operand::new(threads * TILE_MULTIPLE, shape.width, arena)?,
        })
    }

    pub fn begin(&mut self, step: &Step) {
        step.assert_fits(&self.capacity, &self.shape);
        self.step.clone_from(step);
        self.rows = step.tokens().len();
        self.runs.clear();
        self.runs.extend(step.runs().iter().enumerate().flat_map(|(index, run)| run.rows.clone().map(move |_| index)));
        self.finite.clear();
        self.finite.resize_with(self.rows, || AtomicBool::new(true));
        self.attention.blocks.note_use(step.tables());
        if let Some(delta) = &self.delta {
            step.state_writes().iter().for_each(|write| delta.states.note_use(write.slot));
        }
        self.attention.plan(step.runs().iter().cloned());
    }

    /// What commits the memory of the blocks and of the state slots ahead of its use.
    pub fn prefaulters(&self) -> impl Iterator<Item = &Arc<Prefaulter>> {
        [&self.attention.blocks.prefaulter].into_iter().chain(self.delta.as_ref().map(|delta| &delta.states.prefaulter))
    }

    fn position(&self, row: usize) -> usize {
        let run = &self.step.runs()[self.runs[row]];
        run.position + row - run.rows.start
    }

    fn for_each_row(&self, pool: &mut Pool, task: impl Fn(usize) + Sync) {
        for_each_row(self.rows, pool, task);
    }

    pub fn embed(&mut self, table: &Matrix, pool: &mut Pool) {
        let (width, rope) = (self.shape.width / LANES, self.shape.attention().rope_width() / LANES);
        self.for_each_row(pool, |row| {
            // SAFETY: each row is one task's.
            let (residual, cos_sin) =
                unsafe { (self.residual.share(row * width, width), self.cos_sin.share(row * rope, rope)) };
            table.read_row(self.step.tokens()[row] as usize, residual.as_flattened_mut());
            self.shape.attention().rope_cos_sin(self.position(row), cos_sin.as_flattened_mut());
        });
    }

    fn normalize<S: Simd>(&mut self, norm: &Vector, readers: &[&Matrix], pool: &mut Pool) {
        let width = self.shape.width / LANES;
        assert_eq!(norm.0.len(), width, "a norm has the wrong width");
        self.normalized.prepare_for(readers);
        self.for_each_row(pool, |row| {
            let values = self.residual.get(row * width, width);
            // SAFETY: each row is one task's.
            unsafe { rowwise::normalize::<S>(values, &norm.0, self.shape.norm_epsilon, None, (&self.normalized, row)) };
        });
    }

    pub fn project_qkv<S: Simd>(&mut self, norm: &Vector, qkv: &[Projection<Cpu>; 3], pool: &mut Pool) {
        let matrices = &qkv.each_ref().map(|projection| &projection.matrix);
        assert_eq!(matrices.map(|matrix| matrix.outputs), self.shape.attention().projection_widths());
        let biases = qkv.each_ref().map(|projection| projection.bias.as_ref().map(|bias| &bias.0[..]));
        self.normalize::<S>(norm, matrices, pool);
        let linear = Linear { input: &self.normalized, rows: self.rows, matrices };
        linear.project::<S>(Write::Replace(&biases), &mut self.projections, pool);
    }

    pub fn rope_and_store<S: Simd>(&mut self, layer: usize, head_norms: Option<&[Vector; 2]>, pool: &mut Pool) {
        assert!(layer < self.shape.attention_layers());
        let norms = head_norms.map(|norms| norms.each_ref().map(|norm| &norm.0[..]));
        let (attention, width, gates) =
            (self.shape.attention(), projection_vectors(&self.shape), gate_vectors(&self.shape));
        let (head, rope) = (attention.head_width / LANES, attention.rope_width() / LANES);
        self.for_each_row(pool, |row| {
            let table = &self.step.tables()[self.step.runs()[self.runs[row]].table.clone()];
            let (position, cos_sin) = (self.position(row), self.cos_sin.get(row * rope, rope));
            // SAFETY: each row is one task's, and the rows of a step have slots of their own.
            let finite = unsafe {
                let projections = self.projections.share(row * width, width);
                // Attention's output will overwrite the projections.
                let kept_gates = self.attention_gates.share(row * gates, gates).chunks_exact_mut(head);
                kept_gates
                    .zip(projections.chunks_exact(2 * head))
                    .for_each(|(kept, both)| kept.copy_from_slice(&both[head..]));
                self.attention.store::<S>(ProjectedRow { row, position, table, cos_sin, projections }, layer, norms)
            };
            if !finite {
                self.finite[row].store(false, Relaxed);
            }
        });
    }

    pub fn keep_wanted_rows(&mut self) {
        for (to, &from) in self.step.wanted().iter().enumerate() {
            self.residual.move_row(self.shape.width / LANES, from, to);
            self.attention_gates.move_row(gate_vectors(&self.shape), from, to);
            self.attention.move_queries(from, to);
        }
        self.rows = self.step.wanted().len();
        self.attention.plan(self.step.wanted_runs());
    }

    pub fn attend<S: Simd>(&mut self, layer: usize, output: &Projection<Cpu>, pool: &mut Pool) {
        assert_eq!(output.matrix.outputs, self.shape.width);
        let matrices = &[&output.matrix];
        self.attended.prepare_for(matrices);
        // The projections have been stored by now, so their room is free.
        let (layer, width) = (
            AttendedLayer { index: layer, tables: self.step.tables(), output: &self.projections },
            self.shape.attention().query_width() / LANES,
        );
        self.attention.attend::<S>(layer, pool);
        // SAFETY: each row is one task's.
        self.for_each_row(pool, |row| unsafe {
            let heads = self.projections.share(row * width, width);
            if self.shape.attention().gated {
                rowwise::sigmoid_gate::<S>(self.attention_gates.get(row * width, width), heads);
            }
            rowwise::copy::<S>(heads, &self.attended, row)
        });
        Linear { input: &self.attended, rows: self.rows, matrices }.project::<S>(Write::Add, &mut self.residual, pool);
        if let Some(Vector(bias)) = &output.bias {
            let residual = self.residual.get_mut(0, self.rows * bias.len()).as_flattened_mut();
            residual.iter_mut().zip(bias.as_flattened().iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        }
    }

    pub fn delta(&mut self) -> &mut DeltaNet {
        self.delta.as_mut().expect("the model has delta layers")
    }

    pub fn delta_net<S: Simd>(&mut self, layer: usize, norm: &Vector, weights: &DeltaWeights<Cpu>, pool: &mut Pool) {
        let (spec, rows) = (self.delta().spec, self.rows);
        assert_eq!(rows, self.step.tokens().len(), "a delta layer needs every row");
        let (matrices, output) = (&[&weights.qkv, &weights.alpha, &weights.beta, &weights.gate], &[&weights.output]);
        let widths = [spec.channels(), spec.value_heads, spec.value_heads, spec.value_width()];
        assert_eq!((matrices.map(|matrix| matrix.outputs), weights.output.outputs), (widths, self.shape.width));
        self.normalize::<S>(norm, matrices, pool);
        let linear = Linear { input: &self.normalized, rows, matrices };
        linear.project::<S>(Write::Replace(&[None; 4]), &mut self.projections, pool);

        let delta = self.delta.as_mut().expect("the model has delta layers");
        delta.run::<S>(&self.step, layer, weights, &mut self.projections, pool);

        self.delta_output.prepare_for(output);
        let (width, start) = (delta::row_vectors(&spec), delta::replayed_vectors(&spec));
        // SAFETY: each row is one task's.
        self.for_each_row(pool, |row| unsafe {
            rowwise::copy::<S>(self.projections.get(row * width + start, width - start), &self.delta_output, row)
        });
        Linear { input: &self.delta_output, rows, matrices: output }.project::<S>(Write::Add, &mut self.residual, pool);
    }

    pub fn replay_state<S: Simd>(&mut self, run: usize, write: StateWrite, pool: &mut Pool) {
        let rows = self.step.replayed_rows(run, write, &self.capacity);
        if let Some(delta) = &mut self.delta {
            delta.replay::<S>(rows.start, self.step.runs()[run].read, write, pool);
        }
    }

    pub fn feed_forward<S: Simd>(&mut self, norm: &Vector, [gate, up, down]: [&Matrix; 3], pool: &mut Pool) {
        assert_eq!([gate.outputs, down.outputs], [self.shape.feed_forward_width(), self.shape.width]);
        let (rows, matrices) = (self.rows, &[gate, up]);
        self.normalize::<S>(norm, matrices, pool);
        self.hidden.prepare_for(&[down]);
        Linear { input: &self.normalized, rows, matrices }.gate::<S>(&mut self.hidden, &mut self.gate_scratch, pool);
        Linear { input: &self.hidden, rows, matrices: &[down] }.project::<S>(Write::Add, &mut self.residual, pool);
    }

    pub fn mix_experts<S: Simd>(&mut self, norm: &Vector, weights: &ExpertWeights<Cpu>, pool: &mut Pool) {
        self.normalize::<S>(norm, &Experts::readers(weights), pool);
        let experts = self.experts.as_mut().expect("the model has experts");
        assert_eq!(weights.router.outputs, experts.spec.count);
        let router = Linear { input: &self.normalized, rows: self.rows, matrices: &[&weights.router] };
        router.project::<S>(Write::Replace(&[None]), &mut experts.scores, pool);
        let (experts, width, epsilon) = (&*experts, self.shape.width / LANES, self.shape.norm_epsilon);
        for_each_row(self.rows, pool, |row| {
            let shared_score = weights.shared.as_ref().map(|shared| {
                rowwise::dot_normalized::<S>(
                    self.residual.get(row * width, width),
                    &norm.0,
                    epsilon,
                    &shared.output_gate.0,
                )
            });
            // SAFETY: each row is one task's.
            unsafe { experts.batches.route(row, experts.scores_of(row), shared_score) };
        });
        let experts = self.experts.as_mut().expect("the model has experts");
        experts.run::<S>((&self.normalized, self.rows), weights, &mut self.residual, pool);
    }

    pub fn head<S: Simd>(&mut self, norm: &Vector, output: &Matrix, pool: &mut Pool) {
        assert_eq!(output.outputs, self.shape.vocabulary);
        self.normalize::<S>(norm, &[output], pool);
        let linear = Linear { input: &self.normalized, rows: self.rows, matrices: &[output] };
        linear.project::<S>(Write::Replace(&[None]), &mut self.logits, pool);
        if output.format.is_quantized() {
            self.refine_logits::<S>(norm, output, pool);
        }
    }

    fn refine_logits<S: Simd>(&mut self, norm: &Vector, output: &Matrix, pool: &mut Pool) {
        let (width, logit_width) = (self.shape.width / LANES, logit_vectors(&self.shape));
        self.remainders.prepare_for(&[output]);
        pool.for_each(self.rows, |row, thread| {
            let (values, tile) = (self.residual.get(row * width, width), thread * S::MATMUL_ROWS);
            // SAFETY: the tile is this thread's, and each row is one task's.
            let logits = unsafe {
                let written = Some((&self.normalized, row));
                rowwise::normalize::<S>(values, &norm.0, self.shape.norm_epsilon, written, (&self.remainders, tile));
                self.logits.share(row * logit_width, logit_width)
            };
            refine::<S>(logits.as_chunks_mut().0, output, &self.remainders, tile);
        });
    }

    pub fn logits(&self, index: usize) -> &[f32] {
        assert!(index < self.step.wanted().len(), "the step did not ask for these logits");
        let width = logit_vectors(&self.shape);
        &self.logits.get(index * width, width).as_flattened()[..self.shape.vocabulary]
    }
}

fn for_each_row(rows: usize, pool: &mut Pool, task: impl Fn(usize) + Sync) {
    pool.for_each(rows.div_ceil(ROWS_IN_TASK), |index, _| {
        (index * ROWS_IN_TASK..rows.min((index + 1) * ROWS_IN_TASK)).for_each(&task);
    });
}

fn projection_vectors(shape: &Shape) -> usize {
    shape.attention().projection_widths().iter().sum::<usize>() / LANES
}

fn gate_vectors(shape: &Shape) -> usize {
    if shape.attention().gated { shape.attention().query_width() / LANES } else { 0 }
}

fn logit_vectors(shape: &Shape) -> usize {
    shape.vocabulary.next_multiple_of(STRIP) / LANES
}
