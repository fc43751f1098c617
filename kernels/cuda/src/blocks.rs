//! Blocks on the GPU, and their copies in pinned host memory.
//!
//! A block is its tokens' slots in order, so a partial block is a prefix. A slot has 16-bit values: for each layer, the
//! keys of all heads and then their values; then the scales of all those keys; then zeros up to a whole cache line.

use std::sync::Arc;

use skipfill_backend::{Capacity, HostBlocks, Result, Shape};

use crate::driver::{Address, Context, Event, Memory, Pinned, Stream};

/// Pinning is slow and takes real memory, so it is done about this much at a time, as host slots are first used.
const SLAB_BYTES: usize = 64 << 20;

/// The 16-bit values in one of the GPU's cache lines.
const LINE_VALUES: usize = 64;

/// Where a slot has a layer's keys, in 16-bit values.
fn keys_start(shape: &Shape, layer: usize) -> usize {
    layer * 2 * shape.attention().kv_width()
}

/// Where it has their scales.
fn scales_start(shape: &Shape, layer: usize) -> usize {
    keys_start(shape, shape.attention_layers()) + layer * shape.attention().kv_heads
}

pub fn slot_values(shape: &Shape) -> usize {
    scales_start(shape, shape.attention_layers()).next_multiple_of(LINE_VALUES)
}

/// The zeros that follow a layer's scales. Only the last layer has any.
pub fn slot_padding(shape: &Shape, layer: usize) -> usize {
    if layer + 1 == shape.attention_layers() {
        slot_values(shape) - scales_start(shape, shape.attention_layers())
    } else {
        0
    }
}

pub fn block_bytes(shape: &Shape, block_size: usize) -> usize {
    block_size * slot_values(shape) * size_of::<u16>()
}

#[derive(Clone)]
pub struct Blocks {
    memory: Arc<Memory>,
    block_bytes: usize,
    slot_bytes: usize,
}

impl Blocks {
    pub fn new(context: &Context, shape: &Shape, capacity: &Capacity) -> Result<Self> {
        let (block_bytes, slot_bytes) = (block_bytes(shape, capacity.block_size), block_bytes(shape, 1));
        let memory = context.allocate(capacity.blocks.saturating_mul(block_bytes), "the cache on the GPU")?;
        Ok(Self { memory: Arc::new(memory), block_bytes, slot_bytes })
    }

    /// A layer's keys in the first slot, and their scales.
    pub fn layer(&self, shape: &Shape, layer: usize) -> [Address; 2] {
        assert!(layer < shape.attention_layers());
        [keys_start(shape, layer), scales_start(shape, layer)].map(|start| self.memory.address() + 2 * start as Address)
    }

    fn offset(&self, block: u32) -> usize {
        block as usize * self.block_bytes
    }

    /// Zeroes a block's slots from `tokens` on, and gives the rest.
    fn clear_tail<'a>(&self, bytes: &'a mut [u8], tokens: usize) -> &'a mut [u8] {
        assert_eq!(bytes.len(), self.block_bytes);
        let (kept, tail) = bytes.split_at_mut(tokens * self.slot_bytes);
        tail.fill(0);
        kept
    }

    pub fn copy(&self, stream: &Stream, from: u32, to: u32) -> Result<()> {
        stream.copy_within(&self.memory, self.offset(from), self.offset(to), self.block_bytes)
    }

    pub fn export(&self, stream: &Stream, block: u32, tokens: usize, bytes: &mut [u8]) -> Result<()> {
        stream.download(self.clear_tail(bytes, tokens), &self.memory, self.offset(block))
    }

    pub fn import(&self, stream: &Stream, block: u32, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.block_bytes);
        stream.upload(&self.memory, self.offset(block), bytes)
    }
}

/// Host slots in pinned memory. Their copies have a stream of their own, so they overlap steps.
pub struct PinnedBlocks {
    context: Context,
    stream: Stream,
    blocks: Blocks,
    slabs: Vec<Option<Pinned>>,
    /// For each host slot, the event that ends its last copy, or `None` once that copy is known to be done.
    copies: Vec<Option<Event>>,
}

impl PinnedBlocks {
    pub fn new(context: &Context, blocks: Blocks, host_slots: usize) -> Result<Self> {
        let slabs = (0..host_slots.div_ceil(SLAB_BYTES.div_ceil(blocks.block_bytes))).map(|_| None).collect();
        let copies = (0..host_slots).map(|_| None).collect();
        Ok(Self { context: context.clone(), stream: context.stream()?, blocks, slabs, copies })
    }

    /// Pins a host slot's slab if need be, and gives its index and the host slot's offset in it.
    fn locate(&mut self, host_slot: usize) -> Result<(usize, usize)> {
        assert!(host_slot < self.copies.len(), "the host slot does not exist");
        let (bytes, in_slab) = (self.blocks.block_bytes, SLAB_BYTES.div_ceil(self.blocks.block_bytes));
        let slab = host_slot / in_slab;
        if self.slabs[slab].is_none() {
            let host_slots = in_slab.min(self.copies.len() - slab * in_slab);
            self.slabs[slab] = Some(self.context.pin(host_slots * bytes, "the cache in pinned RAM")?);
        }
        Ok((slab, host_slot % in_slab * bytes))
    }

    /// Waits until `host_slot` is idle, and starts `copy` on its bytes.
    fn start(&mut self, host_slot: usize, copy: impl FnOnce(&Stream, &Blocks, &mut [u8]) -> Result<()>) -> Result<()> {
        self.wait(host_slot)?;
        let (slab, offset) = self.locate(host_slot)?;
        let bytes = self.slabs[slab].as_mut().expect("it is pinned").get_mut(offset, self.blocks.block_bytes);
        let end = copy(&self.stream, &self.blocks, bytes).and_then(|()| self.stream.mark());
        // A copy with no event could not be waited for later.
        self.copies[host_slot] = Some(end.inspect_err(|_| drop(self.stream.wait()))?);
        Ok(())
    }
}

impl HostBlocks for PinnedBlocks {
    fn start_spill(&mut self, block: u32, tokens: usize, host_slot: usize) -> Result<()> {
        // SAFETY: every use of a host slot waits for its copy first, and so does dropping.
        self.start(host_slot, |stream, blocks, bytes| unsafe {
            stream.start_download(blocks.clear_tail(bytes, tokens), &blocks.memory, blocks.offset(block))
        })
    }

    fn start_restore(&mut self, host_slot: usize, block: u32) -> Result<()> {
        // SAFETY: as in `start_spill`.
        self.start(host_slot, |stream, blocks, bytes| unsafe {
            stream.start_upload(&blocks.memory, blocks.offset(block), bytes)
        })
    }

    fn is_idle(&mut self, host_slot: usize) -> Result<bool> {
        if self.copies[host_slot].as_ref().map_or(Ok(false), Event::has_happened)? {
            self.copies[host_slot] = None;
        }
        Ok(self.copies[host_slot].is_none())
    }

    fn wait(&mut self, host_slot: usize) -> Result<()> {
        self.copies[host_slot].as_ref().map_or(Ok(()), Event::wait)?;
        self.copies[host_slot] = None;
        Ok(())
    }

    fn bytes(&mut self, host_slot: usize) -> Result<&mut [u8]> {
        self.wait(host_slot)?;
        let (slab, offset) = self.locate(host_slot)?;
        Ok(self.slabs[slab].as_mut().expect("it is pinned").get_mut(offset, self.blocks.block_bytes))
    }
}

impl Drop for PinnedBlocks {
    fn drop(&mut self) {
        // Copies must end before their memory goes. On a failed GPU they have.
        let _ = self.stream.wait();
    }
}
