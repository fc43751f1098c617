//! How a sequence skips what is cached: first what memory holds, then what the disk and the shared store deliver.

use std::time::Duration;

use skipfill_backend::{Device, Result};
use skipfill_cache::lower::{Fetch, FlushCursor};
use skipfill_cache::{Ending, Lease, SnapshotPart};

use super::memory::{Memory, Restore};
use crate::miss::Lookup;
use crate::reply::CacheUse;

pub(super) struct Reuse {
    pub lookup: Lookup,
    /// The furthest that the sequence has come, by reuse or by computing.
    pub reached: usize,
    restore: Option<Restore>,
    fetch: FetchState,
    /// How long the lower tiers have kept the request waiting before its fetch.
    waited: Duration,
    is_on_gpu: bool,
}

/// A sequence asks the lower tiers once, for what memory lacks, before it computes anything.
enum FetchState {
    NotAsked,
    Fetching(Fetch),
    Done,
}

impl Reuse {
    pub fn new(waited: Duration) -> Self {
        Self {
            lookup: Lookup::default(),
            reached: 0,
            restore: None,
            fetch: FetchState::NotAsked,
            waited,
            is_on_gpu: false,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.is_restoring() || !matches!(self.fetch, FetchState::Done)
    }

    /// Whether its next blocks are on their way from RAM to a GPU.
    pub fn is_restoring(&self) -> bool {
        self.restore.is_some()
    }

    pub fn has_asked_lower_tiers(&self) -> bool {
        !matches!(self.fetch, FetchState::NotAsked)
    }

    pub fn suspend(&mut self) {
        self.restore = None;
        self.fetch = if self.lookup.memory.is_some() { FetchState::Done } else { FetchState::NotAsked };
    }

    /// Moves `lease` past those of `tokens` that the device holds, and has the next brought back if a GPU spilled them.
    pub fn take_from_memory(
        &mut self,
        lease: &mut Lease,
        tokens: &[u32],
        device: &mut dyn Device,
        memory: &Memory,
    ) -> Result<()> {
        self.is_on_gpu = memory.is_on_gpu();
        if let Some(restore) = &self.restore {
            let Some(time) = restore.finish(lease, tokens)? else { return Ok(()) };
            // What a preempted sequence gets back is its own work, and no hit.
            self.lookup.restored_tokens += lease.position().saturating_sub(self.reached);
            self.lookup.time += time;
            self.restore = None;
        }
        lease.find_snapshot(tokens);
        let held = lease.usable(tokens.len());
        if lease
            .find_spilled_snapshot(tokens, |slot, bytes| memory.after_spills(device).import_state(slot, 0, bytes))?
        {
            self.lookup.restored_tokens += lease.usable(tokens.len()).saturating_sub(held.max(self.reached));
        }
        let usable = &tokens[..lease.usable(tokens.len())];
        let mut copy = |from, to| memory.after_spills(device).copy_block(from, to);
        lease.reuse(usable, &mut copy)?;
        self.restore = memory.start_restore(lease, usable)?;
        // While a lower tier delivers, a hybrid's blocks run ahead of its state.
        if !self.is_restoring() && !matches!(self.fetch, FetchState::Fetching(_)) {
            lease.align(tokens, copy)?;
        }
        self.reached = self.reached.max(lease.usable(lease.position()));
        Ok(())
    }

    pub fn start_fetch(&mut self, fetch: impl FnOnce(Duration) -> Option<Fetch>) {
        if !self.is_restoring() && !self.has_asked_lower_tiers() {
            self.fetch = fetch(self.waited).map_or(FetchState::Done, FetchState::Fetching);
        }
    }

    /// Moves `lease` past the blocks that have been read so far.
    pub fn take_from_fetch(
        &mut self,
        lease: &mut Lease,
        tokens: &[u32],
        device: &mut dyn Device,
        memory: &Memory,
        flush_cursor: &mut FlushCursor,
    ) -> Result<()> {
        let (FetchState::Fetching(fetch), None) = (&self.fetch, &self.restore) else { return Ok(()) };
        let import = |part, bytes: &[u8]| match part {
            SnapshotPart::Block(block) => memory.after_spills(device).import_block(block, bytes),
            SnapshotPart::State(slot) => memory.after_spills(device).import_state(slot, 0, bytes),
        };
        if let Some(time) = fetch.receive(tokens, lease, import, &mut self.lookup.fetched)? {
            flush_cursor.follow(fetch, &self.lookup.fetched);
            self.lookup.time += time;
            self.fetch = FetchState::Done;
        }
        self.take_from_memory(lease, tokens, device, memory)
    }

    /// Before its first step, notes and returns how far the blocks matched, and why no further.
    pub fn note_start_of_computing(&mut self, lease: &Lease, tokens: &[u32]) -> Option<(usize, Ending)> {
        let in_memory = self.lookup.memory.is_none().then(|| lease.block_match(tokens))??;
        // A hybrid reads no blocks past its snapshot.
        let on_disk = self.lookup.fetched.disk.reach.filter(|reach| lease.has_state() && reach.position > in_memory.0);
        let matched = on_disk.map_or(in_memory, |reach| (reach.position, Ending::Exhausted));
        self.lookup.without_snapshot = matched.0 - lease.position();
        self.lookup.memory = Some(matched);
        self.lookup.memory
    }

    /// Where `reused` tokens came from.
    pub fn by_tier(&self, reused: usize) -> CacheUse {
        let disk = self.lookup.fetched.disk.tokens.min(reused);
        let shared = self.lookup.fetched.shared.tokens.min(reused - disk);
        let in_memory = reused - disk - shared;
        let ram = if self.is_on_gpu { self.lookup.restored_tokens.min(in_memory) } else { in_memory };
        CacheUse {
            without_snapshot: self.lookup.without_snapshot,
            reused,
            gpu: in_memory - ram,
            ram,
            disk,
            shared,
            ..CacheUse::default()
        }
    }
}
