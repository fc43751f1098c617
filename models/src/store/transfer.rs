//! Getting one file into a blob: from where it last stopped, and checked against the hub's hash.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::{
    hub::{Attempt, Fault, Hub, TreeEntry, failure},
    partial::HubFile,
    repository::CachedRepository,
};
use crate::error::{InFile, Result};

/// The most bytes asked for at once. The hub's network does not send its largest files in one answer.
const REQUEST_LIMIT: u64 = 4 << 30;
const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

pub(super) fn is_git_hash(text: &str) -> bool {
    is_hash(text, SHA1_DIGITS)
}

fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Names a file's blob by its hash, as other tools do. Where a mirror lists none, the name holds for one commit.
pub(super) fn hub_file(entry: TreeEntry, commit: &str) -> HubFile {
    let (hash, digits) = entry.lfs.map_or((entry.oid, SHA1_DIGITS), |large| (large.oid, SHA256_DIGITS));
    let blob = if is_hash(&hash, digits) {
        hash.to_ascii_lowercase()
    } else {
        format!("{commit}{}", blake3::hash(entry.path.as_bytes()))
    };
    HubFile { name: entry.path, size: entry.size, blob }
}

pub(super) struct Transfer<'a> {
    pub hub: &'a Hub<'a>,
    pub repository: &'a CachedRepository,
    pub commit: &'a str,
    pub file: &'a HubFile,
}

/// The part of a blob that has arrived, open for more.
struct PartialBlob {
    path: PathBuf,
    output: File,
    length: u64,
    hasher: Option<Context>,
}

impl Transfer<'_> {
    /// Gets at least the first `length` bytes.
    pub fn begin(&self, length: u64) -> Result<()> {
        let _lock = self.repository.lock_named(&self.file.blob)?;
        if self.file.bytes_in(&self.repository.folder) >= length {
            return Ok(());
        }
        self.extend(&mut self.open(None)?, length, &|_| {})
    }

    /// Gets the rest, and gives the blob its name only if its hash is right.
    pub fn finish(&self, progress: &dyn Fn(u64)) -> Result<()> {
        let _lock = self.repository.lock_named(&self.file.blob)?;
        let whole = self.file.whole_path(&self.repository.folder);
        if whole.metadata().is_ok_and(|metadata| metadata.len() == self.file.size) {
            return Ok(());
        }
        loop {
            let mut blob = self.open(self.hasher())?;
            let is_resumed = blob.length > 0;
            self.extend(&mut blob, self.file.size, progress)?;
            let hex = |hasher: Context| -> String {
                hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
            };
            let PartialBlob { path, output, length, hasher } = blob;
            output.sync_all().in_file(&path)?;
            drop(output);
            if length == self.file.size && hasher.map(hex).is_none_or(|hash| hash == self.file.blob) {
                return fs::rename(&path, &whole).in_file(&whole);
            }
            fs::remove_file(&path).in_file(&path)?;
            // The damage may have been in the old part, as after a power cut.
            if !is_resumed {
                let problem = format!("{} does not have the hash that the hub lists: try again", self.file.name);
                return Err(failure(self.hub.name, problem));
            }
        }
    }

    fn hasher(&self) -> Option<Context> {
        match self.file.blob.len() {
            SHA256_DIGITS => Some(Context::new(&SHA256)),
            SHA1_DIGITS => {
                let mut hasher = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
                hasher.update(format!("blob {}\0", self.file.size).as_bytes());
                Some(hasher)
            }
            _ => None,
        }
    }

    fn open(&self, mut hasher: Option<Context>) -> Result<PartialBlob> {
        let path = self.file.partial_path(&self.repository.folder);
        let mut open = || -> io::Result<_> {
            let output = File::options().read(true).append(true).create(true).open(&path)?;
            let mut reader = BufReader::with_capacity(1 << 20, &output);
            while let Some(hasher) = &mut hasher
                && !reader.fill_buf()?.is_empty()
            {
                hasher.update(reader.buffer());
                reader.consume(reader.buffer().len());
            }
            Ok((output.metadata()?.len(), output))
        };
        let (length, output) = open().in_file(&path)?;
        Ok(PartialBlob { path, output, length, hasher })
    }

    fn extend(&self, blob: &mut PartialBlob, end: u64, progress: &dyn Fn(u64)) -> Result<()> {
        self.hub.persist(|has_advanced| {
            while blob.length < end {
                let before = blob.length;
                let outcome = self.request(blob, end, progress);
                *has_advanced |= blob.length > before;
                outcome?;
                if blob.length == before {
                    return Err(Fault::Passing(format!("{} ends early: try again", self.file.name)));
                }
            }
            Ok(())
        })
    }

    /// Appends what one answer brings, up to `end`. Nothing is buffered, so a kill loses nothing.
    fn request(&self, blob: &mut PartialBlob, end: u64, progress: &dyn Fn(u64)) -> Attempt<()> {
        let HubFile { name, size, .. } = self.file;
        let answer = self.hub.read(self.commit, name, blob.length..end.min(blob.length + REQUEST_LIMIT))?;
        let (mut position, length) = answer.extent()?;
        // A proxy's error page may come with a status of success.
        if let Some(length) = length.filter(|length| length != size) {
            return Err(Fault::Lasting(format!("{name} came with {length} bytes in place of {size}: try again")));
        }
        if position > blob.length {
            return Err(Fault::Lasting(format!("the hub sent the wrong part of {name}")));
        }
        while blob.length < end
            && let Some(chunk) = answer.chunk()?
        {
            let within = |offset: u64| (offset - position).min(chunk.len() as u64) as usize;
            let new = &chunk[within(blob.length)..within(end)];
            let unwritable = |error| Fault::Lasting(format!("cannot write {}: {error}", blob.path.display()));
            blob.output.write_all(new).map_err(unwritable)?;
            if let Some(hasher) = &mut blob.hasher {
                hasher.update(new);
            }
            position += chunk.len() as u64;
            blob.length += new.len() as u64;
            progress(blob.length);
        }
        Ok(())
    }
}
