//! Generated checkpoints, with changes to their weights.

use std::fs;
use std::path::Path;

use serde_json::Value;
use skipfill_models::synthetic::Spec;

/// The generated tokenizer's `<|im_start|>`.
const TURN_OPENER: usize = 261;

/// A model of noise that does not open a new turn. That would end a chat, and [`Spec::tiny`] would do it at its first
/// token, which leaves no answer to compare.
pub fn write_checkpoint(spec: &Spec, folder: &Path) {
    spec.write(folder).unwrap();
    edit_tensors(folder, |name, values| {
        if name == "lm_head.weight" {
            values[TURN_OPENER * spec.width..][..spec.width].fill([0; 2]);
        }
    });
}

/// Calls `edit` with the name of each tensor, and its values as little-endian bf16.
pub fn edit_tensors(folder: &Path, edit: impl Fn(&str, &mut [[u8; 2]])) {
    let path = folder.join("model.safetensors");
    let mut file = fs::read(&path).unwrap();
    let data_start = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&file[8..data_start]).unwrap();
    for (name, tensor) in header.as_object().unwrap() {
        let [start, end] = [0, 1].map(|side| data_start + tensor["data_offsets"][side].as_u64().unwrap() as usize);
        edit(name, file[start..end].as_chunks_mut().0);
    }
    fs::write(path, file).unwrap();
}
