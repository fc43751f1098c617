//! Drives the real index through a trace, with no files, to measure the order of eviction.

use rusqlite::Connection;

use super::address::{Address, Kind};
use super::error::Result;
use super::file::Header;
use super::index::{Cause, Index, NewRow};
use super::{Root, Time};
use crate::Key;

/// A block of the 0.5B model. It sets how many evicted blocks the index remembers.
const BLOCK_BYTES: u64 = 400_000;

/// How many blocks a folder with room for `capacity` would have reused. Each request is its time in microseconds and
/// a number for each of its blocks.
pub fn replay(requests: &[(Time, Vec<u32>)], capacity: u64) -> usize {
    run(requests, capacity * BLOCK_BYTES).expect("an index in memory does not fail")
}

fn run(requests: &[(Time, Vec<u32>)], cap: u64) -> Result<usize> {
    let mut index = Index::write(Connection::open_in_memory()?)?;
    let key = Key::from_bytes([0; 32]);
    let root = Root { key, audience: key, namespace: String::new(), model: String::new(), block_size: 1 };
    let mut reused = 0;
    for (time, blocks) in requests {
        // 0 stands for no use at all.
        let now = time + 1;
        for (key, block) in root.chain(blocks) {
            if let Some(entry) = index.get(key, 0)? {
                index.touch(&entry, 0, now)?;
                reused += 1;
                continue;
            }
            let header = Header {
                namespace: String::new(),
                model: String::new(),
                build: 0,
                length: 0,
                block: Some(block),
                turn: None,
            };
            let id = index.insert(NewRow {
                address: Address::new("", Kind::Block, key),
                header,
                bytes: BLOCK_BYTES,
                used: now,
            })?;
            if index.state.bytes()[Kind::Block as usize] > cap {
                let Some(victim) = index.victim(Some(id))? else {
                    index.delete(&index.by_id(id)?)?;
                    break;
                };
                index.record_removal(&victim, Cause::Evicted)?;
                index.delete(&victim)?;
            }
        }
        index.forget(cap)?;
    }
    Ok(reused)
}
