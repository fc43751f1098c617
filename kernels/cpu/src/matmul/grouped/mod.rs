//! Quantized weights with the integers and scales that the file has.
//!
//! A strip is a run of groups. Each is a line of f16 scales and, for each vector, 8 lines of bytes, or 4 lines of low
//! nibbles and a line for each further bit. In the K formats the first line holds 32 multipliers and 32 minimums (Q6_K:
//! 32 multipliers for each half of the group), and every eight groups follow a *header* with the f16 scales of those.
//! IQ4_XS would leave half of that line empty, so its multipliers come at the end of the header.

pub mod input;
pub mod paired;
pub mod tile;

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use skipfill_backend::{IntegerBlock, WeightFormat};

use super::{GROUP, STEPS, STRIP};
use crate::{memory::CACHE_LINE, simd::LANES};

const LOW_NIBBLES: u32 = 0x0F0F_0F0F;
const GROUPS_IN_HEADER: usize = 8;

/// Whether a format loses so much by itself that its inputs can have powers of two as scales. Those cost half a bit,
/// and save a multiplication for each group: see [`QuantizedGroup::origin`](input::QuantizedGroup::origin).
pub const fn is_coarse(format: WeightFormat) -> bool {
    matches!(format, WeightFormat::Q4_0 | WeightFormat::Q5_0 | WeightFormat::Q4_K)
}

const fn header_bytes(format: WeightFormat) -> usize {
    match format {
        WeightFormat::IQ4_XS => CACHE_LINE + GROUPS_IN_HEADER * STRIP,
        _ if format.block_values() > GROUP => (1 + format.has_minimums() as usize) * CACHE_LINE,
        _ => 0,
    }
}

/// The lines of a group that come before its weights.
const fn scale_lines(format: WeightFormat) -> usize {
    !matches!(format, WeightFormat::IQ4_XS) as usize
}

/// Where an IQ4_XS group's multipliers start in its header.
#[inline(always)]
const fn multipliers_in_header(group: usize) -> usize {
    CACHE_LINE + group % GROUPS_IN_HEADER * STRIP
}

const fn group_bytes(format: WeightFormat) -> usize {
    scale_lines(format) * CACHE_LINE + STRIP * GROUP * format.bits() / 8
}

/// Where a group's header starts in its strip.
#[inline(always)]
const fn header_offset(format: WeightFormat, group: usize) -> usize {
    group / GROUPS_IN_HEADER * (header_bytes(format) + GROUPS_IN_HEADER * group_bytes(format))
}

/// Where a group starts in its strip.
#[inline(always)]
const fn group_offset(format: WeightFormat, group: usize) -> usize {
    (group / GROUPS_IN_HEADER + 1) * header_bytes(format) + group * group_bytes(format)
}

/// Which of a vector's lines has a step's bits above the nibble, where they start in each byte, and their mask.
#[inline(always)]
const fn high_bits(format: WeightFormat, step: usize) -> (usize, usize, u32) {
    let count = format.bits() - 4;
    (4 + step * count / 8, step * count % 8, ((1 << count) - 1) * 0x0101_0101)
}

/// The 32-bit word that is an output's lane in the first of its vector's lines, counted from the group's start.
#[inline(always)]
const fn first_word(format: WeightFormat, output: usize) -> usize {
    (scale_lines(format) + output / LANES * format.bits()) * LANES + output % LANES
}

#[inline(always)]
pub fn strip_bytes(format: WeightFormat, inputs: usize) -> usize {
    (inputs / GROUP).div_ceil(GROUPS_IN_HEADER) * header_bytes(format) + inputs / GROUP * group_bytes(format)
}

pub fn pack<const FORMAT: usize>(band: &[u8], inputs: usize, strip: &mut [u8]) {
    let format = WeightFormat::ALL[FORMAT];
    let mut block = IntegerBlock::default();
    for (output, row) in band.chunks_exact(format.row_bytes(inputs)).enumerate() {
        for (index, bytes) in row.chunks_exact(format.block_bytes()).enumerate() {
            block.read(format, bytes);
            pack_block(format, &block, index, output, strip);
        }
    }
}

#[inline(always)]
fn pack_block(format: WeightFormat, block: &IntegerBlock, index: usize, output: usize, strip: &mut [u8]) {
    let groups = format.block_values() / GROUP;
    let scales_at = if groups > 1 { header_offset(format, index * groups) } else { group_offset(format, index) };
    let scales: &mut [f16] = cast_slice_mut(&mut strip[scales_at..][..2 * CACHE_LINE]);
    scales[output] = block.scale;
    if format.has_minimums() {
        scales[STRIP + output] = block.minimum_scale;
    }
    for group in 0..groups {
        if format == WeightFormat::IQ4_XS {
            strip[scales_at + multipliers_in_header(group) + output] = block.multipliers[2 * group] as u8;
        }
        let packed = &mut strip[group_offset(format, index * groups + group)..][..group_bytes(format)];
        if groups > 1 && scale_lines(format) > 0 {
            packed[output] = block.multipliers[2 * group] as u8;
            packed[STRIP + output] =
                if format.has_minimums() { block.minimums[group] } else { block.multipliers[2 * group + 1] as u8 };
        }
        let mut lines = [0; STEPS];
        for (step, quants) in block.quants[group * GROUP..][..GROUP].as_chunks().0.iter().enumerate() {
            let quants = u32::from_le_bytes(*quants);
            if format.bits() == 8 {
                lines[step] = quants;
            } else {
                let (line, shift, mask) = high_bits(format, step);
                lines[step / 2] |= (quants & LOW_NIBBLES) << (step % 2 * 4);
                lines[line] |= (quants >> 4 & mask) << shift;
            }
        }
        let words: &mut [u32] = cast_slice_mut(packed);
        (0..format.bits()).for_each(|line| words[first_word(format, output) + line * LANES] = lines[line]);
    }
}

pub fn unpack_row<const FORMAT: usize>(strip: &[u8], output: usize, values: &mut [f32]) {
    let format = WeightFormat::ALL[FORMAT];
    let half_at = |start: usize, index: usize| cast_slice::<_, f16>(&strip[start..])[index].to_f32();
    for (group, values) in values.chunks_exact_mut(GROUP).enumerate() {
        let (start, header) = (group_offset(format, group), header_offset(format, group));
        let multiplier = |at: usize| f32::from(strip[at + output] as i8);
        let [first, second] = [start, start + STRIP].map(multiplier);
        let (scales, minimum) = match header_bytes(format) {
            0 => ([half_at(start, output); 2], 0.0),
            _ if format == WeightFormat::IQ4_XS => {
                ([half_at(header, output) * multiplier(header + multipliers_in_header(group)); 2], 0.0)
            }
            CACHE_LINE => ([first, second].map(|multiplier| half_at(header, output) * multiplier), 0.0),
            _ => ([half_at(header, output) * first; 2], half_at(header, STRIP + output) * second),
        };
        let line = |line: usize| cast_slice::<_, u32>(&strip[start..])[first_word(format, output) + line * LANES];
        for (step, values) in values.chunks_exact_mut(4).enumerate() {
            let (high_line, shift, mask) = high_bits(format, step);
            let quants = match format.bits() {
                8 => line(step),
                4 => line(step / 2) >> (step % 2 * 4) & LOW_NIBBLES,
                _ => line(step / 2) >> (step % 2 * 4) & LOW_NIBBLES | (line(high_line) >> shift & mask) << 4,
            };
            for (value, quant) in values.iter_mut().zip(quants.to_le_bytes()) {
                *value = scales[step / 4] * format.integer(quant) as f32 - minimum;
            }
        }
    }
}
