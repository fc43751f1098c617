//! The front crate: files, a cursor and templates in, a prompt out. It knows no engine.
//!
//! - [`Assembler`] lays out the text around a [`Cursor`] so that a keystroke changes only the prompt's end.
//! - [`Suggestion`] turns the model's reply into text that fits at that cursor.
//! - `repo`, with the feature of that name, chooses the other files that a completion sees.
//! - [`Template`] turns files and a question into chat messages.
//! - [`Manifest`] records what went into a prompt.

mod cursor;
mod editor;
mod error;
mod extensions;
mod file;
mod infill;
mod manifest;
mod private;
#[cfg(feature = "repo")]
pub mod repo;
mod suggestion;
mod template;

pub use crate::cursor::Cursor;
pub use crate::editor::Editor;
pub use crate::error::Error;
pub use crate::file::File;
pub use crate::infill::{Assembler, Infill, InfillRequest, Layout, Rendered, Vicinity};
pub use crate::manifest::{FileRecord, Manifest, Origin, SpanRecord, TemplateRecord, head_commit};
pub use crate::private::{holds_private_key, is_private};
pub use crate::suggestion::{Ending, Stops, Suggestion};
pub use crate::template::{Template, TemplateSampling};
