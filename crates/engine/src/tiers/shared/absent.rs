//! Stands in for the shared tier where its feature is off. No value of these types can exist.

use std::io;
use std::sync::{Arc, mpsc};

use skipfill_cache::Key;

use super::fetch::Gone;
use super::payload::Trailer;
use super::writer::Blocks;
use super::{Answer, Ticket};
use crate::scheduler::Message;

pub(crate) enum Store {}

pub(super) enum Shared {}

impl Shared {
    pub fn start(store: Store, _: &mpsc::Sender<Message>) -> io::Result<Self> {
        match store {}
    }

    pub fn read_answer(&self, _: &Ticket, _: Key) -> Option<Answer> {
        match *self {}
    }

    pub fn read_blocks(
        &self,
        _: &Ticket,
        _: usize,
        _: impl FnMut(usize, Vec<u8>, Trailer) -> Result<(), Gone>,
    ) -> Result<bool, Gone> {
        match *self {}
    }

    pub fn offer_blocks(&self, _: &Arc<Ticket>, _: &Blocks) {
        match *self {}
    }

    pub fn offer_answer(&self, _: &Arc<Ticket>, _: Key, _: &Arc<Answer>, _: bool) {
        match *self {}
    }

    pub fn close(&self) -> bool {
        match *self {}
    }
}
