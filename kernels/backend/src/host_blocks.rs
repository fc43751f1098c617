//! Blocks in host memory, for a device whose own memory is apart from it.

use crate::Result;

/// Numbered *host slots* that each hold one block in host memory. Copies to and from them overlap the device's steps.
///
/// Copies run in the order that they were started. Until a copy is over, nothing else may write its block on the
/// device, and nothing may read a block that is being restored. A call that uses a busy host slot waits for it first.
pub trait HostBlocks: Send {
    /// Starts copying a block's first `tokens` tokens to `host_slot`. The rest becomes zeros, as in an export.
    fn start_spill(&mut self, block: u32, tokens: usize, host_slot: usize) -> Result<()>;

    /// Starts copying `host_slot` over a block.
    fn start_restore(&mut self, host_slot: usize, block: u32) -> Result<()>;

    /// Whether the last copy to or from `host_slot` is over. It never waits.
    fn is_idle(&mut self, host_slot: usize) -> Result<bool>;

    /// Waits until `host_slot` is idle.
    fn wait(&mut self, host_slot: usize) -> Result<()>;

    /// A host slot's bytes, in the form that [`Device::export_block`](crate::Device::export_block) gives.
    fn bytes(&mut self, host_slot: usize) -> Result<&mut [u8]>;
}
