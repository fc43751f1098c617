//! The state slots.
//!
//! A slot holds f32 values. For each delta layer it has the convolution's window (the projections of the last three
//! tokens, oldest first), then each value head's matrix as [strips](super::recurrence::StripRow).

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use skipfill_backend::{Result, Shape};

use crate::{
    memory::{Arena, Buffer, Prefaulter},
    rowwise::Lanes,
};

/// Slots start on a page of any platform, so that no two share one.
const SLOT_ALIGNMENT: usize = 64 << 10;

pub struct States {
    vectors: Buffer<Lanes>,
    pub prefaulter: Arc<Prefaulter>,
    /// One layer of the state before any token.
    zeros: Buffer<Lanes>,
    slot_bytes: usize,
    layer_vectors: usize,
    /// Vectors from one slot to the next.
    stride: usize,
}

impl States {
    pub fn new(shape: &Shape, slots: usize) -> Result<Self> {
        let (arena, slot_bytes) = (&mut Arena::default(), shape.state_bytes());
        let layer_vectors = slot_bytes / size_of::<Lanes>() / shape.delta_layers();
        let stride = slot_bytes.next_multiple_of(SLOT_ALIGNMENT) / size_of::<Lanes>();
        let vectors = arena.buffer(stride.saturating_mul(slots), "recurrent states")?;
        Ok(Self {
            prefaulter: Arc::new(Prefaulter::new(&vectors)),
            vectors,
            zeros: arena.buffer(layer_vectors, "recurrent states")?,
            slot_bytes,
            layer_vectors,
            stride,
        })
    }

    /// One layer of a slot, or of the zero state. No step writes a slot that it reads.
    #[inline(always)]
    pub fn read(&self, slot: Option<u32>, layer: usize) -> &[Lanes] {
        match slot {
            Some(slot) => self.vectors.get(self.start(slot, layer), self.layer_vectors),
            None => self.zeros.get(0, self.layer_vectors),
        }
    }

    /// One task's part of a layer of a slot: `len` vectors from `offset` on.
    ///
    /// # Safety
    /// Nothing else may use that part while the slice lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "tasks write disjoint parts")]
    pub unsafe fn share(&self, slot: u32, layer: usize, offset: usize, len: usize) -> &mut [Lanes] {
        // SAFETY: the caller's promise.
        unsafe { self.vectors.share(self.start(slot, layer) + offset, len) }
    }

    /// Slots are first handed out in order, so those past this one come next.
    pub fn note_use(&self, slot: u32) {
        self.prefaulter.note_use(self.start(slot + 1, 0) * size_of::<Lanes>());
    }

    pub fn release(&mut self, slot: u32) {
        self.vectors.release(self.start(slot, 0), self.stride);
    }

    pub fn export(&self, slot: u32, offset: usize, bytes: &mut [u8]) {
        let state = self.vectors.get(self.start(slot, 0), self.slot_bytes / size_of::<Lanes>());
        bytes.copy_from_slice(&cast_slice(state)[offset..][..bytes.len()]);
    }

    pub fn import(&mut self, slot: u32, offset: usize, bytes: &[u8]) {
        self.note_use(slot);
        let state = self.vectors.get_mut(self.start(slot, 0), self.slot_bytes / size_of::<Lanes>());
        cast_slice_mut(state)[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    #[inline(always)]
    fn start(&self, slot: u32, layer: usize) -> usize {
        slot as usize * self.stride + layer * self.layer_vectors
    }
}
