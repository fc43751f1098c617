// The RMS norm of a residual, for a kernel of its own and for the start of a projection.
#pragma once
#include "weights.cuh"

constexpr unsigned NORM_THREADS = 256;

struct Norm {
    const float* residual;
    const float* weights;
    unsigned width;
    float epsilon;
};

// NaN if the squares overflowed, where the plain formula would give a row of zeros that looks valid.
DEVICE float inverse_root(float squares) { return is_finite(squares) ? 1.0f / sqrtf(squares) : not_a_number(); }

DEVICE float inverse_root_mean(float squares, unsigned count, float epsilon) {
    return inverse_root(squares / (float)count + epsilon);
}

DEVICE float add_squares(float squares, float4 four) {
    return fmaf(four.w, four.w, fmaf(four.z, four.z, fmaf(four.y, four.y, fmaf(four.x, four.x, squares))));
}

DEVICE uint2 scale_four(float4 four, float scale, float4 weights) {
    return {to_pair(four.x * scale * weights.x, four.y * scale * weights.y),
            to_pair(four.z * scale * weights.z, four.w * scale * weights.w)};
}

// Writes a row as halves, with zeros to the end of its last chunk. `warp_sums` is 8 floats of shared memory.
DEVICE void normalize_row(const Norm& norm, unsigned row, Half* output, float* warp_sums) {
    // A thread's first loads are all in flight at once and are held, which covers a width of 4,096.
    constexpr unsigned HELD = 4;
    const float4* values = (const float4*)(norm.residual + (Wide)row * norm.width);
    const float4* weights = (const float4*)norm.weights;
    const unsigned fours = norm.width / 4, rest = HELD * NORM_THREADS + threadIdx.x;
    float4 held_values[HELD], held_weights[HELD];
#pragma unroll
    for (unsigned turn = 0; turn < HELD; turn++) {
        unsigned index = min(turn * NORM_THREADS + threadIdx.x, fours - 1);
        held_values[turn] = values[index], held_weights[turn] = weights[index];
    }
    float squares = 0.0f;
#pragma unroll
    for (unsigned turn = 0; turn < HELD; turn++) {
        if (turn * NORM_THREADS + threadIdx.x < fours) squares = add_squares(squares, held_values[turn]);
    }
    for (unsigned index = rest; index < fours; index += NORM_THREADS) squares = add_squares(squares, values[index]);
    squares = sum_over_lanes<32>(squares);
    if (lane() == 0) warp_sums[warp()] = squares;
    __syncthreads();
    squares = 0.0f;
#pragma unroll
    for (unsigned index = 0; index < NORM_THREADS / 32; index++) squares += warp_sums[index];
    float scale = inverse_root_mean(squares, norm.width, norm.epsilon);
    uint2* halves = (uint2*)output;
#pragma unroll
    for (unsigned turn = 0; turn < HELD; turn++) {
        unsigned index = turn * NORM_THREADS + threadIdx.x;
        if (index < fours) halves[index] = scale_four(held_values[turn], scale, held_weights[turn]);
    }
    for (unsigned index = rest; index < fours; index += NORM_THREADS) {
        halves[index] = scale_four(values[index], scale, weights[index]);
    }
    unsigned padded = divide_up(norm.width, CHUNK_COLUMNS) * CHUNK_COLUMNS;
    if (fours + threadIdx.x < padded / 4) halves[fours + threadIdx.x] = uint2{0, 0};
}
