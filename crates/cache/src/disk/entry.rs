//! A row of the index: what it says of one file, and how that is checked when it is read.

use rusqlite::Row;

use super::address::{Address, Kind};
use super::error::{Fault, Result};
use super::history::Uses;
use crate::Key;

/// What [`Entry::from_row`] reads, in its order.
pub const COLUMNS: &str = "id, space, kind, key, deleted, bytes, seal, namespace, model, parent, position, tokens, \
                           used, used_second, used_third";

pub struct Entry {
    pub id: i64,
    pub address: Address,
    pub bytes: u64,
    pub namespace: String,
    pub model: String,
    pub parent: Option<Key>,
    pub position: u32,
    pub tokens: Vec<u32>,
    pub uses: Uses,
}

impl Entry {
    /// SQLite notices a broken tree but not a changed value. So the seal proves what is counted and what is removed,
    /// and a block's key proves its tokens.
    pub fn from_row(row: &Row) -> Result<Self> {
        let (id, space, kind, key, deleted, bytes, sealed, namespace, model, parent, position, tokens) =
            <(_, _, usize, _, _, _, i64, _, _, Option<_>, _, Vec<u8>)>::try_from(row)?;
        let kind = *Kind::ALL.get(kind).ok_or(Fault::DamagedIndex)?;
        let address = Address { space, kind, key: Key::from_bytes(key), deleted };
        let parent = parent.map(Key::from_bytes);
        let tokens: Vec<u32> = tokens.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect();
        let is_proven = parent.is_none_or(|parent| kind.key(parent, &tokens) == Some(address.key));
        if !is_proven || seal_entry(&address, bytes, parent) != sealed {
            return Err(Fault::DamagedIndex);
        }
        Ok(Self { id, address, bytes, namespace, model, parent, position, tokens, uses: uses_at(row, 12)? })
    }
}

pub fn uses_at(row: &Row, column: usize) -> rusqlite::Result<Uses> {
    Ok([row.get(column)?, row.get(column + 1)?, row.get(column + 2)?])
}

pub fn to_blob(tokens: &[u32]) -> Vec<u8> {
    tokens.iter().flat_map(|token| token.to_be_bytes()).collect()
}

pub fn seal_entry(address: &Address, bytes: u64, parent: Option<Key>) -> i64 {
    let Address { space, kind, key, deleted } = address;
    let parent = parent.as_ref().map_or(&[][..], |parent| parent.as_bytes());
    seal(&[space.as_bytes(), &[*kind as u8], key.as_bytes(), &deleted.to_le_bytes(), &bytes.to_le_bytes(), parent])
}

pub fn seal(parts: &[&[u8]]) -> i64 {
    Key::from_bytes(blake3::hash(&parts.concat()).into()).short()
}
