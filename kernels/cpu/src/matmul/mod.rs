//! Matrix products, one strip of outputs at a time.

mod floats;
mod grouped;
mod matrix;
mod operand;
mod product;
mod rotated;
mod rotation;

pub use matrix::Matrix;
pub use operand::Operand;
use product::Lookahead;
pub use product::Product;
pub use rotation::WIDE_GROUP;
use skipfill_backend::WeightFormat;

use crate::simd::{LANES, Simd};

/// Inputs that share a scale in grouped weights. Every width is a multiple of it.
pub const GROUP: usize = 32;
/// A lane holds four inputs' weights, so a group takes eight steps.
const STEPS: usize = GROUP / 4;
/// Outputs that are packed together.
pub const STRIP: usize = 32;
/// This many rows are whole tiles in every kernel set and layout.
pub const TILE_MULTIPLE: usize = 24;
/// Scales stay above this, so that their reciprocals are finite.
const SMALLEST_MAGNITUDE: f32 = 1e-20;

pub type StripSums = [[f32; LANES]; 2];

/// A group of values, in registers.
pub type Group<S> = [<S as Simd>::Floats; 2];

/// For each row, the tile's one or two vectors of outputs.
type Sums<S, const ROWS: usize> = [[<S as Simd>::Floats; 2]; ROWS];

/// How weights are packed and multiplied. Each has a module of its name.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Floats,
    Rotated,
    Grouped,
}

impl Layout {
    /// Rotating pays in prefill, which hardly uses the embedding and the head, and they lose the most by it.
    pub fn choose(format: WeightFormat, is_vocabulary: bool) -> Self {
        match format {
            WeightFormat::Q8_0 if !is_vocabulary => Self::Rotated,
            _ if format.is_quantized() => Self::Grouped,
            _ => Self::Floats,
        }
    }
}

/// Evaluates `$body` with `$constant` as the constant index in `WeightFormat::ALL` of `$format`, which is one of
/// the listed formats, or else a quantized one.
macro_rules! with_format {
    ($format:expr, $constant:ident => $body:expr) => {
        $crate::matmul::with_format!($format, $constant => $body, Q8_0 Q4_0 Q5_0 Q4_K Q5_K Q6_K IQ4_NL IQ4_XS)
    };
    ($format:expr, $constant:ident => $body:expr, $($name:ident)*) => {
        match $format {
            $(WeightFormat::$name => {
                const $constant: usize = WeightFormat::$name as usize;
                const { assert!(matches!(WeightFormat::ALL[$constant], WeightFormat::$name)) };
                $body
            })*
            _ => unreachable!("the layout has no such format"),
        }
    };
}
use with_format;

/// The scales that make `integer` of the `largest` sizes, given as their bits. They are rounded up to their top `bits`.
#[inline(always)]
fn scales_for<S: Simd>(largest: S::Ints, integer: f32, bits: u32) -> S::Floats {
    // NaN counts as infinity, since rounding its bits up could give zero.
    let largest = S::max(S::min(S::from_bits(largest), S::splat(f32::INFINITY)), S::splat(SMALLEST_MAGNITUDE));
    let (scales, dropped) = (S::to_bits(S::mul(largest, S::splat(1.0 / integer))), (1 << (32 - bits)) - 1);
    S::from_bits(S::and(S::add_ints(scales, S::splat_int(dropped)), S::splat_int(!dropped)))
}

/// What a group's 8-bit integers stand for.
#[inline(always)]
fn widen_group<S: Simd>([first, second]: &[[i8; LANES]; 2], scale: S::Floats) -> Group<S> {
    [S::mul(S::to_floats(S::widen_bytes(first)), scale), S::mul(S::to_floats(S::widen_bytes(second)), scale)]
}

/// Vector `index` of packed bytes, taken as vectors of `T`.
#[inline(always)]
fn lanes_at<T: bytemuck::Pod>(bytes: &[u8], index: usize) -> &[T; LANES] {
    let bytes = &bytes[index * size_of::<[T; LANES]>()..][..size_of::<[T; LANES]>()];
    // SAFETY: the length is right, and headers and groups start on cache lines. A checked cast would test the
    // alignment again in the innermost loop.
    unsafe { &*bytes.as_ptr().cast() }
}
