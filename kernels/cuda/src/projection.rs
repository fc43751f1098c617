//! Choosing the kernel and the grid for rows times weights.

use crate::{
    Matrix, Vector,
    arguments::{Norm, Normalization, Part, Projection},
    driver::Address,
    kernel::{Kernel, Launch},
    matrix::{CHUNK_COLUMNS, TILE_OUTPUTS},
    weights::InUse,
};

/// Mirrors the kernel's. It covers the feed-forward of a 7B model, and stays within 48 kB.
const WIDEST_SHARED_ROW: usize = 20480;

/// What becomes of a sum. Mirrors `Action`.
#[derive(Clone, Copy)]
pub enum Action {
    Store,
    Add,
    /// Stores its SiLU. The next part must be the `Gate` that multiplies it.
    Activate,
    Gate,
    /// Adds a sum over what `Gate` stored.
    AddGated,
}

/// The halves in a row that a projection reads: whole chunks, ending in zeros.
pub fn padded(columns: usize) -> usize {
    columns.next_multiple_of(CHUNK_COLUMNS)
}

impl InUse {
    /// Sends a matrix's sums to rows of `stride` values at `output`.
    pub fn part(
        &mut self,
        matrix: &Matrix,
        action: Action,
        bias: Option<&Vector>,
        output: Address,
        stride: usize,
    ) -> Part {
        let bias = bias.map_or(0, |bias| self.hold_vector(bias, matrix.outputs));
        let (outputs, stride, action) = (matrix.outputs as u32, stride as u32, action as u32);
        Part { weights: self.hold(&matrix.memory), bias, output, outputs, stride, layout: matrix.layout, action }
    }
}

/// Rows of halves.
#[derive(Clone, Copy)]
pub struct Input {
    pub address: Address,
    pub rows: usize,
    pub columns: usize,
    /// If set, this norm's output is written to the rows before they are multiplied.
    pub norm: Option<Norm>,
}

/// The projection kernels, by the most rows that a thread block takes.
#[derive(Clone, Copy)]
pub enum Tiling {
    Few = 8,
    Several = 32,
    Many = 128,
}

impl Tiling {
    /// Up to 64 rows, blocks of 128 outputs would be too few to occupy a GPU.
    pub fn for_rows(rows: usize) -> Self {
        match rows {
            0..=8 => Self::Few,
            9..=64 => Self::Several,
            _ => Self::Many,
        }
    }
}

/// How rows are shared out among thread blocks.
#[derive(Clone, Copy)]
pub struct RowTiles {
    /// A list of each block's rows and expert. Without it, blocks take the rows in order.
    pub address: Address,
    pub count: usize,
    pub tiling: Tiling,
    /// As in the kernel's `Projection`.
    pub tiles_for_row: usize,
}

impl Input {
    /// Adds the launches that multiply the rows by up to four parts.
    pub fn project(mut self, parts: &[Part], launches: &mut Vec<Launch>) {
        // Every block repeats the norm, which for one row costs less than a launch.
        if self.rows != 1 || self.columns > WIDEST_SHARED_ROW {
            self.normalize(launches);
        }
        let tiling = Tiling::for_rows(self.rows);
        let (count, tiles_for_row) = (self.rows.div_ceil(tiling as usize), usize::from(self.rows == 1));
        launches.push(self.launch(parts, RowTiles { address: 0, count, tiling, tiles_for_row }));
    }

    /// Writes the rows now, if they wait for a norm.
    pub fn normalize(&mut self, launches: &mut Vec<Launch>) {
        if let Some(norm) = self.norm.take() {
            launches.push(Launch::new(Kernel::Normalize, [self.rows, 1], Normalization { norm, output: self.address }));
        }
    }

    pub fn launch(&self, parts: &[Part], tiles: RowTiles) -> Launch {
        let mut argument = Projection {
            input: self.address,
            norm: self.norm.unwrap_or_default(),
            rows: self.rows as u32,
            chunks: self.columns.div_ceil(CHUNK_COLUMNS) as u32,
            tiles: tiles.address,
            tiles_for_row: tiles.tiles_for_row as u64,
            ..Projection::default()
        };
        argument.parts[..parts.len()].copy_from_slice(parts);
        let (kernel, block_outputs) = match tiles.tiling {
            Tiling::Few => (Kernel::Project8, TILE_OUTPUTS),
            Tiling::Several => (Kernel::Project32, TILE_OUTPUTS),
            Tiling::Many => (Kernel::Project128, 8 * TILE_OUTPUTS),
        };
        let own_blocks = parts.iter().filter(|part| part.action != Action::Gate as u32);
        let blocks = own_blocks.map(|part| (part.outputs as usize).div_ceil(block_outputs)).sum();
        // Blocks that share weights come together, so that all but the first find them in the L2 cache.
        let mut launch = Launch::new(kernel, [tiles.count, blocks], argument);
        if tiles.tiles_for_row > 0 && self.columns <= WIDEST_SHARED_ROW {
            launch.more_shared_bytes = (padded(self.columns) * size_of::<u16>()) as u32;
        }
        launch
    }
}
