//! Reads a GGUF file's header, within limits that keep a damaged one from doing harm.

use std::{
    collections::HashMap,
    io::{self, BufReader, Read},
    sync::Arc,
};

use super::{
    Tensors,
    file::OpenFile,
    gguf_metadata::{Metadata, Value},
    stored::StoredFormat,
    tensor::Tensor,
};
use crate::error::{Error, InFile, Result};

/// The most bytes in a header. Qwen3.5's has 11 million.
const BYTE_LIMIT: u64 = 64_000_000;
/// The most keys, values and tensors in a header. Even a single byte takes 32 in memory, so bytes alone do not bound
/// that. A vocabulary has three to five values for each token.
const ITEM_LIMIT: u64 = 3_000_000;
/// Arrays of arrays are read by recursion.
const DEPTH_LIMIT: usize = 8;
const DEFAULT_ALIGNMENT: u32 = 32;

pub(super) struct GgufHeader {
    pub metadata: Metadata,
    file: Arc<OpenFile>,
    tensors: Vec<TensorEntry>,
    data_offset: u64,
}

struct TensorEntry {
    name: String,
    /// The outermost first.
    dimensions: Vec<usize>,
    format: u32,
    offset: u64,
}

impl GgufHeader {
    pub fn read(file: OpenFile) -> Result<Self> {
        let path = &file.path;
        if !file.starts_with(b"GGUF") {
            return Err(Error::file(path, "not a GGUF file (a model in safetensors is named by its folder)"));
        }
        let (content, length) = parse(&file);
        let (mut metadata, tensors) =
            content.map_err(|error| Error::file(path, format!("its header is truncated or damaged ({error})")))?;
        let alignment = metadata.optional("general.alignment").in_file(path)?.unwrap_or(DEFAULT_ALIGNMENT);
        if !alignment.is_power_of_two() {
            return Err(Error::file(path, "general.alignment is not a power of two"));
        }
        Ok(Self { metadata, file: Arc::new(file), tensors, data_offset: length.next_multiple_of(alignment.into()) })
    }

    /// Whether the file's bytes end in the middle of its header.
    #[cfg(feature = "hub")]
    pub fn is_cut_short(file: &OpenFile) -> bool {
        file.starts_with(b"GGUF") && parse(file).0.is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
    }

    pub fn add_tensors_to(&self, tensors: &mut Tensors) -> Result<()> {
        // Last first, so that a truncated file is told its full length.
        let mut listed: Vec<_> = self.tensors.iter().collect();
        listed.sort_by_key(|entry| std::cmp::Reverse(entry.offset));
        for entry in listed {
            let format = StoredFormat::from_gguf_number(entry.format).in_file(&self.file.path)?;
            let tensor =
                Tensor::new(&self.file, self.data_offset.saturating_add(entry.offset), format, &entry.dimensions)?;
            tensor.add_to(tensors, entry.name.clone())?;
        }
        Ok(())
    }
}

/// What the header holds, and its length.
fn parse(file: &OpenFile) -> (io::Result<(Metadata, Vec<TensorEntry>)>, u64) {
    let mut parser = HeaderParser { reader: BufReader::with_capacity(1 << 16, file.reader_at(0)), bytes: 0, items: 0 };
    (parser.header(), parser.bytes)
}

/// Counts what the header claims before it allocates for it.
struct HeaderParser<R> {
    reader: R,
    bytes: u64,
    items: u64,
}

fn count(total: &mut u64, more: u64, limit: u64) -> io::Result<()> {
    *total = total.saturating_add(more);
    if *total <= limit { Ok(()) } else { Err(io::Error::other("it is far larger than any model's")) }
}

impl<R: Read> HeaderParser<R> {
    fn header(&mut self) -> io::Result<(Metadata, Vec<TensorEntry>)> {
        let (_magic, version) = (self.u32()?, self.u32()?);
        if ![2, 3].contains(&version) {
            return Err(io::Error::other(format!("its version is {version}, and only 2 and 3 are supported")));
        }
        let (tensors, keys) = (self.item_count()?, self.item_count()?);
        let mut metadata = HashMap::new();
        for _ in 0..keys {
            let (key, kind) = (self.string()?, self.u32()?);
            metadata.insert(key, self.value(kind, 0)?);
        }
        Ok((Metadata(metadata), (0..tensors).map(|_| self.tensor()).collect::<io::Result<_>>()?))
    }

    fn tensor(&mut self) -> io::Result<TensorEntry> {
        let (name, rank) = (self.string()?, self.u32()?);
        count(&mut self.items, rank.into(), ITEM_LIMIT)?;
        let sizes = (0..rank).map(|_| usize::try_from(self.u64()?).map_err(io::Error::other));
        let mut dimensions = sizes.collect::<io::Result<Vec<_>>>()?;
        dimensions.reverse();
        Ok(TensorEntry { name, dimensions, format: self.u32()?, offset: self.u64()? })
    }

    fn value(&mut self, kind: u32, depth: usize) -> io::Result<Value> {
        let integer = |number: i128| Value::Integer(number.try_into().ok());
        Ok(match kind {
            0 => integer(u8::from_le_bytes(self.array()?).into()),
            1 => integer(i8::from_le_bytes(self.array()?).into()),
            2 => integer(u16::from_le_bytes(self.array()?).into()),
            3 => integer(i16::from_le_bytes(self.array()?).into()),
            4 => integer(self.u32()?.into()),
            5 => integer(i32::from_le_bytes(self.array()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.array()?)),
            7 => Value::Bool(self.array()? != [0]),
            8 => Value::String(self.string()?),
            9 if depth < DEPTH_LIMIT => {
                let (kind, length) = (self.u32()?, self.item_count()?);
                Value::Array((0..length).map(|_| self.value(kind, depth + 1)).collect::<io::Result<_>>()?)
            }
            10 => integer(self.u64()?.into()),
            11 => integer(i64::from_le_bytes(self.array()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.array()?) as f32),
            _ => return Err(io::Error::other(format!("a value has the type {kind}"))),
        })
    }

    fn string(&mut self) -> io::Result<String> {
        let length = self.u64()?;
        count(&mut self.bytes, length, BYTE_LIMIT)?;
        let mut bytes = vec![0; length as usize];
        self.reader.read_exact(&mut bytes)?;
        // Some writers end a string as C does.
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
    }

    fn item_count(&mut self) -> io::Result<u64> {
        let items = self.u64()?;
        count(&mut self.items, items, ITEM_LIMIT).map(|()| items)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn array<const LENGTH: usize>(&mut self) -> io::Result<[u8; LENGTH]> {
        count(&mut self.bytes, LENGTH as u64, BYTE_LIMIT)?;
        let mut bytes = [0; LENGTH];
        self.reader.read_exact(&mut bytes).map(|()| bytes)
    }
}
