//! Checkpoints from their files to their logits. One program, since linking candle takes longer than most tests.

mod damaged;
mod experts;
mod fixture;
mod generated;
mod hybrid_accuracy;
mod hybrid_layouts;
mod large_keys;
mod layouts;
mod named;
mod oracle;
#[path = "../reference/spec.rs"]
mod spec;
mod trained;
mod unsupported;
mod write_gguf;
mod yarn;
