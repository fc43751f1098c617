//! The crate's public behaviour, on small generated vocabularies.

mod boundaries;
mod chat;
mod detokenizer;
mod file;
mod fixtures;
mod jinja;
mod place;
mod secrets;
mod stream;
mod templates;
mod tokenizer;
mod tools;
