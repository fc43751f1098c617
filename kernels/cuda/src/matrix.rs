//! Packs weights in the layout that `device/weights.cuh` describes.

use bytemuck::cast_slice;
use half::f16;
use rayon::prelude::*;
use skipfill_backend::{BAND_ROWS, Error, IntegerBlock, Result, WeightFormat, WeightSource};

use crate::{
    driver::{Context, Stream},
    weights::WeightMemory,
};

pub const TILE_OUTPUTS: usize = 16;
pub const CHUNK_COLUMNS: usize = 64;
/// The columns that a lane has of each chunk.
const LANE_COLUMNS: usize = 16;
/// Weights are packed and uploaded about this many bytes at a time.
const UPLOAD_BYTES: usize = 32 << 20;

/// Packed weights. Clones share the memory, which is freed with the last of them.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(crate) memory: WeightMemory,
    pub(crate) layout: u32,
    pub(crate) outputs: usize,
    pub(crate) columns: usize,
}

/// Mirrors `Layout` and `with_layout`.
#[derive(Clone, Copy)]
struct Layout {
    index: u32,
    low_bits: usize,
    high_bits: usize,
    scale_words: usize,
    minimum_words: usize,
}

impl Layout {
    fn of(format: WeightFormat) -> Self {
        let (index, low_bits, high_bits, scale_words) = match format {
            WeightFormat::F32 | WeightFormat::F16 | WeightFormat::BF16 => (0, 16, 0, 0),
            WeightFormat::Q8_0 => (1, 8, 0, 16),
            WeightFormat::Q4_0 => (2, 4, 0, 16),
            WeightFormat::Q5_0 => (3, 4, 1, 16),
            WeightFormat::Q4_K => (4, 4, 0, 16),
            WeightFormat::Q5_K => (5, 4, 1, 16),
            WeightFormat::Q6_K => (6, 4, 2, 32),
            WeightFormat::IQ4_NL | WeightFormat::IQ4_XS => (7, 4, 0, 16),
        };
        Self { index, low_bits, high_bits, scale_words, minimum_words: if format.has_minimums() { 16 } else { 0 } }
    }

    fn scale_start(self) -> usize {
        32 * (self.low_bits + self.high_bits)
    }

    fn chunk_words(self) -> usize {
        self.scale_start() + self.scale_words + self.minimum_words
    }

    fn tile_words(self, columns: usize) -> usize {
        columns.div_ceil(CHUNK_COLUMNS) * self.chunk_words()
    }

    /// The chunk of `band` that has a row's columns from `column` on, and the lane that holds them.
    fn locate(self, band: &mut [u32], columns: usize, row: usize, column: usize) -> (&mut [u32], usize) {
        let start = row / TILE_OUTPUTS * self.tile_words(columns) + column / CHUNK_COLUMNS * self.chunk_words();
        (&mut band[start..][..self.chunk_words()], row % 8 * 4 + column % CHUNK_COLUMNS / LANE_COLUMNS)
    }
}

impl Matrix {
    /// The bytes that a matrix takes on the GPU.
    pub fn packed_bytes(format: WeightFormat, rows: usize, columns: usize) -> usize {
        rows.div_ceil(TILE_OUTPUTS) * Layout::of(format).tile_words(columns) * 4
    }

    pub(crate) fn load(source: &dyn WeightSource, context: &Context, stream: &Stream) -> Result<Self> {
        let (format, outputs, columns) = (source.format(), source.rows(), source.columns());
        let band_bytes = Self::packed_bytes(format, BAND_ROWS, columns);
        let bands_at_once = UPLOAD_BYTES.div_ceil(band_bytes);
        let memory = WeightMemory::load(context, Self::packed_bytes(format, outputs, columns), |memory| {
            for first in (0..source.bands()).step_by(bands_at_once) {
                let offset = first * band_bytes;
                let mut words = vec![0u32; (memory.bytes - offset).min(bands_at_once * band_bytes) / 4];
                let bands = words.par_chunks_mut(band_bytes / 4).enumerate();
                bands.try_for_each(|(index, words)| pack_band(source, first + index, words))?;
                stream.upload(memory, offset, cast_slice(&words))?;
            }
            Ok(())
        })?;
        Ok(Self { memory, layout: Layout::of(format).index, outputs, columns })
    }
}

/// `words` starts as zeros, which stand for weights of zero wherever the matrix ends early.
fn pack_band(source: &dyn WeightSource, band: usize, words: &mut [u32]) -> Result<()> {
    let (format, columns) = (source.format(), source.columns());
    let mut bytes = vec![0; source.band_rows(band).len() * format.row_bytes(columns)];
    source.read_band(band, &mut bytes)?;
    for (row, bytes) in bytes.chunks_exact(format.row_bytes(columns)).enumerate() {
        match format.bits() {
            4 => pack_integers::<4, 0>(format, bytes, row, words),
            5 => pack_integers::<4, 1>(format, bytes, row, words),
            6 => pack_integers::<4, 2>(format, bytes, row, words),
            8 => pack_integers::<8, 0>(format, bytes, row, words),
            _ => pack_floats(format, bytes, row, words)?,
        }
    }
    Ok(())
}

/// Where word `index` of a lane's low bits lies in its chunk.
fn low_word(lane: usize, index: usize) -> usize {
    (index / 4 * 32 + lane) * 4 + index % 4
}

/// Adds `BITS` bits of each value to the lane's words. `second` says which of the lane's two outputs they are for.
#[inline(always)]
fn pack_bits<const BITS: usize>(
    chunk: &mut [u32],
    values: [u16; LANE_COLUMNS],
    second: usize,
    word: impl Fn(usize) -> usize,
) {
    for (index, two) in values.as_chunks::<2>().0.iter().enumerate() {
        let pair = (u32::from(two[0]) | u32::from(two[1]) << 16) & (((1 << BITS) - 1) * 0x10001);
        let bit = (2 * index + second) * BITS;
        chunk[word(bit / 16)] |= pair << (bit % 16);
    }
}

fn pack_floats(format: WeightFormat, bytes: &[u8], row: usize, band: &mut [u32]) -> Result<()> {
    let mut values = vec![0.0; bytes.len() / format.block_bytes()];
    format.dequantize(bytes, &mut values);
    if let Some(value) = values.iter().find(|value| value.is_finite() && value.abs() > f16::MAX.to_f32()) {
        return Err(Error::Unsupported(format!("a weight of {value} is too large for CUDA's 16-bit floats")));
    }
    for (index, sixteen) in values.as_chunks::<LANE_COLUMNS>().0.iter().enumerate() {
        let (chunk, lane) = Layout::of(format).locate(band, values.len(), row, index * LANE_COLUMNS);
        let halves = sixteen.map(|value| f16::from_f32(value).to_bits());
        pack_bits::<16>(chunk, halves, row / 8 % 2, |word| low_word(lane, word));
    }
    Ok(())
}

fn pack_integers<const LOW: usize, const HIGH: usize>(
    format: WeightFormat,
    bytes: &[u8],
    row: usize,
    band: &mut [u32],
) {
    let (layout, second, length) = (Layout::of(format), row / 8 % 2, format.block_values());
    let columns = bytes.len() / format.block_bytes() * length;
    let place_half = |value: f32| u32::from(f16::from_f32(value).to_bits()) << (16 * second);
    let mut block = IntegerBlock::default();
    for (block_index, bytes) in bytes.chunks_exact(format.block_bytes()).enumerate() {
        block.read(format, bytes);
        for (index, quants) in block.quants[..length].as_chunks::<LANE_COLUMNS>().0.iter().enumerate() {
            let (chunk, lane) = layout.locate(band, columns, row, block_index * length + index * LANE_COLUMNS);
            pack_bits::<LOW>(chunk, quants.map(u16::from), second, |word| low_word(lane, word));
            if HIGH > 0 {
                let high = quants.map(|quant| u16::from(quant) >> LOW);
                pack_bits::<HIGH>(chunk, high, second, |word| 32 * (LOW + word) + lane);
            }
            // Two lanes that share a word write the same bits to it.
            let scales = &mut chunk[layout.scale_start()..];
            let scale = block.scale.to_f32() * f32::from(block.multipliers[index]);
            scales[lane * layout.scale_words / 32] |= place_half(scale);
            if format.has_minimums() {
                let minimum = block.minimum_scale.to_f32() * f32::from(block.minimums[index / 2]);
                scales[layout.scale_words + lane / 2] |= place_half(-minimum);
            }
        }
    }
}
