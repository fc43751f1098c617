//! The crate's public behaviour, on small generated vocabularies.

mod chat;
mod detokenizer;
mod file;
mod fixtures;
mod jinja;
mod place;
mod reply;
mod secrets;
mod stream;
mod tokenizer;
mod tools;
