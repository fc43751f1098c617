//! Mixtures of experts: their buffers and their launches. `device/experts.cu` says what a route and its place are.

use skipfill_backend::{Capacity, ExpertSpec, ExpertWeights, Result, Shape};

use super::Pass;
use crate::{
    Cuda, Matrix, Vector,
    arguments::{Experts, Part, Selection},
    driver::{Context, Memory, Stream},
    kernel::{Kernel, Launch},
    projection::{Action, Input, RowTiles, Tiling, padded},
};

/// So few rows seldom share an expert, and sorting their routes would cost two launches.
const MOST_UNSORTED_ROWS: usize = 8;
/// The size of the kernels' `Route`, and of their `RowTile`.
const ENTRY_BYTES: usize = 12;
/// The columns that a thread block adds to the residual.
const ADDED_COLUMNS: usize = 256;

const _: () = assert!(ExpertSpec::MAX_USED <= 32, "a lane chooses each of a row's routes");

/// Scores, routes, tiles, sources, then each place's input, hidden values and output, and the shared expert's outputs.
pub struct ExpertBuffers([Memory; 8]);

impl ExpertBuffers {
    fn sizes(spec: &ExpertSpec, shape: &Shape, capacity: &Capacity) -> [usize; 8] {
        let routes = capacity.rows * spec.used;
        [
            4 * capacity.rows * spec.count,
            ENTRY_BYTES * routes,
            ENTRY_BYTES * (routes + spec.count),
            4 * routes,
            2 * routes * padded(shape.width),
            2 * routes * padded(spec.width),
            4 * routes * shape.width,
            4 * capacity.rows * shape.width,
        ]
    }

    /// What they take on the GPU.
    pub fn bytes(shape: &Shape, capacity: &Capacity) -> usize {
        shape.experts().map_or(0, |spec| Self::sizes(spec, shape, capacity).iter().sum())
    }

    /// `None` for a model without experts.
    pub fn new(context: &Context, stream: &Stream, shape: &Shape, capacity: &Capacity) -> Result<Option<Self>> {
        let Some(spec) = shape.experts() else { return Ok(None) };
        let [scores, routes, tiles, sources, inputs, hidden, outputs, shared] =
            Self::sizes(spec, shape, capacity).map(|bytes| context.allocate(bytes, "activations on the GPU"));
        let hidden = hidden?;
        // No kernel writes the padding at the end of these rows.
        stream.zero(&hidden)?;
        Ok(Some(Self([scores?, routes?, tiles?, sources?, inputs?, hidden, outputs?, shared?])))
    }
}

impl Pass {
    pub fn mix_experts(&mut self, norm: &Vector, weights: &ExpertWeights<Cuda>) {
        let (spec, width, rows) = (*self.shape.experts().expect("the model has experts"), self.shape.width, self.rows);
        assert_eq!(weights.router.outputs, spec.count);
        assert_eq!(weights.shared.is_some(), spec.shared_width.is_some());
        if rows == 0 {
            return;
        }
        let buffers = self.experts.as_ref().expect("the model has experts");
        let [scores, routes, tile_list, sources, inputs, hidden, outputs, shared_outputs] =
            buffers.0.each_ref().map(Memory::address);
        let ([gate, up, down], places) = (&weights.routed, rows * spec.used);

        let mut normalized = self.normalized(norm, &[&weights.router, gate, up]);
        normalized.normalize(&mut self.launches);
        let router = self.weights.part(&weights.router, Action::Store, None, scores, spec.count);
        normalized.project(&[router], &mut self.launches);

        let (is_sorted, tiling) = (rows > MOST_UNSORTED_ROWS, Tiling::for_rows(places / spec.count));
        let mut argument = Experts {
            scores,
            routes,
            tiles: tile_list,
            sources,
            normalized: normalized.address,
            outputs,
            residual: self.address(self.residual),
            rows: rows as u32,
            width: width as u32,
            count: spec.count as u32,
            used: spec.used as u32,
            tile_rows: if is_sorted { tiling as u64 } else { 1 },
            ..Experts::default()
        };
        self.launches.push(Launch::new(Kernel::ChooseExperts, [rows, 1], argument));
        let (input, tiles) = if is_sorted {
            let copy =
                Selection { rows: sources, from: normalized.address, to: inputs, fours: padded(width) as u64 / 8 };
            self.launches.push(Launch::new(Kernel::GroupRoutes, [spec.count, 1], argument));
            self.launches.push(Launch::new(Kernel::KeepRows, [places, 1], copy));
            let count = places / tiling as usize + spec.count;
            (Input { address: inputs, ..normalized }, RowTiles { address: tile_list, count, tiling, tiles_for_row: 0 })
        } else {
            (normalized, RowTiles { address: tile_list, count: places, tiling: Tiling::Few, tiles_for_row: spec.used })
        };

        let mut part = |matrix: &Matrix, action, output, outputs: usize, stride| {
            assert_eq!(matrix.outputs, spec.count * outputs);
            Part { outputs: outputs as u32, ..self.weights.part(matrix, action, None, output, stride) }
        };
        let gated = [(gate, Action::Activate), (up, Action::Gate)]
            .map(|(matrix, action)| part(matrix, action, hidden, spec.width, padded(spec.width)));
        let stored = part(down, Action::Store, outputs, width, width);
        self.launches.push(input.launch(&gated, tiles));
        // Each place has a hidden row of its own.
        let tiles = RowTiles { tiles_for_row: usize::from(!is_sorted), ..tiles };
        self.launches.push(self.input(hidden, spec.width, &[down]).launch(&[stored], tiles));

        if let Some(shared) = &weights.shared {
            let [gate, up, down] = &shared.network;
            assert_eq!(down.outputs, width);
            let input = self.input(normalized.address, width, &[gate, up]);
            let stored = self.weights.part(down, Action::Store, None, shared_outputs, width);
            self.project_gated(input, [gate, up, down]).project(&[stored], &mut self.launches);
            argument.shared_outputs = shared_outputs;
            argument.shared_gate = self.weights.hold_vector(&shared.output_gate, width);
        }
        self.launches.push(Launch::new(Kernel::AddExperts, [rows, width.div_ceil(ADDED_COLUMNS)], argument));
    }
}
