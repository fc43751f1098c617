//! The assembler, suggestions, templates and manifests, through the crate's public interface.

mod cursor;
mod fixtures;
mod guesses;
mod layout;
mod manifest;
mod others;
mod rendered;
mod ring;
mod suggestion;
mod template;
