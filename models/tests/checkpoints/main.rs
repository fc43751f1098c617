//! Checkpoints from their files to their logits. One program, since linking candle takes longer than most tests.

mod damaged;
mod fixture;
mod generated;
mod large_keys;
mod layouts;
mod named;
mod oracle;
mod trained;
mod unsupported;
mod write_gguf;
