//! A model that says a chosen text. Its one layer does nothing, so each token's embedding alone selects the next.

use std::fs;
use std::path::Path;

use serde_json::Value;
use skipfill_models::synthetic::{MARKERS, Spec};

use crate::checkpoint::edit_tensors;
use crate::harness::Home;

/// One channel for each token of the text, and channel 0 for all other tokens.
const WIDTH: usize = 128;
const BF16_ONE: u16 = 0x3F80;
const BF16_FOUR: u16 = 0x4080;

impl Home {
    /// Its model `tiny` answers any prompt with `text`, in tokens of a few bytes, and ends its turn. `text` may have
    /// each of the generated tokenizer's markers once.
    pub fn reciting(text: &str) -> Self {
        let home = Self::with(&Spec { layers: 1, width: WIDTH, vocabulary: 272 + WIDTH, ..Spec::tiny() });
        let tokens = add_tokens(&home.path("tiny/tokenizer.json"), &format!("{text}<|im_end|>"));
        assert!(tokens.len() < WIDTH, "the text is too long");
        set_weights(&home.path("tiny"), &tokens);
        home
    }
}

/// Cuts `text` into pieces that all differ, and gives each a token. No merge makes those, so no prompt has them.
fn add_tokens(path: &Path, text: &str) -> Vec<usize> {
    let mut file: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let vocabulary = file["model"]["vocab"].as_object_mut().unwrap();
    let first_marker = vocabulary.len();
    let byte_letters: Vec<String> = vocabulary.keys().take(256).cloned().collect();
    let (mut tokens, mut piece, mut rest) = (Vec::new(), String::new(), text.as_bytes());
    let marker_at = |rest: &[u8]| MARKERS.iter().position(|marker| rest.starts_with(marker.as_bytes()));
    while let Some((&byte, after)) = rest.split_first() {
        if let Some(index) = marker_at(rest) {
            assert!(piece.is_empty(), "the piece {piece:?} comes twice");
            tokens.push(first_marker + index);
            rest = &rest[MARKERS[index].len()..];
            continue;
        }
        (piece, rest) = (piece + &byte_letters[usize::from(byte)], after);
        // The last piece before a marker takes all that is left, which makes it long enough to be new.
        let is_near_marker = (1..12).any(|ahead| rest.get(ahead..).and_then(marker_at).is_some());
        let may_end = marker_at(rest).is_some() || (piece.chars().count() >= 4 && !is_near_marker);
        if may_end && !vocabulary.contains_key(&piece) {
            tokens.push(vocabulary.len() + MARKERS.len());
            vocabulary.insert(std::mem::take(&mut piece), (vocabulary.len() + MARKERS.len()).into());
        }
    }
    fs::write(path, file.to_string()).unwrap();
    tokens
}

fn set_weights(folder: &Path, tokens: &[usize]) {
    edit_tensors(folder, |name, values| {
        for (index, value) in values.iter_mut().enumerate() {
            let (row, channel) = (index / WIDTH, index % WIDTH);
            let own_channel = || tokens.iter().position(|&token| token == row).map_or(0, |position| position + 1);
            *value = u16::to_le_bytes(match name {
                "model.embed_tokens.weight" if channel == own_channel() => BF16_ONE,
                "lm_head.weight" if tokens.get(channel) == Some(&row) => BF16_FOUR,
                "model.norm.weight" => BF16_ONE,
                _ => 0,
            });
        }
    });
}
