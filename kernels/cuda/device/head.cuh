// For kernels that give each head of a row to one warp. Their grid is rows by groups of heads.
#pragma once
#include "norm.cuh"

constexpr unsigned HEAD_THREADS = 128;

DEVICE unsigned head_of_warp() { return blockIdx.y * (HEAD_THREADS / 32) + warp(); }

// One lane's part of a head: every 32nd channel, with zeros past the head's width.
template <unsigned WIDEST> struct HeadPart {
    static constexpr unsigned COUNT = WIDEST / 32;
    float channels[COUNT];

    DEVICE float& operator[](unsigned index) { return channels[index]; }
    DEVICE float operator[](unsigned index) const { return channels[index]; }

    static DEVICE HeadPart load(const float* head, unsigned width) {
        HeadPart part;
#pragma unroll
        for (unsigned index = 0; index < COUNT; index++) {
            part[index] = 32 * index < width ? head[32 * index + lane()] : 0.0f;
        }
        return part;
    }

    DEVICE void store(float* head, unsigned width) const {
#pragma unroll
        for (unsigned index = 0; index < COUNT; index++) {
            if (32 * index < width) head[32 * index + lane()] = channels[index];
        }
    }

    DEVICE void store_halves(Half* head, unsigned width) const {
#pragma unroll
        for (unsigned index = 0; index < COUNT; index++) {
            if (32 * index < width) head[32 * index + lane()] = to_half(channels[index]);
        }
    }

    DEVICE void scale(float factor, const HeadPart& weights) {
#pragma unroll
        for (unsigned index = 0; index < COUNT; index++) channels[index] *= factor * weights[index];
    }

    // Of the whole head.
    DEVICE float sum_of_squares() const {
        float squares = 0.0f;
#pragma unroll
        for (unsigned index = 0; index < COUNT; index++) squares = fmaf(channels[index], channels[index], squares);
        return sum_over_lanes<32>(squares);
    }

    // Of the whole head. Magnitudes are compared as integers, since `fmaxf` would drop a NaN.
    DEVICE float largest_magnitude() const {
        unsigned bits = 0;
#pragma unroll
        for (unsigned index = 0; index < COUNT; index++) {
            bits = max(bits, __float_as_uint(channels[index]) & 0x7FFFFFFFu);
        }
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            bits = max(bits, __shfl_xor_sync(WHOLE_WARP, bits, distance));
        }
        return __uint_as_float(bits);
    }
};
