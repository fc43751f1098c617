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
pub struct Input {
    pub address: Address,
    pub rows: usize,
    pub columns: usize,
    /// If set, this norm's output is written to the rows before they are multiplied.
    pub norm: Option<Norm>,
}

impl Input {
    /// Adds the launches that multiply the rows by up to four parts.
    pub fn project(self, parts: &[Part], launches: &mut Vec<Launch>) {
        let chunks = self.columns.div_ceil(CHUNK_COLUMNS) as u32;
        let mut argument = Projection { input: self.address, rows: self.rows as u32, chunks, ..Projection::default() };
        argument.parts[..parts.len()].copy_from_slice(parts);
        let row_is_shared = self.rows == 1 && self.columns <= WIDEST_SHARED_ROW;
        match self.norm {
            // Every block repeats the norm, which for one row costs less than a launch.
            Some(norm) if row_is_shared => argument.norm = norm,
            Some(norm) => {
                launches.push(Launch::new(
                    Kernel::Normalize,
                    [self.rows, 1],
                    Normalization { norm, output: self.address },
                ));
            }
            None => {}
        }
        // Up to 64 rows, blocks of 128 outputs would be too few to occupy a GPU.
        let (kernel, block_rows, block_outputs) = match self.rows {
            0..=8 => (Kernel::Project8, 8, TILE_OUTPUTS),
            9..=64 => (Kernel::Project32, 32, TILE_OUTPUTS),
            _ => (Kernel::Project128, 128, 8 * TILE_OUTPUTS),
        };
        let own_blocks = parts.iter().filter(|part| part.action != Action::Gate as u32);
        let blocks = own_blocks.map(|part| (part.outputs as usize).div_ceil(block_outputs)).sum();
        // Blocks that share weights come together, so that all but the first find them in the L2 cache.
        let mut launch = Launch::new(kernel, [self.rows.div_ceil(block_rows), blocks], argument);
        if row_is_shared {
            launch.more_shared_bytes = (padded(self.columns) * size_of::<u16>()) as u32;
        }
        launches.push(launch);
    }
}
