//! Turning weights from the format that a file has into the one that was asked for.

use std::io;

use candle_core::{Device, Tensor, quantized::QTensor};
use half::f16;
use skipfill_backend::WeightFormat;

use super::{codebooks, stored::StoredFormat};

/// `wanted`, or a finer format where rows are not whole blocks of it. The choices are llama.cpp's, except that it
/// follows Q5_K with Q5_1, which no backend has.
pub(super) fn fitting_format(wanted: WeightFormat, columns: usize) -> WeightFormat {
    match wanted {
        _ if columns.is_multiple_of(wanted.block_values()) => wanted,
        WeightFormat::Q4_K => WeightFormat::Q5_0,
        _ => WeightFormat::Q8_0,
    }
}

/// Converts whole rows.
pub(super) fn convert(from: StoredFormat, stored: &[u8], to: WeightFormat, converted: &mut [u8]) -> io::Result<()> {
    let StoredFormat::Candle(kind) = to.into() else {
        return Err(io::Error::other(format!("weights cannot be converted to {to}: use a GGUF that has them so")));
    };
    if (from, to) == (StoredFormat::Mxfp4, WeightFormat::Q5_0) {
        let mut blocks = stored.chunks_exact(from.block_bytes()).zip(converted.chunks_exact_mut(to.block_bytes()));
        return blocks.try_for_each(|(block, converted)| codebooks::mxfp4_to_q5_0(block, converted));
    }
    let values = from.widen(stored)?;
    // A quantizer would turn a NaN into a zero that looks valid. Not stopping at the first lets the loop be vectorized.
    if !values.iter().fold(true, |finite, value| finite & (value.abs() < f32::INFINITY)) {
        return Err(io::Error::other("the file is damaged: some of its weights are not finite"));
    }
    if to == WeightFormat::Q8_0 {
        let blocks = values.as_chunks().0.iter().zip(converted.as_chunks_mut().0);
        blocks.for_each(|(values, block)| quantize_q8_0(values, block));
    } else {
        let count = values.len();
        let values = Tensor::from_vec(values, count, &Device::Cpu).map_err(io::Error::other)?;
        let quantized = QTensor::quantize(&values, kind).map_err(io::Error::other)?;
        converted.copy_from_slice(&quantized.data().map_err(io::Error::other)?);
    }
    Ok(())
}

/// Gives llama.cpp's bytes. Every start from safetensors waits for this, and candle's calls `round` for each weight.
fn quantize_q8_0(values: &[f32; 32], block: &mut [u8; 34]) {
    /// Adding this leaves a small number's nearest integer in the low bits, ties going to the even one.
    const ROUNDER: f32 = (1 << 23) as f32;
    let larger = |left: f32, right: f32| if left > right { left } else { right };
    let lanes = values
        .as_chunks::<4>()
        .0
        .iter()
        .fold([0.0; 4], |lanes, values| std::array::from_fn(|lane| larger(lanes[lane], values[lane].abs())));
    let scale = lanes.into_iter().fold(0.0, larger) / 127.0;
    let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
    let quants = values.map(|value| {
        let size = value.abs() * inverse;
        let shifted = size + ROUNDER;
        // llama.cpp's ties go away from zero.
        let size = (shifted.to_bits() & 0xFF) as i32 + i32::from(size - (shifted - ROUNDER) == 0.5);
        (if value < 0.0 { -size } else { size }) as u8
    });
    block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    block[2..].copy_from_slice(&quants);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn q8_0_rounds_ties_away_from_zero() {
        let values = [127.0, -127.0, 0.5, -0.5, 1.5, 2.5, -126.5, 0.499_999_97, 2.500_000_2, -0.0, 3.49];
        let mut block = [0xFF; 34];
        quantize_q8_0(&std::array::from_fn(|index| values[index % values.len()]), &mut block);
        assert_eq!(block[..2], f16::ONE.to_le_bytes());
        assert_eq!(bytemuck::cast_slice::<_, i8>(&block[2..13]), [127, -127, 1, -1, 2, 3, -127, 0, 3, 0, 3]);
        for tiny in [0.0, 1e-38] {
            quantize_q8_0(&[tiny; 32], &mut block);
            assert_eq!(block, [0; 34]);
        }
    }

    #[test]
    fn mxfp4_keeps_its_values_in_q5_0() {
        let (from, to) = (StoredFormat::Mxfp4, StoredFormat::Mxfp4.backend_format());
        let mut block: [u8; 17] = std::array::from_fn(|at| (at * 0x2F) as u8);
        let (mut converted, mut values) = ([0; 22], [0.0; 32]);
        for exponent in 104..=143 {
            block[0] = exponent;
            convert(from, &block, to, &mut converted).unwrap();
            to.dequantize(&converted, &mut values);
            assert_eq!(from.widen(&block).unwrap(), values);
        }
        block[0] = 144;
        assert!(convert(from, &block, to, &mut converted).is_err());
    }

    #[test]
    fn weights_that_are_not_finite_are_refused() {
        for (value, format) in [(f32::NAN, WeightFormat::Q8_0), (f32::NEG_INFINITY, WeightFormat::Q4_K)] {
            let mut values = [1.0; 256];
            values[200] = value;
            let mut converted = vec![0; format.row_bytes(256)];
            assert!(convert(WeightFormat::F32.into(), bytemuck::cast_slice(&values), format, &mut converted).is_err());
        }
    }
}
