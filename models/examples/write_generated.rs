//! Writes the generated checkpoints that the accuracy tests use, so that transformers can run them.
//!
//! `cargo run --release --example write_generated -- FOLDER`

#[path = "../tests/reference/spec.rs"]
mod spec;

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: write_generated FOLDER")?);
    let specs = [("hybrid", spec::hybrid()), ("experts", spec::experts()), ("hybrid_experts", spec::hybrid_experts())];
    Ok(specs.into_iter().try_for_each(|(name, spec)| spec.write(&folder.join(name)))?)
}
