// What all kernels share, and all that differs between compute capabilities.
#pragma once
#include <ptx.cuh>

typedef unsigned short Half;
// Two halves, the first in the low bits.
typedef unsigned Pair;
// The upper 16 bits of a float (a bfloat16). It multiplies the integers of a query or a key.
typedef unsigned short Scale;
typedef unsigned long long Wide;

constexpr unsigned WHOLE_WARP = 0xFFFFFFFFu;
constexpr float LOG2_E = 1.44269504f;

DEVICE unsigned lane() { return threadIdx.x % 32; }
DEVICE unsigned warp() { return threadIdx.x / 32; }
DEVICE unsigned divide_up(unsigned count, unsigned unit) { return (count + unit - 1) / unit; }
DEVICE float minus_infinity() { return __uint_as_float(0xFF800000u); }
DEVICE float not_a_number() { return __uint_as_float(0x7FFFFFFFu); }
DEVICE bool is_finite(float value) { return (__float_as_uint(value) & 0x7F800000u) != 0x7F800000u; }
DEVICE float from_scale(unsigned scale) { return __uint_as_float(scale << 16); }
DEVICE Pair to_pair(float first, float second) { return to_half(first) | (unsigned)to_half(second) << 16; }

DEVICE float silu(float value) { return value / (1.0f + power_of_two(value * -LOG2_E)); }

// An infinity gives NaN, since 0 or 1 would hide it.
DEVICE float sigmoid(float value) {
    return is_finite(value) ? 1.0f / (1.0f + power_of_two(value * -LOG2_E)) : not_a_number();
}

// The compiler moves each load down to its first use, so only one would be in flight. It moves no load past this call.
DEVICE void start_all_loads() { __syncwarp(); }

// Sums over each group of `LANES` neighbouring lanes. Addition commutes, so all of them get the same bits.
template <int LANES> DEVICE float sum_over_lanes(float value) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

// Adds a 16 x 16 matrix times a 16 x 8 one to `sums`. With g = lane / 4 and t = lane % 4, a lane holds:
//   a: rows g, g + 8, g, g + 8 at columns 2t, 2t, 2t + 8, 2t + 8, and the column after each
//   b: column g at rows 2t and 2t + 8, and the row after each
//   sums: rows g, g, g + 8, g + 8 at columns 2t, 2t + 1, 2t, 2t + 1
// PTX leaves its rounding open, so every product of halves goes through here, for one row as for many.
DEVICE void multiply_tiles(float (&sums)[4], const Pair (&a)[4], Pair b0, Pair b1) {
#if __CUDA_ARCH__ < 800
    mma_m16n8k8(sums, a[0], a[1], b0);
    mma_m16n8k8(sums, a[2], a[3], b1);
#else
    mma_m16n8k16(sums, a, b0, b1);
#endif
}

// The same for signed bytes: 16 x 32 times 32 x 8. Each register holds four bytes where it held two halves.
DEVICE void multiply_byte_tiles(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ < 800
    mma_m8n8k16(sums[0], sums[1], a[0], b0), mma_m8n8k16(sums[2], sums[3], a[1], b0);
    mma_m8n8k16(sums[0], sums[1], a[2], b1), mma_m8n8k16(sums[2], sums[3], a[3], b1);
#else
    mma_m16n8k32(sums, a, b0, b1);
#endif
}

// Copies 16 bytes to shared memory, or zeros unless `present`. They arrive by `finish_copies` and then a barrier.
#if __CUDA_ARCH__ < 800
DEVICE void start_copy(uint4* to, const uint4* from, bool present) { *to = present ? *from : uint4{0, 0, 0, 0}; }
DEVICE void group_copies() {}
template <int PENDING_GROUPS> DEVICE void finish_copies() {}
#else
DEVICE void start_copy(uint4* to, const uint4* from, bool present) { copy_async(to, from, present ? 16 : 0); }
DEVICE void group_copies() { commit_group(); }
template <int PENDING_GROUPS> DEVICE void finish_copies() { wait_group<PENDING_GROUPS>(); }
#endif
