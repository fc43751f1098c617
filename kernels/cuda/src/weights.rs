//! The memory behind weights. A matrix or a vector owns it, and a step that uses it holds it too.

use std::{fmt, sync::Arc};

use bytemuck::cast_slice;
use skipfill_backend::Result;

use crate::driver::{Address, Context, Memory, Stream};

/// Its address comes only from [`InUse`], so no launch can outlive it.
#[derive(Clone)]
pub struct WeightMemory(Arc<Memory>);

impl WeightMemory {
    /// Allocates `bytes` bytes, which `fill` uploads.
    pub fn load(context: &Context, bytes: usize, fill: impl FnOnce(&Memory) -> Result<()>) -> Result<Self> {
        let memory = context.allocate(bytes, "weights on the GPU")?;
        fill(&memory).map(|()| Self(Arc::new(memory)))
    }
}

impl fmt::Debug for WeightMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes on the GPU", self.0.bytes)
    }
}

/// A norm's weights, a bias or a convolution's taps. Clones share the memory, which is freed with the last of them.
#[derive(Clone, Debug)]
pub struct Vector(WeightMemory);

impl Vector {
    pub(crate) fn load(values: &[f32], context: &Context, stream: &Stream) -> Result<Self> {
        WeightMemory::load(context, size_of_val(values), |memory| stream.upload(memory, 0, cast_slice(values)))
            .map(Self)
    }
}

/// Keeps alive the weights that a step's launches point to, since they run after the operations have returned.
pub struct InUse {
    context: Context,
    held: Vec<WeightMemory>,
}

impl InUse {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), held: Vec::new() }
    }

    /// The address stays valid until [`release`](Self::release).
    pub fn hold(&mut self, weights: &WeightMemory) -> Address {
        assert!(weights.0.belongs_to(&self.context), "the weights are on another GPU");
        self.held.push(weights.clone());
        weights.0.address()
    }

    pub fn hold_vector(&mut self, vector: &Vector, length: usize) -> Address {
        assert_eq!(vector.0.0.bytes, length * size_of::<f32>(), "a vector has the wrong length");
        self.hold(&vector.0)
    }

    pub fn release(&mut self) {
        self.held.clear();
    }
}
