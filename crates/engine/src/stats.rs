//! What an engine tells of its cache and its queues.

use serde::Serialize;

/// The state of one engine's cache and requests after the latest step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Blocks that can be had without evicting anything.
    pub free_blocks: usize,
    /// Blocks kept for reuse.
    pub cached_blocks: usize,
    /// Blocks held by running requests.
    pub blocks_in_use: usize,
    /// Blocks that a GPU has evicted to RAM. They are not among the others.
    pub spilled_blocks: usize,
    /// A hybrid's snapshots of recurrent state that are kept for reuse, beside its blocks.
    pub snapshots: usize,
    /// What those, and the states of running requests, take of the same cache as the blocks.
    pub snapshot_bytes: usize,
    /// Snapshots that a GPU has evicted to RAM.
    pub spilled_snapshots: usize,
    /// What those take.
    pub spilled_snapshot_bytes: usize,
    /// Tokens in a block.
    pub block_size: usize,
    /// Bytes in a block.
    pub block_bytes: usize,
    /// Requests in the batch.
    pub running: usize,
    /// Requests that wait for memory or for room in the batch.
    pub waiting: usize,
    /// How often a running request has had to give up its memory and wait.
    pub preemptions: u64,
    /// Whether the device failed. A GPU that has stays so until the process ends.
    pub device_failed: bool,
}

/// One tier of the cache, for all namespaces together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tier {
    /// One word, as in [`CacheUse::by_tier`](crate::CacheUse::by_tier).
    pub name: &'static str,
    /// What it holds.
    pub used_bytes: u64,
    /// The most that it may hold.
    pub capacity_bytes: u64,
}
