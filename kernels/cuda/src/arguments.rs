//! The kernels' structs, field for field. `device/` says what the fields mean.

use bytemuck::{Pod, Zeroable};

use crate::driver::Address;

macro_rules! mirror {
    ($($name:ident { $($($field:ident),+: $type:ty;)+ })+) => {$(
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $($(pub $field: $type,)+)+ }
    )+};
}

mirror! {
    Norm { residual, weights: Address; width: u32; epsilon: f32; }
    Normalization { norm: Norm; output: Address; }
    Part { weights, bias, output: Address; outputs, stride, layout, action: u32; }
    Projection { parts: [Part; 4]; input: Address; norm: Norm; rows, chunks: u32; tiles: Address; tiles_for_row: u64; }
    Embedding { weights, tokens, residual, not_finite: Address; width, layout: u32; }
    Selection { rows, from, to: Address; fours: u64; }
    Rotation {
        projections, turns, slots, query_norm, key_norm, queries, query_scales, layer, key_scales, not_finite: Address;
        slot_values, heads, kv_heads, head_width, rope_width, query_stride, slot_padding: u32;
        epsilon: f32;
    }
    Task {
        query_row, output_row, position, table: u32;
        first_query, queries, first_span, end_span: u32;
        partial, partials_in_row: u32;
    }
    SplitRow { query_row, output_row, partial, spans: u32; }
    Attention {
        tasks, split_rows, tables, queries, query_scales, layer, key_scales, gates, partials, output: Address;
        output_stride, slot_values, block_size, heads, kv_heads, head_width: u32;
    }
    StateWrite { tokens, slot: u32; }
    DeltaRun { first_row, rows, read, first_write, end_write: u32; }
    DeltaRow { source, earlier, read, first_write, end_write, replay_row: u32; }
    Delta {
        runs, rows, writes, projections, replay_inputs, taps, alpha_biases, decay_rates, head_norm: Address;
        convolved, outputs, gated, states, not_finite: Address;
        state_values: u64;
        projection_stride, gated_stride, key_heads, value_heads, head_width, tiled: u32;
        epsilon: f32;
        padding: u32;
    }
    Experts {
        scores, routes, tiles, sources, normalized, outputs, shared_outputs, shared_gate, residual: Address;
        rows, width, count, used: u32;
        tile_rows: u64;
    }
    Ranking { logits, ranks, best: Address; count: u64; }
}
