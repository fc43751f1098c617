//! NEON with dot products: a vector is four of 32 registers.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use half::f16;

use super::{LANES, Simd, intrinsics, reinterpret};

pub struct Neon;

impl Neon {
    pub fn is_available() -> bool {
        is_aarch64_feature_detected!("dotprod")
    }
}

type Floats = [float32x4_t; 4];
type Ints = [int32x4_t; 4];

/// Applies an intrinsic to each quarter of its operands.
macro_rules! each {
    ($intrinsic:ident($($operand:expr),*)) => {
        [
            $intrinsic($($operand[0]),*),
            $intrinsic($($operand[1]),*),
            $intrinsic($($operand[2]),*),
            $intrinsic($($operand[3]),*),
        ]
    };
}

/// `sdot`, whose intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot_signed_bytes(mut sums: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only its operands.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) left, in(vreg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// There is no dot product of words, so each lane's low and high word are multiplied apart.
#[inline]
#[target_feature(enable = "neon")]
fn dot_words(sums: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
    vmlal_s16(vmlal_s16(sums, vmovn_s32(left), vmovn_s32(right)), vshrn_n_s32::<16>(left), vshrn_n_s32::<16>(right))
}

#[inline]
#[target_feature(enable = "neon")]
fn swap_halves(values: float32x4_t) -> float32x4_t {
    vextq_f32::<2>(values, values)
}

impl Simd for Neon {
    type Floats = Floats;
    type Ints = Ints;
    type FullBytes = Ints;

    // Integer sums take 16 registers, and weights and inputs 8 more. Float sums stay in memory.
    const MATMUL_ROWS: usize = 4;
    const MATMUL_VECTORS: usize = 1;
    const ROTATED_ROWS: usize = 4;
    const ATTENTION_QUERIES: usize = 4;
    const ATTENTION_VECTORS: usize = 1;
    const CENTERS_FULL_BYTES: bool = true;

    #[inline(always)]
    fn compile<T>(kernel: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn run<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        // SAFETY: see `Simd`.
        unsafe { run(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> Floats { [vdupq_n_f32(value); 4] }
        fn add(left: Floats, right: Floats) -> Floats { each!(vaddq_f32(left, right)) }
        fn sub(left: Floats, right: Floats) -> Floats { each!(vsubq_f32(left, right)) }
        fn mul(left: Floats, right: Floats) -> Floats { each!(vmulq_f32(left, right)) }
        fn div(left: Floats, right: Floats) -> Floats { each!(vdivq_f32(left, right)) }
        fn max(left: Floats, right: Floats) -> Floats { each!(vbslq_f32(each!(vcgtq_f32(left, right)), left, right)) }
        fn min(left: Floats, right: Floats) -> Floats { each!(vbslq_f32(each!(vcltq_f32(left, right)), left, right)) }
        fn mul_add(left: Floats, right: Floats, addend: Floats) -> Floats { each!(vfmaq_f32(addend, left, right)) }
        fn keep_first(count: usize, values: Floats, rest: f32) -> Floats {
            let lanes = Self::load_ints(&std::array::from_fn(|lane| lane as i32));
            let kept = each!(vcltq_s32(lanes, Self::splat_int(count as i32)));
            each!(vbslq_f32(kept, values, Self::splat(rest)))
        }
        fn swap_lanes(values: Floats, distance: usize) -> Floats {
            match distance {
                1 => each!(vrev64q_f32(values)),
                2 => each!(swap_halves(values)),
                _ => std::array::from_fn(|quarter| values[quarter ^ (distance / 4)]),
            }
        }
        fn sum_lanes(values: Floats) -> f32 {
            let four = vaddq_f32(vaddq_f32(values[0], values[2]), vaddq_f32(values[1], values[3]));
            vaddv_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)))
        }

        fn splat_int(value: i32) -> Ints { [vdupq_n_s32(value); 4] }
        fn add_ints(left: Ints, right: Ints) -> Ints { each!(vaddq_s32(left, right)) }
        fn sub_ints(left: Ints, right: Ints) -> Ints { each!(vsubq_s32(left, right)) }
        fn max_ints(left: Ints, right: Ints) -> Ints { each!(vmaxq_s32(left, right)) }
        fn and(left: Ints, right: Ints) -> Ints { each!(vandq_s32(left, right)) }
        fn or(left: Ints, right: Ints) -> Ints { each!(vorrq_s32(left, right)) }
        fn shift_left(values: Ints, bits: usize) -> Ints { each!(vshlq_s32(values, Self::splat_int(bits as i32))) }
        fn shift_right(values: Ints, bits: usize) -> Ints { each!(vshlq_s32(values, Self::splat_int(-(bits as i32)))) }
        fn sum_int_lanes(values: Ints) -> i32 {
            vaddvq_s32(vaddq_s32(vaddq_s32(values[0], values[2]), vaddq_s32(values[1], values[3])))
        }
        fn max_int_lane(values: Ints) -> i32 {
            vmaxvq_s32(vmaxq_s32(vmaxq_s32(values[0], values[2]), vmaxq_s32(values[1], values[3])))
        }

        fn to_floats(values: Ints) -> Floats { each!(vcvtq_f32_s32(values)) }
        fn widen_halves(values: &[f16; LANES]) -> Floats {
            each!(vcvt_f32_f16(reinterpret::<_, [float16x4_t; 4]>(*values)))
        }
        fn widen_bytes(values: &[i8; LANES]) -> Ints {
            let [low, high]: [int8x8_t; 2] = reinterpret(*values);
            Self::widen_words(&reinterpret([vmovl_s8(low), vmovl_s8(high)]))
        }
        fn widen_words(values: &[i16; LANES]) -> Ints { each!(vmovl_s16(reinterpret::<_, [int16x4_t; 4]>(*values))) }
        fn low_bytes(values: Ints) -> [i8; LANES] {
            let [low, high]: [int16x8_t; 2] = reinterpret(Self::low_words(values));
            reinterpret([vmovn_s16(low), vmovn_s16(high)])
        }
        fn low_words(values: Ints) -> [i16; LANES] { reinterpret(each!(vmovn_s32(values))) }

        fn look_up_bytes(table: [u8; 16], indexes: Ints) -> Ints {
            let [tables, indexes]: [[uint8x16_t; 4]; 2] = [reinterpret([table; 4]), reinterpret(indexes)];
            reinterpret(each!(vqtbl1q_u8(tables, indexes)))
        }

        fn full_bytes(weights: Ints) -> Ints { each!(veorq_s32(weights, Self::splat_int(0x8080_8080_u32 as i32))) }
        fn dot_full_bytes(sums: Ints, weights: Ints, inputs: Ints) -> Ints {
            each!(dot_signed_bytes(sums, weights, inputs))
        }
        fn dot_small_bytes(sums: Ints, weights: Ints, inputs: Ints) -> Ints {
            each!(dot_signed_bytes(sums, weights, inputs))
        }
        fn dot_words(sums: Ints, left: Ints, right: Ints) -> Ints { each!(dot_words(sums, left, right)) }
    }
}
