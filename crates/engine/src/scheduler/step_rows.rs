//! The sizes of step that suit the kernels, in rows.

/// Steps of a multiple of this many rows fill the CPU kernels' tiles.
pub(super) const TILE_ROWS: usize = 12;
/// Larger steps are no faster for each row.
pub(crate) const MAX_CPU_STEP_ROWS: usize = 512_usize.next_multiple_of(TILE_ROWS);
/// It takes this many to keep all of a GPU's multiprocessors busy.
pub(crate) const MAX_GPU_STEP_ROWS: usize = 2048;
