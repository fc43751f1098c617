//! One small vocabulary, in the forms in which each family's checkpoints ship theirs.

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Map, Value, json};
use skipfill_text::{GgufVocabulary, Tokenizer};

pub const FAMILIES: [&str; 4] = ["qwen2", "smollm", "llama-bpe", "qwen35"];
/// Several reach across places where only some families split text.
const MERGES: [&str; 11] = ["h e", "l l", "he ll", "hell o", "1 2", "12 3", "123 4", "Ċ Ċ", "Ã ©", ". x", "Ġ hello"];
/// No merge makes it, so only a family that ignores merges finds it.
const WHOLE_WORD: &str = "whole";
/// With whether `tokenizer.json` calls each special.
pub const MARKERS: [(&str, bool); 6] = [
    ("<|begin|>", true),
    ("<|im_start|>", true),
    ("<|im_end|>", true),
    ("<|fim_prefix|>", false),
    ("<think>", false),
    ("</think>", false),
];

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}

/// A byte's id is its value.
fn ordinary_tokens() -> Vec<String> {
    let mut stand_ins = '\u{100}'..;
    let bytes = (0..=255).map(|byte| match byte {
        33..=126 | 161..=172 | 174.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    });
    let merged = MERGES.iter().map(|merge| merge.replace(' ', ""));
    bytes.map(String::from).chain(merged).chain([WHOLE_WORD.to_owned()]).collect()
}

pub fn tokenizer_json(family: &str) -> Value {
    let vocabulary: Map<_, _> = ordinary_tokens().into_iter().zip((0..).map(Value::from)).collect();
    let first_marker = vocabulary.len();
    let added = MARKERS.iter().zip(first_marker..).map(|((content, special), id)| {
        json!({ "id": id, "content": content, "special": special,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false })
    });
    let byte_level = json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": family == "smollm" });
    let split = |pattern| json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated" });
    let first_step = match family {
        "qwen2" => split(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ),
        "qwen35" => split(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ),
        "llama-bpe" => split(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ),
        _ => json!({ "type": "Digits", "individual_digits": true }),
    };
    let begin = json!({ "SpecialToken": { "id": "<|begin|>", "type_id": 0 } });
    let sequence = |id| json!({ "Sequence": { "id": id, "type_id": 0 } });
    let begin_first = json!({ "type": "Sequence", "processors": [byte_level, {
        "type": "TemplateProcessing",
        "single": [begin, sequence("A")],
        "pair": [begin, sequence("A"), begin, sequence("B")],
        "special_tokens": { "<|begin|>": { "id": "<|begin|>", "ids": [first_marker], "tokens": ["<|begin|>"] } },
    }] });
    json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "normalizer": family.starts_with("qwen").then(|| json!({ "type": "NFC" })),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": [first_step, byte_level] },
        "post_processor": if family == "llama-bpe" { &begin_first } else { &byte_level },
        "decoder": byte_level,
        "model": { "type": "BPE", "ignore_merges": family == "llama-bpe", "vocab": vocabulary, "merges": MERGES },
    })
}

pub fn gguf_vocabulary(family: &str) -> GgufVocabulary {
    let mut tokens: Vec<_> = ordinary_tokens().into_iter().map(|text| (text, 1)).collect();
    let bos = Some(tokens.len() as u32);
    tokens.extend(MARKERS.map(|(text, _)| (text.to_owned(), if text.starts_with("<|") { 3 } else { 4 })));
    // Padding, as newer and older converters write it.
    for kind in [5, 4] {
        tokens.push((format!("[PAD{}]", tokens.len()), kind));
    }
    let (tokens, token_types) = tokens.into_iter().unzip();
    let merges = MERGES.map(str::to_owned).into();
    GgufVocabulary { model: "gpt2".into(), pre: Some(family.into()), tokens, token_types, merges, bos, add_bos: None }
}

pub fn tokenizer(family: &str) -> Tokenizer {
    Tokenizer::from_json(&tokenizer_json(family).to_string()).unwrap()
}

pub fn spell(tokenizer: &Tokenizer, tokens: &[u32]) -> String {
    String::from_utf8(tokens.iter().flat_map(|&id| tokenizer.token_bytes(id)).copied().collect()).unwrap()
}

/// The markers among `tokens`, spelled one after another.
pub fn markers_in(tokenizer: &Tokenizer, tokens: &[u32]) -> String {
    let first_marker = tokenizer.marker(MARKERS[0].0).unwrap();
    spell(tokenizer, &tokens.iter().copied().filter(|&id| id >= first_marker).collect::<Vec<_>>())
}
