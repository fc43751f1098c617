//! 8-bit weights, [rotated](super::rotation) and rounded again with a scale for each wide group.
//!
//! A wide group of a strip is a line of 16-bit scales, then two lines for every four inputs: one for each vector.

use bytemuck::{cast_ref, cast_slice_mut};
use half::f16;
use skipfill_backend::WeightFormat;

use super::{
    GROUP, Lookahead, STEPS, STRIP, Sums, lanes_at,
    operand::RotatedTile,
    rotation::{WIDE_GROUP, rotate_and_round, wide_groups},
    widen_group,
};
use crate::{
    memory::CACHE_LINE,
    simd::{LANES, Simd},
};

/// Dot products take weights as unsigned bytes.
const ZERO_POINTS: u32 = 0x8080_8080;

#[inline(always)]
pub fn strip_bytes(inputs: usize) -> usize {
    let groups = inputs / WIDE_GROUP + (inputs % WIDE_GROUP).count_ones() as usize;
    groups * CACHE_LINE + inputs * STRIP
}

/// Packs rows of Q8_0 blocks.
pub fn pack<S: Simd>(band: &[u8], inputs: usize, mut strip: &mut [u8]) {
    for group in wide_groups(inputs) {
        let packed = strip.split_off_mut(..CACHE_LINE + group.len() * STRIP).expect("the strip has every group");
        for (output, row) in band.chunks_exact(WeightFormat::Q8_0.row_bytes(inputs)).enumerate() {
            pack_group::<S>(&row.as_chunks().0[group.start / GROUP..group.end / GROUP], output, packed);
        }
    }
}

fn pack_group<S: Simd>(blocks: &[[u8; WeightFormat::Q8_0.block_bytes()]], output: usize, packed: &mut [u8]) {
    let (scales, lines) = packed.split_at_mut(CACHE_LINE);
    let lines = cast_slice_mut::<_, [u32; STRIP]>(lines).as_chunks_mut::<STEPS>().0;
    let rounded = S::compile(
        #[inline(always)]
        move || {
            rotate_and_round::<S, 16>(
                blocks.len() * GROUP / LANES,
                #[inline(always)]
                |at| {
                    let [low, high, integers @ ..] = &blocks[at];
                    let scale = S::widen_halves(&[f16::from_le_bytes([*low, *high]); LANES]);
                    widen_group::<S>(cast_ref(integers), scale)
                },
                #[inline(always)]
                |at, steps| {
                    lines[at].iter_mut().zip(steps).for_each(|(lanes, step)| lanes[output] = step as u32 ^ ZERO_POINTS)
                },
            )
        },
    );
    // The length is a power of two, so dividing by it leaves the low bits empty.
    cast_slice_mut(scales)[output] = ((rounded.scale / (blocks.len() * GROUP) as f32).to_bits() >> 16) as u16;
}

/// Adds `inputs` times the strip's vectors from `first_vector` on to `sums`.
#[inline(always)]
pub fn add<S: Simd, const ROWS: usize>(
    sums: &mut Sums<S, ROWS>,
    mut strip: &[u8],
    first_vector: usize,
    inputs: RotatedTile<'_>,
    lookahead: &mut Lookahead,
) {
    let vectors = [first_vector, first_vector + S::MATMUL_VECTORS - 1];
    let mut steps = inputs.steps;
    for (group, inputs) in wide_groups(steps.len() / S::ROTATED_ROWS * GROUP).zip(inputs.groups.chunks(S::ROTATED_ROWS))
    {
        let (scales, lines) = strip
            .split_off(..CACHE_LINE + group.len() * STRIP)
            .expect("the strip has every group")
            .split_at(CACHE_LINE);
        let steps = steps.split_off(..group.len() / GROUP * S::ROTATED_ROWS).expect("the tile has every group");
        let mut dots = [[S::splat_int(0); 2]; ROWS];
        if !S::CENTERS_FULL_BYTES {
            for (dots, input) in dots.iter_mut().zip(&inputs[..ROWS]) {
                *dots = [S::splat_int(input.correction); 2];
            }
        }
        for (lines, steps) in lines.chunks_exact(GROUP * STRIP).zip(steps.chunks_exact(S::ROTATED_ROWS)) {
            lookahead.advance();
            for (step, lines) in lines.chunks_exact(2 * CACHE_LINE).enumerate() {
                let weights = [
                    S::full_bytes(S::load_ints(lanes_at(lines, vectors[0]))),
                    S::full_bytes(S::load_ints(lanes_at(lines, vectors[1]))),
                ];
                for row in 0..ROWS {
                    let input = S::splat_int(steps[row][step]);
                    for (dot, &weights) in dots[row][..S::MATMUL_VECTORS].iter_mut().zip(&weights) {
                        *dot = S::dot_full_bytes(*dot, weights, input);
                    }
                }
            }
        }
        for vector in 0..S::MATMUL_VECTORS {
            let scales = S::from_bits(S::shift_left(S::widen_words(lanes_at(scales, vectors[vector])), 16));
            for row in 0..ROWS {
                let scaled = S::mul(S::to_floats(dots[row][vector]), scales);
                sums[row][vector] = S::mul_add(scaled, S::splat(inputs[row].scale), sums[row][vector]);
            }
        }
    }
}
