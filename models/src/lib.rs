//! From a model's name to its logits: the [`catalog`] and the [`store`] find its files, a [`Checkpoint`] reads them,
//! and the [`Decoder`] runs them on any backend.
//!
//! ```
//! use skipfill_backend::{Capacity, Reference, Step};
//! use skipfill_models::{Checkpoint, Model, synthetic::Spec};
//!
//! let folder = tempfile::tempdir()?;
//! Spec::tiny().write(folder.path())?;
//! let checkpoint = Checkpoint::open(folder.path(), None)?;
//! let tokens = checkpoint.load_text()?.tokenizer.encode_text("fn main() {")?;
//!
//! let mut model = checkpoint.load(Reference::new(checkpoint.shape().clone())?, &|_, _| {})?;
//! model.device().reserve(Capacity { blocks: 1, block_size: 32, states: 0, rows: 32, wanted_rows: 1 })?;
//! let mut step = Step::default();
//! step.push(&tokens, 0, &[0], 1);
//! model.forward(&step)?;
//! assert_eq!(model.device().logits(0)?.len(), checkpoint.shape().vocabulary);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod architecture;
pub mod catalog;
mod checkpoint;
mod decoder;
mod error;
mod memory;
mod parameters;
pub mod store;
pub mod synthetic;

pub use architecture::Architecture;
pub use checkpoint::{Checkpoint, ModelText};
pub use decoder::{Decoder, Model};
pub use error::Error;
pub use memory::available_memory;
