//! The formats that files store weights in. Backends run some of them, and the others are widened as they load.

use std::{borrow::Cow, fmt, io};

use candle_core::{
    Device,
    quantized::{GgmlDType, QStorage, QTensor},
};
use half::{f16, slice::HalfFloatSliceExt};
use skipfill_backend::WeightFormat;

use super::codebooks;

/// How a tensor's values lie in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StoredFormat {
    /// One that candle can decode.
    Candle(GgmlDType),
    Iq4Nl,
    Iq4Xs,
    Iq3S,
    Iq3Xxs,
    Mxfp4,
}

use StoredFormat::{Candle, Iq3S, Iq3Xxs, Iq4Nl, Iq4Xs, Mxfp4};

/// GGUF's number and name for each of its formats, and those that can be read.
const GGUF_FORMATS: [(u32, &str, Option<StoredFormat>); 25] = [
    (0, "F32", Some(Candle(GgmlDType::F32))),
    (1, "F16", Some(Candle(GgmlDType::F16))),
    (30, "BF16", Some(Candle(GgmlDType::BF16))),
    (8, "Q8_0", Some(Candle(GgmlDType::Q8_0))),
    (2, "Q4_0", Some(Candle(GgmlDType::Q4_0))),
    (3, "Q4_1", Some(Candle(GgmlDType::Q4_1))),
    (6, "Q5_0", Some(Candle(GgmlDType::Q5_0))),
    (7, "Q5_1", Some(Candle(GgmlDType::Q5_1))),
    (10, "Q2_K", Some(Candle(GgmlDType::Q2K))),
    (11, "Q3_K", Some(Candle(GgmlDType::Q3K))),
    (12, "Q4_K", Some(Candle(GgmlDType::Q4K))),
    (13, "Q5_K", Some(Candle(GgmlDType::Q5K))),
    (14, "Q6_K", Some(Candle(GgmlDType::Q6K))),
    (20, "IQ4_NL", Some(Iq4Nl)),
    (23, "IQ4_XS", Some(Iq4Xs)),
    (21, "IQ3_S", Some(Iq3S)),
    (18, "IQ3_XXS", Some(Iq3Xxs)),
    (39, "MXFP4", Some(Mxfp4)),
    (22, "IQ2_S", None),
    (17, "IQ2_XS", None),
    (16, "IQ2_XXS", None),
    (29, "IQ1_M", None),
    (19, "IQ1_S", None),
    (34, "TQ1_0", None),
    (35, "TQ2_0", None),
];

impl StoredFormat {
    pub fn from_gguf_number(number: u32) -> Result<Self, String> {
        let name = match GGUF_FORMATS.iter().find(|row| row.0 == number) {
            Some(&(_, _, Some(format))) => return Ok(format),
            Some(&(_, name, None)) => name.to_owned(),
            None => format!("number {number}"),
        };
        let known = Vec::from_iter(GGUF_FORMATS.iter().filter(|row| row.2.is_some()).map(|row| row.1));
        Err(format!("the weight format {name} is not supported, only {}", known.join(", ")))
    }

    pub fn block_values(self) -> usize {
        match self {
            Candle(kind) => kind.block_size(),
            Iq4Nl | Mxfp4 => 32,
            Iq4Xs | Iq3S | Iq3Xxs => 256,
        }
    }

    pub fn block_bytes(self) -> usize {
        match self {
            Candle(kind) => kind.type_size(),
            Iq4Nl => 18,
            Iq4Xs => 136,
            Iq3S => 110,
            Iq3Xxs => 98,
            Mxfp4 => 17,
        }
    }

    /// The format that backends run it in. One that has no kernels becomes Q8_0, which loses next to nothing.
    /// MXFP4 holds nearly all of a model where it is used, so it becomes the narrowest format that has its values.
    pub fn backend_format(self) -> WeightFormat {
        let widened = if self == Mxfp4 { WeightFormat::Q5_0 } else { WeightFormat::Q8_0 };
        WeightFormat::ALL.into_iter().find(|&format| Self::from(format) == self).unwrap_or(widened)
    }

    /// The values that whole blocks stand for.
    pub fn widen(self, stored: &[u8]) -> io::Result<Vec<f32>> {
        let blocks = stored.chunks_exact(self.block_bytes());
        match self {
            Candle(kind) => widen(kind, stored),
            Iq4Nl | Iq4Xs => {
                let mut values = vec![0.0; blocks.len() * self.block_values()];
                self.backend_format().dequantize(stored, &mut values);
                Ok(values)
            }
            Iq3Xxs => Ok(blocks.flat_map(codebooks::iq3_xxs).collect()),
            Mxfp4 => Ok(blocks.flat_map(codebooks::mxfp4).collect()),
            Iq3S => Ok(blocks.flat_map(codebooks::iq3_s).collect()),
        }
    }
}

impl From<WeightFormat> for StoredFormat {
    fn from(format: WeightFormat) -> Self {
        match format {
            WeightFormat::F32 => Candle(GgmlDType::F32),
            WeightFormat::F16 => Candle(GgmlDType::F16),
            WeightFormat::BF16 => Candle(GgmlDType::BF16),
            WeightFormat::Q8_0 => Candle(GgmlDType::Q8_0),
            WeightFormat::Q4_0 => Candle(GgmlDType::Q4_0),
            WeightFormat::Q5_0 => Candle(GgmlDType::Q5_0),
            WeightFormat::Q4_K => Candle(GgmlDType::Q4K),
            WeightFormat::Q5_K => Candle(GgmlDType::Q5K),
            WeightFormat::Q6_K => Candle(GgmlDType::Q6K),
            WeightFormat::IQ4_NL => Iq4Nl,
            WeightFormat::IQ4_XS => Iq4Xs,
        }
    }
}

impl fmt::Display for StoredFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(GGUF_FORMATS.iter().find(|row| row.2 == Some(*self)).ok_or(fmt::Error)?.1)
    }
}

/// Nearly every checkpoint that is converted has 16-bit weights, so those are done a vector at a time.
fn widen(kind: GgmlDType, stored: &[u8]) -> io::Result<Vec<f32>> {
    let count = stored.len() / kind.type_size() * kind.block_size();
    let pairs = stored.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
    match kind {
        GgmlDType::BF16 => Ok(pairs.map(|bits| f32::from_bits(u32::from(bits) << 16)).collect()),
        GgmlDType::F16 => Ok(Vec::from_iter(pairs.map(f16::from_bits)).to_f32_vec()),
        _ => {
            // candle reads blocks in place, so they must be aligned.
            let mut words = vec![0_u32; stored.len().div_ceil(4)];
            let aligned = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..stored.len()];
            aligned.copy_from_slice(stored);
            let blocks = kind.from_data(Cow::Borrowed(aligned));
            let values = QTensor::new(QStorage::Cpu(blocks), count).and_then(|blocks| blocks.dequantize(&Device::Cpu));
            values.and_then(|values| values.to_vec1()).map_err(io::Error::other)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tests/reference/formats.py` makes the file.
    #[test]
    fn formats_that_come_only_from_files_widen_as_in_the_gguf_python_package() {
        let file =
            safetensors::SafeTensors::deserialize(include_bytes!("../../tests/reference/formats.safetensors")).unwrap();
        for (number, name, format) in GGUF_FORMATS {
            let Some(format) =
                format.filter(|&format| !WeightFormat::CONVERTIBLE.map(StoredFormat::from).contains(&format))
            else {
                continue;
            };
            let [numbered, values] = [number.to_string(), name.to_owned()].map(|key| file.tensor(&key).unwrap().data());
            let expected = Vec::from_iter(values.as_chunks().0.iter().copied().map(f32::from_le_bytes));
            assert!(format.widen(numbered).unwrap() == expected, "{name}");
        }
    }
}
