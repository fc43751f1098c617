//! The ways that checkpoints store a layer's experts. Backends take each projection as one matrix, expert after expert.

use super::{Tensors, take, tensor::Tensor};

/// For the gate and the up projection: how their names end, and how that of a tensor with both does.
const FUSED_NAMES: [([&str; 2], &str); 2] = [
    (["ffn_gate_exps.weight", "ffn_up_exps.weight"], "ffn_gate_up_exps.weight"),
    (["gate_proj.weight", "up_proj.weight"], "gate_up_proj"),
];

/// Takes one projection of all of a layer's experts out of `stored`. The gate must be taken before the up projection.
///
/// `name` is that of a GGUF's tensor, or that of one expert's in safetensors with the expert's number left out.
pub(super) fn take_stacked(stored: &mut Tensors, name: &str, dimensions: [usize; 3]) -> Result<Tensor, String> {
    let [count, rows, columns] = dimensions;
    for (ends, fused_end) in FUSED_NAMES {
        let found = ends.iter().enumerate().find_map(|(half, end)| Some((half, name.strip_suffix(end)?)));
        let Some((half, start)) = found else { continue };
        let fused_name = format!("{start}{fused_end}");
        if stored.contains_key(&fused_name) {
            let fused = take(stored, &fused_name, &[count, 2 * rows, columns])?;
            let stacked =
                Tensor::stack((0..count).map(|expert| fused.rows_from((2 * expert + half) * rows, rows)).collect());
            stored.extend((half == 0).then_some((fused_name, fused)));
            return stacked;
        }
    }
    // Qwen3.6's name for the down projection has no ending.
    let whole_name = name.strip_suffix(".weight").filter(|stem| stored.contains_key(*stem)).unwrap_or(name);
    match name.split_once(".experts.") {
        Some((layer, projection)) if !stored.contains_key(whole_name) => {
            let one = |expert| take(stored, &format!("{layer}.experts.{expert}.{projection}"), &[rows, columns]);
            Tensor::stack((0..count).map(one).collect::<Result<_, _>>()?)
        }
        _ => Ok(take(stored, whole_name, &dimensions)?.rows_from(0, count * rows)),
    }
}
