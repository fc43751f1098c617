//! Vectors of 16 lanes. The kernels are written once over [`Simd`], and an instruction set supplies only these
//! operations. Each is exact or correctly rounded, so all sets give the same bits. A NaN is NaN in every set,
//! though its sign and payload may differ.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;

use half::f16;

pub const LANES: usize = 16;

/// A dot product of words with this adds the two words of each lane.
pub const WORD_ONES: i32 = 0x0001_0001;

/// Adding this to a float below 2²² in size rounds it to an integer, which is left in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// Keeps products with a power of two clear of the slow subnormal range.
pub const LOWEST_POWER: f32 = -80.0;

/// Only `with_simd!` names the implementations, and only for a set that the processor has. That is what makes the
/// intrinsics behind these functions safe to call.
pub trait Simd: 'static {
    type Floats: Copy;
    /// 32 bits in each lane: one integer, two 16-bit ones or four bytes.
    type Ints: Copy;
    /// Four 8-bit weights in each lane, made ready for [`dot_full_bytes`](Self::dot_full_bytes).
    type FullBytes: Copy;

    /// A matmul tile is this many rows by `MATMUL_VECTORS` vectors of outputs.
    const MATMUL_ROWS: usize;
    const MATMUL_VECTORS: usize;
    /// The rows of a tile for rotated weights, whose float sums are touched too seldom to need registers.
    const ROTATED_ROWS: usize;
    /// An attention tile is this many queries by `ATTENTION_VECTORS` vectors of keys or channels.
    const ATTENTION_QUERIES: usize;
    const ATTENTION_VECTORS: usize;
    /// Whether [`dot_full_bytes`](Self::dot_full_bytes) takes 128 off each weight by itself.
    const CENTERS_FULL_BYTES: bool = false;
    /// Whether [`dot_small_bytes`](Self::dot_small_bytes) sums in 16 bits, which its caller widens in time.
    const NARROW_SUMS: bool = false;

    /// Runs `kernel`, an `#[inline(always)]` closure, as a function of its own compiled for this set.
    fn compile<T>(kernel: impl FnOnce() -> T) -> T;

    fn splat(value: f32) -> Self::Floats;
    fn add(left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn sub(left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn mul(left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn div(left: Self::Floats, right: Self::Floats) -> Self::Floats;
    /// `left` if it is greater, else `right`. So a NaN is kept only in `right`.
    fn max(left: Self::Floats, right: Self::Floats) -> Self::Floats;
    /// `left` if it is less, else `right`. So a NaN is kept only in `right`.
    fn min(left: Self::Floats, right: Self::Floats) -> Self::Floats;
    /// `left * right + addend`, rounded once.
    fn mul_add(left: Self::Floats, right: Self::Floats, addend: Self::Floats) -> Self::Floats;
    /// The first `count` lanes of `values`, and `rest` in the others.
    fn keep_first(count: usize, values: Self::Floats, rest: f32) -> Self::Floats;
    /// Swaps each lane `i` with lane `i ^ distance`, for a distance of 1, 2, 4 or 8.
    fn swap_lanes(values: Self::Floats, distance: usize) -> Self::Floats;
    /// Adds lane `i` to lane `i + 8`, then `i + 4`, `i + 2` and `i + 1`.
    fn sum_lanes(values: Self::Floats) -> f32;

    fn splat_int(value: i32) -> Self::Ints;
    fn add_ints(left: Self::Ints, right: Self::Ints) -> Self::Ints;
    fn sub_ints(left: Self::Ints, right: Self::Ints) -> Self::Ints;
    fn max_ints(left: Self::Ints, right: Self::Ints) -> Self::Ints;
    fn and(left: Self::Ints, right: Self::Ints) -> Self::Ints;
    fn or(left: Self::Ints, right: Self::Ints) -> Self::Ints;
    fn shift_left(values: Self::Ints, bits: usize) -> Self::Ints;
    /// Keeps the sign.
    fn shift_right(values: Self::Ints, bits: usize) -> Self::Ints;
    fn sum_int_lanes(values: Self::Ints) -> i32;
    fn max_int_lane(values: Self::Ints) -> i32;

    fn to_floats(values: Self::Ints) -> Self::Floats;
    fn widen_halves(values: &[f16; LANES]) -> Self::Floats;
    fn widen_bytes(values: &[i8; LANES]) -> Self::Ints;
    fn widen_words(values: &[i16; LANES]) -> Self::Ints;
    /// The low 8 bits of each lane.
    fn low_bytes(values: Self::Ints) -> [i8; LANES];
    /// The low 16 bits of each lane.
    fn low_words(values: Self::Ints) -> [i16; LANES];

    /// Replaces each byte, which must be below 16, with that entry of `table`.
    fn look_up_bytes(table: [u8; 16], indexes: Self::Ints) -> Self::Ints;

    fn full_bytes(weights: Self::Ints) -> Self::FullBytes;
    /// Adds each lane's four products of an unsigned weight and an input within ±127.
    fn dot_full_bytes(sums: Self::Ints, weights: Self::FullBytes, inputs: Self::Ints) -> Self::Ints;
    /// The same for weights below 64. With `NARROW_SUMS`, a lane of `sums` is two 16-bit sums of two products each.
    fn dot_small_bytes(sums: Self::Ints, weights: Self::Ints, inputs: Self::Ints) -> Self::Ints;
    /// Adds each lane's two products of 16-bit integers.
    fn dot_words(sums: Self::Ints, left: Self::Ints, right: Self::Ints) -> Self::Ints;

    /// Whether integer additions run beside the dot products, so that trading one of those for two additions pays.
    /// Only a set without `CENTERS_FULL_BYTES` and `NARROW_SUMS` may say so, and its dot products must take -128 too.
    fn pairs_products() -> bool {
        false
    }

    /// Adds each byte by itself, wrapping.
    #[inline(always)]
    fn add_bytes(left: Self::Ints, right: Self::Ints) -> Self::Ints {
        let [left, right]: [[u8; 4 * LANES]; 2] = reinterpret([left, right]);
        reinterpret::<[u8; 4 * LANES], _>(std::array::from_fn(|at| left[at].wrapping_add(right[at])))
    }

    /// Adds each 16-bit word by itself, wrapping.
    #[inline(always)]
    fn add_words(left: Self::Ints, right: Self::Ints) -> Self::Ints {
        let [left, right]: [[u16; 2 * LANES]; 2] = reinterpret([left, right]);
        reinterpret::<[u16; 2 * LANES], _>(std::array::from_fn(|at| left[at].wrapping_add(right[at])))
    }

    #[inline(always)]
    fn load(values: &[f32; LANES]) -> Self::Floats {
        reinterpret(*values)
    }

    #[inline(always)]
    fn lanes(values: Self::Floats) -> [f32; LANES] {
        reinterpret(values)
    }

    #[inline(always)]
    fn load_ints(values: &[i32; LANES]) -> Self::Ints {
        reinterpret(*values)
    }

    #[inline(always)]
    fn int_lanes(values: Self::Ints) -> [i32; LANES] {
        reinterpret(values)
    }

    #[inline(always)]
    fn to_bits(values: Self::Floats) -> Self::Ints {
        reinterpret(values)
    }

    #[inline(always)]
    fn from_bits(bits: Self::Ints) -> Self::Floats {
        reinterpret(bits)
    }

    /// The highest lane. It may drop a NaN, but the order is fixed, so every set drops the same ones.
    #[inline(always)]
    fn max_lane(mut values: Self::Floats) -> f32 {
        for distance in [8, 4, 2, 1] {
            values = Self::max(values, Self::swap_lanes(values, distance));
        }
        Self::lanes(values)[0]
    }

    /// `values * factor`, rounded to the nearest integer, in the low 22 bits of each lane.
    #[inline(always)]
    fn round_product(values: Self::Floats, factor: f32) -> Self::Ints {
        Self::to_bits(Self::mul_add(values, Self::splat(factor), Self::splat(ROUNDER)))
    }

    /// The bits of each lane's size. As integers they order like the sizes, with NaN on top, so none gets lost.
    #[inline(always)]
    fn magnitude_bits(values: Self::Floats) -> Self::Ints {
        Self::and(Self::to_bits(values), Self::splat_int(i32::MAX))
    }

    /// The nearest whole numbers, or the even one of two, for sizes below 2²².
    #[inline(always)]
    fn round(values: Self::Floats) -> Self::Floats {
        Self::sub(Self::add(values, Self::splat(ROUNDER)), Self::splat(ROUNDER))
    }

    /// 2 to the whole `powers`, from -126 to 127. Other powers, NaN included, give an arbitrary number.
    #[inline(always)]
    fn power_of_two(powers: Self::Floats) -> Self::Floats {
        Self::from_bits(Self::shift_left(Self::to_bits(Self::add(powers, Self::splat(ROUNDER + 127.0))), 23))
    }

    /// `values` times their [`power_of_two`](Self::power_of_two). A NaN in `values` stays NaN.
    #[inline(always)]
    fn times_power_of_two(values: Self::Floats, powers: Self::Floats) -> Self::Floats {
        Self::mul(values, Self::power_of_two(powers))
    }

    /// 2 to the power of each lane, within 3 parts in a million. Powers stop at [`LOWEST_POWER`], and must not be
    /// over 80. NaN gives NaN.
    #[inline(always)]
    fn exp2(powers: Self::Floats) -> Self::Floats {
        /// The minimax polynomial for -0.5 to 0.5 that is exactly 1 at 0.
        const COEFFICIENTS: [f32; 5] = [0.009_582_853, 0.055_906_426, 0.240_240_99, 0.693_124_2, 1.0];
        let powers = Self::max(Self::splat(LOWEST_POWER), powers);
        let whole = Self::round(powers);
        let (fraction, mut result) = (Self::sub(powers, whole), Self::splat(COEFFICIENTS[0]));
        for &coefficient in &COEFFICIENTS[1..] {
            result = Self::mul_add(result, fraction, Self::splat(coefficient));
        }
        Self::times_power_of_two(result, whole)
    }
}

#[inline(always)]
fn reinterpret<From: Copy, To: Copy>(value: From) -> To {
    const { assert!(size_of::<From>() == size_of::<To>()) };
    // SAFETY: this module passes only vectors and arrays of numbers, for which all bits are valid.
    unsafe { std::mem::transmute_copy(&value) }
}

/// Writes one-line `#[inline(always)]` functions whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameter: $type),*) -> $result {
            // SAFETY: see `Simd`.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;

/// Puts the caller's frame on a cache line. The compiler otherwise spills registers across two lines.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn align_stack() {
    #[repr(align(64))]
    struct Aligned(std::mem::MaybeUninit<u8>);
    std::hint::black_box(&Aligned(std::mem::MaybeUninit::uninit()).0);
}

/// Asks for a cache line that will be read soon. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Evaluates `$body` with `$constant` as a constant equal to `$count`, from 1 to `$most`, which is at most 8.
/// Tiles keep their sums in registers, which takes a size that the compiler knows.
macro_rules! with_tile_size {
    ($count:expr, $most:expr, $constant:ident => $body:expr) => {
        with_tile_size!($count, $most, $constant => $body, 1 2 3 4 5 6 7 8)
    };
    ($count:expr, $most:expr, $constant:ident => $body:expr, $($size:literal)*) => {
        match $count {
            $($size => if const { $size <= $most } {
                const $constant: usize = $size;
                $body
            } else {
                unreachable!()
            },)*
            _ => unreachable!(),
        }
    };
}
pub(crate) use with_tile_size;
