//! The one format of all entries: a preamble, a JSON header and a payload, with checksums that bind them to their path.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::address::{Address, Kind};
use super::error::{Fault, Result};
use super::{MAX_ANSWER_BYTES, Store, label, metrics};
use crate::Key;

const MAGIC: &[u8; 8] = b"skipfill";
/// The magic, the header's length and the two checksums.
const PREAMBLE: usize = 8 + 4 + 32 + 32;
/// Several times what the ids of the largest block take.
pub const MAX_HEADER_BYTES: u32 = 256 << 10;
/// File systems hand out whole pages.
pub const PAGE: u64 = 4096;
/// What a name takes in its folder, with room for a half-empty tree.
const NAME: u64 = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    pub namespace: String,
    pub model: String,
    pub build: u32,
    /// The payload's length.
    pub length: u32,
    /// For a snapshot, it describes the partial block before it, which may have no tokens.
    pub block: Option<BlockHeader>,
    /// Only a conversation's snapshot has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
}

/// The tokens that every later prompt of a conversation starts with.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Turn {
    pub length: u32,
    /// The key that a snapshot after them would have.
    #[serde(with = "key_as_hex")]
    pub key: Key,
}

/// Where a block stands in its sequence.
#[derive(Clone, Serialize, Deserialize)]
pub struct BlockHeader {
    #[serde(with = "key_as_hex")]
    pub parent: Key,
    /// The parent's key had the chain started from the audience: the same under every model.
    #[serde(with = "key_as_hex")]
    pub lineage: Key,
    pub position: u32,
    pub tokens: Vec<u32>,
}

/// An entry that is ready to be written. Hashing is done by then, so no lock is held for it.
pub struct NewFile<'a> {
    pub address: Address,
    pub header: Header,
    /// All that precedes the payload.
    pub front: Vec<u8>,
    pub payload: &'a [u8],
}

/// A file whose header has been read and checked.
pub struct Opened {
    pub header: Header,
    pub used: SystemTime,
    /// What it counts toward the cap.
    pub charge: u64,
    file: File,
    /// Bytes after the header.
    remaining: u64,
    checksums: [[u8; 32]; 2],
}

impl Store {
    pub(super) fn new_file<'a>(
        &self,
        address: Address,
        namespace: &str,
        model: &str,
        block: Option<BlockHeader>,
        payload: &'a [u8],
    ) -> NewFile<'a> {
        NewFile::new(address, self.header(namespace, model, block, payload), payload)
    }

    pub(super) fn header(&self, namespace: &str, model: &str, block: Option<BlockHeader>, payload: &[u8]) -> Header {
        let (namespace, model, length) = (label(namespace), label(model), payload.len() as u32);
        Header { namespace, model, build: self.build, length, block, turn: None }
    }

    /// Reads from an entry on behalf of a request. A damaged one is removed, so that it is written afresh.
    pub(super) fn load<T>(&self, address: &Address, read: impl FnOnce(Opened) -> Result<T>) -> Result<T> {
        Opened::new(&self.folder, address).and_then(read).inspect_err(|fault| {
            if matches!(fault, Fault::DamagedFile) && self.is_still_ours() {
                _ = fs::remove_file(address.path(&self.folder));
            }
            if !fault.is_not_found() {
                self.warn(fault);
            }
        })
    }
}

impl Header {
    /// Whether we could have written it at `address`, with `remaining` bytes after it. The checksum shows only that
    /// it is unchanged, and the index cannot be rebuilt from a header that it would refuse.
    fn suits(&self, address: &Address, remaining: u64) -> bool {
        let is_whole = remaining == u64::from(self.length);
        match (address.kind, &self.block) {
            (kind, Some(block)) => is_whole && kind.key(block.parent, &block.tokens) == Some(address.key),
            (Kind::Answer, None) => is_whole && self.length as usize <= MAX_ANSWER_BYTES,
            // Only metrics grow after they are written.
            (Kind::Metrics, None) => self.length == 0,
            _ => false,
        }
    }
}

impl<'a> NewFile<'a> {
    pub fn new(address: Address, header: Header, payload: &'a [u8]) -> Self {
        let json = serde_json::to_vec(&header).expect("a header is plain data");
        let first = header_checksum(&address, &json);
        let second = blake3::keyed_hash(&first, payload);
        let front = [MAGIC, &(json.len() as u32).to_le_bytes()[..], &first, second.as_bytes(), &json].concat();
        Self { address, header, front, payload }
    }

    pub fn charge(&self) -> u64 {
        charge(self.address.kind, (self.front.len() + self.payload.len()) as u64)
    }
}

impl Opened {
    pub fn new(folder: &Path, address: &Address) -> Result<Self> {
        let mut file = File::open(address.path(folder))?;
        let metadata = file.metadata()?;
        let mut remaining = metadata.len();
        let preamble = read_part(&mut file, &mut remaining, PREAMBLE as u64)?;
        let Some((length, checksums)) = preamble.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
            return Err(Fault::DamagedFile);
        };
        let &[first, second] = checksums.as_chunks().0 else { return Err(Fault::DamagedFile) };
        // A header that claims more is cut short, and so fails its checksum.
        let json = read_part(&mut file, &mut remaining, u32::from_le_bytes(*length).min(MAX_HEADER_BYTES).into())?;
        if header_checksum(address, &json) != first {
            return Err(Fault::DamagedFile);
        }
        let header: Header = serde_json::from_slice(&json).map_err(|_| Fault::DamagedFile)?;
        if !header.suits(address, remaining) {
            return Err(Fault::DamagedFile);
        }
        let (used, charge) = (metadata.modified()?, charge(address.kind, metadata.len()));
        Ok(Self { header, used, charge, file, remaining, checksums: [first, second] })
    }

    pub fn payload(mut self) -> Result<Vec<u8>> {
        let payload = read_part(&mut self.file, &mut self.remaining, self.header.length.into())?;
        let [first, second] = self.checksums;
        if blake3::keyed_hash(&first, &payload) == second { Ok(payload) } else { Err(Fault::DamagedFile) }
    }

    /// A payload of another `length` is damaged, and is refused unread.
    pub fn payload_of(self, length: usize) -> Result<Vec<u8>> {
        if self.header.length as usize == length { self.payload() } else { Err(Fault::DamagedFile) }
    }

    /// Checks the payload without holding it in memory.
    pub fn check(self) -> Result<()> {
        let ([first, second], payload) = (self.checksums, self.file.take(self.header.length.into()));
        let checksum = blake3::Hasher::new_keyed(&first).update_reader(payload)?.finalize();
        if checksum == second { Ok(()) } else { Err(Fault::DamagedFile) }
    }

    /// What was appended to the header.
    pub fn appended(mut self) -> Result<Vec<u8>> {
        let length = self.remaining.min(metrics::FILE_BYTES);
        read_part(&mut self.file, &mut self.remaining, length)
    }
}

/// Never allocates more than the file holds, whatever a damaged length says.
fn read_part(file: &mut File, remaining: &mut u64, length: u64) -> Result<Vec<u8>> {
    *remaining = remaining.checked_sub(length).ok_or(Fault::DamagedFile)?;
    let mut bytes = vec![0; length as usize];
    match file.read_exact(&mut bytes) {
        Ok(()) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(Fault::DamagedFile),
        Err(error) => Err(error.into()),
    }
}

fn header_checksum(address: &Address, json: &[u8]) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new_keyed(address.key.as_bytes());
    hasher.update(address.space.as_bytes()).update(address.kind.folder().as_bytes()).update(json).finalize().into()
}

/// A metrics file counts in full from the start, so that appending needs no index.
pub fn charge(kind: Kind, length: u64) -> u64 {
    NAME + if kind == Kind::Metrics { metrics::FILE_BYTES } else { length.next_multiple_of(PAGE) }
}

mod key_as_hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use crate::Key;
    use crate::disk::address::{from_hex, hex};

    pub fn serialize<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex(key))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Key, D::Error> {
        from_hex(&String::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("not a key"))
    }
}
