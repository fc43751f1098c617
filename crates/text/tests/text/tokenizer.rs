use proptest::prelude::*;
use serde_json::{Value, json};
use skipfill_text::{GgufVocabulary, Label, Prompt, Span, Tokenizer};
use tokenizers::EncodeOptions;

use crate::fixtures::{FAMILIES, MARKERS, gguf_vocabulary, markers_in, seeded, spell, tokenizer, tokenizer_json};

fn both_routes(family: &str) -> [Tokenizer; 2] {
    [tokenizer(family), Tokenizer::from_vocabulary(gguf_vocabulary(family)).unwrap()]
}

fn pieces(tokenizer: &Tokenizer, text: &str) -> Vec<String> {
    let tokens = tokenizer.encode_text(text).unwrap();
    tokens.iter().map(|&id| String::from_utf8_lossy(tokenizer.token_bytes(id)).into_owned()).collect()
}

fn edited(edit: impl FnOnce(&mut Value)) -> Result<Tokenizer, skipfill_text::Error> {
    let mut file = tokenizer_json("qwen2");
    edit(&mut file);
    Tokenizer::from_json(&file.to_string())
}

#[test]
fn both_routes_give_the_ids_of_the_library_reading_the_whole_file() {
    let words = [
        "hello",
        " ",
        "\n",
        "\r\n",
        "1234",
        ".x",
        "whole",
        "e\u{301}",
        "é",
        "漢",
        "'LL",
        "<|",
        "<think>",
        "<|im_end|>",
    ];
    let texts = prop::collection::vec(prop::sample::select(words.to_vec()), 0..12).prop_map(|words| words.concat());
    for family in FAMILIES {
        let library = tokenizers::from_str(&tokenizer_json(family).to_string()).unwrap();
        let ours = both_routes(family);
        proptest!(seeded(200), |(text in &texts)| {
            let expected = library.encode(&text, &EncodeOptions::no_specials()).wait().unwrap();
            for tokenizer in &ours {
                prop_assert_eq!(tokenizer.encode_raw(&text).unwrap(), expected[0].ids());
            }
        });
    }
}

#[test]
fn each_family_splits_text_by_its_own_rules() {
    let expected: [&[&str]; 4] = [
        &["1", "2", "3", "4", ".x", "\n", "w", "h", "o", "l", "e", "\n", "é"],
        &["1", "2", "3", "4", ".", "x", "\n", "w", "h", "o", "l", "e", "\n", "e", "\u{FFFD}", "\u{FFFD}"],
        &["123", "4", ".x", "\n", "whole", "\n", "e", "\u{FFFD}", "\u{FFFD}"],
        &["1", "2", "3", "4", ".x", "\n", "w", "h", "o", "l", "e", "\n", "é"],
    ];
    for (family, expected) in FAMILIES.into_iter().zip(expected) {
        for tokenizer in both_routes(family) {
            assert_eq!(pieces(&tokenizer, "1234.x\nwhole\ne\u{301}"), expected, "{family}");
        }
    }
}

#[test]
fn both_routes_know_each_token_alike() {
    for tokenizer in both_routes("qwen2") {
        for byte in 0..=u8::MAX {
            assert_eq!(tokenizer.token_bytes(byte.into()), [byte]);
        }
        let size = tokenizer.vocabulary_size() as u32;
        assert_eq!(tokenizer.marker("</think>"), Some(size - 1));
        assert_eq!(tokenizer.marker("hello"), None);
        assert_eq!([size, size + 1, u32::MAX].map(|id| tokenizer.token_bytes(id).len()), [0; 3]);
        let control: Vec<u32> = (0..size + 2).filter(|&id| tokenizer.is_control(id)).collect();
        assert_eq!(spell(&tokenizer, &control), "<|begin|><|im_start|><|im_end|><|fim_prefix|>");
    }
}

#[test]
fn marker_text_is_a_marker_only_in_raw_text() {
    let text = MARKERS.map(|(text, _)| text).concat();
    for tokenizer in FAMILIES.into_iter().flat_map(both_routes) {
        let plain = tokenizer.encode_text(&text).unwrap();
        assert_eq!((spell(&tokenizer, &plain), markers_in(&tokenizer, &plain)), (text.clone(), String::new()));
        assert_eq!(markers_in(&tokenizer, &tokenizer.encode_raw(&text).unwrap()), text);
    }
}

#[test]
fn a_marker_that_is_also_in_the_vocabulary_is_not_reached_through_it() {
    let tokenizer = edited(|file| {
        file["model"]["ignore_merges"] = true.into();
        file["model"]["vocab"]["<|>"] = 300.into();
        file["added_tokens"][0] = json!({ "id": 300, "content": "<|>", "special": true });
    });
    assert_eq!(pieces(&tokenizer.unwrap(), "<|>"), ["<", "|", ">"]);
}

#[test]
fn an_added_word_counts_in_any_text() {
    let tokenizer = edited(|file| file["added_tokens"][5] = json!({ "id": 300, "content": "서울" })).unwrap();
    assert_eq!(pieces(&tokenizer, "a서울"), ["a", "서울"]);
}

#[test]
fn a_token_that_only_the_settings_list_is_added_unless_its_id_or_text_is_taken() {
    let load = |listed: Value| {
        Tokenizer::from_json_with_added(&tokenizer_json("qwen2").to_string(), listed.as_object().unwrap())
    };
    let texts = ["<new>", "<think>", "<on_a_byte>", "<on_a_marker>"];
    let listed = ["300", "301", "7", "268"].into_iter().zip(texts).map(|(id, text)| (id, json!({ "content": text })));
    let tokenizer = load(listed.collect()).unwrap();
    assert_eq!(texts.map(|text| tokenizer.marker(text)), [Some(300), Some(272), None, None]);
    assert_eq!(tokenizer.token_bytes(301), b"");
    let error = load(json!({ "x": { "content": "<new>" } })).unwrap_err().to_string();
    assert!(error.contains("\"x\" of added_tokens_decoder"), "{error}");
}

#[test]
fn a_raw_prompt_has_the_start_token_once() {
    for tokenizer in both_routes("llama-bpe") {
        for text in ["hello", "<|begin|>hello"] {
            let prompt = Prompt::raw(&tokenizer, text).unwrap();
            assert_eq!(spell(&tokenizer, &prompt.tokens), "<|begin|>hello");
            assert_eq!(prompt.spans, [Span { tokens: 0..2, label: Label::Raw, volatile: false }]);
        }
        assert_eq!(Prompt::raw(&tokenizer, "").unwrap(), Prompt::default());
    }
    assert_eq!(both_routes("qwen2").map(|tokenizer| tokenizer.start_token()), [None; 2]);
    let without = GgufVocabulary { add_bos: Some(false), ..gguf_vocabulary("llama-bpe") };
    assert_eq!(Tokenizer::from_vocabulary(without).unwrap().start_token(), None);
}

#[test]
fn plain_text_before_raw_text_stays_text_and_joins_it() {
    let tokenizer = tokenizer("llama-bpe");
    let tokens = Prompt::raw_after(&tokenizer, "<|begin|>\nhel", "lo<think>").unwrap().tokens;
    let [begin, think] = ["<|begin|>", "<think>"].map(|text| vec![tokenizer.marker(text).unwrap()]);
    assert_eq!(tokens, [begin, tokenizer.encode_text("<|begin|>\nhello").unwrap(), think].concat());
}

#[test]
fn a_file_saved_in_another_way_gives_the_same_ids() {
    let mut file = tokenizer_json("qwen2");
    for merge in file["model"]["merges"].as_array_mut().unwrap() {
        *merge = merge.as_str().unwrap().split(' ').collect();
    }
    file["truncation"] = json!({ "direction": "Right", "max_length": 1, "strategy": "LongestFirst", "stride": 0 });
    let with_bom_and_crlf = format!("\u{FEFF}{file:#}").replace('\n', "\r\n");
    for text in [tokenizers::canonicalize_str(&file.to_string()).unwrap(), with_bom_and_crlf] {
        assert_eq!(pieces(&Tokenizer::from_json(&text).unwrap(), "hello hello"), ["hello", " hello"]);
    }
}

#[test]
fn a_json_file_that_cannot_be_followed_is_refused_with_the_cause() {
    let cases = [
        ("/model", json!({ "type": "Unigram", "vocab": [["a", 0.0]] }), "Unigram"),
        ("/pre_tokenizer", json!({ "type": "Metaspace", "replacement": "▁" }), "not byte-level"),
        ("/pre_tokenizer", Value::Null, "not byte-level"),
        ("/pre_tokenizer", json!({ "type": "ByteLevel", "add_prefix_space": true }), "a space before"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!(r"\w+"), "regular expression"),
        ("/normalizer", json!({ "type": "Lowercase" }), "normalizer"),
        ("/added_tokens/1/rstrip", json!(true), "<|im_start|>"),
        ("/added_tokens/1/id", json!(5), "two tokens have the id 5"),
        ("/added_tokens/1/content", json!("x".repeat(70_000)), "longer than"),
        ("/model/vocab/hello", json!(5), "two tokens have the id 5"),
        ("/model/vocab/hello", json!(u32::MAX), "the id 4294967295"),
        ("/model/vocab", json!({}), "empty"),
        ("/model/merges/0", json!("he"), "not two tokens"),
        ("/model/merges/0", json!("x y"), "xy"),
    ];
    for (place, value, cause) in cases {
        let error = edited(|file| *file.pointer_mut(place).unwrap() = value).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains('\n'), "{place}: {error}");
    }
    let truncated = Tokenizer::from_json(&tokenizer_json("qwen2").to_string()[..100]).unwrap_err();
    assert!(truncated.to_string().contains("EOF"), "{truncated}");
}

#[test]
fn a_gguf_vocabulary_that_cannot_be_followed_is_refused_with_the_cause() {
    let refusal = |edit: fn(&mut GgufVocabulary), cause: &str| {
        let mut vocabulary = gguf_vocabulary("llama-bpe");
        edit(&mut vocabulary);
        let error = Tokenizer::from_vocabulary(vocabulary).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    refusal(|file| file.model = "llama".into(), "SentencePiece");
    refusal(|file| file.model = "bert".into(), "bert");
    refusal(|file| file.pre = Some("tekken".into()), "tekken");
    refusal(|file| file.pre = None, "tokenizer.ggml.pre");
    refusal(|file| file.token_types.truncate(3), "3 token types");
    refusal(|file| file.token_types[7] = 6, "token 7 has type 6");
    refusal(|file| file.tokens[66] = "A".into(), "65 and 66");
    refusal(|file| file.merges.clear(), "merges are missing");
    refusal(|file| file.bos = None, "names none");
    refusal(|file| file.bos = Some(9_999), "9999");
}

#[test]
fn the_last_piece_follows_each_familys_rules() {
    for (text, lengths) in [
        ("", [0; 4]),
        ("a hello", [6; 4]),
        ("x12345", [1, 1, 2, 1]),
        ("a;\n", [2, 1, 2, 2]),
        // Only for Qwen3.5 is a vowel sign a part of its word.
        ("a कि", [3, 3, 3, 7]),
    ] {
        assert_eq!(FAMILIES.map(|family| tokenizer(family).last_piece_length(text).unwrap()), lengths, "{text:?}");
    }
    assert_eq!(tokenizer("qwen2").last_piece_length("1e\u{301}").unwrap(), "é".len());
}
