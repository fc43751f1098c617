//! Makes the copies and releases that the cache's index calls for. A GPU has two tiers of blocks: what it evicts spills
//! to host slots in pinned RAM, and comes back on a copy stream while steps run. On the CPU nothing spills.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use skipfill_backend::{Device, Error, HostBlocks, Result};
use skipfill_cache::lower::Export;
use skipfill_cache::{Cache, Lease, Location, Spill, Transfer};

/// One sequence's copies are started this much at a time, since a step that evicts waits for the copies before it.
const RESTORE_BYTES: usize = 128 << 20;

type Host = Rc<RefCell<Box<dyn HostBlocks>>>;

pub(crate) struct Memory {
    pub cache: Cache,
    host: Option<Host>,
    has_warned: Cell<bool>,
}

/// A sequence's wait for spilled blocks.
pub(super) enum Restore {
    ByAnotherSequence,
    Own(Copies),
}

/// Dropping it waits for them, since their blocks are about to be somebody else's.
pub(super) struct Copies {
    host: Host,
    /// Copies run in order, so the last slot is idle last.
    slots: Vec<usize>,
    started: Instant,
}

impl Memory {
    pub(super) fn new(cache: Cache, host: Option<Box<dyn HostBlocks>>) -> Self {
        Self { cache, host: host.map(|host| Rc::new(RefCell::new(host))), has_warned: Cell::new(false) }
    }

    pub(super) fn is_on_gpu(&self) -> bool {
        self.host.is_some()
    }

    /// The device, for writing blocks or states, once those that were evicted have been copied out.
    pub(super) fn after_spills<'a>(&self, device: &'a mut dyn Device) -> &'a mut dyn Device {
        self.wait_for(self.start_spills());
        self.cache
            .spill_snapshots(|slot, bytes| device.export_state(slot, 0, bytes))
            .unwrap_or_else(|error| self.warn(&error));
        device
    }

    /// Starts bringing back the next of `tokens`, if they were spilled.
    pub(super) fn start_restore(&self, lease: &mut Lease, tokens: &[u32]) -> Result<Option<Restore>> {
        let Some(host) = &self.host else { return Ok(None) };
        self.wait_for(self.start_spills());
        let transfers = match lease.start_restore(tokens, RESTORE_BYTES.div_ceil(self.cache.block_bytes())) {
            Spill::Absent => return Ok(None),
            Spill::Claimed => return Ok(Some(Restore::ByAnotherSequence)),
            Spill::Restore(transfers) => transfers,
        };
        // These empty the lease's own blocks, and run before the copies that fill them, so nothing else waits.
        let spills = self.start_spills();
        let mut copies = Copies { host: host.clone(), slots: Vec::new(), started: Instant::now() };
        let started = transfers.into_iter().try_for_each(|Transfer { block, slot, .. }| {
            host.borrow_mut().start_restore(slot, block).map(|()| copies.slots.push(slot))
        });
        started.inspect_err(|_| self.wait_for(spills))?;
        Ok(Some(Restore::Own(copies)))
    }

    /// Gives a write-back thread the block or the piece of a snapshot that it asks for, if that is still in memory.
    pub(super) fn export(&self, device: &mut dyn Device, mut export: Export) {
        let device = self.after_spills(device);
        let Export { parent, tokens, state_offset, bytes, .. } = &mut export;
        let copied = match *state_offset {
            Some(offset) => self.cache.read_snapshot((*parent, tokens), (offset, bytes), |slot, bytes| {
                device.export_state(slot, offset, bytes)
            }),
            None => self.cache.locate(*parent, tokens).map(|location| match location {
                Location::Block(block) => device.export_block(block, tokens.len(), bytes),
                Location::HostSlot(slot) => {
                    self.host().borrow_mut().bytes(slot).map(|held| bytes.copy_from_slice(held))
                }
            }),
        };
        if let Some(Ok(())) = copied {
            export.finish();
        }
    }

    fn host(&self) -> &Host {
        self.host.as_ref().expect("only a GPU's cache has host slots")
    }

    /// Returns the host slots.
    fn start_spills(&self) -> Vec<usize> {
        let start = |Transfer { block, slot, tokens }| {
            let started = self.host().borrow_mut().start_spill(block, tokens, slot);
            started.inspect_err(|error| self.lose(slot, error)).ok().map(|()| slot)
        };
        self.cache.take_spills().into_iter().filter_map(start).collect()
    }

    fn wait_for(&self, slots: Vec<usize>) {
        for slot in slots {
            self.host().borrow_mut().wait(slot).unwrap_or_else(|error| self.lose(slot, &error));
        }
    }

    /// A block that cannot be spilled, as when the system pins no more memory, is only a later miss.
    fn lose(&self, slot: usize, error: &Error) {
        self.cache.forget_host_slot(slot);
        self.warn(error);
    }

    fn warn(&self, error: &Error) {
        if !self.has_warned.replace(true) {
            tracing::warn!("what leaves the GPU is not kept in RAM: {error}");
        }
    }
}

impl Restore {
    /// If the wait is over, moves `lease` past what has come, and returns how long that took.
    pub fn finish(&self, lease: &mut Lease, tokens: &[u32]) -> Result<Option<Duration>> {
        let Self::Own(Copies { host, slots, started }) = self else { return Ok(Some(Duration::ZERO)) };
        if !host.borrow_mut().is_idle(slots[slots.len() - 1])? {
            return Ok(None);
        }
        lease.finish_restore(tokens, slots.len());
        Ok(Some(started.elapsed()))
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        // On a GPU that has failed, no copy runs any more.
        self.slots.last().inspect(|&&slot| _ = self.host.borrow_mut().wait(slot));
    }
}
