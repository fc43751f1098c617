//! Weights as checkpoints store them, in GGML's formats.

use std::{fmt, io, ops::Range, str::FromStr};

use half::{bf16, f16};

/// Backends read a matrix in bands of this many rows, so loading holds little more than the packed copy.
pub const BAND_ROWS: usize = 32;

/// What the four bits of a weight in IQ4_NL and IQ4_XS stand for. The levels are closest near zero, as weights are.
const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// How a row of weights is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, missing_docs, reason = "these are GGML's names")]
pub enum WeightFormat {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q5_0,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
}

impl WeightFormat {
    /// Every format.
    pub const ALL: [Self; 11] = [
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q5_0,
        Self::Q4_K,
        Self::Q5_K,
        Self::Q6_K,
        Self::IQ4_NL,
        Self::IQ4_XS,
    ];

    /// The formats that weights can be converted to as they load. The others come only from a file that has them.
    pub const CONVERTIBLE: [Self; 9] =
        [Self::F32, Self::F16, Self::BF16, Self::Q8_0, Self::Q4_0, Self::Q5_0, Self::Q4_K, Self::Q5_K, Self::Q6_K];

    /// Weights in a block. A row is whole blocks.
    pub const fn block_values(self) -> usize {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => 1,
            Self::Q8_0 | Self::Q4_0 | Self::Q5_0 | Self::IQ4_NL => 32,
            Self::Q4_K | Self::Q5_K | Self::Q6_K | Self::IQ4_XS => 256,
        }
    }

    /// Bytes in a block.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::Q8_0 => 34,
            Self::Q4_0 | Self::IQ4_NL => 18,
            Self::Q5_0 => 22,
            Self::Q4_K => 144,
            Self::Q5_K => 176,
            Self::Q6_K => 210,
            Self::IQ4_XS => 136,
        }
    }

    /// Bytes in a row of `columns` weights.
    pub const fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_values() * self.block_bytes()
    }

    /// Whether weights are stored as integers with scales.
    pub const fn is_quantized(self) -> bool {
        self.block_values() > 1
    }

    /// Bits in a weight, scales aside.
    pub const fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::F16 | Self::BF16 => 16,
            Self::Q8_0 => 8,
            Self::Q6_K => 6,
            Self::Q5_0 | Self::Q5_K => 5,
            Self::Q4_0 | Self::Q4_K | Self::IQ4_NL | Self::IQ4_XS => 4,
        }
    }

    /// Whether each 32 weights have a minimum of their own, in place of a fixed zero point.
    pub const fn has_minimums(self) -> bool {
        matches!(self, Self::Q4_K | Self::Q5_K)
    }

    /// The integers that a weight's bits choose among, in a format where they are not evenly spaced.
    pub const fn levels(self) -> Option<[i8; 16]> {
        if matches!(self, Self::IQ4_NL | Self::IQ4_XS) { Some(IQ4_LEVELS) } else { None }
    }

    /// The signed integer that a weight's stored bits stand for.
    #[inline]
    pub fn integer(self, quant: u8) -> i32 {
        match self.levels() {
            Some(levels) => levels[usize::from(quant)].into(),
            None => i32::from(quant) - self.zero_point(),
        }
    }

    /// The stored integer that stands for zero, in a quantized format without [`levels`](Self::levels).
    pub const fn zero_point(self) -> i32 {
        if self.has_minimums() { 0 } else { 1 << (self.bits() - 1) }
    }

    /// Where a quantized block keeps its scale.
    pub(crate) const fn scale_offset(self) -> usize {
        if matches!(self, Self::Q6_K) { 208 } else { 0 }
    }

    /// Turns whole blocks into the weights that they stand for.
    pub fn dequantize(self, bytes: &[u8], values: &mut [f32]) {
        let mut block = IntegerBlock::default();
        for (bytes, values) in bytes.chunks_exact(self.block_bytes()).zip(values.chunks_mut(self.block_values())) {
            match self {
                Self::F32 => values[0] = f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
                Self::F16 => values[0] = half_at(bytes, 0).to_f32(),
                Self::BF16 => values[0] = bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
                _ => {
                    block.read(self, bytes);
                    values.iter_mut().enumerate().for_each(|(index, value)| *value = block.value(self, index));
                }
            }
        }
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl FromStr for WeightFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = Self::CONVERTIBLE.map(|format| format.to_string().to_lowercase());
        let found = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        found
            .map(|index| Self::CONVERTIBLE[index])
            .ok_or_else(|| format!("the weight formats are {}", names.join(", ")))
    }
}

/// A block of any quantized format with its bit fields taken apart: what backends pack from.
///
/// Weight `i` is `scale * multipliers[i / 16] * format.integer(quants[i]) - minimum_scale * minimums[i / 32]`.
#[derive(Clone, Debug)]
pub struct IntegerBlock {
    /// One unsigned integer for each weight.
    pub quants: [u8; 256],
    /// The scale of the whole block.
    pub scale: f16,
    /// A further factor for each 16 weights. Only Q6_K gives the two halves of 32 weights different ones.
    pub multipliers: [i8; 16],
    /// The scale of the minimums.
    pub minimum_scale: f16,
    /// What is taken off each 32 weights.
    pub minimums: [u8; 8],
}

impl Default for IntegerBlock {
    fn default() -> Self {
        Self { quants: [0; 256], scale: f16::ZERO, multipliers: [1; 16], minimum_scale: f16::ZERO, minimums: [0; 8] }
    }
}

impl IntegerBlock {
    /// Takes one block apart. Fields that `format` lacks are left alone, so reuse a block within one format only.
    #[inline]
    pub fn read(&mut self, format: WeightFormat, bytes: &[u8]) {
        let bytes = &bytes[..format.block_bytes()];
        self.scale = half_at(bytes, format.scale_offset());
        match format {
            WeightFormat::Q8_0 => self.quants.iter_mut().zip(&bytes[2..]).for_each(|(quant, byte)| *quant = byte ^ 128),
            WeightFormat::Q4_0 | WeightFormat::IQ4_NL => split_nibbles(&bytes[2..], &mut self.quants),
            WeightFormat::Q5_0 => {
                split_nibbles(&bytes[6..], &mut self.quants);
                let fifth_bits = u32::from_le_bytes([bytes[2], bytes[3], bytes[4], bytes[5]]);
                (0..32).for_each(|index| self.quants[index] |= ((fifth_bits >> index) as u8 & 1) << 4);
            }
            WeightFormat::Q4_K => self.read_with_minimums(bytes),
            WeightFormat::Q5_K => {
                self.read_with_minimums(bytes);
                add_high_bits(&bytes[16..48], 1, &mut self.quants);
            }
            WeightFormat::Q6_K => {
                for (half, quants) in self.quants.chunks_exact_mut(128).enumerate() {
                    split_nibbles(&bytes[64 * half..][..64], quants);
                    add_high_bits(&bytes[128 + 32 * half..][..32], 2, quants);
                }
                self.multipliers = std::array::from_fn(|index| bytes[192 + index] as i8);
            }
            WeightFormat::IQ4_XS => {
                // Eight 6-bit multipliers, offset by 32: first the two high bits of each, then the four low ones.
                for (group, quants) in self.quants.chunks_exact_mut(32).enumerate() {
                    let high = bytes[2 + group / 4] >> (group % 4 * 2) & 3;
                    let low = bytes[4 + group / 2] >> (group % 2 * 4) & 15;
                    self.multipliers[2 * group..][..2].fill((high << 4 | low) as i8 - 32);
                    split_nibbles(&bytes[8 + 16 * group..][..16], quants);
                }
            }
            WeightFormat::F32 | WeightFormat::F16 | WeightFormat::BF16 => panic!("{format} has no integers"),
        }
    }

    fn read_with_minimums(&mut self, bytes: &[u8]) {
        self.minimum_scale = half_at(bytes, 2);
        // Eight 6-bit multipliers and minimums in 12 bytes: the last four of each borrow the first four's top bits.
        for index in 0..4 {
            let [multiplier, minimum, shared] = [4, 8, 12].map(|start| bytes[start + index]);
            self.multipliers[2 * index..][..2].fill((multiplier & 63) as i8);
            self.multipliers[2 * index + 8..][..2].fill((shared & 15 | multiplier >> 6 << 4) as i8);
            self.minimums[index] = minimum & 63;
            self.minimums[index + 4] = shared >> 4 | minimum >> 6 << 4;
        }
        for (nibbles, quants) in bytes[bytes.len() - 128..].chunks_exact(32).zip(self.quants.chunks_exact_mut(64)) {
            split_nibbles(nibbles, quants);
        }
    }

    fn value(&self, format: WeightFormat, index: usize) -> f32 {
        let integer = format.integer(self.quants[index]);
        self.scale.to_f32() * f32::from(self.multipliers[index / 16]) * integer as f32
            - self.minimum_scale.to_f32() * f32::from(self.minimums[index / 32])
    }
}

#[inline]
fn half_at(bytes: &[u8], at: usize) -> f16 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// All the low nibbles come first, then all the high ones.
#[inline]
fn split_nibbles(bytes: &[u8], quants: &mut [u8]) {
    let (lows, highs) = quants.split_at_mut(bytes.len());
    for ((low, high), byte) in lows.iter_mut().zip(highs).zip(bytes) {
        (*low, *high) = (byte & 15, byte >> 4);
    }
}

/// Each run of 32 weights takes the next `bits` bits of the same 32 bytes.
#[inline]
fn add_high_bits(bytes: &[u8], bits: usize, quants: &mut [u8]) {
    for (run, quants) in quants.chunks_exact_mut(32).enumerate() {
        for (quant, byte) in quants.iter_mut().zip(bytes) {
            *quant |= (byte >> (run * bits) & ((1 << bits) - 1)) << 4;
        }
    }
}

/// A matrix that a backend can read band by band, from several threads.
pub trait WeightSource: Sync {
    /// The format that [`read_band`](Self::read_band) gives.
    fn format(&self) -> WeightFormat;

    /// Outputs.
    fn rows(&self) -> usize;

    /// Inputs: a multiple of 32, and of the format's block.
    fn columns(&self) -> usize;

    /// Fills `bytes`, which is exactly long enough, with the rows [`band_rows`](Self::band_rows) names.
    fn read_band(&self, band: usize, bytes: &mut [u8]) -> io::Result<()>;

    /// The number of bands.
    fn bands(&self) -> usize {
        self.rows().div_ceil(BAND_ROWS)
    }

    /// The rows of a band. Only the last band can be short.
    fn band_rows(&self, band: usize) -> Range<usize> {
        band * BAND_ROWS..self.rows().min((band + 1) * BAND_ROWS)
    }
}

/// A whole matrix as a checkpoint would store it.
#[derive(Clone, Debug)]
pub struct WeightsInMemory {
    /// The format of `bytes`.
    pub format: WeightFormat,
    /// Weights in a row.
    pub columns: usize,
    /// The rows, end to end.
    pub bytes: Vec<u8>,
}

impl WeightSource for WeightsInMemory {
    fn format(&self) -> WeightFormat {
        self.format
    }

    fn rows(&self) -> usize {
        self.bytes.len() / self.format.row_bytes(self.columns)
    }

    fn columns(&self) -> usize {
        self.columns
    }

    fn read_band(&self, band: usize, bytes: &mut [u8]) -> io::Result<()> {
        let start = self.band_rows(band).start * self.format.row_bytes(self.columns);
        bytes.copy_from_slice(&self.bytes[start..][..bytes.len()]);
        Ok(())
    }
}
