//! The launches of an attention layer.

use skipfill_backend::Projection;

use super::{Buffer, Pass};
use crate::{
    Cuda, Vector, arguments,
    blocks::{slot_padding, slot_values},
    driver::Address,
    kernel::{Kernel, Launch, head_grid},
    projection::{Action, padded},
};

impl Pass {
    pub fn project_qkv(&mut self, norm: &Vector, qkv: &[Projection<Cuda>; 3]) {
        let projections = qkv.each_ref().map(|projection| (&projection.matrix, projection.bias.as_ref()));
        self.project_side_by_side(norm, projections, self.shape.attention().projection_widths());
    }

    pub fn rope_and_store(&mut self, layer: usize, head_norms: Option<&[Vector; 2]>) {
        let (shape, spec) = (&self.shape, self.shape.attention());
        let hold = |norm| self.weights.hold_vector(norm, spec.head_width);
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
            heads: spec.heads as u32,
            kv_heads: spec.kv_heads as u32,
            head_width: spec.head_width as u32,
            rope_width: spec.rope_width() as u32,
            query_stride: (spec.projection_widths()[0] / spec.heads) as u32,
            slot_padding: slot_padding(shape, layer) as u32,
            epsilon: shape.norm_epsilon,
        };
        let grid = head_grid(self.rows, spec.heads + spec.kv_heads);
        self.launches.push(Launch::new(Kernel::RopeAndStore, grid, argument));
    }

    pub fn attend(&mut self, layer: usize, output: &Projection<Cuda>) {
        let (shape, spec, work) = (&self.shape, self.shape.attention(), self.work);
        let [keys, key_scales] = self.blocks.layer(shape, layer);
        let first_gate = self.address(Buffer::Projections) + 4 * spec.head_width as Address;
        let argument = arguments::Attention {
            tasks: self.planned(work.tasks),
            split_rows: self.planned(work.split_rows),
            tables: self.planned(self.plan.tables),
            queries: self.address(Buffer::Queries),
            query_scales: self.address(Buffer::QueryScales),
            layer: keys,
            key_scales,
            gates: if spec.gated { first_gate } else { 0 },
            partials: self.address(Buffer::Partials),
            output: self.address(Buffer::Attended),
            output_stride: padded(spec.query_width()) as u32,
            slot_values: slot_values(shape) as u32,
            block_size: self.capacity.block_size as u32,
            heads: spec.heads as u32,
            kv_heads: spec.kv_heads as u32,
            head_width: spec.head_width as u32,
        };
        let kernel = match spec.head_width {
            0..=64 => Kernel::Attend64,
            65..=128 => Kernel::Attend128,
            _ => Kernel::Attend256,
        };
        self.launches.push(Launch::new(kernel, [work.tasks.count, spec.kv_heads], argument));
        self.launches.push(Launch::new(Kernel::FoldSpans, [work.split_rows.count, spec.heads], argument));
        let input = self.input(argument.output, spec.query_width(), &[&output.matrix]);
        self.add_to_residual(input, &output.matrix, Action::Add, output.bias.as_ref());
    }
}
