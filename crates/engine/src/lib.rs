//! The engine of skipfill: what happens between a [`Request`] and its [`Reply`].
//!
//! A caller's thread checks and tokenizes a request, and sends it to the one thread of its [`Runtime`]. There the
//! *scheduler* decides what runs next, the *runner* computes that step and commits it to the cache, and *output* turns
//! logits into pieces of text. The threads of the cache's lower tiers read and write the disk.
//!
//! A reply depends on its request alone: not on what is cached, nor on what else is running.

mod answers;
mod builder;
mod device;
mod engine;
mod error;
mod generation;
mod loading;
mod miss;
mod output;
mod prompts;
mod provenance;
mod queue_limit;
mod reply;
mod request;
mod request_state;
mod runner;
mod runtime;
mod scheduler;
mod secret_scan;
mod speculate;
mod stats;
#[cfg(test)]
mod tests;

pub use builder::EngineBuilder;
pub use device::Device;
pub use engine::Engine;
pub use error::Error;
pub use generation::Generation;
pub use output::{Grammar, LazyGrammar, ReplyWatcher, Sampling, Trigger};
pub use provenance::Provenance;
pub use reply::{CacheUse, Drafts, Finish, Logprobs, Miss, Piece, Reply, Timings};
pub use request::Request;
pub use runtime::{Runtime, RuntimeBuilder};
pub use skipfill_backend::{GpuInfo, Unavailable, WeightFormat};
pub use skipfill_cpu::KernelSet;
pub use stats::{Stats, Tier};
