//! Where a tensor lies in its file, and reading its rows.

use std::{io, ops::Range, sync::Arc};

use skipfill_backend::DeltaSpec;

use super::{Tensors, file::OpenFile, stored::StoredFormat};
use crate::error::{Error, InFile, Result};

#[derive(Clone, Debug)]
pub(super) struct Tensor {
    pub file: Arc<OpenFile>,
    offset: u64,
    pub stored: StoredFormat,
    pub dimensions: Vec<usize>,
    pub encoding: Encoding,
    /// Whether it loads in its stored format, whichever format the other matrices are converted to.
    pub keeps_format: bool,
    /// Matrices of one size, whose rows are its rows. Empty unless those lie apart, as experts may.
    stacked: Vec<Tensor>,
}

/// How a tensor's values in the file differ from those that a backend takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Plain,
    /// The two halves of each head's rows are interleaved, as GGUF's llama has them for queries and keys.
    InterleavedHeads {
        head_width: usize,
    },
    /// The file has each value less one.
    LessOne,
    /// The values are negative, and the file has the logarithms of their sizes.
    LogOfNegative,
    /// The file has a convolution's taps channel by channel, and a backend takes them tap by tap.
    TapsByChannel,
}

impl Tensor {
    /// Checks what a header claims against the file, so that no later arithmetic on these sizes can overflow.
    pub fn new(file: &Arc<OpenFile>, offset: u64, stored: StoredFormat, dimensions: &[usize]) -> Result<Self> {
        if !dimensions.last().unwrap_or(&1).is_multiple_of(stored.block_values()) {
            return Err(Error::file(&file.path, format!("a tensor of {dimensions:?} is not whole {stored} blocks")));
        }
        let values = dimensions.iter().fold(1_u64, |values, &dimension| values.saturating_mul(dimension as u64));
        let bytes = (values / stored.block_values() as u64).saturating_mul(stored.block_bytes() as u64);
        file.check_reaches(offset.saturating_add(bytes))?;
        let (file, dimensions, encoding) = (file.clone(), dimensions.to_vec(), Encoding::Plain);
        Ok(Self { file, offset, stored, dimensions, encoding, keeps_format: false, stacked: Vec::new() })
    }

    /// The matrix of `count` of its rows, which are counted through all dimensions but the last.
    pub fn rows_from(&self, first: usize, count: usize) -> Self {
        let columns = self.dimensions[self.dimensions.len() - 1];
        let offset = self.offset + self.stored_bytes(first * columns) as u64;
        Self { offset, dimensions: vec![count, columns], ..self.clone() }
    }

    /// One matrix with the rows of several, which have the same size and are whole bands.
    pub fn stack(stacked: Vec<Self>) -> std::result::Result<Self, String> {
        let first = stacked[0].clone();
        if let Some(other) = stacked.iter().find(|other| other.stored != first.stored) {
            return Err(format!("one layer has experts in both {} and {}", first.stored, other.stored));
        }
        Ok(Self { dimensions: vec![stacked.len() * first.dimensions[0], first.dimensions[1]], stacked, ..first })
    }

    /// The tensor that holds a row, and the row's number in it.
    fn locate(&self, row: usize) -> (&Self, usize) {
        match self.stacked.first() {
            Some(first) => (&self.stacked[row / first.dimensions[0]], row % first.dimensions[0]),
            None => (self, row),
        }
    }

    /// Refuses a name that another shard has too, since either could be the one meant.
    pub fn add_to(self, tensors: &mut Tensors, name: String) -> Result<()> {
        if tensors.contains_key(&name) {
            return Err(Error::file(&self.file.path, format!("the tensor {name} is in another shard too")));
        }
        tensors.insert(name, self);
        Ok(())
    }

    pub fn values(&self) -> usize {
        self.dimensions.iter().product()
    }

    /// The bytes that this many of its values take in the file.
    pub fn stored_bytes(&self, values: usize) -> usize {
        values / self.stored.block_values() * self.stored.block_bytes()
    }

    pub fn has_same_bytes(&self, other: &Self) -> Result<bool> {
        const CHUNK_BYTES: usize = 1 << 17;
        if (self.stored, &self.dimensions) != (other.stored, &other.dimensions) {
            return Ok(false);
        }
        let length = self.stored_bytes(self.values());
        let (mut own, mut others) = (Vec::new(), Vec::new());
        for start in (0..length).step_by(CHUNK_BYTES) {
            for (tensor, chunk) in [(self, &mut own), (other, &mut others)] {
                chunk.resize(CHUNK_BYTES.min(length - start), 0);
                tensor.file.read_exact_at(tensor.offset + start as u64, chunk).in_file(&tensor.file.path)?;
            }
            if own != others {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reads a band of a matrix, in the order that rotates a head's first half with its second.
    pub fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let row_bytes = bytes.len() / rows.len();
        let read = |row: usize, bytes: &mut [u8]| {
            let (tensor, row) = self.locate(row);
            tensor.file.read_exact_at(tensor.offset + (row * row_bytes) as u64, bytes)
        };
        if self.encoding == Encoding::Plain {
            return read(rows.start, bytes);
        }
        let mut rows = rows.zip(bytes.chunks_exact_mut(row_bytes));
        rows.try_for_each(|(row, bytes)| read(self.stored_row(row), bytes))
    }

    /// Reads a whole vector, as a backend takes it.
    pub fn read_vector(&self) -> Result<Vec<f32>> {
        let mut bytes = vec![0; self.stored_bytes(self.values())];
        self.file.read_exact_at(self.offset, &mut bytes).in_file(&self.file.path)?;
        let stored = self.stored.widen(&bytes).in_file(&self.file.path)?;
        let values = (0..stored.len()).map(|row| stored[self.stored_row(row)]);
        Ok(match self.encoding {
            Encoding::LessOne => values.map(|value| value + 1.0).collect(),
            Encoding::LogOfNegative => values.map(|value| -libm::expf(value)).collect(),
            _ => values.collect(),
        })
    }

    fn stored_row(&self, row: usize) -> usize {
        match self.encoding {
            Encoding::InterleavedHeads { head_width } => {
                let (channel, half) = (row % head_width, head_width / 2);
                row - channel + channel % half * 2 + channel / half
            }
            Encoding::TapsByChannel => {
                let channels = self.values() / DeltaSpec::TAPS;
                row % channels * DeltaSpec::TAPS + row / channels
            }
            _ => row,
        }
    }
}
