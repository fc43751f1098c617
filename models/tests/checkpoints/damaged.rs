//! A missing, cut or lying file gets one line, and never a panic or a huge allocation.

use std::{
    fs::{self, File},
    path::Path,
};

use candle_core::quantized::gguf_file::Value;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use skipfill_backend::{Reference, WeightFormat};
use skipfill_models::{Architecture, Checkpoint};

use crate::fixture::{Fixture, assert_refused, load};

fn set_length(path: &Path, length: u64) {
    File::options().write(true).open(path).unwrap().set_len(length).unwrap();
}

#[test]
fn a_missing_file_is_named() {
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let fixture = Fixture::tiny(Architecture::Qwen2);
        fs::remove_file(fixture.file(name)).unwrap();
        assert_refused(fixture.path(), name);
    }
    let fixture = Fixture::tiny(Architecture::Qwen2);
    assert_refused(&fixture.file("absent.gguf"), "absent.gguf");
    assert_refused(&fixture.file("model.safetensors"), "its folder");
    fixture.shard();
    fs::remove_file(fixture.file("model-00002-of-00002.safetensors")).unwrap();
    assert_refused(fixture.path(), "model-00002-of-00002.safetensors");
    fixture.edit("model.safetensors.index.json", json!({ "weight_map": { "a": "../other.safetensors" } }));
    assert_refused(fixture.path(), "outside the folder");
    fixture.edit("model.safetensors.index.json", json!({ "weight_map": { "a": "two\nlines\u{1b}[2J" } }));
    assert_refused(fixture.path(), "two lines");
}

#[test]
fn a_git_lfs_pointer_is_recognized() {
    for (name, opened) in [("model.safetensors", ""), ("tokenizer.json", ""), ("model.gguf", "model.gguf")] {
        let fixture = Fixture::tiny(Architecture::Qwen2);
        fs::write(fixture.file(name), "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n").unwrap();
        assert_refused(&fixture.file(opened), "git lfs pull");
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    let gguf = fixture.gguf(WeightFormat::Q8_0, |_| {});
    for (file, opened) in [(&gguf, &*gguf), (&fixture.file("model.safetensors"), fixture.path())] {
        let mut length = file.metadata().unwrap().len() - 1;
        while length > 4 {
            set_length(file, length);
            assert_refused(opened, "truncated");
            length = length * 4 / 5;
        }
    }
}

#[test]
fn a_file_cut_after_opening_fails_the_load() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    let checkpoint = Checkpoint::open(fixture.path(), None).unwrap();
    set_length(&fixture.file("model.safetensors"), 5000);
    let error = checkpoint.load(Reference::new(checkpoint.shape().clone()).unwrap(), &|_, _| {}).err().unwrap();
    assert!(error.to_string().ends_with("model.safetensors: the file is truncated"), "{error}");
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    let (path, number) = (fixture.file("model.gguf"), u64::to_le_bytes);
    let header = |tensors, entries, rest: &[&[u8]]| {
        [b"GGUF\x03\0\0\0", &number(tensors)[..], &number(entries), &number(1), b"k", &rest.concat()].concat()
    };
    let [string, array, byte] = [8, 9, 0].map(u32::to_le_bytes);
    for (bytes, cause) in [
        (header(1 << 40, 0, &[]), "damaged"),
        (header(0, 1, &[&string, &number(1 << 40)]), "damaged"),
        (header(0, 1, &[&array, &byte, &number(1 << 29)]), "damaged"),
        (header(0, 1, &[&array, &byte, &number(60_000_000)]), "larger than any model's"),
        (header(0, 1, &[&array, &[&array[..], &number(1)].concat().repeat(100_000)]), "damaged"),
    ] {
        fs::write(&path, bytes).unwrap();
        set_length(&path, 1 << 30);
        assert_refused(&path, cause);
    }
    for alignment in [Value::U32(0), Value::U8(0), Value::U32(3)] {
        assert_refused(&fixture.gguf(WeightFormat::F32, |gguf| gguf.set("general.alignment", alignment)), "alignment");
    }
    fs::write(fixture.file("model.safetensors"), number(1 << 40)).unwrap();
    assert_refused(fixture.path(), "not a safetensors file");
    set_length(&fixture.file("config.json"), 1 << 30);
    assert_refused(fixture.path(), "over the limit");
}

/// Half a terabyte of weights, in a sparse file.
#[cfg(unix)]
#[test]
fn a_model_too_big_for_memory_is_refused_with_both_sizes() {
    use skipfill_models::{Error, synthetic::Spec};
    const VOCABULARY: u64 = 4_000_000_000;
    let fixture = Fixture::new(&Spec { tied: true, ..Spec::tiny() });
    fixture.edit("config.json", json!({ "vocab_size": VOCABULARY }));
    fixture.edit_weights(|weights| drop(weights.remove("model.embed_tokens.weight")));
    fixture.shard();
    let bytes = VOCABULARY * 64 * 2;
    let header =
        json!({ "lm_head.weight": { "dtype": "BF16", "shape": [VOCABULARY, 64], "data_offsets": [0, bytes] } });
    let header = header.to_string();
    fs::write(fixture.file("huge"), [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    let mut index = fixture.read_json("model.safetensors.index.json");
    index["weight_map"]["lm_head.weight"] = json!("huge");
    fixture.edit("model.safetensors.index.json", index);
    assert_refused(fixture.path(), "truncated");

    set_length(&fixture.file("huge"), 8 + header.len() as u64 + bytes);
    let checkpoint = Checkpoint::open(fixture.path(), Some(WeightFormat::F32)).unwrap();
    let error = checkpoint.load(Reference::new(checkpoint.shape().clone()).unwrap(), &|_, _| {}).err().unwrap();
    assert!(matches!(error, Error::TooBig { available: 1.., .. }));
    assert!(error.to_string().contains("needs 1.0 TB of memory and "), "{error}");
}

#[test]
fn a_backend_with_memory_of_its_own_is_held_to_that() {
    let fixture = Fixture::tiny(Architecture::Qwen2);
    let checkpoint = Checkpoint::open(fixture.path(), None).unwrap();
    let load = |bytes| checkpoint.load_within(bytes, Reference::new(checkpoint.shape().clone()).unwrap(), &|_, _| {});
    assert!(load(checkpoint.weight_bytes()).is_ok());
    assert!(matches!(load(checkpoint.weight_bytes() - 1), Err(skipfill_models::Error::TooBig { .. })));
}

#[test]
fn random_damage_to_a_header_never_panics() {
    let fixture = Fixture::tiny(Architecture::Llama);
    let gguf = fixture.gguf(WeightFormat::Q8_0, |_| {});
    let mut random = StdRng::seed_from_u64(0);
    for (file, opened, header_bytes) in
        [(&gguf, &*gguf, 6000), (&fixture.file("model.safetensors"), fixture.path(), 2000)]
    {
        let original = fs::read(file).unwrap();
        let refusals = (0..400).filter_map(|_| {
            let mut bytes = original.clone();
            bytes[random.random_range(0..header_bytes)] = [0, 1, b'9', 0x7F, 0xFF][random.random_range(0..5)];
            fs::write(file, bytes).unwrap();
            load(opened).err()
        });
        let refusals: Vec<_> = refusals.map(|error| error.to_string()).collect();
        assert!(refusals.len() > 100 && refusals.iter().all(|message| !message.contains(char::is_control)));
    }
}
