//! The generated checkpoint that `hybrid.safetensors` has transformers' results for.

use skipfill_models::synthetic::Spec;

/// Qwen3.5's heads, with three value heads to each key head as in the 27B, so that their order matters.
pub fn hybrid() -> Spec {
    Spec {
        width: 256,
        feed_forward_width: 256,
        heads: 4,
        kv_heads: 2,
        head_width: 256,
        delta_key_heads: 2,
        delta_value_heads: 6,
        delta_head_width: 128,
        context_length: 8192,
        ..Spec::tiny_hybrid()
    }
}
