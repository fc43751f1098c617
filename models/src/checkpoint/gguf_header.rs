//! A GGUF file's header: candle parses it, through a reader that keeps a damaged one from doing harm.

use std::{
    collections::HashMap,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
    sync::Arc,
};

use candle_core::quantized::gguf_file::{Content, TensorInfo, Value};

use super::{
    Tensors,
    file::OpenFile,
    tensor::{Tensor, unsupported_format},
};
use crate::error::{Error, Result};

/// The most bytes in a header. Qwen's has 6 million.
const BYTE_LIMIT: u64 = 64_000_000;
/// The most reads in a header. candle makes a 32-byte value even of a single byte, so bytes alone do not bound memory.
/// A vocabulary takes about five reads for each token, or seven with Llama 3's many merges.
const READ_LIMIT: usize = 3_000_000;

pub(super) struct Header {
    pub metadata: Metadata,
    file: Arc<OpenFile>,
    tensors: HashMap<String, TensorInfo>,
    data_offset: u64,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        let file = Arc::new(OpenFile::open(path)?);
        if !file.starts_with(b"GGUF") {
            return Err(Error::file(path, "not a GGUF file (a model in safetensors is named by its folder)"));
        }
        let buffered = BufReader::with_capacity(1 << 16, file.reader_at(0));
        let content = Content::read(&mut GuardedReader { file: &file, buffered, position: 0, reads: 0 });
        let content = content.map_err(|error| Error::file(path, explain(&error.to_string())))?;
        let Content { metadata, tensor_infos: tensors, tensor_data_offset: data_offset, .. } = content;
        Ok(Self { metadata: Metadata(metadata), file, tensors, data_offset })
    }

    pub fn add_tensors_to(&self, tensors: &mut Tensors) -> Result<()> {
        // Last first, so that a truncated file is told its full length.
        let mut listed: Vec<_> = self.tensors.iter().collect();
        listed.sort_by_key(|(_, info)| std::cmp::Reverse(info.offset));
        for (name, info) in listed {
            let offset = self.data_offset.saturating_add(info.offset);
            let tensor = Tensor::new(&self.file, offset, info.ggml_dtype, info.shape.dims())?;
            tensor.add_to(tensors, name.clone())?;
        }
        Ok(())
    }
}

fn explain(error: &str) -> String {
    // A backtrace may follow the first line.
    let error = error.lines().next().unwrap_or_default();
    match error.strip_prefix("unknown dtype for tensor ") {
        Some(number) => unsupported_format(&format!("number {number} (IQ, TQ, FP4 or newer)")),
        None => format!("its header is truncated or damaged ({error})"),
    }
}

/// Shows candle no more of the file than a header may fill, which is what it checks claimed lengths against.
struct GuardedReader<'a, R> {
    file: &'a OpenFile,
    buffered: R,
    position: u64,
    reads: usize,
}

impl<R: Read> Read for GuardedReader<'_, R> {
    /// candle reads each field whole, so that is what happens here.
    fn read(&mut self, field: &mut [u8]) -> io::Result<usize> {
        self.reads += 1;
        self.position += field.len() as u64;
        if self.reads > READ_LIMIT || self.position > BYTE_LIMIT {
            return Err(io::Error::other("it is far larger than any model's"));
        }
        self.buffered.read_exact(field)?;
        // candle divides by this key's value, so a zero has to be caught before it gets there.
        if field.strip_prefix(b"general.alignment").is_some_and(|padding| padding.iter().all(|&byte| byte == 0)) {
            const U32_TYPE: u32 = 4;
            let mut entry = [[0; 4]; 2];
            self.file.read_exact_at(self.position, entry.as_flattened_mut())?;
            let [kind, alignment] = entry.map(u32::from_le_bytes);
            if kind != U32_TYPE || !alignment.is_power_of_two() {
                return Err(io::Error::other("general.alignment is not a power of two"));
            }
        }
        Ok(field.len())
    }
}

/// candle seeks only to learn the length and the position.
impl<R> Seek for GuardedReader<'_, R> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        match target {
            SeekFrom::End(0) => Ok(self.file.length.min(BYTE_LIMIT)),
            SeekFrom::Current(0) => Ok(self.position),
            SeekFrom::Start(position) if position == self.position => Ok(position),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

/// A header's keys and values.
pub(super) struct Metadata(HashMap<String, Value>);

impl Metadata {
    /// Takes the value out, since a vocabulary is too large to copy.
    pub fn optional<T: FromValue>(&mut self, key: &str) -> std::result::Result<Option<T>, String> {
        let value = self.0.remove(key).map(T::from_value);
        value.map(|value| value.ok_or_else(|| format!("the value of {key} has the wrong type or range"))).transpose()
    }

    pub fn required<T: FromValue>(&mut self, key: &str) -> std::result::Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("the key {key} is missing"))
    }
}

pub(super) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

/// Writers differ in the integer types that they choose.
impl FromValue for u32 {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::I32(number) => number.try_into().ok(),
            Value::I64(number) => number.try_into().ok(),
            Value::U8(_) | Value::U16(_) | Value::U32(_) | Value::U64(_) => value.to_u64().ok()?.try_into().ok(),
            _ => None,
        }
    }
}

/// At most 32 bits, so that the product of two sizes cannot overflow.
impl FromValue for usize {
    fn from_value(value: Value) -> Option<Self> {
        u32::from_value(value).map(|size| size as usize)
    }
}

impl FromValue for i32 {
    fn from_value(value: Value) -> Option<Self> {
        u32::from_value(value)?.try_into().ok()
    }
}

impl FromValue for f32 {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::F32(number) = value { Some(number) } else { None }
    }
}

impl FromValue for bool {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Bool(flag) = value { Some(flag) } else { None }
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::String(text) = value { Some(text) } else { None }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Array(items) = value { items.into_iter().map(T::from_value).collect() } else { None }
    }
}

/// A value that may be given once, or as a list with an entry for each layer.
pub(super) struct OneOrMany<T>(pub Vec<T>);

impl<T: FromValue> FromValue for OneOrMany<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Array(_) => Vec::from_value(value).map(Self),
            one => T::from_value(one).map(|one| Self(vec![one])),
        }
    }
}
