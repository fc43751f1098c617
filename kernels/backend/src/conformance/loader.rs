//! Loads a fixture's tensors, and can spoil one of them on the way.

use half::{bf16, f16};

use crate::{Backend, Result, WeightFormat, WeightsInMemory};

/// Replaces the first weight, or the first scale, of one tensor.
#[derive(Clone, Copy, Debug)]
pub struct TensorFault {
    /// Tensors are counted in the order that they are loaded.
    pub tensor: usize,
    pub value: f32,
}

pub struct FaultInjector<B> {
    pub backend: B,
    /// How many have been loaded.
    pub tensors: usize,
    fault: Option<TensorFault>,
}

impl<B: Backend> FaultInjector<B> {
    pub fn new(backend: B, fault: Option<TensorFault>) -> Self {
        Self { backend, tensors: 0, fault }
    }

    pub fn load_matrix(&mut self, weights: &WeightsInMemory) -> Result<B::Matrix> {
        let Some(value) = self.next_fault() else { return self.backend.load_matrix(weights) };
        let (format, mut bytes) = (weights.format, weights.bytes.clone());
        match format {
            WeightFormat::F32 => bytes[..4].copy_from_slice(&value.to_le_bytes()),
            WeightFormat::F16 => bytes[..2].copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            WeightFormat::BF16 => bytes[..2].copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            _ => bytes[format.scale_offset()..][..2].copy_from_slice(&f16::from_f32(value).to_le_bytes()),
        }
        self.backend.load_matrix(&WeightsInMemory { bytes, ..*weights })
    }

    pub fn load_vector(&mut self, values: &[f32]) -> Result<B::Vector> {
        let first = self.next_fault().unwrap_or(values[0]);
        self.backend.load_vector(&[&[first], &values[1..]].concat())
    }

    fn next_fault(&mut self) -> Option<f32> {
        self.tensors += 1;
        self.fault.filter(|fault| fault.tensor + 1 == self.tensors).map(|fault| fault.value)
    }
}
