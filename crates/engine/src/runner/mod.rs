//! The runtime's one thread. It owns the models and their caches, and carries out what the scheduler decides.
//!
//! [`Runner::tick`] is the whole cycle of a request: admission, reuse from the cache, preemption, a step, and
//! write-back to the disk.

mod event_loop;
mod events;
mod inbox;
mod memory;
mod model;
mod reuse;
mod sequence;
mod write_back;

pub(crate) use event_loop::Runner;
pub(crate) use events::{Event, Submission, Subscription, Summary};
pub(crate) use inbox::{Inbox, InboxSender, Message};
#[cfg(test)]
pub(crate) use model::ModelRunner;
pub(crate) use model::{LoadedModel, Status};
pub(crate) use sequence::ModelId;
