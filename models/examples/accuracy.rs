//! Prints the mean KL divergence of checkpoints on the CPU from another implementation in f32.
//!
//! From candle-transformers, over a text's tokens:
//! `cargo run --release --example accuracy -- REFERENCE_FOLDER TEXT_FILE CHECKPOINT...`
//!
//! From what `tests/reference/logits.py` saved of transformers, which has the hybrids:
//! `cargo run --release --example accuracy -- SAVED.safetensors CHECKPOINT...`

#[path = "../tests/checkpoints/oracle.rs"]
mod oracle;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use oracle::{Oracle, Result, SAVED_POSITIONS, read_folder};
use skipfill_cpu::CpuOptions;
use skipfill_models::{Checkpoint, store};

/// The oracle holds every position's logits, so a long text is cut here.
const MOST_TOKENS: usize = 2048;

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    match &arguments[..] {
        [saved, checkpoints @ ..] if saved.extension().is_some_and(|extension| extension == "safetensors") => {
            let oracle = Oracle::saved(saved)?;
            for positions in SAVED_POSITIONS {
                println!("mean KL divergence at positions {positions:?}");
                report(&oracle.within(positions)?, checkpoints)?;
            }
            Ok(())
        }
        [reference, text, checkpoints @ ..] => report(&candle_oracle(reference, text)?, checkpoints),
        _ => Err("usage: accuracy (REFERENCE_FOLDER TEXT_FILE | SAVED.safetensors) CHECKPOINT...".into()),
    }
}

fn candle_oracle(reference: &Path, text: &Path) -> Result<Oracle> {
    let reference = store::locate(reference)?;
    let mut tokens =
        Checkpoint::open(&reference, None)?.load_text()?.tokenizer.encode_text(&fs::read_to_string(text)?)?;
    tokens.truncate(MOST_TOKENS);
    let (config, weights) = read_folder(&reference)?;
    println!("mean KL divergence over {} tokens", tokens.len());
    Oracle::new(&config, &weights, &tokens)
}

fn report(oracle: &Oracle, checkpoints: &[PathBuf]) -> Result<()> {
    for name in checkpoints {
        let checkpoint = Checkpoint::open(&store::locate(name)?, None)?;
        let backend = CpuOptions::default().build(checkpoint.shape().clone())?;
        println!("{:.7}  {}", oracle.divergence(&checkpoint, backend)?, name.display());
    }
    Ok(())
}
