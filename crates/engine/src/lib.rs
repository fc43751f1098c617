//! The scheduler and sampler of skipfill, behind [`Engine`].
//!
//! Callers tokenize on their own threads and hand requests to one scheduler thread, which owns the model and the
//! cache. A reply depends on its request alone: not on what is cached, nor on what else is running.

mod builder;
mod constraint;
mod device;
mod engine;
mod error;
mod generation;
mod loading;
mod prompts;
mod queue;
mod reply;
mod request;
mod sampling;
mod scheduler;
#[cfg(test)]
mod tests;
mod tiers;

pub use builder::EngineBuilder;
pub use constraint::Grammar;
pub use device::Device;
pub use engine::{Engine, Stats};
pub use error::Error;
pub use generation::Generation;
pub use reply::{CacheUse, Drafts, Finish, Logprobs, Piece, Reply, Timings};
pub use request::Request;
pub use sampling::Sampling;
pub use skipfill_backend::WeightFormat;
pub use skipfill_backend::{GpuInfo, Unavailable};
pub use skipfill_cpu::KernelSet;
pub use tiers::{Miss, Provenance, Tier};
