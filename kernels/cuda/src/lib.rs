//! skipfill's CUDA backend. Nothing of CUDA is needed to build it: the driver and NVRTC are loaded at run time, and
//! the kernels in `device/` are compiled for the GPU at hand.
//!
//! [`Gpu::open`] gives a GPU that has passed its self-check, or says in one line why there is none.
//! [`Gpu::backend`] then gives a [`Cuda`] for a model.

#![allow(unsafe_code, reason = "the driver and NVRTC are C libraries")]

mod arguments;
mod backend;
mod blocks;
mod doctor;
mod driver;
mod gpu;
mod kernel;
mod kernel_cache;
mod matrix;
mod nvrtc;
mod pass;
mod plan;
mod probe;
mod projection;
mod ranking;
mod self_check;
mod weights;

pub use backend::Cuda;
pub use doctor::{Report, doctor};
pub use gpu::Gpu;
pub use matrix::Matrix;
pub use nvrtc::Nvrtc;
pub use skipfill_backend::{Capability, GpuInfo, Unavailable, Version};
pub use weights::Vector;
