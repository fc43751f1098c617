//! Writes the generated hybrid that the accuracy tests use, so that transformers can run it.
//!
//! `cargo run --release --example write_hybrid -- FOLDER`

#[path = "../tests/reference/spec.rs"]
mod spec;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1).ok_or("usage: write_hybrid FOLDER")?;
    Ok(spec::hybrid().write(folder.as_ref())?)
}
