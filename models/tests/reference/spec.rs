//! The generated checkpoints that the safetensors beside this file have transformers' results for.

use skipfill_models::{Architecture, synthetic::Spec};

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

/// A Qwen3 with a tensor for each expert.
pub fn experts() -> Spec {
    let sizes =
        Spec { width: 256, heads: 4, kv_heads: 2, head_width: 128, context_length: 8192, ..Spec::tiny_experts() };
    Spec { experts: 16, experts_used: 4, ..sizes }
}

/// A Qwen3.6 with fused experts, and a shared one of another width.
pub fn hybrid_experts() -> Spec {
    Spec {
        architecture: Architecture::Qwen35Moe,
        layers: 2,
        experts: 16,
        experts_used: 4,
        feed_forward_width: 96,
        ..hybrid()
    }
}
