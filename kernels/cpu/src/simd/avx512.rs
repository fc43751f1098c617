//! AVX-512 with VNNI: a vector is one of 32 registers.

use std::{
    arch::{asm, x86_64::*},
    sync::LazyLock,
};

use half::f16;

use super::{LANES, Simd, align_stack, avx2, intrinsics, reinterpret};

pub struct Avx512Vnni;

impl Avx512Vnni {
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
    }
}

/// `vpdpwssd`. The compiler splits its intrinsic into a multiplication and an addition, for a shorter latency.
#[inline]
#[target_feature(enable = "avx512vnni")]
fn dot_words(mut sums: __m512i, left: __m512i, right: __m512i) -> __m512i {
    // SAFETY: it touches only its operands.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sums, in(zmm_reg) left, in(zmm_reg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Simd for Avx512Vnni {
    type Floats = __m512;
    type Ints = __m512i;
    type FullBytes = __m512i;

    // 12 integer sums hide the dot product's latency, and with their 12 float sums leave 8 registers for operands.
    const MATMUL_ROWS: usize = 6;
    const MATMUL_VECTORS: usize = 2;
    const ROTATED_ROWS: usize = 8;
    // 16 sums leave room for the operands of paired products, and Qwen decodes up to 8 queries for each key.
    const ATTENTION_QUERIES: usize = 8;
    const ATTENTION_VECTORS: usize = 2;

    #[inline(always)]
    fn compile<T>(kernel: impl FnOnce() -> T) -> T {
        #[inline(never)]
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn run<T>(kernel: impl FnOnce() -> T) -> T {
            align_stack();
            kernel()
        }
        // SAFETY: see `Simd`.
        unsafe { run(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(left: __m512, right: __m512) -> __m512 { _mm512_add_ps(left, right) }
        fn sub(left: __m512, right: __m512) -> __m512 { _mm512_sub_ps(left, right) }
        fn mul(left: __m512, right: __m512) -> __m512 { _mm512_mul_ps(left, right) }
        fn div(left: __m512, right: __m512) -> __m512 { _mm512_div_ps(left, right) }
        fn max(left: __m512, right: __m512) -> __m512 { _mm512_max_ps(left, right) }
        fn min(left: __m512, right: __m512) -> __m512 { _mm512_min_ps(left, right) }
        fn mul_add(left: __m512, right: __m512, addend: __m512) -> __m512 { _mm512_fmadd_ps(left, right, addend) }
        fn keep_first(count: usize, values: __m512, rest: f32) -> __m512 {
            _mm512_mask_mov_ps(_mm512_set1_ps(rest), ((1_u32 << count) - 1) as u16, values)
        }
        fn round(values: __m512) -> __m512 { _mm512_roundscale_ps::<_MM_FROUND_NO_EXC>(values) }
        fn times_power_of_two(values: __m512, powers: __m512) -> __m512 { _mm512_scalef_ps(values, powers) }
        fn swap_lanes(values: __m512, distance: usize) -> __m512 {
            match distance {
                1 => _mm512_permute_ps::<0b10_11_00_01>(values),
                2 => _mm512_permute_ps::<0b01_00_11_10>(values),
                4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(values, values),
                _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(values, values),
            }
        }
        fn sum_lanes(values: __m512) -> f32 {
            avx2::sum_eight(_mm256_add_ps(_mm512_castps512_ps256(values), _mm512_extractf32x8_ps::<1>(values)))
        }

        fn splat_int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn add_ints(left: __m512i, right: __m512i) -> __m512i { _mm512_add_epi32(left, right) }
        fn sub_ints(left: __m512i, right: __m512i) -> __m512i { _mm512_sub_epi32(left, right) }
        fn add_bytes(left: __m512i, right: __m512i) -> __m512i { _mm512_add_epi8(left, right) }
        fn add_words(left: __m512i, right: __m512i) -> __m512i { _mm512_add_epi16(left, right) }
        fn max_ints(left: __m512i, right: __m512i) -> __m512i { _mm512_max_epi32(left, right) }
        fn and(left: __m512i, right: __m512i) -> __m512i { _mm512_and_si512(left, right) }
        fn or(left: __m512i, right: __m512i) -> __m512i { _mm512_or_si512(left, right) }
        fn shift_left(values: __m512i, bits: usize) -> __m512i {
            _mm512_sllv_epi32(values, _mm512_set1_epi32(bits as i32))
        }
        fn shift_right(values: __m512i, bits: usize) -> __m512i {
            _mm512_srav_epi32(values, _mm512_set1_epi32(bits as i32))
        }
        fn sum_int_lanes(values: __m512i) -> i32 { _mm512_reduce_add_epi32(values) }
        fn max_int_lane(values: __m512i) -> i32 { _mm512_reduce_max_epi32(values) }

        fn to_floats(values: __m512i) -> __m512 { _mm512_cvtepi32_ps(values) }
        fn widen_halves(values: &[f16; LANES]) -> __m512 { _mm512_cvtph_ps(reinterpret(*values)) }
        fn widen_bytes(values: &[i8; LANES]) -> __m512i { _mm512_cvtepi8_epi32(reinterpret(*values)) }
        fn widen_words(values: &[i16; LANES]) -> __m512i { _mm512_cvtepi16_epi32(reinterpret(*values)) }
        fn low_bytes(values: __m512i) -> [i8; LANES] { reinterpret(_mm512_cvtepi32_epi8(values)) }
        fn low_words(values: __m512i) -> [i16; LANES] { reinterpret(_mm512_cvtepi32_epi16(values)) }

        fn look_up_bytes(table: [u8; 16], indexes: __m512i) -> __m512i {
            _mm512_shuffle_epi8(reinterpret([table; 4]), indexes)
        }

        fn dot_full_bytes(sums: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, weights, inputs)
        }
        fn dot_small_bytes(sums: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(sums, weights, inputs)
        }
        fn dot_words(sums: __m512i, left: __m512i, right: __m512i) -> __m512i { dot_words(sums, left, right) }
    }

    /// AMD's cores have four integer units, of which two multiply. Intel's have two in all at this width.
    fn pairs_products() -> bool {
        static IS_AMD: LazyLock<bool> = LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Auth");
        *IS_AMD
    }

    #[inline(always)]
    fn full_bytes(weights: __m512i) -> __m512i {
        weights
    }
}
