//! AVX2, with or without AVX-VNNI's dot products: a vector is two of 16 registers.

use std::arch::{asm, x86_64::*};

use half::f16;

use super::{LANES, Simd, WORD_ONES, align_stack, intrinsics, reinterpret};

pub struct Avx2<const VNNI: bool>;

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"))
    }
}

type Floats = [__m256; 2];
type Ints = [__m256i; 2];

/// Applies an intrinsic to the low halves of its operands, and to the high halves.
macro_rules! both {
    ($intrinsic:ident($($operand:expr),*)) => { [$intrinsic($($operand[0]),*), $intrinsic($($operand[1]),*)] };
}

/// Adds eight lanes in the order that `Simd::sum_lanes` gives.
#[inline(always)]
pub fn sum_eight(eight: __m256) -> f32 {
    // SAFETY: see `Simd`.
    unsafe {
        let four = _mm256_add_ps(eight, _mm256_permute2f128_ps::<1>(eight, eight));
        let two = _mm256_add_ps(four, _mm256_permute_ps::<0b1110>(four));
        _mm256_cvtss_f32(_mm256_add_ps(two, _mm256_permute_ps::<1>(two)))
    }
}

/// Makes the compiler finish a sum here. It would regroup a tile's additions until they no longer fit the registers.
#[inline]
#[target_feature(enable = "avx2")]
fn settled(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Floats = Floats;
    type Ints = Ints;
    /// Without VNNI, products of a full unsigned byte would saturate: the weights' sizes and signs go in apart.
    type FullBytes = [Ints; 2];

    // Integer sums take 8 registers, which leaves enough to unpack weights. Float sums stay in memory.
    const MATMUL_ROWS: usize = 4;
    const MATMUL_VECTORS: usize = 1;
    const ROTATED_ROWS: usize = if VNNI { 6 } else { 4 };
    const ATTENTION_QUERIES: usize = if VNNI { 6 } else { 5 };
    const ATTENTION_VECTORS: usize = 1;
    const CENTERS_FULL_BYTES: bool = !VNNI;
    const NARROW_SUMS: bool = !VNNI;

    #[inline(always)]
    fn compile<T>(kernel: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<T>(kernel: impl FnOnce() -> T) -> T {
            align_stack();
            kernel()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<T>(kernel: impl FnOnce() -> T) -> T {
            align_stack();
            kernel()
        }
        // SAFETY: see `Simd`.
        unsafe { if VNNI { with_vnni(kernel) } else { plain(kernel) } }
    }

    intrinsics! {
        fn splat(value: f32) -> Floats { [_mm256_set1_ps(value); 2] }
        fn add(left: Floats, right: Floats) -> Floats { both!(_mm256_add_ps(left, right)) }
        fn sub(left: Floats, right: Floats) -> Floats { both!(_mm256_sub_ps(left, right)) }
        fn mul(left: Floats, right: Floats) -> Floats { both!(_mm256_mul_ps(left, right)) }
        fn div(left: Floats, right: Floats) -> Floats { both!(_mm256_div_ps(left, right)) }
        fn max(left: Floats, right: Floats) -> Floats { both!(_mm256_max_ps(left, right)) }
        fn min(left: Floats, right: Floats) -> Floats { both!(_mm256_min_ps(left, right)) }
        fn mul_add(left: Floats, right: Floats, addend: Floats) -> Floats {
            both!(_mm256_fmadd_ps(left, right, addend))
        }
        fn keep_first(count: usize, values: Floats, rest: f32) -> Floats {
            let lanes = Self::load_ints(&std::array::from_fn(|lane| lane as i32));
            let kept = Self::from_bits(both!(_mm256_cmpgt_epi32(Self::splat_int(count as i32), lanes)));
            both!(_mm256_blendv_ps(Self::splat(rest), values, kept))
        }
        fn swap_lanes(values: Floats, distance: usize) -> Floats {
            let [low, high] = values;
            match distance {
                1 => [_mm256_permute_ps::<0b10_11_00_01>(low), _mm256_permute_ps::<0b10_11_00_01>(high)],
                2 => [_mm256_permute_ps::<0b01_00_11_10>(low), _mm256_permute_ps::<0b01_00_11_10>(high)],
                4 => [_mm256_permute2f128_ps::<1>(low, low), _mm256_permute2f128_ps::<1>(high, high)],
                _ => [high, low],
            }
        }
        fn sum_lanes(values: Floats) -> f32 { sum_eight(_mm256_add_ps(values[0], values[1])) }

        fn splat_int(value: i32) -> Ints { [_mm256_set1_epi32(value); 2] }
        fn add_ints(left: Ints, right: Ints) -> Ints { both!(_mm256_add_epi32(left, right)) }
        fn sub_ints(left: Ints, right: Ints) -> Ints { both!(_mm256_sub_epi32(left, right)) }
        fn max_ints(left: Ints, right: Ints) -> Ints { both!(_mm256_max_epi32(left, right)) }
        fn and(left: Ints, right: Ints) -> Ints { both!(_mm256_and_si256(left, right)) }
        fn or(left: Ints, right: Ints) -> Ints { both!(_mm256_or_si256(left, right)) }
        fn shift_left(values: Ints, bits: usize) -> Ints {
            both!(_mm256_sllv_epi32(values, Self::splat_int(bits as i32)))
        }
        fn shift_right(values: Ints, bits: usize) -> Ints {
            both!(_mm256_srav_epi32(values, Self::splat_int(bits as i32)))
        }
        fn sum_int_lanes(values: Ints) -> i32 {
            let eight: [i32; 8] = reinterpret(_mm256_add_epi32(values[0], values[1]));
            eight.into_iter().fold(0, i32::wrapping_add)
        }
        fn max_int_lane(values: Ints) -> i32 {
            let eight: [i32; 8] = reinterpret(_mm256_max_epi32(values[0], values[1]));
            eight.into_iter().fold(i32::MIN, i32::max)
        }

        fn to_floats(values: Ints) -> Floats { both!(_mm256_cvtepi32_ps(values)) }
        fn widen_halves(values: &[f16; LANES]) -> Floats {
            both!(_mm256_cvtph_ps(reinterpret::<_, [__m128i; 2]>(*values)))
        }
        fn widen_bytes(values: &[i8; LANES]) -> Ints {
            let halves: [i64; 2] = reinterpret(*values);
            both!(_mm256_cvtepi8_epi32(both!(_mm_cvtsi64_si128(halves))))
        }
        fn widen_words(values: &[i16; LANES]) -> Ints {
            both!(_mm256_cvtepi16_epi32(reinterpret::<_, [__m128i; 2]>(*values)))
        }
        fn low_bytes(values: Ints) -> [i8; LANES] {
            let words: [__m128i; 2] = reinterpret(Self::low_words(Self::and(values, Self::splat_int(0xFF))));
            reinterpret(_mm_packus_epi16(words[0], words[1]))
        }
        fn low_words(values: Ints) -> [i16; LANES] {
            let [low, high] = Self::and(values, Self::splat_int(0xFFFF));
            reinterpret(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(low, high)))
        }

        fn look_up_bytes(table: [u8; 16], indexes: Ints) -> Ints {
            both!(_mm256_shuffle_epi8(reinterpret::<_, Ints>([table; 4]), indexes))
        }

        fn full_bytes(weights: Ints) -> [Ints; 2] {
            let signed = both!(_mm256_xor_si256(weights, [_mm256_set1_epi8(i8::MIN); 2]));
            if VNNI { [weights; 2] } else { [both!(_mm256_abs_epi8(signed)), signed] }
        }
        fn dot_full_bytes(sums: Ints, weights: [Ints; 2], inputs: Ints) -> Ints {
            if VNNI {
                return Self::dot_small_bytes(sums, weights[0], inputs);
            }
            let pairs = both!(_mm256_maddubs_epi16(weights[0], both!(_mm256_sign_epi8(inputs, weights[1]))));
            Self::dot_words(sums, pairs, Self::splat_int(WORD_ONES))
        }
        fn dot_small_bytes(sums: Ints, weights: Ints, inputs: Ints) -> Ints {
            if VNNI {
                both!(_mm256_dpbusd_avx_epi32(sums, weights, inputs))
            } else {
                both!(settled(both!(_mm256_add_epi16(sums, both!(_mm256_maddubs_epi16(weights, inputs))))))
            }
        }
        fn dot_words(sums: Ints, left: Ints, right: Ints) -> Ints {
            if VNNI {
                both!(_mm256_dpwssd_avx_epi32(sums, left, right))
            } else {
                both!(settled(Self::add_ints(sums, both!(_mm256_madd_epi16(left, right)))))
            }
        }
    }
}
