//! Refusing a model before its weights come.

use skipfill_backend::WeightFormat;
use skipfill_models::{
    Checkpoint, Error,
    store::{self, MemoryLimit},
};

use crate::{
    assert_fails, assert_loads,
    gguf::Gguf,
    mock_hub::{ID, MockHub},
    pull,
};

const NAME: &str = "maker/tiny:m.gguf";

#[test]
fn an_unsupported_gguf_is_refused_by_its_header_and_leaves_nothing() {
    let mut truncated = Gguf::TINY.bytes();
    truncated.pop();
    for (bytes, cause) in [
        (Gguf { architecture: "bert", ..Gguf::TINY }.bytes(), "\"bert\" is not supported"),
        (Gguf { tokenizer: "llama", ..Gguf::TINY }.bytes(), "SentencePiece"),
        (Gguf { format: 19, ..Gguf::TINY }.bytes(), "not supported"),
        (truncated, "truncated"),
        (vec![0; 600_000], "not a GGUF"),
    ] {
        MockHub::run(|hub| {
            hub.add("m.gguf", &bytes);
            assert_fails(pull(NAME), cause);
            assert!(hub.state().sent < bytes.len() / 2);
            assert_eq!(store::list_partial().unwrap(), []);
            assert_eq!(hub.cached().join("blobs").read_dir().unwrap().count(), 0);
        });
    }
}

#[test]
fn a_long_header_is_read_in_steps_and_no_byte_twice() {
    MockHub::run(|hub| {
        let bytes = Gguf { description: 700_000, ..Gguf::TINY }.bytes();
        hub.add("m.gguf", &bytes);
        assert_loads(&pull(NAME).unwrap());
        assert_eq!(hub.downloads().len(), 3);
        assert_eq!(hub.state().sent, bytes.len());
    });
}

#[test]
fn a_model_over_the_memory_limit_is_refused_before_its_weights_come() {
    for (name, weights) in [(NAME, None), (NAME, Some(WeightFormat::Q4_0)), (ID, None), (ID, Some(WeightFormat::F32))] {
        MockHub::run(|hub| {
            hub.add("m.gguf", &Gguf::TINY.bytes());
            let within = |bytes| store::pull_within(MemoryLimit { bytes, weights }, name, None, &|_, _| {});
            let Err(Error::TooBig { needed, available: 1000 }) = within(1000) else { panic!("{name}") };
            assert_eq!(hub.state().sent, if name == ID { 0 } else { 256_000 });
            assert_eq!(store::list_partial().unwrap(), []);

            let least = Checkpoint::open(&within(needed).unwrap(), weights).unwrap().least_bytes();
            assert!(needed == least || name == ID && (least * 95 / 100..least).contains(&needed), "{needed} {least}");
        });
    }
}
