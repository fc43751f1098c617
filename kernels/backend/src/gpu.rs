//! What is known of a GPU, or why there is none. A build without the CUDA backend needs these types too.

use std::fmt;

use bytesize::ByteSize;

/// Why a GPU cannot be used. It displays as one line with both parts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {remedy}")]
pub struct Unavailable {
    /// What is lacking, such as `no NVIDIA driver was found`.
    pub reason: String,
    /// What to do about it.
    pub remedy: String,
}

impl Unavailable {
    /// From its two parts.
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }

    /// For a GPU that is there and does not work.
    pub fn faulty(reason: impl fmt::Display) -> Self {
        Self::new(reason.to_string(), "check that `nvidia-smi` lists the GPU as healthy and not full")
    }
}

/// A version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

/// A compute capability, such as 9.0.
pub type Capability = Version;

/// What the driver says of a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuInfo {
    /// Its number among the GPUs that `CUDA_VISIBLE_DEVICES` leaves.
    pub ordinal: usize,
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Its compute capability.
    pub capability: Capability,
    /// All its memory, in bytes.
    pub memory: u64,
    /// Its rated memory bandwidth, in bytes a second.
    pub bandwidth: u64,
    /// The driver's id for it, which is unique in the world.
    pub uuid: [u8; 16],
}

impl fmt::Display for GpuInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [memory, bandwidth] = [self.memory, self.bandwidth].map(|bytes| ByteSize(bytes).display().si());
        write!(formatter, "{}, compute capability {}, {memory} at {bandwidth}/s", self.name, self.capability)
    }
}
