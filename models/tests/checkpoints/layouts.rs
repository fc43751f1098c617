//! The same model, saved in each way that tools save it, is the same model. A different one never is.

use std::{collections::HashSet, fs, sync::Mutex};

use candle_core::{DType, quantized::gguf_file::Value};
use serde_json::json;
use skipfill_backend::{Reference, WeightFormat};
use skipfill_models::{Architecture, Checkpoint, ModelText, synthetic::Spec};
use skipfill_text::Message;

use crate::{
    fixture::{DENSE, Fixture, assert_refused, fingerprint, llama3_scaling},
    write_gguf::Gguf,
};

#[track_caller]
fn assert_unchanged_by(fixture: &Fixture, change: impl FnOnce()) {
    let before = fingerprint(fixture.path(), None);
    change();
    assert_eq!(fingerprint(fixture.path(), None), before);
}

fn text(fixture: &Fixture) -> ModelText {
    Checkpoint::open(fixture.path(), None).unwrap().load_text().unwrap()
}

#[test]
fn shards_other_float_types_and_leftover_buffers_change_nothing() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    assert_unchanged_by(&fixture, || {
        fixture.edit_weights(|weights| {
            weights.values_mut().for_each(|tensor| *tensor = tensor.to_dtype(DType::F32).unwrap());
            let buffer = weights["model.norm.weight"].clone();
            weights.insert("model.layers.0.self_attn.rotary_emb.inv_freq".to_owned(), buffer);
        });
        fixture.shard();
    });
}

#[test]
fn rope_parameters_equal_the_older_keys() {
    let fixture = Fixture::tiny(Architecture::Llama);
    let plain = json!({ "rope_theta": null, "rope_parameters": { "rope_type": "default", "rope_theta": 1000 } });
    assert_unchanged_by(&fixture, || fixture.edit("config.json", plain));
    fixture
        .edit("config.json", json!({ "rope_parameters": null, "rope_theta": 500, "rope_scaling": llama3_scaling() }));
    let mut parameters = llama3_scaling();
    parameters["rope_theta"] = json!(500);
    let scaled = json!({ "rope_parameters": parameters, "rope_theta": null, "rope_scaling": null });
    assert_unchanged_by(&fixture, || fixture.edit("config.json", scaled));
    let by_layer_type = json!({ "rope_parameters": { "full_attention": parameters } });
    assert_unchanged_by(&fixture, || fixture.edit("config.json", by_layer_type));
}

#[test]
fn a_window_that_no_layer_uses_changes_nothing() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    for window in [json!({ "sliding_window": 8 }), json!({ "use_sliding_window": true, "max_window_layers": 2 })] {
        assert_unchanged_by(&fixture, || fixture.edit("config.json", window));
    }
}

#[test]
fn a_tied_matrix_is_loaded_once_under_either_name() {
    let fixture = Fixture::new(&Spec { tied: true, ..Spec::tiny() });
    let bytes = |fixture: &Fixture| Checkpoint::open(fixture.path(), None).unwrap().weight_bytes();
    let embedding = fixture.read().1["model.embed_tokens.weight"].clone();
    assert_unchanged_by(&fixture, || fixture.edit_weights(|all| drop(all.insert("lm_head.weight".into(), embedding))));
    assert_eq!(bytes(&Fixture::new(&Spec::tiny())) - bytes(&fixture), 272 * 2 * 34);
    assert_unchanged_by(&fixture, || fixture.edit_weights(|all| drop(all.remove("model.embed_tokens.weight"))));
}

#[test]
fn a_head_that_differs_from_the_embedding_is_not_tied_to_it() {
    let fixture = Fixture::new(&Spec { vocabulary: 2048, ..Spec::tiny() });
    fixture.edit_weights(|weights| {
        let last_row = weights["lm_head.weight"].narrow(0, 2047, 1).unwrap();
        let head = weights["model.embed_tokens.weight"].slice_assign(&[2047..2048, 0..64], &last_row).unwrap();
        weights.insert("lm_head.weight".into(), head);
    });
    assert_unchanged_by(&fixture, || fixture.edit("config.json", json!({ "tie_word_embeddings": true })));
}

/// The fingerprint is in every cache key, so a change here would turn all that users have stored into misses.
#[test]
fn fingerprints_are_pinned() {
    let found = Architecture::ALL.map(|architecture| {
        let fixture = Fixture::new(&Spec { architecture, attention_bias: true, ..Spec::tiny() });
        u64::from_be_bytes(*fingerprint(fixture.path(), Some(WeightFormat::F32)).first_chunk().unwrap())
    });
    assert_eq!(
        found,
        [
            0xe5c33cf8f937916d,
            0xe1eb3ac7605069ad,
            0xa31250dd0bffb7ab,
            0x1c1dec994ec6322e,
            0x226b60220ddad1ca,
            0x412417b928664c12
        ]
    );
}

#[test]
fn a_gguf_is_the_same_model_as_its_folder() {
    for architecture in DENSE {
        let fixture = Fixture::new(&Spec { architecture, attention_bias: true, ..Spec::tiny() });
        let expected = fingerprint(fixture.path(), None);
        assert_eq!(fingerprint(&fixture.gguf(WeightFormat::Q8_0, |_| {}), None), expected);
        assert_eq!(fingerprint(&fixture.gguf(WeightFormat::F32, |_| {}), Some(WeightFormat::Q8_0)), expected);
    }
}

#[test]
fn a_split_gguf_opens_from_any_part_or_its_folder() {
    let (fixture, folder) = (Fixture::tiny(Architecture::Llama), Fixture::empty());
    let mut first = Gguf::convert(&fixture, WeightFormat::Q8_0);
    first.set("split.count", Value::U16(2));
    let second = Gguf { tensors: first.tensors.split_off("blk.1"), ..Gguf::default() };
    let parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"].map(|name| folder.file(name));
    first.write(&parts[0]);
    assert_refused(&parts[0], "m-00002-of-00002.gguf");
    second.write(&parts[1]);
    for stray in ["._m-00001-of-00002.gguf", "mmproj-f16.gguf", "imatrix.gguf"] {
        fs::write(folder.file(stray), "no model").unwrap();
    }
    for path in [&parts[0], &parts[1], folder.path()] {
        assert_eq!(fingerprint(path, None), fingerprint(fixture.path(), None));
    }
    first.write(&folder.file("renamed.gguf"));
    assert_refused(&folder.file("renamed.gguf"), "one of 2 parts");
    assert_refused(folder.path(), "2 GGUF files");
}

#[test]
fn any_change_to_the_arithmetic_changes_the_fingerprint() {
    let fixture = Fixture::new(&Spec { architecture: Architecture::Qwen3, attention_bias: true, ..Spec::tiny() });
    let formats = [WeightFormat::F32, WeightFormat::F16, WeightFormat::Q4_0, WeightFormat::Q8_0];
    let mut seen = HashSet::from(formats.map(|format| fingerprint(fixture.path(), Some(format))));
    assert_eq!(seen.len(), formats.len());
    for name in fixture.read().1.into_keys() {
        fixture.edit_weights(|weights| {
            let values = weights[&name].flatten_all().unwrap();
            let last = values.elem_count() - 1;
            let changed = (values.narrow(0, last, 1).unwrap() + 1.0).unwrap();
            let values = values.slice_assign(&[last..=last], &changed).unwrap();
            weights.insert(name.clone(), values.reshape(weights[&name].shape()).unwrap());
        });
        assert!(seen.insert(fingerprint(fixture.path(), None)), "{name}");
    }
    for change in
        [json!({ "rope_theta": 1001 }), json!({ "rms_norm_eps": 1e-6 }), json!({ "rope_scaling": llama3_scaling() })]
    {
        fixture.edit("config.json", change.clone());
        assert!(seen.insert(fingerprint(fixture.path(), None)), "{change}");
    }
}

#[test]
fn progress_rises_to_the_size_of_the_weights() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    let (checkpoint, reports) = (Checkpoint::open(fixture.path(), None).unwrap(), Mutex::new(Vec::new()));
    let backend = Reference::new(checkpoint.shape().clone()).unwrap();
    checkpoint.load(backend, &|done, total| reports.lock().unwrap().push((done, total))).unwrap();
    let reports = reports.into_inner().unwrap();
    assert!(reports.len() > 1 && reports.is_sorted());
    assert_eq!(reports.last(), Some(&(checkpoint.weight_bytes(), checkpoint.weight_bytes())));
}

#[test]
fn end_tokens_come_from_every_file() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    assert_eq!(text(&fixture).end_tokens, [260, 262]);
    fixture.edit("config.json", json!({ "eos_token_id": 7 }));
    fixture.edit("generation_config.json", json!({ "eos_token_id": [9, 8, 260] }));
    fixture.edit("tokenizer_config.json", json!({ "eos_token": { "content": "<|fim_suffix|>", "lstrip": false } }));
    assert_eq!(text(&fixture).end_tokens, [7, 8, 9, 260, 262, 265]);
    let gguf = fixture.gguf(WeightFormat::F32, |gguf| gguf.set("tokenizer.ggml.eot_token_id", Value::U32(5)));
    assert_eq!(Checkpoint::open(&gguf, None).unwrap().load_text().unwrap().end_tokens, [5, 260, 262]);
}

#[test]
fn a_filled_middle_ends_where_the_next_file_would_begin() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    let gguf = fixture.gguf(WeightFormat::F32, |gguf| gguf.set("tokenizer.ggml.fim_sep_token_id", Value::U32(5)));
    assert_eq!(Checkpoint::open(&gguf, None).unwrap().load_text().unwrap().end_tokens, [5, 260, 262]);
    let added = json!({ "266": { "content": "<|file_sep|>" }, "267": { "content": "<|fim_pad|>" } });
    fixture.edit("tokenizer_config.json", json!({ "added_tokens_decoder": added }));
    assert_eq!(text(&fixture).end_tokens, [260, 262, 266, 267]);
}

#[test]
fn the_chat_template_is_found_wherever_it_is_kept() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    let render = || {
        let text = text(&fixture);
        Some(text.chat_template?.render(&text.tokenizer, &[Message::user("u")]).unwrap().tokens)
    };
    fixture.edit("tokenizer_config.json", json!({ "chat_template": null }));
    assert_eq!(render(), None);
    let default = json!({ "name": "default", "template": "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}" });
    fixture
        .edit("tokenizer_config.json", json!({ "chat_template": [{ "name": "tool_use", "template": "t" }, default] }));
    fixture.edit("special_tokens_map.json", json!({ "bos_token": "<|endoftext|>" }));
    assert_eq!(render(), Some(vec![260, b'u'.into(), 262]));
    fs::write(fixture.file("chat_template.jinja"), "j{{ messages[0].content }}").unwrap();
    assert_eq!(render(), Some(vec![b'j'.into(), b'u'.into()]));
}

#[test]
fn an_invalid_chat_template_fails_chat_alone() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    for (template, cause) in [("{% unheard_of %}", "unheard_of"), ("{{ '\\q\" }} {%", "syntax error")] {
        fixture.edit("tokenizer_config.json", json!({ "chat_template": template }));
        for path in [fixture.path(), &fixture.gguf(WeightFormat::F32, |_| {})] {
            let text = Checkpoint::open(path, None).unwrap().load_text().unwrap();
            let error =
                text.chat_template.unwrap().render(&text.tokenizer, &[Message::user("u")]).unwrap_err().to_string();
            assert!(error.contains("the chat template is invalid") && error.contains(cause), "{error}");
        }
    }
}

#[test]
fn files_saved_on_windows_change_nothing() {
    let utf8: fn(&str) -> Vec<u8> = |text| text.into();
    for encode in [utf8, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let fixture = Fixture::tiny(Architecture::Qwen2);
        fixture.shard();
        let save = |name, text: &str| {
            fs::write(fixture.file(name), encode(&format!("\u{feff}{text}\n").replace('\n', "\r\n"))).unwrap();
        };
        assert_unchanged_by(&fixture, || {
            for name in ["config.json", "model.safetensors.index.json", "tokenizer.json", "tokenizer_config.json"] {
                save(name, &format!("{:#}", fixture.read_json(name)));
            }
        });
        save("chat_template.jinja", "{{ messages[0].content }}\né");
        let ModelText { tokenizer, chat_template, .. } = text(&fixture);
        assert_eq!(chat_template.unwrap().render(&tokenizer, &[Message::user("fn")]).unwrap().tokens, [258, 10, 259]);
    }
}
