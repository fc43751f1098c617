//! Models whose weights are seeded noise.
//!
//! `synthetic:0.5b`, `synthetic:1.5b` and `synthetic:7b` name Qwen2.5-Coder's shapes, for timing with no download.
//! `synthetic:qwen3.5-0.8b`, `-4b`, `-9b` and `-27b` name the hybrids' shapes, and
//! `synthetic:qwen3.6-35b-a3b` and `synthetic:qwen3-coder-30b-a3b` those of the mixtures of experts.
//!
//! For tests, a [`Spec`] writes a small checkpoint as real files in the real formats.
//!
//! ```
//! use skipfill_models::{Checkpoint, synthetic::Spec};
//!
//! let folder = tempfile::tempdir()?;
//! Spec { layers: 3, ..Spec::tiny() }.write(folder.path())?;
//! assert_eq!(Checkpoint::open(folder.path(), None)?.shape().layers.len(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::{fs, io, path::Path};

use half::bf16;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Map, Value, json};
use skipfill_backend::DeltaSpec;

use crate::{
    Architecture,
    checkpoint::folder,
    parameters::{Parameter, ParameterRole},
};

/// The tokenizer's markers. Their ids follow those of the 256 bytes and the merges.
pub const MARKERS: [&str; 6] =
    ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>"];

const ROPE_BASE: f64 = 1000.0;

const NAME_START: &str = "synthetic:";

const MERGES: [(&str, &str); 4] = [("Ġ", "Ġ"), ("ĠĠ", "ĠĠ"), ("f", "n"), ("Ã", "©")];

pub(crate) const CHAT_ML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

const QWEN_SPLIT: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// A model to generate. Its tokenizer gives each byte its own value as id, and its chat template is ChatML.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The family.
    pub architecture: Architecture,
    /// Decoder layers.
    pub layers: usize,
    /// Values in a token's residual.
    pub width: usize,
    /// Values inside the feed-forward network, or inside each expert.
    pub feed_forward_width: usize,
    /// A layer's routed experts, in an architecture that has them.
    pub experts: usize,
    /// How many of them each token goes through.
    pub experts_used: usize,
    /// Values inside the shared expert, in an architecture that has one.
    pub shared_expert_width: usize,
    /// Query heads.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// Values in a head.
    pub head_width: usize,
    /// In a hybrid, every layer of this many is attention, and so is the last. The others are delta layers.
    pub attention_interval: usize,
    /// A delta layer's query heads, and as many key heads.
    pub delta_key_heads: usize,
    /// A delta layer's value heads.
    pub delta_value_heads: usize,
    /// Values in a delta layer's head.
    pub delta_head_width: usize,
    /// Rows of the embedding. The tokenizer uses the first 266, and the rest are padding, as in Qwen.
    pub vocabulary: usize,
    /// The longest context.
    pub context_length: usize,
    /// Whether the embedding is the head too.
    pub tied: bool,
    /// Whether a Llama or Qwen3 has biases on its four attention projections.
    pub attention_bias: bool,
    /// Equal seeds give equal files.
    pub seed: u64,
}

impl Spec {
    /// A two-layer Qwen2 that loads and runs in milliseconds.
    pub fn tiny() -> Self {
        Self {
            architecture: Architecture::Qwen2,
            layers: 2,
            width: 64,
            feed_forward_width: 96,
            experts: 6,
            experts_used: 2,
            shared_expert_width: 64,
            heads: 2,
            kv_heads: 1,
            head_width: 32,
            attention_interval: 2,
            delta_key_heads: 2,
            delta_value_heads: 4,
            delta_head_width: 32,
            vocabulary: 272,
            context_length: 2048,
            tied: false,
            attention_bias: false,
            seed: 0,
        }
    }

    /// A Qwen3.5 that is as quick: two delta layers, each followed by attention.
    pub fn tiny_hybrid() -> Self {
        Self { architecture: Architecture::Qwen35, layers: 4, head_width: 64, ..Self::tiny() }
    }

    /// A Qwen3 with two of six experts for each token.
    pub fn tiny_experts() -> Self {
        Self { architecture: Architecture::Qwen3Moe, ..Self::tiny() }
    }

    /// A Qwen3.5 with those experts and a shared one.
    pub fn tiny_hybrid_experts() -> Self {
        Self { architecture: Architecture::Qwen35Moe, ..Self::tiny_hybrid() }
    }

    /// The shape behind a name such as `synthetic:7b`.
    pub(crate) fn named(name: &Path) -> Result<Self, String> {
        let coder = |layers, width, feed_forward_width, heads, kv_heads, vocabulary, tied| {
            let sizes = Self { layers, width, feed_forward_width, heads, kv_heads, vocabulary, tied, ..Self::tiny() };
            Self { head_width: width / heads, context_length: 32_768, ..sizes }
        };
        let hybrid = |layers, width, feed_forward_width, heads, kv_heads, delta_value_heads, tied| Self {
            architecture: Architecture::Qwen35,
            head_width: 256,
            attention_interval: 4,
            delta_key_heads: 16,
            delta_value_heads,
            delta_head_width: 128,
            context_length: 262_144,
            ..coder(layers, width, feed_forward_width, heads, kv_heads, 248_320, tied)
        };
        let mixture = |architecture, experts, head_width, sizes: Self| Self {
            architecture,
            experts,
            experts_used: 8,
            shared_expert_width: 512,
            head_width,
            context_length: 262_144,
            ..sizes
        };
        let sizes = [
            ("0.5b", coder(24, 896, 4864, 14, 2, 151_936, true)),
            ("1.5b", coder(28, 1536, 8960, 12, 2, 151_936, true)),
            ("7b", coder(28, 3584, 18_944, 28, 4, 152_064, false)),
            ("qwen3.5-0.8b", hybrid(24, 1024, 3584, 8, 2, 16, true)),
            ("qwen3.5-4b", hybrid(32, 2560, 9216, 16, 4, 32, true)),
            ("qwen3.5-9b", hybrid(32, 4096, 12_288, 16, 4, 32, false)),
            ("qwen3.5-27b", hybrid(64, 5120, 17_408, 24, 4, 48, false)),
            ("qwen3.6-35b-a3b", mixture(Architecture::Qwen35Moe, 256, 256, hybrid(40, 2048, 512, 16, 2, 32, false))),
            (
                "qwen3-coder-30b-a3b",
                mixture(Architecture::Qwen3Moe, 128, 128, coder(48, 2048, 768, 32, 4, 151_936, false)),
            ),
        ];
        let (wanted, known) = (name.to_string_lossy().to_lowercase(), sizes.each_ref().map(|size| size.0).join(", "));
        let found = sizes.into_iter().find(|(size, _)| *size == &wanted[NAME_START.len()..]);
        found.map(|(_, spec)| spec).ok_or_else(|| format!("the synthetic sizes are {known}"))
    }

    /// Writes the checkpoint to a folder, which is made if need be.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)?;
        let settings = json!({ "eos_token": "<|im_end|>", "chat_template": CHAT_ML });
        fs::write(path.join(folder::TOKENIZER_CONFIG), settings.to_string())?;
        fs::write(
            path.join(folder::TOKENIZER),
            tokenizer(MERGES.map(|(left, right)| (left.into(), right.into())).into()).to_string(),
        )?;
        fs::write(path.join(folder::CONFIG), self.config().to_string())?;

        let config = folder::read_config(path).map_err(io::Error::other)?;
        let parameters = config.parameters().into_iter().flat_map(|parameter| self.as_saved(parameter));
        let weights: Vec<_> = parameters.map(|parameter| (self.noise(&parameter), parameter)).collect();
        let views = weights.iter().map(|(values, parameter)| {
            let view = TensorView::new(Dtype::BF16, parameter.hub_dimensions(), bytemuck::cast_slice(values));
            let name = match parameter.hub_name.strip_prefix("model.") {
                Some(rest) if self.architecture.is_hybrid() => format!("{}{rest}", folder::LANGUAGE_MODEL),
                _ => parameter.hub_name.clone(),
            };
            (name, view.expect("the noise has the parameter's size"))
        });
        fs::write(path.join(folder::WEIGHTS), safetensors::serialize(views, None).map_err(io::Error::other)?)
    }

    /// The tensors that hold a parameter on the hub. Qwen3 has one for each expert, and Qwen3.6 one for all their gate
    /// and up projections.
    fn as_saved(&self, parameter: Parameter) -> Vec<Parameter> {
        let (Some((layer, projection)), &[count, rows, columns]) =
            (parameter.hub_name.split_once(".experts."), &parameter.dimensions[..])
        else {
            return vec![parameter];
        };
        let saved = |name: &str, dimensions: &[usize]| Parameter {
            hub_name: format!("{layer}.experts.{name}"),
            dimensions: dimensions.to_vec(),
            ..parameter.clone()
        };
        match projection {
            _ if !self.architecture.is_hybrid() => {
                (0..count).map(|expert| saved(&format!("{expert}.{projection}"), &[rows, columns])).collect()
            }
            "gate_proj.weight" => vec![saved("gate_up_proj", &[count, 2 * rows, columns])],
            "up_proj.weight" => Vec::new(),
            _ => vec![saved("down_proj", &[count, rows, columns])],
        }
    }

    pub(crate) fn config(&self) -> Value {
        let mut config = json!({
            "model_type": self.architecture.model_type(),
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.feed_forward_width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_width,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": self.context_length,
            "tie_word_embeddings": self.tied,
            "attention_bias": self.attention_bias,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-5,
            "rope_theta": ROPE_BASE,
        });
        if self.architecture.has_experts() {
            config["num_experts"] = json!(self.experts);
            config["num_experts_per_tok"] = json!(self.experts_used);
            config["moe_intermediate_size"] = json!(self.feed_forward_width);
            config["norm_topk_prob"] = json!(true);
        }
        if self.architecture.has_shared_expert() {
            config["shared_expert_intermediate_size"] = json!(self.shared_expert_width);
        }
        if !self.architecture.is_hybrid() {
            return config;
        }
        let is_attention = |layer: usize| layer.is_multiple_of(self.attention_interval) || layer == self.layers;
        let kinds =
            (1..=self.layers).map(|layer| if is_attention(layer) { "full_attention" } else { "linear_attention" });
        // Backends rotate at least 32 channels.
        let rotated_share = (32.0 / self.head_width as f64).max(0.25);
        let rope = json!({ "rope_type": "default", "rope_theta": ROPE_BASE, "partial_rotary_factor": rotated_share });
        for (key, value) in [
            ("model_type", json!(format!("{}_text", self.architecture.model_type()))),
            ("layer_types", kinds.collect()),
            ("linear_num_key_heads", json!(self.delta_key_heads)),
            ("linear_num_value_heads", json!(self.delta_value_heads)),
            ("linear_key_head_dim", json!(self.delta_head_width)),
            ("linear_value_head_dim", json!(self.delta_head_width)),
            ("linear_conv_kernel_dim", json!(DeltaSpec::TAPS)),
            ("rope_parameters", rope),
        ] {
            config[key] = value;
        }
        json!({ "model_type": self.architecture.model_type(), "tie_word_embeddings": self.tied, "text_config": config })
    }

    /// Scaled so that every tensor, and every earlier token, has a plain effect on the logits.
    fn noise(&self, parameter: &Parameter) -> Vec<bf16> {
        let root_of_inputs = (parameter.dimensions[parameter.dimensions.len() - 1] as f32).sqrt();
        let (mean, spread) = match parameter.role {
            ParameterRole::Matrix | ParameterRole::Experts | ParameterRole::OutputGate => (0.0, 2.0 / root_of_inputs),
            // With flatter scores the last expert weighs nearly as much as the first, and rounding that swaps it for the
            // next one moves the logits as far as a mistake would.
            ParameterRole::Router => (0.0, 4.0 / root_of_inputs),
            // As safetensors store these two.
            ParameterRole::ZeroCenteredNorm | ParameterRole::DecayRates => (0.0, 0.5),
            role => vector_range(role),
        };
        let mut draws = vec![0_i16; parameter.dimensions.iter().product()];
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.seed.to_le_bytes()).update(parameter.hub_name.as_bytes());
        hasher.finalize_xof().fill(bytemuck::cast_slice_mut(&mut draws));
        draws.into_iter().map(|draw| bf16::from_f32(mean + spread * f32::from(draw) / 32768.0)).collect()
    }
}

/// The mean and the spread of a vector's noise, as a backend takes it.
pub(crate) fn vector_range(role: ParameterRole) -> (f32, f32) {
    match role {
        ParameterRole::Norm | ParameterRole::ZeroCenteredNorm => (1.0, 0.5),
        ParameterRole::DecayRates => (-1.0, 0.5),
        // Heads remember from a few tokens to thousands.
        ParameterRole::DecayBias => (-5.0, 4.0),
        ParameterRole::OutputGate => (0.0, 0.05),
        _ => (0.0, 1.0),
    }
}

/// Whether a model's name asks for a synthetic one, of a known size or not.
pub(crate) fn is_name(name: &Path) -> bool {
    name.to_str().is_some_and(|name| name.starts_with(NAME_START))
}

/// A tokenizer with a text for every id, so that what a model of noise writes can be seen and compared. Its tokens
/// are runs of spaces and of up to four letters.
pub(crate) fn full_tokenizer(vocabulary: usize) -> Value {
    let letters = || ('a'..='z').map(String::from);
    let then_a_letter = |start: String| letters().map(move |letter| (start.clone(), letter));
    let pairs = || ["Ġ".to_owned()].into_iter().chain(letters()).flat_map(then_a_letter);
    let joined = || pairs().map(|(left, right)| left + &right);
    let ends: Vec<String> = joined().filter(|pair| pair.is_ascii()).collect();
    let fours = joined().flat_map(|start| ends.iter().map(move |end| (start.clone(), end.clone())));
    let spaces = ["Ġ", "ĠĠ", "ĠĠĠĠ"].map(|run| (run.to_owned(), run.to_owned()));
    let merges = spaces.into_iter().chain(pairs()).chain(joined().flat_map(then_a_letter)).chain(fours);
    tokenizer(merges.take(vocabulary - 256 - MARKERS.len()).collect())
}

/// A `tokenizer.json` in Qwen's form.
fn tokenizer(merges: Vec<(String, String)>) -> Value {
    // Byte-level BPE spells the bytes that are not printable with the letters from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let bytes = (0..=255).filter_map(|byte| match byte {
        b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    });
    let tokens = bytes.map(String::from).chain(merges.iter().map(|(left, right)| format!("{left}{right}")));
    let vocabulary: Map<_, _> = tokens.zip((0..).map(Value::from)).collect();
    let marker = |(content, id)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let split = json!({ "type": "Split", "pattern": { "Regex": QWEN_SPLIT }, "behavior": "Isolated", "invert": false });
    let byte_level =
        json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false });
    json!({
        "version": "1.0",
        "added_tokens": Value::from_iter(MARKERS.into_iter().zip(vocabulary.len()..).map(marker)),
        "normalizer": { "type": "NFC" },
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": [split, byte_level] },
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": { "type": "BPE", "vocab": vocabulary, "merges": merges },
    })
}
