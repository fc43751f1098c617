// Stands in for `device/ptx.cuh`, and for what NVRTC has built in. `kernels.cpp` includes it inside a namespace.
#pragma once

#define DEVICE inline
#define KERNEL(threads, resident) void
#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define blockDim emulator::block_size()
#define gridDim emulator::grid_size()

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };

template <typename T> T min(T left, T right) { return right < left ? right : left; }
template <typename T> T max(T left, T right) { return left < right ? right : left; }
inline float fmaf(float left, float right, float addend) { return __builtin_fmaf(left, right, addend); }
inline float fmaxf(float left, float right) { return left != left || left < right ? right : left; }
inline float fabsf(float value) { return __builtin_fabsf(value); }
inline float sqrtf(float value) { return __builtin_sqrtf(value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline void __syncthreads() { emulator::barrier(); }
inline void __syncwarp() { emulator::shuffle_xor(~0u, 0, 0); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    auto byte = [=](int index) {
        return (unsigned)(((uint64_t)high << 32 | low) >> 8 * (selector >> 4 * index & 7) & 255) << 8 * index;
    };
    return byte(0) | byte(1) | byte(2) | byte(3);
}

inline unsigned long long __shfl_xor_sync(unsigned mask, unsigned long long value, int distance) {
    return emulator::shuffle_xor(mask, value, distance);
}

inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance) {
    return (unsigned)emulator::shuffle_xor(mask, value, distance);
}

inline unsigned __shfl_sync(unsigned mask, unsigned value, int source) {
    return __shfl_xor_sync(mask, value, threadIdx.x % 32 ^ source);
}

inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
    return __uint_as_float((unsigned)emulator::shuffle_xor(mask, __float_as_uint(value), distance));
}

using emulator::from_half, emulator::multiply_add_pairs, emulator::power_of_two, emulator::to_half;
using emulator::shared_memory;

inline unsigned subtract_pairs(unsigned left, unsigned right) { return multiply_add_pairs(right, 0xBC00BC00, left); }

inline void prefetch(const void* global) {
    if (!emulator::is_allocated(global, 1)) emulator::fault("a prefetch is out of bounds");
}

inline void load_matrices(unsigned (&to)[4], const uint4* row, bool transposed = false) {
    emulator::Words words = emulator::load_matrices(row, transposed);
    to[0] = words.values[0], to[1] = words.values[1], to[2] = words.values[2], to[3] = words.values[3];
}

inline void load_matrices_transposed(unsigned (&to)[4], const uint4* row) { load_matrices(to, row, true); }

inline void mma(unsigned depth, float (&sums)[4], emulator::Words a, unsigned b0, unsigned b1) {
    emulator::Floats floats = emulator::mma(depth, {sums[0], sums[1], sums[2], sums[3]}, a, b0, b1);
    sums[0] = floats.values[0], sums[1] = floats.values[1], sums[2] = floats.values[2], sums[3] = floats.values[3];
}

#if __CUDA_ARCH__ < 800
inline void mma_m16n8k8(float (&sums)[4], unsigned a0, unsigned a1, unsigned b0) { mma(8, sums, {a0, a1}, b0, 0); }

inline void mma_m8n8k16(int& sum0, int& sum1, unsigned a, unsigned b) {
    emulator::Words sums = emulator::mma_bytes(8, {(unsigned)sum0, (unsigned)sum1}, {a}, b, 0);
    sum0 = sums.values[0], sum1 = sums.values[1];
}
#else
inline void mma_m16n8k16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    mma(16, sums, {a[0], a[1], a[2], a[3]}, b0, b1);
}

inline void mma_m16n8k32(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    emulator::Words words = {(unsigned)sums[0], (unsigned)sums[1], (unsigned)sums[2], (unsigned)sums[3]};
    words = emulator::mma_bytes(16, words, {a[0], a[1], a[2], a[3]}, b0, b1);
    sums[0] = words.values[0], sums[1] = words.values[1], sums[2] = words.values[2], sums[3] = words.values[3];
}

using emulator::commit_group, emulator::copy_async;
template <int PENDING> void wait_group() { emulator::wait_group(PENDING); }
#endif
